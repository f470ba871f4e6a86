"""An operation's graph is remembered by the kinds of its arguments, and is never stale."""

import numpy as np
import pytest

import nuvec as mx
from nuvec.ops import polymorphic
from tests.helpers import assert_close, sample, values, wide


@pytest.fixture
def remembered(monkeypatch):
    """Makes a function polymorphic, and gives it with the list of the runs of its Python."""
    monkeypatch.setattr(polymorphic, "BY_NAME", {})

    def wrap(function):
        runs = []
        return polymorphic.polymorphic(lambda *a, **k: (runs.append(1), function(*a, **k))[1]), runs

    return wrap


def test_a_second_call_runs_no_python_and_takes_the_new_arrays(remembered):
    function, runs = remembered(lambda a, b, by: (a - b) * by)
    for seed in range(3):
        a, b = sample(4, seed=seed), sample(4, seed=seed + 9)
        assert_close(function(a, b, by=3), (wide(a) - wide(b)) * 3)
    assert len(runs) == 1


def test_each_constant_shape_and_dtype_has_its_own_graph(remembered):
    function, runs = remembered(lambda a, by: a.sum(0) * by[0])
    calls = [
        ((2, 3), mx.int32, [2]), ((2, 3), mx.int32, [3]), ((2, 3), mx.int32, [2.0]),
        ((2, 3), mx.int32, [True]), ((2, 3), mx.int32, [1]), ((3, 2), mx.int32, [2]),
        ((2, 3), mx.float32, [0.0]), ((2, 3), mx.float32, [-0.0]), ((2, 3, 1), mx.float32, [0.0]),
    ]  # fmt: skip
    for shape, dtype, by in calls * 2:
        a = sample(shape, dtype)
        got, expected = function(a, by), values(a).sum(0) * by[0]
        assert got.dtype is (mx.float32 if expected.dtype.kind == "f" else mx.int32)
        np.testing.assert_array_equal(np.signbit(values(got)), np.signbit(expected))
        assert_close(got, expected)
    assert len(runs) == len(calls)


def test_one_array_twice_is_not_mistaken_for_two(remembered):
    function, _ = remembered(lambda a, b: a - 2 * b)
    a, b = sample(3), sample(3, seed=1)
    for x, y in ((a, a), (a, b), (b, b), (b, a)):
        assert_close(function(x, y), wide(x) - 2 * wide(y))


@pytest.mark.parametrize(
    "make", [mx.array, lambda n: mx.array([n])[0], lambda n: mx.array(n - 1) + 1]
)
@pytest.mark.parametrize("read", [int, mx.array.item, mx.array.tolist, lambda n: int(np.array(n))])
def test_a_call_that_reads_a_value_is_not_remembered(remembered, make, read):
    function, _ = remembered(lambda a, n: a + read(n))
    assert [function(mx.zeros(1), make(n)).item() for n in (1, 2, 5)] == [1, 2, 5]


def test_shifts_and_axes_may_be_arrays():
    x = sample((3, 3))
    for n in (0, 1):
        assert_close(mx.roll(x, mx.array(n + 1)), np.roll(wide(x), n + 1))
        assert_close(mx.sum(x, mx.array(n)), wide(x).sum(n))


def test_a_captured_array_is_read_at_every_call(remembered):
    captured = mx.array(1.0)
    function, _ = remembered(lambda a: a + captured)
    assert function(mx.zeros(1)).item() == 1
    captured += 1
    assert function(mx.zeros(1)).item() == 2


def test_the_result_has_a_handle_of_its_own(remembered):
    function, _ = remembered(lambda a: a)
    for _ in range(2):
        a = mx.array([1, 2])
        result = function(a)
        result += 10
        assert a.tolist() == [1, 2]


def test_the_graph_follows_the_default_stream(remembered, gpu):
    function, _ = remembered(lambda a: a + 1)
    for place in (gpu, mx.Device(mx.cpu)) * 2:
        with mx.stream(place):
            assert mx.frontend.calls.node_of(function(sample(2))).stream.device == place


def test_a_graph_from_outside_a_transform_serves_inside_it(remembered):
    function, x = remembered(lambda a: (a * a).sum())[0], sample(3)
    for _ in range(2):
        assert_close(function(x), np.square(wide(x)).sum())
        assert_close(mx.grad(function)(x), 2 * wide(x))
