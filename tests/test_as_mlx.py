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
    assert done.returncode == 1 and f"no script, command or module {name!r}" in done.stderr


def test_it_refuses_to_mix_with_mlx():
    script = "import sys, nuvec.as_mlx; sys.modules['mlx.core'] = sys; nuvec.as_mlx.install()"
    assert "already imported" in run_script(script, check=False).stderr


def test_code_a_command_and_other_members_of_the_namespace(tmp_path):
    for folder in ("mlx/addon", "tool", "tool-1.dist-info"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "mlx/addon/__init__.py").write_text(
        "import mlx.core as mx; version = mx.__version__"
    )
    (tmp_path / "tool/__init__.py").write_text(
        "def main(): import mlx.addon; print(mlx.addon.version)"
    )
    (tmp_path / "tool-1.dist-info/METADATA").write_text(
        "Metadata-Version: 2.1\nName: tool\nVersion: 1\n"
    )
    (tmp_path / "tool-1.dist-info/entry_points.txt").write_text(
        "[console_scripts]\ntool = tool:main\n"
    )
    assert run_python("-m", "nuvec.as_mlx", "tool", cwd=tmp_path).stdout == "0.32.4\n"
    code = "import sys, mlx.nn as nn; print(nn.activations.relu is nn.relu, sys.argv)"
    assert run_python("-m", "nuvec.as_mlx", "-c", code, "x").stdout == "True ['-c', 'x']\n"
    run_python("-c", "import nuvec; nuvec.as_mlx.install(); import mlx.core")
