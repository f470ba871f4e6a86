import copy
import reprlib
import warnings

import numpy as np
import pytest

import nuvec as mx
from nuvec import nn
from tests.helpers import on_every_device, sample, values

pytestmark = on_every_device


@pytest.mark.parametrize(
    "name",
    [
        "bool",
        "uint8",
        "uint16",
        "uint32",
        "uint64",
        "int8",
        "int16",
        "int32",
        "int64",
        "float16",
        "float32",
        "complex64",
    ],
)
def test_numpy_arrays_go_in_and_out(name):
    data = np.arange(12).reshape(3, 4).astype(name).T[::-1]
    back = np.array(mx.array(data))
    assert back.dtype == data.dtype
    np.testing.assert_array_equal(back, data)
    assert mx.array(data).tolist() == data.tolist()


def test_an_array_copies_its_data_at_the_call():
    data = np.ones(3, np.float32)
    doubled = mx.array(data) * 2
    data[:] = 5
    assert doubled.tolist() == [2, 2, 2]


def test_data_of_the_other_byte_order_is_converted():
    assert mx.array(np.array([1, 258], ">i4")).tolist() == [1, 258]


def test_lists_may_hold_arrays():
    assert mx.array([mx.array([1, 2]), [3, mx.array(4)]]).tolist() == [[1, 2], [3, 4]]


def test_conversions_to_python():
    a = mx.array([[2.5]]) * 1
    assert (float(a), int(a), bool(a), complex(a), f"{a:.2f}") == (2.5, 2, True, 2.5, "2.50")
    assert [row.tolist() for row in mx.arange(4).reshape(2, 2)] == [[0, 1], [2, 3]]
    assert "abc"[mx.array(1)] == "b"
    assert (a.shape, a.ndim, a.size, a.nbytes, len(a)) == ((1, 1), 2, 1, 4, 1)


def test_operators_in_place_leave_copies_alone():
    a = same = sample(3)
    before, copied = values(a), copy.deepcopy(a)
    a *= 2
    np.testing.assert_array_equal(values(same), 2 * before)
    np.testing.assert_array_equal(values(copied), before)


def test_exported_memory_is_read_only():
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(mx.ones(3))[0] = 2


@pytest.mark.parametrize("misuse, error", [
    (lambda: mx.array([[1], [2, 3]]), ValueError), (lambda: mx.array("text"), ValueError),
    (lambda: mx.array(None), ValueError), (lambda: mx.array(2**70), ValueError),
    (lambda: mx.array(1, "float32"), TypeError), (lambda: bool(mx.ones(2)), ValueError),
    (lambda: len(mx.array(1)), TypeError), (lambda: np.array(mx.ones(2, mx.bfloat16)), TypeError),
    (lambda: mx.exp([1.0]), TypeError), (lambda: mx.arange(3, dtype=np.float32), TypeError),
    (lambda: mx.ones(2).view(None), TypeError),
    (lambda: mx.random.normal((), "float32"), TypeError), (lambda: nn.Linear(0, 2), ValueError),
    (lambda: nn.Embedding(2, 0), ValueError), (lambda: mx.ones(2, stream="cpu"), TypeError),
])  # fmt: skip
def test_misuse_raises(misuse, error):
    with pytest.raises(error):
        misuse()


def test_python_values_at_the_edges():
    assert mx.array([1, 2**63 + 1], mx.uint64).tolist() == [1, 2**63 + 1]
    assert mx.array(b"ab").tolist() == [97, 98]
    with warnings.catch_warnings(action="error"):
        assert mx.array([1e5], mx.float16).tolist() == [np.inf]
    assert f"{mx.array(81)} {mx.array(1.5)} {mx.array([1])}" == "81 1.5 array([1], dtype=int32)"
    assert "float32" in reprlib.repr(mx.ones(2))


@pytest.mark.parametrize(
    "number, stored, dtype", [(10, np.float32, mx.float32), (12, np.uint16, mx.bfloat16)]
)
def test_the_state_that_mlx_pickles(number, stored, dtype):
    a = mx.array(0)
    a.__setstate__((np.array(mx.array([[1, 2]], dtype).view(mx.uint8)).view(stored), number))
    assert (a.dtype, a.tolist()) == (dtype, [[1, 2]])


@pytest.mark.parametrize("name", ["item", "tolist", "reshape", "__complex__", "__dlpack_device__"])
def test_a_method_that_is_called_on_something_else_raises(name):
    with pytest.raises(TypeError, match="needs an array, not list"):
        getattr(mx.array, name)([1])
