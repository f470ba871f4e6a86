import numpy as np
import pytest

import nuvec as mx
from tests import devices
from tests.helpers import (
    FLOATS,
    LAYOUTS,
    assert_close,
    laid_out,
    need,
    on_every_device,
    sample,
    wide,
)

pytestmark = on_every_device


def check(a, b):
    # The sums are in float32, so half precision rounds once.
    epsilons = 1 if a.itemsize == 2 else 2 * a.shape[-1] + 4
    assert_close(a @ b, wide(a) @ wide(b), epsilons, a.dtype)


@pytest.mark.parametrize("right", ["contiguous", "transposed"])
@pytest.mark.parametrize("dtype", FLOATS[::2], ids=str)
@pytest.mark.parametrize(
    "m, k, n", [(1, 64, 40), (1, 1031, 7), (1, 1800, 9), (3, 1160, 36), (4, 5, 67), (7, 33, 130)]
)
def test_few_rows(m, k, n, dtype, right):
    check(sample((m, k), dtype), laid_out((k, n), right, dtype, 1))


@pytest.mark.parametrize(
    "m, k, n, dtype",
    [
        (5, 1096, 21, mx.bfloat16),
        (32, 8, 300, mx.float16),
        (19, 72, 533, mx.bfloat16),
        (7, 4360, 150, mx.float16),
    ],
    ids=str,
)
def test_the_rows_of_a_batch_times_a_weight(m, k, n, dtype):
    # A real GPU has more cores, and takes wide bands only of a wider weight.
    n *= 1 if devices.is_software() else 15
    check(sample((m, k + 8), dtype)[:, :k], sample((n, k), dtype, 1).T)


@pytest.mark.parametrize(
    "left, right", [("contiguous", "contiguous"), ("transposed", "transposed")]
)
@pytest.mark.parametrize("m, k, n", [(37, 2, 19), (3, 70, 19), (10, 300, 35)])
def test_thin_and_narrow_matrices(m, k, n, left, right):
    check(laid_out((2, m, k), left), laid_out((2, k, n), right, seed=1))


@pytest.mark.parametrize("layout", ["contiguous", "transposed"])
def test_one_matrix_times_many_columns_is_one_gemm(layout):
    a, columns = laid_out((1, 21, 9), layout), laid_out((3, 7, 9), layout, seed=1)[..., None]
    mx.profile.reset()
    with mx.profile.recording():
        check(a, columns)
    assert not any("gemv" in row.kernel for row in mx.profile.report())


@pytest.mark.parametrize("left", ["contiguous", "transposed"])
@pytest.mark.parametrize("right", ["contiguous", "transposed"])
@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
def test_ragged_blocks_in_each_order(left, right, dtype):
    check(laid_out((67, 37), left, dtype), laid_out((37, 70), right, dtype, 1))


@pytest.mark.parametrize("left", ["contiguous", "transposed"])
@pytest.mark.parametrize("right", ["contiguous", "transposed"])
def test_small_products_of_whole_chunks(left, right):
    check(laid_out((36, 396), left), laid_out((396, 44), right, seed=1))


@pytest.mark.parametrize("left", ["contiguous", "transposed", "offset"])
@pytest.mark.parametrize("right", ["contiguous", "transposed"])
@pytest.mark.parametrize(
    "m, k, n, dtype",
    [(701, 643, 651, mx.bfloat16), (704, 640, 650, mx.float16), (271, 259, 75, mx.float32)],
    ids=str,
)
def test_large_ragged_products(m, k, n, dtype, left, right):
    if devices.is_software():
        pytest.skip("These sizes are for the CPU's strips and for padding before cuBLASLt.")
    # What a padded copy leaves unwritten would be NaN.
    mx.eval([mx.full(size, mx.nan, dtype) for size in (m * k, m * k + 9999, k * n, k * n + 9999)])
    check(laid_out((m, k), left, dtype), laid_out((k, n), right, dtype, 1))


@pytest.mark.parametrize("left", ["contiguous", "transposed"])
@pytest.mark.parametrize("right", ["contiguous", "transposed"])
@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16], ids=str)
def test_products_deeper_and_wider_than_a_block(left, right, dtype, device):
    if device.type == mx.gpu:
        pytest.skip("These sizes are for the blocks of a CPU with AVX-512.")
    check(laid_out((59, 2101), left, dtype), laid_out((2101, 593), right, dtype, 1))


@pytest.mark.parametrize("dtype", [mx.bfloat16, mx.float64, mx.complex64], ids=str)
def test_other_dtypes(dtype):
    need(dtype)
    check(sample((17, 530), dtype), sample((530, 9), dtype, 1))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_batches_of_views(layout):
    check(laid_out((2, 3, 9, 8), layout), laid_out((2, 3, 8, 10), layout, seed=1))


