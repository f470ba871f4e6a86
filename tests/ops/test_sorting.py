import numpy as np
import pytest

import nuvec as mx
from tests import devices
from tests.helpers import assert_close, laid_out, need, on_every_device, sample, values

pytestmark = on_every_device


@pytest.mark.parametrize("shape", [(1,), (70, 3), (3, 48), (5, 49), (2, 2048), (2, 2049), (6200,)])
def test_equal_keys_keep_their_order(shape):
    a = mx.round(sample(shape, low=-900, high=900)) / 7
    assert_close(mx.argsort(a), np.argsort(values(a), kind="stable"), dtype=mx.uint32)
    assert_close(mx.sort(a), np.sort(values(a)), 0)


@pytest.mark.parametrize(
    "dtype",
    [mx.bool_, mx.int8, mx.uint16, mx.bfloat16, mx.int64, mx.float64, mx.complex64],
    ids=str,
)
def test_each_kind_of_key(dtype):
    need(dtype)
    if devices.is_software() and dtype not in (mx.bfloat16, mx.int64):
        pytest.skip("A software GPU takes a sample.")
    for length in (30, 2100):
        a = laid_out((length, 2), "reversed", dtype)
        np.testing.assert_array_equal(values(mx.sort(a, 0)), np.sort(values(a), 0))


def test_the_largest_key_is_no_filling():
    a = mx.array([np.nan, 1, -0.0, np.inf, 0.0, -np.nan, -np.inf] * 300)
    for part in (a[:7], a):
        assert_close(mx.argsort(part), np.argsort(values(part), kind="stable"))


def test_a_row_too_long_for_a_threads_own_memory():
    if devices.is_software():
        pytest.skip("Too large for a software GPU.")
    a = sample((2, 600_000))
    assert_close(mx.sort(a), np.sort(values(a)), 0)


def test_many_updates_of_few_places_all_count():
    count = 3000 if devices.is_software() else 100_000
    places, terms = np.random.default_rng(0).integers(-300, 300, count), sample(count, mx.int32)
    for dtype in (mx.int32, mx.float32):
        expected = np.zeros(300, np.int32)
        np.add.at(expected, places, values(terms))
        assert_close(mx.zeros(300, dtype).at[mx.array(places)].add(terms), expected, 0)
    latest = np.zeros(300, np.float32)
    latest[places] = np.arange(count)
    assert_close(mx.zeros(300).at[mx.array(places)].set(mx.arange(count)), latest, 0)
