import pytest

from tests.helpers import run_python, run_script

PROGRAM = """
import multiprocessing, subprocess, sys
import mlx.core as mx
import mlx.nn as nn
import mlx.optimizers
from mlx.core.fast import rms_norm
from mlx.nn.layers.distributed import shard_linear
from mlx.nn.utils import checkpoint
from mlx.utils import tree_flatten

def library():
    return mx.__name__

if __name__ == "__main__":
    layer = shard_linear(nn.Linear(2, 3), "all-to-sharded")
    print(library(), sys.argv[1:], checkpoint(layer)(mx.ones(2)).shape, flush=True)
    subprocess.run([sys.executable, "-c", "from mlx import core; print(core.__name__)"])
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(library))
"""


def test_a_script_and_its_children_get_nuvec(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    printed = run_python("-m", "nuvec.as_mlx", tmp_path / "program.py", "--help").stdout
    assert printed.splitlines() == ["nuvec ['--help'] (3,)", "nuvec", "nuvec"]


@pytest.mark.parametrize("name", ["absent.py", "absent", "no/such/file.py"])
def test_a_missing_program_is_named(name):
    done = run_python("-m", "nuvec.as_mlx", name, check=False)
    assert done.returncode == 1 and f"no script or module {name!r}" in done.stderr


def test_it_refuses_to_mix_with_mlx():
    script = "import sys, nuvec.as_mlx; sys.modules['mlx.core'] = sys; nuvec.as_mlx.install()"
    assert "already imported" in run_script(script, check=False).stderr
