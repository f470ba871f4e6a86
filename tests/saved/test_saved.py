"""What a release has saved opens, whole. An archive is named after a commit or a format."""

import functools
import io
import json
import pickle
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import nuvec as mx
import nuvec.transforms.control  # noqa: F401 (it defines primitives)
from nuvec.core.primitive import PRIMITIVES
from nuvec.ops import polymorphic
from nuvec.utils import tree_flatten
from tests.helpers import assert_close, run_python, values, wide
from tests.saved import contents
from tests.saved.record import commands

HERE = Path(__file__).parent


def unpacked(request, tmp_path_factory):
    shutil.unpack_archive(request.param, folder := tmp_path_factory.mktemp("saved"))
    with mx.stream(mx.cpu):
        yield folder


each = functools.partial(pytest.fixture, scope="module", ids=lambda path: path.stem)
folder = each(unpacked, name="folder", params=sorted(HERE.glob("*.zip")))
functions = each(unpacked, name="functions", params=sorted(HERE.rglob("*.zip")))


def test_shapeless_functions_find_the_operations_that_they_may_name(functions):
    names = json.loads((functions / "shapeless_names.json").read_text())
    assert set(names) <= set(polymorphic.BY_NAME)


def test_the_functions_of_version_2_hold_every_primitive_that_a_file_may():
    with zipfile.ZipFile(HERE / "functions" / "version_2.zip") as archive:
        files = [io.BytesIO(archive.read(n)) for n in archive.namelist() if n.endswith("nuvecfn")]
    files += [HERE / "functions" / f"{name}.nuvecfn" for name in contents.SINGLE_FILES]
    graphs = "".join(mx.load(file, "safetensors", True)[1]["graph"] for file in files)
    held = set(re.findall(r'"primitive": "(\w+)"', graphs))
    assert held == {name for name, p in PRIMITIVES.items() if not p.unexportable}


@pytest.mark.parametrize("name", contents.FUNCTIONS | contents.SINCE_VERSION_2)
def test_an_exported_function_gives_what_its_python_gives(functions, name):
    x, path = mx.array(contents.data(8, 32)[::-1]), functions / f"{name}.nuvecfn"
    if name in contents.SINCE_VERSION_2 and not path.exists():
        pytest.skip("The archive is of version 1.")
    function = (contents.FUNCTIONS | contents.SINCE_VERSION_2)[name]
    for got, direct in zip(mx.import_function(path)(x), function(x), strict=True):
        # Attention's gradient was traced for a kernel in bfloat16.
        assert_close(got, values(direct), 2**16 if name == "attention" and got.itemsize > 2 else 32)
        assert got.dtype is direct.dtype


@pytest.mark.parametrize("name", contents.SINGLE_FILES)
def test_a_later_function_gives_and_prints_what_its_python_does(name, capsys, on_the_cpu):
    x = mx.array(contents.data(8, 32)[::-1])
    expected, printed = contents.SINGLE_FILES[name](x), capsys.readouterr().out
    found = mx.import_function(HERE / "functions" / f"{name}.nuvecfn")(x)
    for got, direct in zip(found, expected, strict=True):
        assert_close(got, values(direct), 32)
    assert capsys.readouterr().out == printed


def test_a_shapeless_function_takes_other_lengths(functions):
    x = contents.data(5, 32).astype(float)
    joined, totals = mx.import_function(functions / "shapeless.nuvecfn")(mx.array(x))
    shares = np.exp(x @ contents.data(32, 4))
    scaled = shares / shares.sum(1, keepdims=True) * x.mean(1, keepdims=True)
    assert_close(joined, [*scaled.sum(0), *x.max(1).cumsum()], 32)
    assert_close(totals, np.log(np.exp(x).sum(0)) + x.var())


def test_pickled_arrays(folder):
    arrays = pickle.loads((folder / "arrays.pickle").read_bytes())
    assert list(arrays) == contents.DTYPES
    for name, a in arrays.items():
        expected = np.arange(6).reshape(3, 2).T
        assert_close(a, expected > 0 if name == "bool_" else expected, 0, getattr(mx, name))


def test_a_pickled_module_keeps_its_parameters_mode_and_frozen_parts(folder):
    model, saved = (
        pickle.loads((folder / "module.pickle").read_bytes()),
        np.load(folder / "module.npz"),
    )
    found = dict(tree_flatten(model.parameters()))
    assert found.keys() == saved.keys()
    for name, a in found.items():
        assert_close(a, saved[name], 0)
    trained = dict(tree_flatten(model.trainable_parameters()))
    assert "layers.3.weight" in trained and "layers.3.bias" not in trained
    fresh, x = (
        contents.network().load_weights(folder / "module.npz"),
        mx.array(contents.data(2, 6, 4)),
    )
    assert_close(model(x), wide(fresh.eval()(x)), 0)


def test_pickled_optimizers_go_on_as_if_they_had_not_stopped(folder):
    runs = pickle.loads((folder / "optimizers.pickle").read_bytes())
    assert len(runs) == 2 * len(contents.OPTIMIZERS)
    for (name, dtype), (optimizer, parameters) in runs.items():
        got = contents.stepped(optimizer, parameters, 2)
        whole = contents.stepped(contents.optimizer(name), contents.parameters(dtype), 4)
        assert_close(got["w"], wide(whole["w"]), 1 if dtype is mx.bfloat16 else 8, dtype)
        assert optimizer.step.item() == 4


@pytest.mark.parametrize("name", ["training", "adapter"])
def test_an_example_resumes(folder, name, tmp_path):
    shutil.copytree(folder / name, tmp_path / name)
    options = ["--steps=42", "--output", tmp_path / name, "--resume", "--device=cpu"]
    (loss,) = re.findall(r"loss (\S+)", run_python(*commands(folder)[name], *options).stdout)
    assert float(loss) == pytest.approx(float((folder / f"{name}.txt").read_text()), abs=1e-3)


def test_an_adapter_gives_what_it_has_learnt(folder):
    options = ["--model", folder / "model", "--adapter", folder / "adapter", "--max-tokens=3"]
    done = run_python("examples/generate.py", *options, "--prompt", "w1 w2", "--device=cpu")
    assert done.stdout.split() == ["w5", "w3", "w7"]


@pytest.mark.parametrize(
    "module, name, function",
    [("ops.fast", "rope", mx.fast.rope), ("ops.quantized_products", "qqmm", mx.qqmm)],
)
def test_a_pickled_operation_is_found_where_its_release_had_it(module, name, function):
    assert pickle.loads(f"cnuvec.{module}\n{name}\n.".encode()) is function
