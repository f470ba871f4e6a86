"""The package, installed into a clean environment and used from outside the checkout.

NUVEC_TEST_ROUTE chooses the way there: "wheel" (built from the sdist), "sdist" or "git".
NUVEC_TEST_PYTHON names another interpreter, and NUVEC_TEST_NUMPY a requirement such as "numpy<2".
"""

import functools
import json
import os
import shutil
import sys
import zipfile

import pytest

from tests.helpers import ROOT, run

pytestmark = pytest.mark.outside
ROUTE = os.environ.get("NUVEC_TEST_ROUTE", "wheel")
PROGRAM = """
import nuvec as mx
from nuvec import nn
reveal_type(nn.Linear(2, 3)(mx.ones(2)).shape)
mx.ones(2).reshap(1)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("outside")


@pytest.fixture(scope="module")
def python(folder):
    """Runs the clean environment's interpreter."""
    outside = functools.partial(run, cwd=folder, PYTHONPATH="", timeout=1200)
    outside(os.environ.get("NUVEC_TEST_PYTHON", sys.executable), "-m", "venv", "venv")
    call = functools.partial(outside, folder / "venv/bin/python")
    call("-m", "pip", "install", "-q", "build", "mypy", os.environ.get("NUVEC_TEST_NUMPY", "numpy"))
    source = f"git+{ROOT.as_uri()}"
    if ROUTE != "git":
        call("-m", "build", "--sdist", "--outdir", folder, ROOT)
        (source,) = (path.as_uri() for path in folder.glob("*.tar.gz"))
    if ROUTE == "wheel":
        call("-m", "pip", "wheel", "-q", "--no-deps", source)
        (source,) = (path.as_uri() for path in folder.glob("*.whl"))
    call("-m", "pip", "install", "-q", f"nuvec[examples] @ {source}")
    assert call("-c", "import nuvec; print(nuvec.__file__)").stdout.startswith(str(folder))
    return call


def test_the_doctor_and_the_benchmark_run(python):
    python("-m", "nuvec.doctor")
    done = python("-m", "nuvec.bench", "sum-rows", "--device=cpu", "--against=numpy", "--json")
    (row,) = json.loads(done.stdout)["results"]
    assert row["ratio"] == pytest.approx(row["peers"]["numpy"] / row["seconds"])


def test_it_generates_text(python, folder):
    shutil.copytree(ROOT / "examples", folder / "examples")
    asked = ("--prompt", "What is the capital of France?", "--max-tokens=12")
    assert "Paris" in python("examples/generate.py", *asked).stdout


def test_mypy_resolves_the_stubs(python, folder):
    (folder / "program.py").write_text(PROGRAM)
    report = python("-m", "mypy", "program.py", check=False).stdout
    assert "tuple[" in report and '"array" has no attribute "reshap"' in report
    assert "Found 1 error" in report


@pytest.mark.skipif(
    ROUTE != "wheel" or sys.platform != "linux", reason="It is about Linux's wheel."
)
def test_the_wheel_is_whole_and_passes_auditwheel(python, folder):
    (wheel,) = folder.glob("*.whl")
    names = set(zipfile.ZipFile(wheel).namelist())
    shaders = {f"nuvec/{path.relative_to(ROOT)}" for path in ROOT.glob("shaders/*/*")}
    stubs = {str(path.relative_to(ROOT)) for path in (ROOT / "nuvec").rglob("*.pyi")}
    assert shaders | stubs | {"nuvec/py.typed"} <= names
    python("-m", "pip", "install", "-q", "auditwheel", "patchelf")
    path = f"{folder / 'venv/bin'}{os.pathsep}{os.environ['PATH']}"
    python("-m", "auditwheel", "repair", "-w", "repaired", wheel, PATH=path)
    (repaired,) = folder.glob("repaired/*manylinux*.whl")
    # No library had to be copied into it.
    assert not [name for name in zipfile.ZipFile(repaired).namelist() if ".libs/" in name]