@pytest.mark.parametrize(
    "left, right",
    [
        ((5,), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 30, 5), (5,)),
        ((3, 1, 9, 5), (2, 5, 9)),
        ((2, 3, 9, 5), (5, 4)),
        ((1, 1, 5), (5, 4)),
        ((9, 5), (3, 5, 2)),
        ((3, 0), (0, 4)),
        ((0, 3), (3, 4)),
        ((9, 1), (1, 9)),
    ],
    ids=str,
)
def test_vectors_and_broadcasting(left, right):
    check(sample(left), sample(right, seed=1))


def test_a_product_that_several_threads_share(device):
    side = 70 if device.index else 600
    for dtype in (mx.float32, mx.bfloat16):
        check(sample((side + 3, side), dtype), sample((side, side - 5), dtype, 1))


def test_addmm():
    c, a, b = sample(4), sample((3, 5)), sample((5, 4), seed=1)
    assert_close(mx.addmm(c, a, b, 2.0, 0.5), 2 * wide(a) @ wide(b) + 0.5 * wide(c), 16)


@pytest.mark.parametrize(
    "left, right, added",
    [
        ((3, 5), (5, 4), (3, 1)),
        ((5,), (2, 5, 4), (2, 4)),
        ((2, 3, 5), (5,), (3,)),
        ((5,), (5,), ()),
    ],
    ids=str,
)
def test_addmm_takes_vectors_and_broadcasts(left, right, added):
    a, b, c = sample(left), sample(right, seed=1), sample(added, seed=2)
    assert_close(mx.addmm(c, a, b), wide(a) @ wide(b) + wide(c), 16)
    with pytest.raises(ValueError, match=r"\[addmm\] Shape \(9, 1, 1, 1\) does not broadcast"):
        mx.addmm(mx.ones((9, 1, 1, 1)), a, b)


def test_addmm_of_a_few_transposed_rows_before_more_work():
    a, b, c = sample((5, 3)).T, sample((5, 4), seed=1), sample(4, seed=2)
    assert_close(mx.addmm(c, a, b) * 2, (wide(a) @ wide(b) + wide(c)) * 2, 16)


@pytest.mark.parametrize(
    "rows, depth", [(1, 64), (7, 64), (7, 4096), (40, 64), (40, 2048), (300, 67), (32768, 64)]
)
def test_addmm_rounds_once(rows, depth):
    """The bias cancels all of the product that bfloat16 would keep."""
    if rows > 40 and devices.is_software():
        pytest.skip("These are for a library.")
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 2, (rows, depth)), rng.integers(-1, 2, (24, depth))
    a[:, 0], b[:, 0] = 64, 128
    x, w = mx.array(a, mx.bfloat16), mx.array(b, mx.bfloat16)
    assert_close(mx.addmm(mx.full(24, -8192, mx.bfloat16), x, w.T), a @ b.T - 8192, 0, mx.bfloat16)


def test_a_mismatch_names_both_shapes():
    with pytest.raises(
        ValueError, match=r"\(4, 3\) and \(2, 5\) do not match: 3 columns against 2 rows"
    ):
        mx.ones((4, 3)) @ mx.ones((2, 5))
    with pytest.raises(ValueError, match="int32"):
        mx.matmul(mx.array(np.ones((2, 2), np.int32)), mx.ones((2, 2), mx.int32))


@pytest.mark.parametrize("layout", ["contiguous", "transposed"])
@pytest.mark.parametrize("rows", [9, 37, 64, 65])
def test_some_rows_in_half_precision_over_several_panels(rows, layout):
    with mx.stream(mx.cpu):
        a, b = sample((rows, 530), mx.float16) / 16, laid_out((530, 1035), layout, mx.float16)
        assert_close(a @ b, wide(a) @ wide(b), 1)


@pytest.mark.parametrize(
    "dtype, left, n, added, layout",
    [
        (mx.float32, (70, 40), 300, (300,), "contiguous"),
        (mx.float32, (3, 5, 600), 110, (3, 1, 110), "transposed"),
        (mx.bfloat16, (20, 40), 75, (20, 1), "contiguous"),
        (mx.float16, (2, 40, 9), 21, (40, 21), "transposed"),
        (mx.float32, (2, 30, 9), 1, (30, 1), "contiguous"),
    ],
    ids=str,
)
def test_addmm_of_many_rows_on_the_cpu(dtype, left, n, added, layout):
    with mx.stream(mx.cpu):
        a, w = sample(left, dtype) / 16, sample((n, left[-1]), dtype, 1)
        c = laid_out(added, layout, dtype, 2)
        found = mx.addmm(c, a, w.T)
        assert_close(found, wide(a) @ wide(w).T + wide(c), 1 if dtype.size == 2 else 32, dtype)


@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16], ids=str)
@pytest.mark.parametrize(
    "m, k, n, layout", [(100, 2100, 1130, "contiguous"), (1130, 2100, 50, "transposed")]
)
def test_the_cpu_exchanges_unequal_operands(m, k, n, layout, dtype):
    """Both have their rows along the depth, or both across it."""
    with mx.stream(mx.cpu):
        a, w = laid_out((m, k), layout, dtype) / 64, laid_out((n, k), layout, dtype, 1)
        assert_close(a @ w.T, wide(a) @ wide(w).T, 1 if dtype.size == 2 else 64, dtype)
