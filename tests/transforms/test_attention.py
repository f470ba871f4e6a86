"""Attention's own derivative, against float64 differences, and the memory that it takes."""

import numpy as np
import pytest
import scipy.special

import nuvec as mx
from nuvec.core import device as registry
from nuvec.ops import attention
from tests import devices
from tests.devices import is_software
from tests.helpers import active_memory, assert_close, extra_peak, on_every_device, sample, wide
from tests.ops.test_fast import attended

pytestmark = on_every_device


@pytest.mark.parametrize("height", [3, 64])
@pytest.mark.parametrize(
    "queries, keys, mask", [(7, 9, "causal"), (8, 4, "causal"), (5, 6, "bool"), (5, 6, "additive")]
)
@pytest.mark.many_kernels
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
@pytest.mark.many_kernels
def test_without_a_kernel_the_gradient_takes_memory_linear_in_the_length(prepared, monkeypatch):
    monkeypatch.setitem(registry.backend(None).candidates, "AttentionGradient", [])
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


def exact_gradients(q, k, v, g, scale, mask, sinks):
    """By q, k, v and the sinks."""
    group, (queries, keys) = q.shape[1] // k.shape[1], (q.shape[2], k.shape[2])
    q, g, (k, v) = wide(q), wide(g), (np.repeat(wide(a), group, 1) for a in (k, v))
    scores, seen = q @ k.swapaxes(2, 3) * scale, True
    if isinstance(mask, str):
        seen = np.tri(queries, keys, keys - queries, bool)
    elif mask is not None and mask.dtype is mx.bool_:
        seen = np.array(mask)
    elif mask is not None:
        # In float32, where a large bias swallows the score.
        scores, seen = (scores + wide(mask)).astype("f").astype(float), wide(mask) > -np.inf
    last = np.zeros_like(q[..., :1]) + (-np.inf if sinks is None else wide(sinks)[:, None, None])
    both = scipy.special.softmax(np.concatenate([np.where(seen, scores, -1e300), last], 3), 3)
    weights, slopes = both[..., :keys], g @ v.swapaxes(2, 3)
    mean = (weights * slopes).sum(3, keepdims=True)
    moved = weights * (slopes - mean) * seen * scale
    shared = [
        (a.swapaxes(2, 3) @ b).reshape(len(q), -1, group, keys, b.shape[3]).sum(2)
        for a, b in ((moved, q), (weights, g))
    ]
    return [moved @ k, *shared, -(both[..., keys:] * mean).sum((0, 2, 3))]


