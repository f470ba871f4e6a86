"""The shape of the package: its layers, its stubs and what importing it does."""

import inspect
import re

import pytest

import nuvec as mx
from nuvec import nn, optimizers
from tests.helpers import ROOT, run_script

LAYERS = [
    "base",
    "core",
    "runtime",
    "lowering",
    "backends",
    "schedule",
    "frontend",
    "ops",
    "transforms",
    "io distributed debug",
    "nn",
    "optimizers",
    "array_api as_mlx bench doctor",
]
RANK = {name: rank for rank, row in enumerate(LAYERS) for name in row.split()}
IMPORT = re.compile(
    r"^\s*(?:from nuvec import (\w+(?:, \w+)*)|(?:from|c?import) nuvec\.(\w+))", re.MULTILINE
)


@pytest.mark.parametrize(
    "layer", sorted(path.parent.name for path in (ROOT / "nuvec").glob("*/__init__.py"))
)
def test_a_layer_imports_only_those_below_it(layer):
    for path in (ROOT / "nuvec" / layer).rglob("*.p[yx]*"):
        if path.suffix in (".py", ".pyx", ".pxd"):
            for name in (
                name
                for match in IMPORT.findall(path.read_text())
                for name in "".join(match).split(", ")
            ):
                assert name == layer or RANK[name] < RANK[layer], f"{path} imports {name}"


def test_each_compiled_module_has_a_stub():
    assert [
        path for path in (ROOT / "nuvec").rglob("*.pyx") if not path.with_suffix(".pyi").exists()
    ] == []


def test_the_stub_of_array_lists_its_members():
    stub = (ROOT / "nuvec/frontend/array.pyi").read_text()
    assert [
        name
        for name in dir(mx.array)
        if not name.startswith("_") and not re.search(rf"\b{name}\b", stub)
    ] == []


def test_each_public_function_has_a_docstring():
    members = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in (mx.ops, mx.fast, mx.fft, mx.linalg, mx.random, nn, optimizers)
        for name in module.__all__
    }
    assert [
        name for name, member in members.items() if callable(member) and not member.__doc__
    ] == []


def test_importing_starts_no_gpu_and_loads_no_scipy():
    script = (
        "import sys, nuvec; print([name for name in sys.modules if name.startswith(('scipy', "
        "'nuvec.backends.gpu', 'nuvec.backends.cuda', 'nuvec.backends.metal'))])"
    )
    assert run_script(script).stdout == "[]\n"


def test_asking_for_a_missing_gpu_says_what_is_missing():
    assert not mx.is_available(mx.Device(mx.gpu, 63))
    with pytest.raises(RuntimeError, match=r"GPU 63 is not available: \w"):
        mx.set_default_device(mx.Device(mx.gpu, 63))


def test_every_public_name_is_listed_for_type_checkers():
    public = {name for name, value in vars(mx).items() if not name.startswith("_")}
    modules = {name for name in public if inspect.ismodule(getattr(mx, name))}
    assert public - modules <= set(mx.__all__)
    assert all(hasattr(mx, name) for name in mx.__all__)
