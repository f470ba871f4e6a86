import itertools

import numpy as np
import pytest

import nuvec as mx
from nuvec.backends.cpu.planner import CpuPlanner
from nuvec.backends.gpu.planner import GpuPlanner
from tests import devices
from tests.helpers import assert_close, laid_out, on_every_device, sample, wide

pytestmark = on_every_device


def reference(x, w, stride=1, padding=0, kernel_dilation=1, input_dilation=1, groups=1):
    rank, every = x.ndim - 2, slice(None)
    sizes = [(n - 1) * input_dilation + 1 for n in x.shape[1:-1]]
    spread = np.zeros((len(x), *sizes, x.shape[-1]), x.dtype)
    spread[every, *[slice(None, None, input_dilation)] * rank] = x
    spread = np.pad(spread, [(0, 0), *[(padding, padding)] * rank, (0, 0)])
    room = [
        n - (k - 1) * kernel_dilation for n, k in zip(spread.shape[1:], w.shape[1:-1], strict=False)
    ]
    total = 0
    for tap in itertools.product(*map(range, w.shape[1:-1])):
        window = [
            slice(t * kernel_dilation, t * kernel_dilation + n, stride)
            for t, n in zip(tap, room, strict=True)
        ]
        part = spread[every, *window]
        weights = w[every, *tap].reshape(groups, len(w) // groups, -1)
        total = total + np.einsum(
            "...gc,goc->...go", part.reshape(*part.shape[:-1], groups, -1), weights
        )
    return total.reshape(*total.shape[:-2], -1)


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
    "one output": ((1, 290, 1), (1, 5, 1), {}),
}


def chunk(monkeypatch, planner, **changes):
    monkeypatch.setattr(planner, "chunking", planner.chunking._replace(**changes))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    ("piece_bytes", "pieces", "images"), [(1, 1, 0), (1 << 27, 1, 1), (1, 100_000, 7)]
)
def test_values_and_gradients_over_several_chunks(name, piece_bytes, pieces, images, monkeypatch):
    if devices.is_software() and (images > 1 or name not in ("plain", "direct", "depthwise")):
        pytest.skip("A software GPU takes a sample.")
    chunk(monkeypatch, CpuPlanner, piece_bytes=piece_bytes, pieces_per_chunk=pieces)
    chunk(monkeypatch, GpuPlanner, piece_bytes=piece_bytes)
    *shapes, options = CASES[name]
    # Plans are kept by shape.
    shapes[0] = (shapes[0][0] + images, *shapes[0][1:])
    x, w, dx, dw = (sample(shape, seed=i) for i, shape in enumerate(shapes * 2))
    expected = reference(wide(x), wide(w), **options)
    g = sample(expected.shape, seed=9)
    (out,), (gx, gw) = mx.vjp(lambda x, w: mx.conv_general(x, w, **options), [x, w], [g])
    assert_close(out, expected, 64)
    # The operation is linear in each input, so a gradient pairs with a step as g does with its
    # image.
    for gradient, step, pair in ((gx, dx, (dx, w)), (gw, dw, (x, dw))):
        image = reference(*map(wide, pair), **options)
        assert (wide(gradient) * wide(step)).sum() == pytest.approx(
            (image * wide(g)).sum(), abs=2e-3 * max(1, images)
        )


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


def test_a_transposed_convolution_may_crop_more_than_its_kernel():
    x, w = sample((1, 6, 1)), sample((1, 2, 1), seed=1)
    whole = np.convolve(np.kron(wide(x).ravel(), [1, 0, 0])[:-2], wide(w).ravel())
    assert_close(mx.conv_transpose1d(x, w, 3, 4), whole[None, 4:-4, None])


@pytest.mark.parametrize(("rows", "groups"), [(257, 1), (520, 2), (1537, 1)])
def test_the_last_rows_take_the_kernel_of_the_others(rows, groups, monkeypatch):
    """On the CPU a chunk grows with the threads, and kernels differ in their order of sums."""
    families, launch = set(), CpuPlanner.launch

    def recording(planner, name, *arguments, **options):
        families.add(name.partition(".")[0])
        launch(planner, name, *arguments, **options)

    if mx.default_device() != mx.cpu:
        pytest.skip("A GPU's chunks depend on the shapes alone.")
    monkeypatch.setattr(CpuPlanner, "launch", recording)
    chunk(monkeypatch, CpuPlanner, piece_bytes=1, pieces_per_chunk=1)
    x, w = sample((1, rows + 2, 6)), sample((4, 3, 6 // groups), seed=1)
    assert_close(mx.conv1d(x, w, groups=groups), reference(wide(x), wide(w), groups=groups), 64)
    assert families == {"im2col", "gemm"}
