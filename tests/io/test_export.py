import io
import json
from pathlib import Path

import numpy as np
import pytest

import nuvec as mx
from nuvec import nn
from tests.helpers import assert_close, sample, wide
from tests.transforms.table import FUNCTIONS, inputs_of

pytestmark = pytest.mark.usefixtures("on_the_cpu")


def imported(fun, *args, **kwargs):
    file = io.BytesIO()
    mx.export_function(file, fun, *args, **kwargs)
    return mx.import_function(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_operation_and_its_gradient_keep_their_values(name):
    def both(a, b):
        out, gradients = mx.vjp(FUNCTIONS[name], [a, b], [mx.ones_like(FUNCTIONS[name](a, b))])
        return [*out, *gradients]

    function, inputs = imported(both, *inputs_of(mx.float32)), inputs_of(mx.float32, 3)
    for got, direct in zip(function(*inputs), both(*inputs), strict=True):
        assert_close(got, wide(direct), 8, direct.dtype)


def test_a_file_runs_on_any_device_with_keywords_and_metadata(tmp_path, device):
    weights = sample(3, mx.bfloat16)
    with mx.stream(mx.cpu):
        mx.export_function(
            tmp_path / "f",
            lambda a, z, b: a * weights + b - z,
            (mx.ones(3),),
            {"z": mx.ones(3), "b": mx.ones(1)},
            metadata="é",
        )
    function, metadata = mx.import_function(tmp_path / "f", return_metadata=True)
    with mx.stream(device):
        (out,) = function(mx.full(3, 2.0), z=mx.zeros(3), b=mx.ones(1))
        assert_close(out, 2 * wide(weights) + 1)
    assert metadata == "é"
    with pytest.raises(ValueError, match=r"No trace takes .*\(4,\)"):
        function(mx.ones(4), z=mx.zeros(3), b=mx.ones(1))


def test_traces_share_their_constants(tmp_path):
    table = sample(10_000)
    with mx.exporter(
        tmp_path / "f", lambda i, scale=None: table[i] * (1 if scale is None else scale)
    ) as export:
        export(mx.array([0]))
        export(mx.array([0, 0]), scale=mx.array(1.0))
    function = mx.import_function(tmp_path / "f")
    assert_close(function(mx.array([7]))[0], wide(table)[[7]])
    assert_close(function(mx.array([1, 2]), scale=mx.array(2.0))[0], 2 * wide(table)[1:3])
    assert (tmp_path / "f").stat().st_size < 1.1 * table.nbytes
    with pytest.raises(RuntimeError, match="closed"):
        export(mx.array([0]))


def test_shapeless_takes_other_lengths_unless_the_function_reads_them():
    layer, x = nn.Linear(3, 2), sample((5, 3))
    (out,) = imported(
        lambda x: mx.concatenate([layer(x).mean(0), x.sum(1)]), mx.ones((1, 3)), shapeless=True
    )(x)
    assert_close(
        out, [*(wide(x) @ wide(layer.weight).T + wide(layer.bias)).mean(0), *wide(x).sum(1)], 8
    )
    with pytest.raises(ValueError, match="No trace"):
        imported(lambda x: x / len(x), mx.ones((1, 3)), shapeless=True)(x)


def test_compiled_custom_and_random_parts():
    def function(a, key):
        return mx.compile(mx.exp)(a) + mx.checkpoint(mx.sin)(a), mx.random.split(key)

    out, keys = imported(function, mx.ones(2), mx.random.key(0))(mx.zeros(2), mx.random.key(3))
    assert (out.tolist(), keys.tolist()) == ([1, 1], mx.random.split(mx.random.key(3)).tolist())


def test_a_callback_sees_each_part():
    parts = []
    mx.export_function(parts.append, lambda a, b: mx.exp(a) + b, mx.ones(1), b=mx.ones(2))
    assert [part.get("name", part["type"]) for part in parts] == [
        "inputs",
        "keyword_inputs",
        "outputs",
        "constants",
        "Exp",
        "Add",
    ]
    assert parts[-1]["outputs"] == parts[2]["outputs"] and parts[-1]["inputs"][1] == (
        "v1",
        (2,),
        mx.float32,
    )


def test_a_file_of_version_1_opens():
    function = mx.import_function(Path(__file__).with_name("version_1.nuvecfn"))
    x = wide(sample((2, 3)))
    assert_close(
        function(mx.array(x))[0],
        np.sort(np.tanh(x @ np.arange(6).reshape(3, 2) / 8))[:, ::-1].cumsum(0),
        16,
    )


@pytest.mark.parametrize(
    "old, new, cause",
    [
        ('"nuvec.function": "1"', '"nuvec.function": "3"', "holds version 3"),
        ("Matmul", "Exploit", "Exploit"),
        ("[2, 3]", "[2, 4]", "do not match"),
        ("[0, 1], [1, -1]", "[1, 1], [1, -1]", "Slice. It cannot take"),
    ],
)
def test_a_changed_graph_is_refused(tmp_path, old, new, cause):
    tensors, fields = mx.load(Path(__file__).with_name("version_1.nuvecfn"), "safetensors", True)
    assert old in json.dumps(fields)
    mx.save_safetensors(tmp_path / "f", tensors, json.loads(json.dumps(fields).replace(old, new)))
    with pytest.raises(RuntimeError, match=cause):
        mx.import_function(tmp_path / "f.safetensors")


def test_a_checkpoint_is_stored_as_a_graph(tmp_path):
    w = sample(3)
    mx.export_function(tmp_path / "f", mx.checkpoint(lambda x: mx.sin(x * w)), mx.ones(3))
    (trace,) = json.loads(mx.load(tmp_path / "f", "safetensors", True)[1]["graph"])["traces"]
    (step,) = trace["graph"]["steps"]
    assert "Sin" in [inner["primitive"] for inner in step["params"]["body"]["steps"]]
    function, x = mx.import_function(tmp_path / "f"), sample(3, seed=1)
    assert_close(mx.grad(lambda x: function(x)[0].sum())(x), np.cos(wide(x) * wide(w)) * wide(w))
