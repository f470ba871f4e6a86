import numpy as np
import pytest

import nuvec as mx
from tests.helpers import (
    assert_close,
    assert_same_bits,
    extra_peak,
    laid_out,
    on_every_device,
    resident,
    sample,
    values,
)

pytestmark = on_every_device

I = np.array([2, 0, -1])  # noqa: E741
J = np.array([[1], [-2]])
S = np.s_
INDICES = [
    S[1], S[-1, 2], S[1:3], S[::-1], S[..., ::-2], S[None, 1, ..., None], S[3:0:-4], S[:, 9:],
    S[()], S[I], S[:, I], S[..., J], S[I, J], S[:, J, I], S[I, :, J], S[1, :, I], S[:, 1, I],
    S[::2, I, None, 1:], S[[0, 3]], S[np.int64(1)], S[np.array(2), I], S[np.array([], np.int32)],
    S[I.astype(np.int8), ..., I],
]  # fmt: skip


@pytest.mark.parametrize("index", INDICES, ids=repr)
def test_reading_and_writing_follow_numpy(index):
    a = sample((4, 5, 6))
    expected = values(a)
    assert_close(a[index], expected[index], 0)
    update = sample(expected[index].shape, seed=1)
    a[index], expected[index] = update, values(update)
    assert_close(a, expected, 0)


@pytest.mark.parametrize(
    "dtype, index_dtype",
    [(mx.uint8, "uint32"), (mx.bfloat16, "int64"), (mx.int64, "uint64"), (mx.complex64, "int32")],
    ids=str,
)
def test_gathers_of_each_size_from_a_view(dtype, index_dtype):
    table, rows = laid_out((9, 7), "transposed", dtype), np.array([[8, 0], [3, 3]], index_dtype)
    assert_close(table[mx.array(rows)], values(table)[rows], 0)


@pytest.mark.parametrize(
    "name, dtype",
    [
        ("add", mx.float32),
        ("add", mx.bfloat16),
        ("add", mx.uint8),
        ("subtract", mx.int64),
        ("add", mx.complex64),
        ("multiply", mx.int32),
        ("maximum", mx.float16),
        ("minimum", mx.float32),
    ],
    ids=str,
)
def test_repeated_indices_all_count(name, dtype):
    a, updates = (
        sample(shape, mx.int8, seed).abs().astype(dtype)
        for seed, shape in enumerate([(50, 140), (70, 140)])
    )
    rows = np.random.default_rng(0).integers(-50, 50, 70)
    expected = values(a)
    getattr(np, name).at(expected, rows, values(updates))
    assert_close(getattr(a.at[mx.array(rows)], name)(updates), expected, 0, dtype)


def test_at_leaves_its_array_unchanged():
    a = mx.arange(4.0)
    assert a.at[1:3].divide(2).at[0].set(7).tolist() == [7, 0.5, 1, 3]
    assert a.tolist() == [0, 1, 2, 3]


def test_a_float_scatter_repeats_exactly():
    rows, updates = mx.array(np.random.default_rng(0).integers(0, 3, 500)), sample((500, 9))
    expected = np.zeros((3, 9), np.float32)
    np.add.at(expected, values(rows), values(updates))
    first, second = (mx.zeros((3, 9)).at[rows].add(updates) for _ in range(2))
    assert_close(first, expected, 64)
    assert_same_bits(first, second)


def test_assignment_through_a_mask():
    a = mx.arange(6).reshape(2, 3)
    a[a % 2 == 1] = -1
    a[mx.array([False, True])] = mx.array([7, 8, 9])
    assert a.tolist() == [[0, -1, 2], [7, 8, 9]]


def test_assignment_changes_one_handle_only():
    a = mx.arange(4)
    view, other = a[1:], mx.array(a)
    mx.eval(view, other)
    a[1:] = a[:-1]
    assert (a.tolist(), view.tolist(), other.tolist()) == ([0, 0, 1, 2], [1, 2, 3], [0, 1, 2, 3])


@pytest.mark.parametrize("axis", [0, 1, None])
def test_take_and_put(axis):
    a = sample((4, 5))
    assert_close(mx.take(a, mx.array(J), axis), np.take(values(a), J, axis), 0)
    places = np.argsort(values(a), axis)[..., : 5 if axis == 0 else 2]
    assert_close(
        mx.take_along_axis(a, mx.array(places), axis),
        np.take_along_axis(values(a), places, axis),
        0,
    )
    expected = values(a)
    np.put_along_axis(expected.reshape(-1) if axis is None else expected, places, 9, axis or 0)
    assert_close(mx.put_along_axis(a, mx.array(places), mx.array(9), axis), expected, 0)


@pytest.mark.parametrize(
    "index, error",
    [
        (4, IndexError),
        (S[0, 0, 0], ValueError),
        (S[..., ...], ValueError),
        (1.5, ValueError),
        (S[::0], ValueError),
        (np.array([0.5]), ValueError),
        ((np.arange(2), np.arange(3)), ValueError),
    ],
    ids=repr,
)
def test_a_bad_index_raises_at_the_call(index, error):
    with pytest.raises(error):
        mx.ones((4, 4))[index]


@pytest.mark.parametrize(
    "mode, width", [("add", ()), ("add", (130,)), ("maximum", ()), ("set", ())]
)
def test_a_scatter_in_which_one_row_takes_most_updates(mode, width):
    rng, count = np.random.default_rng(0), 1500 if width else 9000
    rows = np.where(rng.random(count) < 0.8, 5, rng.integers(0, 9, count))
    updates = rng.integers(-99, 100, (count, *width)).astype(np.float32)
    expected = np.ones((10, *width), np.float32)
    if mode == "set":
        expected[rows] = updates
    else:
        getattr(np, mode).at(expected, rows, updates)
    assert_close(
        getattr(mx.ones(expected.shape).at[mx.array(rows)], mode)(mx.array(updates)), expected, 0
    )


def test_rows_of_a_slice_are_read_in_place(device):
    x = resident((4, 300, 64))
    i = np.array([0, 3, 1])
    picked = x[:, :-1][i, i]
    assert extra_peak(lambda: mx.eval(picked)) < x.nbytes / 10
    assert_close(picked, values(x)[:, :-1][i, i], 0)


def test_one_value_set_at_many_indices_still_checks_them():
    table, index = mx.zeros((1, 3000)), mx.arange(1, 3000)[None]
    masked = mx.put_along_axis(table, index, mx.array(-mx.inf), -1)
    assert masked.tolist() == [[0] + [-np.inf] * 2999]
    with pytest.raises(IndexError):
        mx.eval(mx.put_along_axis(table, index + 1, mx.array(-mx.inf), -1))
