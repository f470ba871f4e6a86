"""Regions: reductions with the work around them, in few passes and with the same bits."""

import random

import numpy as np
import pytest
import scipy.special

import nuvec as mx
from nuvec import nn, profile
from tests import devices
from tests.helpers import (
    LAYOUTS,
    assert_close,
    assert_same_bits,
    extra_peak,
    laid_out,
    launches,
    on_every_device,
    resident,
    sample,
    wide,
)
from tests.schedule.test_fusion import one_at_a_time

pytestmark = on_every_device


def traffic(*arrays):
    """The bytes that the kernels move to evaluate the arrays."""
    profile.reset()
    with profile.recording():
        mx.eval(arrays)
    return sum(row.bytes for row in profile.report())


def standardized(m, x, axes):
    centred = x - x.mean(axes, keepdims=True)
    return centred / m.sqrt((centred * centred).mean(axes, keepdims=True) + 1e-3)


def softmax(m, x):
    powers = m.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


# A row for a thread, for a SIMD group, for a threadgroup, and one too long for registers.
@pytest.mark.parametrize("shape", [(128, 33), (8, 1000), (8, 2048), (64, 8200)], ids=str)
def test_a_norm_and_a_softmax_are_one_kernel(shape):
    x, weight = resident(shape), resident(shape[1], seed=1)
    got = softmax(mx, standardized(mx, x, -1) * weight)
    assert launches(got) == 1
    expected = scipy.special.softmax(standardized(np, wide(x), -1) * wide(weight), -1)
    assert_close(got * 100, expected * 100, 64)


def test_a_row_gives_the_same_bits_in_any_batch():
    for shape in [(64, 8200)] if devices.is_software() else [(4100, 1500), (300, 17000)]:
        x = resident(shape)
        centred = x - x.mean(1, keepdims=True)
        assert_same_bits(centred[5], x[5] - x[5].mean())
        assert_close(centred[5], wide(x[5]) - wide(x[5]).mean())


def test_the_gradient_of_a_row_region_is_one_kernel():
    x, g = resident((16, 512)), resident((16, 512), seed=1)
    (y,), (dx,) = mx.vjp(lambda x: softmax(mx, x), [x], [g])
    assert launches(y, dx) == 1
    shares, slope = scipy.special.softmax(wide(x), -1), wide(g)
    assert_close(dx * 100, 100 * shares * (slope - (shares * slope).sum(-1, keepdims=True)), 64)


def test_a_row_region_overwrites_an_input_that_nothing_else_sees():
    lazy = [standardized(mx, resident((64, 512)), -1)]
    assert extra_peak(lambda: mx.eval(lazy)) < lazy[0].nbytes / 4
    assert_close(lazy[0], standardized(np, wide(sample((64, 512))), -1), 16)


def test_sibling_sums_of_columns_share_a_pass():
    x = resident((600, 24))
    variance = (x * x).mean(0) - x.mean(0) ** 2
    assert traffic(variance) < 1.5 * x.nbytes
    assert_close(variance, wide(x).var(0), 64)


def test_batch_norm_in_16_bits_stores_nothing_wider():
    x, layer = resident((40, 16, 16), mx.bfloat16), nn.BatchNorm(16)
    layer.set_dtype(mx.bfloat16)
    y = nn.relu(layer(x))
    assert extra_peak(lambda: mx.eval(y)) < 1.5 * x.nbytes
    expected = (wide(x) - wide(x).mean((0, 1))) / np.sqrt(wide(x).var((0, 1)) + 1e-5)
    assert_close(y, np.maximum(expected, 0), 2, mx.bfloat16)


def test_large_work_with_several_broadcast_inputs(device):
    shape = [(2, 2050, 32, 8), (3, 4001, 7, 13)][(device.index + (device.type is mx.cpu)) % 2]
    x, shift, scale = resident(shape), resident((shape[0], 1, shape[2], 1)), resident(shape[2:])
    assert_close((x - shift) * scale, (wide(x) - wide(shift)) * wide(scale))


def test_short_runs_between_kept_axes():
    x = resident((3, 70, 5, 6), mx.float16)
    assert_close(x.sum((1, 3)), wide(x).sum((1, 3)), 1)
    assert_close(x.max((1, 3), keepdims=True), wide(x).max((1, 3), keepdims=True), 0)


def test_the_sums_of_a_grouped_norm_share_a_pass_with_that_of_its_scale():
    x = resident((3, 70, 5, 6))
    doubled = x * 2
    both = [doubled.sum((1, 3)), doubled.sum((0, 1))]
    del doubled
    assert traffic(both) < 1.5 * x.nbytes
    for got, axes in zip(both, [(1, 3), (0, 1)], strict=True):
        assert_close(got, 2 * wide(x).sum(axes), 128)


