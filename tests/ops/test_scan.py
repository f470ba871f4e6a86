import numpy as np
import pytest

import nuvec as mx
from tests.helpers import assert_close, laid_out, need, on_every_device, sample, values, wide

pytestmark = on_every_device
REFERENCE = {
    "cumsum": np.add,
    "cumprod": np.multiply,
    "cummax": np.maximum,
    "cummin": np.minimum,
    "logcumsumexp": np.logaddexp,
}


@pytest.mark.parametrize(
    "shape, axis",
    [((5, 3), 1), ((3, 300), 1), ((2, 9001), 1), ((3, 37, 5), 1), ((1001, 2), 0), ((70, 1100), 0)],
)
def test_sums_along_short_long_and_middle_axes(shape, axis):
    a = sample(shape, mx.int32)
    assert_close(mx.cumsum(a, axis), np.cumsum(values(a), axis), dtype=mx.int32)


@pytest.mark.parametrize(
    "name, dtype, axis",
    [
        ("cumprod", mx.complex64, 1),
        ("cummax", mx.int64, 1),
        ("cummin", mx.float32, 0),
        ("logcumsumexp", mx.float32, 1),
        ("cumsum", mx.complex128, 1),
    ],
)
def test_each_combination(name, dtype, axis):
    need(dtype)
    a = laid_out((19, 21), "transposed", dtype)
    assert_close(getattr(mx, name)(a, axis), REFERENCE[name].accumulate(wide(a), axis), 16, dtype)


def test_reversed_and_exclusive():
    a = sample((2, 40), mx.int32)
    after = values(a).sum(1, keepdims=True) - values(a).cumsum(1)
    assert_close(mx.cumsum(a, 1, reverse=True, inclusive=False), after)


def test_a_running_logsumexp_starts_from_minus_infinity():
    a = mx.array([-mx.inf] * 20 + [0.0, 0.0])
    assert_close(mx.logcumsumexp(a), [-np.inf] * 20 + [0, np.log(2)])


def test_the_gradient_of_running_products_holds_at_zeros():
    with mx.stream(mx.cpu):
        found = mx.grad(lambda a: mx.cumprod(a).sum())(mx.array([2.0, 0.0, 3.0, 0.0, 5.0]))
    assert found.tolist() == [1, 2 + 6, 0, 0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_a_scan_of_more_than_2_to_the_32_elements(axis):
    if mx.default_device().type != mx.gpu or mx.device_info()["total_memory"] < 40e9:
        pytest.skip("This needs a GPU with 40 GB.")
    rows, columns = 65537, 65536
    places = np.concatenate([np.arange(at - 8, at + 8) for at in (8, 2**31, 2**32, 2**32 + 65528)])
    row, column = np.divmod(places, columns)
    sums = mx.cumsum(mx.full((rows, columns), 3, mx.uint32), axis).reshape(rows, columns)
    counts = {None: places, 0: row, 1: column}[axis] + 1
    assert sums[mx.array(row), mx.array(column)].tolist() == (3 * counts % 2**32).tolist()