def mask_of(kind, queries, keys, dtype):
    if kind == "padding":
        return mx.arange(keys) < mx.array([keys // 3, keys])[:, None, None, None]
    if kind in ("bool", "additive"):
        # The first keys are hidden from all, and one query sees none.
        seen = (
            (sample((keys, queries), mx.bool_).T & (mx.arange(keys) >= keys - 9)).at[1].set(False)
        )
        bias = mx.where(seen, sample((2, 1, keys), dtype, 5), -mx.inf)
        return seen if kind == "bool" else bias.at[:, 2].set(-1e30 if dtype is not F16 else 0)
    return kind


BF16, F16, F32 = mx.bfloat16, mx.float16, mx.float32


@pytest.mark.parametrize(
    "queries, keys, width, value_width, mask, sinks, dtype",
    [
        (70, 70, 32, 32, "causal", False, BF16),
        (33, 140, 40, 40, "causal", True, F16),
        (200, 200, 64, 64, "causal", False, BF16),
        (150, 67, 128, 128, None, False, F16),
        (300, 300, 24, 24, "causal", False, F16),
        (50, 140, 80, 80, "padding", False, BF16),
        (67, 135, 64, 64, "bool", False, F16),
        (9, 135, 32, 32, "additive", False, BF16),
        (70, 135, 7, 5, "additive", False, F32),
        (70, 135, 5, 67, "bool", True, F32),
        (70, 3, 9, 9, "causal", False, F32),
        (5, 70, 256, 136, "causal", True, F32),
        (20, 40, 192, 128, "causal", False, BF16),
        (72, 40, 256, 256, None, True, BF16),
        (71, 20, 576, 512, "causal", False, BF16),
        (130, 260, 96, 96, "padding", True, F32),
    ],
    ids=str,
)
def test_a_kernel_gives_the_gradient(queries, keys, width, value_width, mask, sinks, dtype):
    if is_software() and queries > 70 and not devices.EVERY_CASE:
        pytest.skip("A software GPU takes a sample.")
    batch, scale = 1 if is_software() and mask != "padding" else 2, width**-0.5
    q = sample((batch, queries, 2, width), dtype).swapaxes(1, 2)
    k, g = sample((batch, 1, keys, width), dtype, 1), sample((*q.shape[:3], value_width), dtype, 2)
    v, sinks = sample((*k.shape[:3], value_width), dtype, 3), [sample(2, seed=4)] * sinks
    mask = mask_of(mask, queries, keys, dtype)

    def attend(q, k, v, sinks=None):
        return mx.fast.scaled_dot_product_attention(q, k, v, scale=scale, mask=mask, sinks=sinks)

    _, got = mx.vjp(attend, [q, k, v, *sinks], [g])
    assert mx.graph.primitive(got[0]).name == "AttentionGradient"
    expected = exact_gradients(q, k, v, g, scale, mask, *sinks or [None])
    for found, exact in zip(got, expected, strict=False):
        assert_close(found.astype(dtype), exact, 200 if dtype is F32 else 6)


@pytest.mark.parametrize(
    "width, additive, dtype", [(64, False, F16), (32, True, BF16), (7, True, F32)], ids=str
)
def test_blocks_that_a_mask_hides_are_not_read(width, additive, dtype):
    """Their weights are zeros, but a matmul would still spread their NaNs."""
    q, g = (sample((1, 1, 66, width), dtype, seed) for seed in (0, 1))
    k, v = (sample((1, 1, 300, width), dtype, seed) for seed in (2, 3))
    seen = sample((66, 300), mx.bool_).at[:, :128].set(False).at[:, 140:256].set(False)
    mask = mx.where(seen, sample(300, dtype), -mx.inf) if additive else seen
    (out,), got = mx.vjp(
        lambda *a: mx.fast.scaled_dot_product_attention(*a, scale=0.2, mask=mask),
        [q, *(a.at[:, :, :128].set(mx.nan) for a in (k, v))],
        [g],
    )
    expected = [attended(q, k, v, 0.2, mask), *exact_gradients(q, k, v, g, 0.2, mask, None)]
    for found, exact in zip([out, *got], expected, strict=False):
        assert_close(found, exact, 200 if dtype is F32 else 6)


@pytest.mark.parametrize("shape", [(2, 1, 1, 6), (4, 70, 6), (70, 1), ()], ids=str)
def test_the_gradient_by_a_mask_is_summed_where_that_is_broadcast(shape, on_the_cpu, monkeypatch):
    monkeypatch.setattr(attention, "CHUNK_SCORES", 0)
    q, g = (sample((2, 4, 70, 8), seed=seed) for seed in (0, 1))
    k, v = (sample((2, 2, 6, 8), seed=seed) for seed in (2, 3))
    mask, sinks, step = sample(shape, seed=4), sample(4, seed=5), wide(sample(shape, seed=6))
    _, (got,) = mx.vjp(
        lambda m: mx.fast.scaled_dot_product_attention(q, k, v, scale=0.3, mask=m, sinks=sinks),
        [mask],
        [g],
    )
    after, before = (
        attended(q, k, v, 0.3, mx.array(wide(mask) + h * step, mx.float64), sinks)
        for h in (1e-6, -1e-6)
    )
    change = np.sum((after - before) * wide(g)) / 2e-6
    assert got.shape == shape and np.sum(wide(got) * step) == pytest.approx(change, rel=1e-4)


def test_the_result_meets_the_next_projection_without_a_copy():
    q = sample((2, 3, 70, 8))
    mx.eval(out := mx.fast.scaled_dot_product_attention(q, q, q, scale=0.3))
    assert extra_peak(lambda: mx.eval(out.swapaxes(1, 2).reshape(2, 70, 24))) < out.nbytes / 2


def test_many_heads_need_no_memory_but_the_gradients(on_the_cpu):
    mx.eval(given := [sample((3, 6, 200, 16), seed=seed) * 1 for seed in range(4)])
    mask = mask_of("bool", 200, 200, F32)
    out, got = mx.vjp(
        lambda *a: mx.fast.scaled_dot_product_attention(*a, scale=0.2, mask=mask),
        given[:3],
        given[3:],
    )
    mx.eval(out)
    assert extra_peak(lambda: mx.eval(got)) < 3.5 * given[0].nbytes
    for found, exact in zip(got, exact_gradients(*given, 0.2, mask, None), strict=False):
        assert_close(found, exact, 200)


def test_a_nan_in_one_query_leaves_the_gradients_of_the_others():
    q, k, v, g = (sample((1, 1, 20, 8), seed=seed) for seed in range(4))
    bad_q, bad_g = q.at[0, 0, 3, 0].set(mx.nan), g.at[0, 0, 12, 0].set(mx.nan)
    _, (got,) = mx.vjp(
        lambda q: mx.fast.scaled_dot_product_attention(q, k, v, scale=0.3), [bad_q], [bad_g]
    )
    expected = exact_gradients(q, k, v, g, 0.3, None, None)[0]
    expected[0, 0, [3, 12]] = np.nan
    assert_close(got, expected, 200)