def test_a_reduced_value_that_is_broadcast_the_other_way_keeps_its_meaning():
    x, v = resident((72, 72)), resident(72, seed=1)
    got = (x + (x.sum(1) * v)[:, None] + v) * x.max(1) + (x.sum(0) + x.min(1))
    a, b = wide(x), wide(v)
    assert_close(
        got / 64, ((a + (a.sum(1) * b)[:, None] + b) * a.max(1) + a.sum(0) + a.min(1)) / 64, 64
    )


def test_views_of_reduced_values_can_be_kept():
    x = resident((16, 300))
    column = (total := x.sum(1))[:, None]
    spread = mx.broadcast_to(column, x.shape)
    del total
    mx.eval(y := x * spread, column, spread)
    expected = np.broadcast_to(wide(x).sum(1, keepdims=True), x.shape)
    for got, exact in ((y, wide(x) * expected), (spread, expected), (column, expected[:, :1])):
        assert_close(got, exact, 512)


def test_a_region_with_more_arrays_than_a_kernel_takes():
    parts = [resident((8, 512), mx.int32, seed) for seed in range(36)]
    x = parts[0] - parts[0].max(1, keepdims=True)
    for part in parts[1:]:
        x = x + part
    expected = sum(map(wide, parts)) - wide(parts[0]).max(1, keepdims=True)
    assert_close(x - x.sum(1, keepdims=True), expected - expected.sum(1, keepdims=True))


def test_an_open_region_does_not_keep_the_inputs_of_many_reductions():
    a = resident((64, 64))
    total = sum(mx.abs(a @ (a + i)).sum() for i in range(12))
    assert extra_peak(lambda: mx.eval(total)) < 5 * a.nbytes + (
        0 if devices.is_software() or mx.default_device() == mx.cpu else 1 << 26
    )
    assert_close(total, sum(np.abs(wide(a) @ (wide(a) + i)).sum() for i in range(12)), 64)


def test_a_bad_index_spares_the_siblings_that_do_not_depend_on_it():
    x = resident((600, 24))
    mx.async_eval(bad := x[mx.arange(600) + 1])
    doubled = x * 2
    good, spoiled = doubled.sum(0) + 1, (doubled * bad).sum(0) + 1
    del doubled
    mx.async_eval(good, spoiled)
    with pytest.raises(IndexError):
        mx.eval(spoiled)
    assert_close(good, 2 * wide(x).sum(0) + 1, 512)


STEPS = [
    lambda a, b, axes: a - b.mean(axes, keepdims=True).astype(a.dtype),
    lambda a, b, axes: a * (a.max(axes, keepdims=True) - b.min(axes, keepdims=True)),
    lambda a, b, axes: a + mx.expand_dims((a * b).sum(axes) + b.sum(axes), axes).astype(a.dtype),
    lambda a, b, axes: mx.where(a > b, a, mx.argmax(b, axes[-1], True).astype(a.dtype)),
    lambda a, b, axes: (mx.tanh(a) * mx.exp(b * 0.01) * 4).astype(a.dtype),
    lambda a, b, axes: b - mx.broadcast_to(a.var(axes, True), a.shape).astype(a.dtype),
    lambda a, b, axes: a + b.sum(0).astype(a.dtype),
    lambda a, b, axes: mx.maximum(a, b[..., :1]) + b[0],
]
SHAPES = [
    ((70, 61), (1,)), ((9, 520), (1,)), ((600, 8), (0,)), ((3, 40, 5, 8), (1, 3)),
    ((2, 3, 1100), (2,)), ((4, 33, 36), (1, 2)), ((67, 67), (0,)), ((4099,), (0,)),
    ((5, 9000), (1,)), ((3, 40, 5, 8), (0, 1)),
]  # fmt: skip
DTYPES = [mx.float32, mx.bfloat16, mx.int32, mx.float16]


def test_random_regions_keep_their_bits(device):
    sampled = devices.takes_a_sample()
    count = 300 if device.type is mx.cpu else 3 if sampled else 2 * len(SHAPES)
    for seed in range(device.index * count, (device.index + 1) * count):
        rng, (shape, axes) = random.Random(seed), SHAPES[seed % (4 if sampled else len(SHAPES))]
        layouts = [rng.choice(LAYOUTS) if rng.random() < 0.3 else "contiguous" for _ in range(2)]
        dtype = DTYPES[0] if sampled else rng.choice(DTYPES)
        steps = [
            (rng.choice(STEPS), rng.sample([-1, rng.randrange(2 + i)], 2))
            for i in range(3 if sampled else 5)
        ]

        def program(shape=shape, axes=axes, layouts=layouts, dtype=dtype, steps=steps):
            found = [laid_out(shape, layout, dtype, i) for i, layout in enumerate(layouts)]
            for step, (a, b) in steps:
                found.append(step(found[a], found[b], axes))
            return found[-1], found[-3], (found[-1] * found[-2]).sum(axes)

        mx.eval(fused := program())
        for pair in zip(one_at_a_time(program()), fused, strict=True):
            assert_same_bits(*pair)
