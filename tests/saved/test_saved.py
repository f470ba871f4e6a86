"""What a release has saved opens, whole. Each archive here is named after its release's commit."""

import json
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import nuvec as mx
from nuvec.io.steps import BUILDERS
from nuvec.ops import polymorphic
from nuvec.utils import tree_flatten
from tests.helpers import assert_close, run_python, values, wide
from tests.saved import contents
from tests.saved.record import commands


@pytest.fixture(
    scope="module", params=sorted(Path(__file__).parent.glob("*.zip")), ids=lambda p: p.stem
)
def folder(request, tmp_path_factory):
    shutil.unpack_archive(request.param, unpacked := tmp_path_factory.mktemp("saved"))
    with mx.stream(mx.cpu):
        yield unpacked


def test_the_functions_hold_every_step_of_their_format(folder):
    graphs = [mx.load(path, "safetensors", True)[1]["graph"] for path in folder.glob("*.nuvecfn")]
    held = {step[0] for text in graphs for step in json.loads(text)["traces"][0]["steps"]}
    assert set(BUILDERS) - held == set()
    assert set(json.loads((folder / "shapeless_names.json").read_text())) <= set(
        polymorphic.BY_NAME
    )


@pytest.mark.parametrize("name", contents.FUNCTIONS)
def test_an_exported_function_gives_what_its_python_gives(folder, name):
    x = mx.array(contents.data(8, 32)[::-1])
    results = mx.import_function(folder / f"{name}.nuvecfn")(x)
    for got, direct in zip(results, contents.FUNCTIONS[name](x), strict=True):
        # Attention's gradient was traced for a kernel in bfloat16.
        assert_close(got, values(direct), 2**16 if name == "attention" and got.itemsize > 2 else 32)
        assert got.dtype is direct.dtype


def test_a_shapeless_function_takes_other_lengths(folder):
    x = contents.data(5, 32).astype(float)
    joined, totals = mx.import_function(folder / "shapeless.nuvecfn")(mx.array(x))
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
