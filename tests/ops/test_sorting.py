import numpy as np
import pytest

import nuvec as mx
from nuvec import profile
from tests import devices
from tests.helpers import assert_close, laid_out, launches, need, on_every_device, sample, values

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
    assert_close(mx.sort(a), ordered := np.sort(values(a)), 0)
    assert_close(mx.topk(a, 9), ordered[:, -9:], 0)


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


def partitioned(rows, kth):
    """The positions on each side of a stable sort's `kth`, in their order."""
    order = np.argsort(rows, kind="stable")
    sides = np.sort(order[..., :kth]), order[..., kth : kth + 1], np.sort(order[..., kth + 1 :])
    return np.concatenate(sides, -1)


@pytest.mark.parametrize(
    "shape, dtype",
    [
        ((9, 1), mx.float32),
        ((11, 128), mx.float32),
        ((3, 500), mx.int64),
        ((2, 513), mx.int8),
        ((2, 4500), mx.bfloat16),
        ((7000,), mx.float32),
        ((2100,), mx.int64),
    ],
    ids=str,
)
def test_a_partition_splits_ties_as_a_stable_sort_does(shape, dtype):
    a, n = laid_out(shape, "reversed", dtype), shape[-1]
    places = {n // 40, n - 1 - n // 70} | (set() if devices.is_software() else {0, n // 2, n - 1})
    for kth in places:
        assert_close(mx.argpartition(a, kth), partitioned(values(a), kth), dtype=mx.uint32)
        if dtype is mx.float32 or not devices.is_software():
            assert_close(mx.topk(a, n - kth), np.sort(values(a))[..., kth:], 0)


@pytest.mark.parametrize("length, dtype", [(70, "float16"), (3003, "float32")])
@pytest.mark.many_kernels
def test_selection_among_nan_zeros_and_ordered_rows(length, dtype):
    special = np.resize([np.nan, 1, -0.0, np.inf, 0.0, -np.nan, -np.inf], length)
    ramp = np.arange(length)
    rows = np.stack([special, ramp, -ramp, ramp * 0, ramp * np.nan]).astype(dtype)
    for kth in (3, length // 3, length - 5):
        expected = np.take_along_axis(rows, partitioned(rows, kth), -1)
        assert_close(mx.partition(mx.array(rows.T), kth - length, 0), expected.T, 0)
    extremes = mx.array(np.resize(np.array([2**32 - 1, 0], np.uint32), length))
    assert mx.topk(extremes, 2).tolist() == [2**32 - 1] * 2


@pytest.mark.many_kernels
def test_topk_sorts_only_what_it_has_selected():
    a = sample((2, 5000))
    profile.reset()
    with profile.recording():
        mx.eval(mx.topk(a, 5), mx.argpartition(a, 5))
    assert 0 < sum(row.bytes for row in profile.report() if "sort" in row.kernel) < 1000


@pytest.mark.parametrize("experts", [7, 300])
def test_tokens_are_sorted_by_expert_and_back_in_few_passes(experts):
    if devices.takes_a_sample():
        pytest.skip("Other tests run these kernels on a software GPU.")
    top = mx.argpartition(sample((700, experts)), -3)[:, -3:].flatten()
    order = mx.argsort(top)
    back = mx.argsort(order)
    mx.eval(top)
    assert launches(order, back) <= (6 if experts < 256 else 9)
    np.testing.assert_array_equal(order, np.argsort(np.array(top), kind="stable"))
    np.testing.assert_array_equal(back, np.argsort(np.array(order)))
