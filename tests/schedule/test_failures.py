"""A failure reaches the results that depend on it, every time, and no others."""

import io
import os
import sys

import numpy as np
import pytest

import nuvec as mx
from nuvec import nn
from nuvec.backends.gpu import cache
from nuvec.core import device as registry
from tests.helpers import assert_close, on_every_device, run_script, sample, wide

BAD_INDICES = {
    "read": lambda a, i: a[i],
    "two axes": lambda a, i: a[i * 0, i],
    "take_along_axis": lambda a, i: mx.take_along_axis(a, i[None], 1),
    "assignment": lambda a, i: a.at[i].set(1),
    "sum": lambda a, i: a.at[mx.tile(i, 300)].add(1),
    "sum of integers": lambda a, i: a.astype(mx.int32).at[i].add(1),
    "sum in 16 bits": lambda a, i: mx.tile(a, 9).astype(mx.bfloat16).at[i].add(1),
    "gradient": lambda a, i: mx.grad(lambda a: a[i].sum())(a),
    "target": lambda a, i: nn.losses.cross_entropy(a[:2], i),
}


@on_every_device
@pytest.mark.parametrize("name", BAD_INDICES)
def test_an_index_out_of_range_raises_at_every_wait(name):
    a = sample((4, 4))
    for index in (4, -5):
        result = BAD_INDICES[name](a, mx.array([1, index]))
        for wait in (mx.eval, mx.array.tolist, lambda x: mx.save(io.BytesIO(), x[::-1])):
            with pytest.raises(IndexError, match=f"out of range.*built at {__file__}"):
                wait(result)
    mx.eval(BAD_INDICES[name](a, mx.array([3, 0 if name == "target" else -4])))


@on_every_device
def test_only_what_depends_on_a_bad_index_raises():
    table = mx.arange(8.0)
    good, bad = table[mx.array([1, 2])], table[mx.array([1, 8])]
    doubled = good * 2
    both = doubled + bad
    totals = both.sum(), (doubled + 1).sum()
    mx.async_eval(doubled, both, totals)
    later = mx.concatenate([good, both]), good + 1
    for spoiled in (both, totals[0], later[0], mx.add(both, 1, stream=mx.cpu)):
        with pytest.raises(IndexError):
            mx.eval(spoiled)
    assert (doubled.tolist(), totals[1].item(), later[1].tolist()) == ([2, 4], 8, [2, 3])
    # Their memory is used again.
    del bad, both, totals, later, spoiled
    assert [(good + i).tolist() for i in range(9)] == [[1 + i, 2 + i] for i in range(9)]


@on_every_device
def test_calls_that_are_in_flight_together_are_told_apart():
    """From its third call on it is a script, and later on CUDA a graph."""

    @mx.compile
    def step(table, i, j):
        x, y = table[i], table[j]
        for _ in range(8):
            x, y = x[::-1] + x.sum(), y[::-1] + y.sum()
        return x, y

    table, failed = mx.ones(4), []
    for turn in range(6):
        pairs = [(1, 2), (4 * (turn > 3), 2), (1, 2), (1, 4 * (turn > 4))]
        given = [(mx.array([i, 0]), mx.array([j, 0])) for i, j in pairs]
        results = [a for i, j in given for a in step(table, i, j)]
        mx.async_eval(results)
        for position in range(8):
            try:
                assert results[position].tolist() == [3**8] * 2
            except IndexError:
                failed.append((turn, position))
        del results, given
    assert failed == [(4, 2), (5, 2), (5, 7)]


def test_more_checks_than_there_are_cells():
    table, good = mx.arange(4), mx.array([3])
    results = [table[mx.array([4]) if i == 17_000 else good] for i in range(40_000)]
    mx.async_eval(results)
    with pytest.raises(IndexError):
        mx.eval(results.pop(17_000))
    assert mx.concatenate(results).sum().item() == 3 * 39_999


@on_every_device
def test_synchronize_raises_a_failure_once():
    mx.async_eval(mx.ones(2)[mx.array([2])])
    with pytest.raises(IndexError):
        mx.synchronize()
    mx.synchronize()
    with mx.stream(mx.cpu):
        mx.async_eval(mx.linalg.inv(mx.zeros((2, 2))))
        mx.clear_cache()
        with pytest.raises(RuntimeError, match="Singular"):
            mx.synchronize()
        mx.synchronize()


def test_a_fused_kernel_gives_the_outputs_that_a_failed_input_does_not_reach():
    with mx.stream(mx.cpu):
        a = mx.array([[1.0, 2], [3, 4]]) * 2
        spoiled = a + mx.linalg.inv(mx.zeros((2, 2)))
        total = (a + 1).sum()
        with pytest.raises(RuntimeError, match="Singular"):
            mx.eval(spoiled, total)
        assert (a.tolist(), total.item()) == ([[2, 4], [6, 8]], 24)


@pytest.mark.skipif(
    sys.platform != "linux" or "san.so" in os.environ.get("LD_PRELOAD", ""),
    reason="It needs RLIMIT_AS and /proc, and a sanitizer dies without address space.",
)
def test_an_evaluation_that_runs_out_of_memory_can_be_done_again():
    script = """
        import resource, nuvec as mx
        limits = resource.getrlimit(resource.RLIMIT_AS)

        def with_little(megabytes, a):
            used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + (megabytes << 20), limits[1]))
            try:
                mx.eval(a)
            except MemoryError:
                print("short")
            resource.setrlimit(resource.RLIMIT_AS, limits)

        x, y = mx.random.normal((4000, 500)), mx.zeros(1)
        mx.eval(x, y + 1, mx.linalg.svd(x[:8, :8]))
        for _ in range(400_000):
            y = y + 1
        with_little(2, y)
        print(y.item())
        with_little(100, mx.linalg.svd(x))
    """
    assert run_script(script, NUVEC_DEVICE="cpu").stdout.split() == ["short", "400000.0", "short"]


@on_every_device
def test_with_a_cache_limit_of_zero_memory_goes_back_at_once():
    limit = mx.set_cache_limit(0)
    try:
        mx.clear_cache()
        mx.eval(mx.zeros(1 << 12) + 1)
        assert mx.get_cache_memory() == 0
    finally:
        mx.set_cache_limit(limit)


def test_kernels_that_are_evicted_are_unloaded_once_the_gpu_is_done(gpu, monkeypatch):
    backend, x, unloaded = registry.backend(gpu), sample(8), []
    owner = backend.driver.owner
    monkeypatch.setattr(backend.driver, "kernels", cache.KernelCache(backend.driver.build))
    monkeypatch.setattr(cache, "MAX_KERNELS", 1)
    monkeypatch.setattr(backend.driver, "owner", lambda f: owner(lambda: unloaded.append(f())))
    planner = backend.planner

    def forgetful(slots):
        made = planner(slots)
        made.provisional = True
        return made

    monkeypatch.setattr(backend, "planner", forgetful)
    for _ in range(2):
        for name in ("tanh", "sinh", "cosh"):
            assert_close(getattr(mx, name)(x[:7]), getattr(np, name)(wide(x)[:7]))
    assert len(backend.driver.kernels.loaded) == 1 and len(unloaded) >= 2
