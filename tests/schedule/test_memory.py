"""Buffers are reused where nothing can see them, and only there."""

import numpy as np
import pytest

import nuvec as mx
from tests import devices
from tests.helpers import active_memory, extra_peak, on_every_device, sample, values

pytestmark = on_every_device


def test_a_cache_that_is_updated_in_place_is_never_copied():
    cache = mx.zeros((1, 2, 1024, 16))
    mx.eval(cache)

    def decode():
        for i in range(4):
            cache[..., i : i + 1, :] = mx.full((1, 2, 1, 16), i + 1.0)
            mx.async_eval(cache[..., : i + 1, :].sum())

    assert extra_peak(decode) < cache.nbytes / 8
    assert cache[0, 1, :6, 3].tolist() == [1, 2, 3, 4, 0, 0]


def test_a_result_takes_over_the_buffer_of_a_dead_operand():
    held = [mx.ones(50_000)]
    mx.eval(held)

    def update():
        held[0] = held[0] * 2 + 1
        mx.eval(held)

    assert extra_peak(update) < held[0].nbytes / 8
    assert held[0][-1].item() == 3


@pytest.mark.parametrize(
    "keep", [mx.array, lambda a: a[:], lambda a: a[::-1][::-1], lambda a: a + 0, np.asarray]
)
def test_what_can_still_be_seen_is_not_donated(keep):
    a = mx.arange(100.0)
    mx.eval(a)
    kept = keep(a)
    a += 1
    a[3] = 0
    mx.eval(a)
    np.testing.assert_array_equal(kept, np.arange(100))


def test_an_operand_is_not_overwritten_while_its_transpose_is_read():
    a = sample((40, 40)) * 1
    expected = values(a) + values(a).T
    a = a + a.T
    np.testing.assert_array_equal(values(a), expected)


def test_memory_stays_steady_over_many_shapes():
    def work(first):
        for n in range(first, first + 40):
            mx.eval(mx.ones(4 * n) * 2)
        return active_memory()

    assert work(100) == work(200)


def test_results_too_large_for_the_caches(device):
    if device.type == mx.gpu:
        pytest.skip("A CPU stores these past its caches.")
    exact = np.arange(13_000_003, dtype=np.float32)
    x = mx.array(exact)[1:]
    doubled = x * 2
    results = [doubled, doubled - x]
    mx.eval(results)
    np.testing.assert_array_equal(results[0], 2 * exact[1:])
    np.testing.assert_array_equal(results[1], exact[1:])


def test_a_copy_has_storage_of_its_own():
    a = mx.ones(4096)
    mx.eval(a)
    assert extra_peak(lambda: mx.eval(mx.copy(a))) >= a.nbytes


def test_the_cache_can_be_limited_and_cleared():
    mx.eval(mx.ones(10_000))
    assert mx.get_cache_memory() >= 40_000
    mx.clear_cache()
    assert mx.get_cache_memory() == 0
    usual = mx.set_cache_limit(0)
    mx.eval(mx.ones(10_000))
    mx.synchronize()
    mx.eval(mx.ones(1))
    assert mx.set_cache_limit(usual) == 0
    assert mx.get_cache_memory() < 40_000


def test_an_allocation_that_cannot_be_served_names_the_line():
    small, huge = mx.ones(3) * 2, mx.ones((2**24, 2**24))
    with pytest.raises(
        MemoryError, match=r"(?s)[\d,]+ bytes: [\d,]+ are free.*test_memory\.py:\d+"
    ):
        mx.eval(small, huge)
    assert small.tolist() == [2, 2, 2]


def test_a_large_block_is_rounded_up_little():
    mx.clear_cache()
    mx.eval(first := mx.ones(4))
    assert extra_peak(lambda: mx.eval(mx.tile(first, 2**18 + 2**9))) < 1.02 * 2**22


def test_an_array_that_grows_leaves_few_blocks_behind():
    if devices.takes_a_sample():
        pytest.skip("All devices have the same allocator.")
    mx.clear_cache()
    mx.eval(first := mx.ones(4))
    for count in range(2**17, 2**18, 2**11):
        mx.eval(mx.tile(first, count))
    assert mx.get_cache_memory() < 10 * 2**22
