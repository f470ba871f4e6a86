import itertools

import numpy as np
import pytest

import nuvec as mx
from nuvec.backends.gpu.planner import GpuPlanner
from tests import devices
from tests.helpers import (
    assert_close,
    extra_peak,
    laid_out,
    need,
    on_every_device,
    resident,
    sample,
    wide,
)

pytestmark = on_every_device


def _windows(x, w, stride=1, padding=0, kernel_dilation=1, input_dilation=1):
    """The input with all its zeros, where its pixels lie in that, and each tap's part of it."""
    stride, padding, gaps, spacing = (
        np.broadcast_to(given, x.ndim - 2)
        for given in (stride, padding, kernel_dilation, input_dilation)
    )
    sizes, every = (np.array(x.shape[1:-1]) - 1) * spacing + 1 + 2 * padding, slice(None)
    spread = np.zeros((len(x), *sizes, x.shape[-1]), x.dtype)
    pixels = (every, *map(slice, padding, sizes - padding, spacing))
    spread[pixels] = x
    room = sizes - (np.array(w.shape[1:-1]) - 1) * gaps
    taps = itertools.product(*map(range, w.shape[1:-1]))
    return (
        spread,
        pixels,
        [((every, *t), (every, *map(slice, t * gaps, t * gaps + room, stride))) for t in taps],
    )


