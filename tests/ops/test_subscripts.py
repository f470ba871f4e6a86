import numpy as np
import pytest

import nuvec as mx
from tests import devices
from tests.helpers import assert_close, laid_out, sample, values

MASK = np.array([[True, False, True], [False, False, True]])


@pytest.fixture(autouse=True)
def on_real_devices(device):
    if devices.is_software():
        pytest.skip("These are built from kernels that other tests run there.")


@pytest.mark.parametrize(
    "index",
    [
        np.s_[MASK], np.s_[MASK, 1:3], np.s_[1, MASK[0]], np.s_[..., [True, False, True, True]],
        np.s_[MASK[:, 0], :, [0]], np.s_[True], np.s_[:, False], np.s_[None, MASK & False],
        np.s_[0, :, [1, 0]], np.s_[np.array([1, 0]), None, [2]],
    ],
    ids=str,
)  # fmt: skip
def test_masks_read_and_write_as_in_numpy(index):
    a = laid_out((2, 3, 4), "reversed")
    expected = values(a)
    assert_close(a[index], expected[index], 0)
    assert_close(a.at[index].add(a[index]).sum(), expected.sum() + expected[index].sum(), 32)
    a[index], expected[index] = -a[index], -expected[index]
    assert_close(a, expected, 0)


@pytest.mark.parametrize("shape", [(7,), (3, 4, 2), (0, 2)])
def test_positions_of_what_is_not_zero(shape):
    a = sample(shape, mx.int32) % 3
    for got, expected in zip(mx.nonzero(a), np.nonzero(values(a)), strict=True):
        assert_close(got, expected, dtype=mx.uint32)
    assert_close(mx.argwhere(a), np.argwhere(values(a)))
    assert mx.argwhere(mx.array(2)).shape == (1, 0)


def test_bincount():
    x, weights = sample(50, mx.uint8), sample(50)
    assert_close(mx.bincount(x), np.bincount(values(x)), dtype=mx.int32)
    assert_close(mx.bincount(x, weights, 14), np.bincount(values(x), values(weights), 14), 8)
    assert mx.bincount(x[:0], minlength=2).tolist() == [0, 0]


def test_a_gradient_passes_through_a_mask():
    assert mx.grad(lambda a: (a[a > 1] ** 2).sum())(mx.arange(4.0)).tolist() == [0, 0, 4, 6]


def test_an_update_through_a_lone_mask_compiles():
    fill = mx.compile(lambda a, rows: a.at[a[:, 0] > 1].set(rows))
    assert fill(mx.arange(6).reshape(3, 2), mx.array([[7, 7], [8, 9]])).tolist() == [
        [0, 1],
        [7, 7],
        [8, 9],
    ]


@pytest.mark.parametrize("transform", [mx.compile, mx.vmap])
@pytest.mark.parametrize("function", [mx.nonzero, mx.argwhere, mx.bincount, lambda a: a[a > 0]])
def test_a_shape_that_depends_on_values_raises_under_a_transform(transform, function):
    with pytest.raises(ValueError, match="shape depends on values"):
        transform(lambda a: function(a.flatten()))(mx.ones((2, 2), mx.int32))


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: mx.ones(3)[MASK[:, 0]], r"mask of shape \(2,\)"),
        (lambda: mx.ones(3).at[mx.ones(3) > 0].set(mx.ones(2)), "3 places"),
        (lambda: mx.bincount(mx.array([1, -2])), "-2"),
        (lambda: mx.bincount(mx.ones(2)), "integers"),
        (lambda: mx.as_strided(mx.ones(4), (3,), (2,)), "reaches elements 0 to 4"),
    ],
)
def test_misuse(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_moving_window_that_leaves_the_array_raises():
    with pytest.raises(IndexError, match="gather"):
        mx.eval(mx.slice(mx.arange(4), mx.array([3]), [0], [2]))
