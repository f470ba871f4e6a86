"""Attention's own derivative, against float64 differences, and the memory that it takes."""

import numpy as np
import pytest

import nuvec as mx
from nuvec.rules import attention
from tests.devices import is_software
from tests.helpers import active_memory, on_every_device, sample, wide
from tests.ops.test_fast import attended

pytestmark = on_every_device


@pytest.mark.parametrize("height", [3, 64])
@pytest.mark.parametrize(
    "queries, keys, mask", [(7, 9, "causal"), (8, 4, "causal"), (5, 6, "bool"), (5, 6, "additive")]
)
def test_both_modes_agree_with_differences(queries, keys, mask, height, monkeypatch):
    monkeypatch.setattr(attention, "BAND_SCORES", 0)
    monkeypatch.setattr(attention, "LEAST_QUERIES", height)
    shapes = {"q": (2, 4, queries, 4), "k": (2, 2, keys, 4), "v": (2, 2, keys, 3)}
    shapes |= {"additive": {"mask": (queries, keys)}, "bool": {"sinks": (4,)}}.get(mask, {})
    shapes |= {"sinks": (4,)} if queries < keys else {}
    seen = sample((queries, keys), mx.bool_).at[1].set(False)
    fixed = {"causal": {"mask": mask}, "bool": {"mask": seen}}.get(mask, {}) | {"scale": 0.7}
    inputs = [sample(shape, seed=i) for i, shape in enumerate(shapes.values())]
    slope = sample((2, 4, queries, 3), seed=9)

    def fused(*arrays):
        named = dict(zip(shapes, arrays, strict=True))
        return mx.fast.scaled_dot_product_attention(**named, **fixed)

    gradients = mx.vjp(fused, inputs, [slope])[1]
    for i, name in enumerate(shapes):
        step = sample(shapes[name], seed=7)
        with mx.stream(mx.cpu):
            ends = [mx.array(wide(inputs[i]) + h * wide(step), mx.float64) for h in (1e-6, -1e-6)]
        given = dict(zip(shapes, inputs, strict=True))
        after, before = (attended(**given | {name: end}, **fixed) for end in ends)
        change = (after - before) / 2e-6
        tangents = [step if j == i else mx.zeros_like(x) for j, x in enumerate(inputs)]
        np.testing.assert_allclose(wide(mx.jvp(fused, inputs, tangents)[1][0]), change, atol=1e-4)
        assert np.sum(wide(gradients[i]) * wide(step)) == pytest.approx(
            np.sum(change * wide(slope)), abs=1e-3
        )


@pytest.mark.parametrize("prepared", [lambda f: f, mx.compile], ids=["plain", "compiled"])
def test_the_memory_of_the_gradient_is_linear_in_the_length(prepared, monkeypatch):
    monkeypatch.setattr(attention, "BAND_SCORES", 0)
    monkeypatch.setattr(attention, "LEAST_QUERIES", 16 if is_software() else 64)

    def loss(x):
        return mx.fast.scaled_dot_product_attention(x, x * 2, x + 1, scale=1, mask="causal").sum()

    def peak(length):
        x = mx.ones((1, 1, length, 4))
        mx.eval(x)
        before = active_memory()
        mx.reset_peak_memory()
        mx.eval(prepared(mx.grad(loss))(x))
        return mx.get_peak_memory() - before

    # On a real GPU the arrays must outweigh the product library's workspace.
    short = 64 if is_software() else 1024 if mx.default_device() == mx.cpu else 8192
    assert peak(4 * short) < 6 * peak(short)
