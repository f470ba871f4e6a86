"""Attention's own derivative, against float64 differences, and the memory that it takes."""

import numpy as np
import pytest

import nuvec as mx
from nuvec.ops import attention
from tests.devices import is_software
from tests.helpers import active_memory, assert_close, on_every_device, sample, wide
from tests.ops.test_fast import attended

pytestmark = on_every_device


@pytest.mark.parametrize("height", [3, 64])
@pytest.mark.parametrize(
    "queries, keys, mask", [(7, 9, "causal"), (8, 4, "causal"), (5, 6, "bool"), (5, 6, "additive")]
)
def test_both_modes_agree_with_differences(queries, keys, mask, height, monkeypatch):
    monkeypatch.setattr(attention, "CHUNK_SCORES", 0)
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
    monkeypatch.setattr(attention, "CHUNK_SCORES", 0)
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

    # On a real GPU the arrays must outweigh cuBLAS's workspace.
    short = 64 if is_software() else 1024 if mx.default_device() == mx.cpu else 8192
    assert peak(4 * short) < 6 * peak(short)


@pytest.mark.parametrize(
    "queries, keys, width, causal, dtype",
    [
        (70, 70, 32, True, mx.bfloat16),
        (33, 140, 40, True, mx.float16),
        (200, 200, 64, True, mx.bfloat16),
        (150, 67, 128, False, mx.float16),
        (300, 300, 24, True, mx.float16),
    ],
)
def test_the_gradient_in_half_precision(queries, keys, width, causal, dtype):
    if is_software() and (queries > 70 or mx.device_info()["driver"] == "metal"):
        pytest.skip("A software GPU takes a sample of its own kernels.")
    batch, scale = 1 if is_software() else 2, width**-0.5
    q, g = (sample((batch, queries, 2, width), dtype, seed).swapaxes(1, 2) for seed in (0, 1))
    k, v = (sample((batch, 1, keys, width), dtype, seed) for seed in (2, 3))
    options = {"scale": scale, "mask": "causal" if causal else None}
    _, got = mx.vjp(lambda *a: mx.fast.scaled_dot_product_attention(*a, **options), [q, k, v], [g])
    q, k, v, g = map(wide, (q, k, v, g))
    seen = np.tri(queries, keys, keys - queries if causal else keys)
    weights = np.exp(q @ k.swapaxes(2, 3) * scale) * seen
    weights /= weights.sum(-1, keepdims=True)
    slopes = g @ v.swapaxes(2, 3)
    moved = weights * (slopes - (weights * slopes).sum(-1, keepdims=True)) * scale
    shared = [(a.swapaxes(2, 3) @ b).sum(1, keepdims=True) for a, b in ((moved, q), (weights, g))]
    for found, expected in zip(got, [moved @ k, *shared], strict=True):
        assert_close(found, expected, 6, dtype)