def _in_groups(a, groups):
    return a.reshape(-1, groups, a.shape[-1] // groups)


def reference(x, w, groups=1, **options):
    spread, _, windows = _windows(x, w, **options)
    total = sum(
        np.einsum(
            "pgc,goc->pgo",
            _in_groups(spread[part], groups),
            w[tap].reshape(groups, len(w) // groups, -1),
        )
        for tap, part in windows
    )
    return total.reshape(*spread[windows[0][1]].shape[:-1], -1)


def gradients(x, w, g, groups=1, **options):
    spread, pixels, windows = _windows(x, w, **options)
    to_x, to_w, g = np.zeros_like(spread), np.zeros_like(w), _in_groups(g, groups)
    for tap, part in windows:
        weights = w[tap].reshape(groups, len(w) // groups, -1)
        to_x[part] += np.einsum("pgo,goc->pgc", g, weights).reshape(to_x[part].shape)
        to_w[tap] = np.einsum("pgo,pgc->goc", g, _in_groups(spread[part], groups)).reshape(
            len(w), -1
        )
    return to_x[pixels], to_w


CASES = {
    "plain": ((2, 13, 12, 4), (6, 3, 3, 4), {"padding": 1}),
    "direct": ((3, 11, 9, 16), (72, 3, 2, 16), {"padding": 1}),
    "direct, three axes": ((1, 4, 5, 6, 8), (8, 2, 3, 2, 8), {"input_dilation": 2, "stride": 2}),
    "depthwise": ((3, 11, 12, 4), (8, 2, 3, 1), {"groups": 4, "padding": 1}),
    "grouped": ((2, 301, 6), (4, 3, 3), {"groups": 2, "stride": 2, "kernel_dilation": 2}),
    "pointwise": ((2, 5, 4, 6), (4, 1, 1, 3), {"groups": 2}),
    "three axes": (
        (1, 4, 5, 6, 3),
        (2, 2, 3, 2, 3),
        {"input_dilation": 2, "padding": 2, "stride": 3},
    ),
    "strided": ((2, 9, 8, 8), (8, 3, 3, 8), {"stride": 2, "padding": 1}),
    "strided past its taps": ((2, 9, 8, 4), (8, 1, 2, 4), {"stride": (2, 3)}),
    "transposed": (
        (2, 5, 4, 8),
        (12, 4, 3, 4),
        {"input_dilation": (2, 4), "kernel_dilation": (1, 2), "padding": 2, "groups": 2},
    ),
    "depthwise, strided": (
        (2, 9, 21, 72),
        (72, 3, 5, 1),
        {"groups": 72, "stride": 2, "padding": 1},
    ),
    "depthwise, transposed": ((2, 5, 6, 64), (64, 3, 3, 1), {"groups": 64, "input_dilation": 2}),
    "depthwise, three axes": (
        (1, 4, 5, 9, 3),
        (3, 2, 2, 4, 1),
        {"groups": 3, "kernel_dilation": 2, "padding": 1},
    ),
    "depthwise, large": ((1, 70, 300, 2), (2, 5, 3, 1), {"groups": 2, "padding": 3}),
    "first layer, large": ((2, 91, 94, 3), (8, 3, 7, 3), {"stride": 2, "padding": 3}),
    "wide": ((1, 7, 9, 70), (300, 3, 3, 70), {"padding": 1}),
    "one output": ((1, 290, 1), (1, 5, 1), {}),
}


SAMPLE = ("plain", "strided", "transposed", "depthwise", "depthwise, strided")


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("chunk_bytes", "images"), [(1, 0), (1 << 27, 3)])
def test_values_and_gradients_over_several_chunks(name, chunk_bytes, images, monkeypatch):
    if devices.is_software() and (images or name not in SAMPLE):
        pytest.skip("A software GPU takes a sample.")
    chunking = GpuPlanner.chunking._replace(chunk_bytes=chunk_bytes)
    monkeypatch.setattr(GpuPlanner, "chunking", chunking)
    *shapes, options = CASES[name]
    # Plans are kept by shape.
    shapes[0] = (shapes[0][0] + images, *shapes[0][1:])
    x, w = (sample(shape, seed=i) for i, shape in enumerate(shapes))
    w = w / 32 if w[0].size > 500 else w  # the results of long sums stay near 1
    expected = reference(wide(x), wide(w), **options)
    g = sample(expected.shape, seed=9)
    (out,), found = mx.vjp(lambda x, w: mx.conv_general(x, w, **options), [x, w], [g])
    assert_close(out, expected, 64)
    for got, exact in zip(found, gradients(wide(x), wide(w), wide(g), **options), strict=True):
        assert_close(got, exact, 64 + 16 * (g.size // len(w)) ** 0.5)


@pytest.mark.parametrize("dtype", [mx.bfloat16, mx.float16, mx.complex64], ids=str)
@pytest.mark.parametrize("groups", [1, 3])
def test_other_dtypes_and_layouts(dtype, groups):
    if devices.is_software() and (dtype, groups) != (mx.bfloat16, 1):
        pytest.skip("A software GPU takes a sample.")
    x, w = (
        laid_out((2, 9, 3), "offset", dtype),
        laid_out((6, 4, 3 // groups), "transposed", dtype, 1),
    )
    assert_close(
        mx.conv1d(x, w, groups=groups), reference(wide(x), wide(w), groups=groups), 16, dtype
    )


@pytest.mark.parametrize("dtype", [mx.bfloat16, mx.float16, mx.float64], ids=str)
@pytest.mark.parametrize("length", [40, 1100])
def test_gradients_in_other_dtypes(dtype, length):
    need(dtype)
    if devices.is_software():
        pytest.skip("A software GPU takes a sample.")
    x, w = sample((2, length, 34), dtype) / 8, sample((6, 3, 17), dtype, 1) / 4
    g = sample((2, length - 2, 6), dtype, 2) / 8
    found = mx.vjp(lambda x, w: mx.conv1d(x, w, groups=2), [x, w], [g])[1]
    for got, exact in zip(found, gradients(wide(x), wide(w), wide(g), 2), strict=True):
        assert_close(got, exact, 2 if dtype.size == 2 else 64, dtype)


def test_a_transposed_convolution_may_crop_more_than_its_kernel():
    x, w = sample((1, 6, 1)), sample((1, 2, 1), seed=1)
    whole = np.convolve(np.kron(wide(x).ravel(), [1, 0, 0])[:-2], wide(w).ravel())
    assert_close(mx.conv_transpose1d(x, w, 3, 4), whole[None, 4:-4, None])


@pytest.mark.parametrize("groups", [1, 8])
def test_no_patches_are_written(groups):
    x, w = resident((2, 24, 24, 8)), resident((8, 5, 5, 8 // groups), seed=1)
    assert extra_peak(lambda: mx.eval(mx.conv2d(x, w, groups=groups))) < 8 * x.nbytes
