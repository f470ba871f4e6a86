import numpy as np
import pytest
import scipy.special

import nuvec as mx
from tests.helpers import (
    FLOATS,
    LAYOUTS,
    assert_close,
    assert_same_bits,
    laid_out,
    need,
    on_every_device,
    sample,
    values,
    wide,
)

pytestmark = on_every_device

# Each way of sharing a reduction out: short and long rows and columns, split or not, even or
# ragged.
CASES = [
    ((22,), 0), ((40, 7), 1), ((9, 256), 1), ((3, 2051), 1), ((70001,), 0), ((2, 20000), 1),
    ((4, 8), 0), ((300, 132), 0), ((3000, 3), 0), ((2, 700, 33), 1), ((50, 4, 3), 1),
    ((5, 6, 7), (0, 2)), ((5, 6, 7), None), ((3, 4500), 0),
]  # fmt: skip


def quarters(shape, dtype=mx.float32):
    """Values whose sums are exact and whose ties are common."""
    return mx.array(np.random.default_rng(3).integers(-8, 9, shape) / 4, dtype)


@pytest.mark.parametrize("shape, axis", CASES, ids=str)
def test_sums(shape, axis):
    a = quarters(shape)
    assert_close(mx.sum(a, axis), wide(a).sum(axis), 0)


@pytest.mark.parametrize(
    "shape, axis", [case for case in CASES if not isinstance(case[1], tuple)], ids=str
)
def test_argmax_gives_the_first_of_a_tie(shape, axis):
    a = quarters(shape)
    assert_close(mx.argmax(a, axis), values(a).argmax(axis), dtype=mx.uint32)


@pytest.mark.parametrize("place", [0, 511, 512, 4095, 4096, 65535, 65536, 70000])
def test_one_extreme_is_found_anywhere(place):
    data = np.zeros(70001, np.float32)
    data[place] = -1
    assert (mx.argmin(mx.array(data)).item(), mx.min(mx.array(data)).item()) == (place, -1)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_views_are_read_in_place(layout):
    a = laid_out((3, 130, 8), layout, mx.int32)
    for axis in (1, (0, 2)):
        assert_close(a.sum(axis, keepdims=True), values(a).sum(axis, keepdims=True))


@pytest.mark.parametrize(
    "name, dtype",
    [
        ("sum", mx.bool_),
        ("sum", mx.uint8),
        ("sum", mx.int64),
        ("sum", mx.float16),
        ("sum", mx.bfloat16),
        ("sum", mx.float64),
        ("sum", mx.complex64),
        ("prod", mx.float32),
        ("prod", mx.int8),
        ("max", mx.int8),
        ("max", mx.uint64),
        ("max", mx.bfloat16),
        ("min", mx.uint16),
        ("min", mx.float32),
        ("argmin", mx.float16),
        ("argmax", mx.int64),
        ("argmax", mx.bool_),
        ("all", mx.int32),
        ("any", mx.bool_),
        ("mean", mx.int32),
        ("var", mx.float32),
        ("std", mx.float16),
    ],
    ids=str,
)
def test_operations_and_dtypes(name, dtype):
    need(dtype)
    a = sample((6, 40) if name != "prod" else (6, 8), dtype)
    for axis in (0, 1):
        reference = wide(a) if dtype.kind in "fc" else values(a)
        assert_close(getattr(mx, name)(a, axis), getattr(np, name)(reference, axis), 16)


def test_a_nan_wins():
    a = mx.array([[1.0, np.nan, 5, np.nan], [-np.inf] * 4])
    assert_close(a.max(1), [np.nan, -np.inf])
    assert_close(a.min(0), [-np.inf, np.nan, -np.inf, np.nan])
    assert (a.argmax(1).tolist(), a.argmin(1).tolist()) == ([1, 0], [1, 0])


def test_narrow_types_accumulate_widely():
    assert mx.ones(4096, mx.bfloat16).sum().item() == 4096
    assert mx.full((30_000,), 3.0, mx.float16).mean().item() == 3
    assert mx.array([250, 240, 230], mx.uint8).mean().item() == 240


def test_variance_far_from_zero():
    data = (3e6 + 20 * np.random.default_rng(0).standard_normal(20_000)).astype(np.float32)
    assert mx.var(mx.array(data), ddof=1).item() == pytest.approx(
        data.astype(np.float64).var(ddof=1), rel=1e-2
    )


def test_empty_axes():
    empty = mx.zeros((2, 0))
    assert [f(empty, 1).tolist() for f in (mx.sum, mx.prod, mx.all, mx.any)] == [
        [0, 0],
        [1, 1],
        [True, True],
        [False, False],
    ]
    assert mx.max(empty, 0).shape == (0,)
    assert mx.cumsum(empty, 1).tolist() == mx.softmax(empty, 1).tolist() == [[], []]
    with pytest.raises(ValueError, match="length 0"):
        mx.max(empty, 1)


@pytest.mark.parametrize(
    "dtype, shape, axis",
    [
        (mx.float32, (9, 33), 1),
        (mx.float32, (2, 3000), 1),
        (mx.float32, (12, 5), 0),
        (mx.float32, (3, 4, 5), (0, 2)),
        (mx.float16, (3, 64), -1),
        (mx.bfloat16, (3, 1001), -1),
    ],
    ids=str,
)
def test_softmax_and_logsumexp(dtype, shape, axis):
    a = sample(shape, dtype, low=-30, high=30)
    assert_close(mx.softmax(a, axis), scipy.special.softmax(wide(a), axis), 4, dtype)
    assert_close(mx.logsumexp(a, axis), scipy.special.logsumexp(wide(a), axis), 4, dtype)


def test_softmax_and_logsumexp_at_infinities():
    assert mx.softmax(mx.array([-np.inf] * 5 + [0, 0])).tolist() == [0] * 5 + [0.5, 0.5]
    assert mx.logsumexp(mx.array([[-np.inf, -np.inf], [np.inf, 0]]), 1).tolist() == [
        -np.inf,
        np.inf,
    ]


@pytest.mark.parametrize("dtype", FLOATS[::2], ids=str)
def test_a_row_of_softmax_does_not_depend_on_the_others(dtype):
    a = sample((5, 1001), dtype)
    assert_same_bits(mx.softmax(a, -1)[3], mx.softmax(a[3]))


@pytest.mark.parametrize(
    "dtype, shape, axis",
    [
        (mx.float32, (3, 2500), 1),
        (mx.int32, (300, 3), 0),
        (mx.int64, (2, 1030), 1),
        (mx.bfloat16, (40,), 0),
    ],
    ids=str,
)
def test_running_sums(dtype, shape, axis):
    a = quarters(shape, dtype) if dtype.kind == "f" else sample(shape, dtype)
    assert_close(mx.cumsum(a, axis), values(a).cumsum(axis), 0, dtype)
    from_the_end = np.flip(np.flip(values(a), axis).cumsum(axis), axis) - values(a)
    assert_close(mx.cumsum(a, axis, reverse=True, inclusive=False), from_the_end, 0)


def test_bad_axes_raise_at_the_call():
    with pytest.raises(IndexError, match=r"\[sum\] Axis 2"):
        mx.sum(mx.ones((2, 3)), 2)
    with pytest.raises(ValueError, match="twice"):
        mx.mean(mx.ones((2, 3)), (1, -1))
    with pytest.raises(TypeError, match="integers"):
        mx.sum(mx.ones(2), 0.5)
