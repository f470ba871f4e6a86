"""What only a GPU has: index widths, and compilation in the background."""

import concurrent.futures
import threading

import numpy as np
import pytest

import nuvec as mx
from nuvec.backends.gpu import kernels, planner
from nuvec.backends.gpu.cache import KernelCache
from nuvec.base import config
from nuvec.core import device as registry
from nuvec.doctor import cases
from tests import devices
from tests.helpers import assert_close, assert_same_bits, launches, resident, sample, values, wide


def every_family(n, part=slice(None)):
    """Work for each kind of kernel, over shapes that depend on `n`."""
    return [case(mx.array(cases.sample(n))) for case in list(cases.CASES.values())[part]]


def test_64_bit_indices_agree_with_the_cpu(gpu, monkeypatch):
    monkeypatch.setattr(planner, "INDEX_LIMIT", 0)
    # The software GPUs share the cases out.
    part = slice(gpu.index % 2, None, 2) if devices.takes_a_sample() else slice(None)
    with mx.stream(mx.cpu):
        expected = [values(a) for a in every_family(41, part)]
    for got, exact in zip(every_family(41, part), expected, strict=True):
        assert_close(got, exact, 160)
    assert (
        sum(
            kernel.name.endswith("_i64")
            for kernel in registry.backend(gpu).driver.kernels.loaded.values()
        )
        >= 15
    )


def test_new_numbers_and_lengths_compile_nothing(gpu):
    loaded = registry.backend(gpu).driver.kernels.loaded
    mx.eval(mx.exp(sample(72) * 0.5).sum())
    count = len(loaded)
    mx.eval(mx.exp(sample(96) * 0.25).sum())
    assert len(loaded) == count


def test_a_small_group_runs_unfused_while_it_compiles(gpu, monkeypatch):
    driver, release = registry.backend(gpu).driver, threading.Event()

    def build(shader):
        assert "fused" not in shader.name or release.wait(60)
        return driver.build(shader)

    cache = KernelCache(build)
    cache.always_wait = False
    monkeypatch.setattr(driver, "kernels", cache)
    a = sample((7, 44), mx.bfloat16)

    def work():
        return [mx.sin(a * 3) * a - 1, (mx.cos(a) * a).sum(1)]

    unfused = work()
    assert launches(unfused) == 7
    release.set()
    cache.always_wait = True
    fused = work()
    assert launches(fused) == 2
    assert_close(fused[1], (np.cos(wide(a)) * wide(a)).sum(1), 8)
    for pair in zip(unfused, fused, strict=True):
        assert_same_bits(*pair)


def test_single_steps_are_not_compiled_once_the_fused_kernel_is_done(gpu, monkeypatch):
    driver, started = registry.backend(gpu).driver, threading.Event()

    def build(shader):
        if "fused" in shader.name:
            assert started.wait(60)
        else:
            started.set()
            concurrent.futures.wait(cache._pending.values())
        return driver.build(shader)

    cache = KernelCache(build)
    cache.always_wait = False
    monkeypatch.setattr(driver, "kernels", cache)
    a = sample(52)
    result = mx.cos(mx.exp(a) - a) * 3
    assert (launches(result), len(cache.loaded)) == (1, 2)
    assert_close(result, np.cos(np.exp(wide(a)) - wide(a)) * 3, 32)


def test_the_kernels_of_an_evaluation_compile_together(gpu, monkeypatch):
    backend, both, failures = registry.backend(gpu), threading.Barrier(2), ["no compiler"]

    def build(shader):
        both.wait(60)
        if "scan" in shader.name and failures:
            raise RuntimeError(failures.pop())
        return backend.driver.build(shader)

    monkeypatch.setattr(config, "thread_count", lambda: 4)
    a = resident(57)
    cache = KernelCache(build)
    cache.always_wait, cache.on_failure = False, backend.forget_plans
    monkeypatch.setattr(backend.driver, "kernels", cache)
    backend.forget_plans()
    mx.async_eval(sums := mx.cumsum(a), sines := mx.sin(a))
    assert_close(sines, np.sin(wide(a)))
    with pytest.raises(RuntimeError, match="no compiler"):
        mx.eval(sums)
    mx.eval(sums := mx.cumsum(a), cosines := mx.cos(a))
    assert_close(sums, np.cumsum(wide(a)), 64)
    assert_close(cosines, np.cos(wide(a)))


def test_a_kernel_that_does_not_compile_raises_with_the_message(gpu):
    shader = kernels.random_bits("uint32", "int")._replace(call="no_such_function();")
    with pytest.raises(RuntimeError, match="no_such_function"):
        registry.backend(gpu).driver.build(shader)
    assert (mx.ones(2) + 1).tolist() == [2, 2]
