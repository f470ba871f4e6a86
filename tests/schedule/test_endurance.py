"""Sizes and durations that a long-running program reaches."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nuvec as mx
from tests import devices
from tests.helpers import run_script, sample, wide


def test_a_float32_sum_of_a_hundred_million_values(device):
    if devices.is_software():
        pytest.skip("It is too slow on a software GPU.")
    row = sample(10_000, low=0, high=1)
    total = mx.sum(mx.broadcast_to(row, (10_000, 10_000)) * 1)
    assert total.item() == pytest.approx(10_000 * wide(row).sum(), rel=1e-6)


def test_eight_threads_differentiate_and_compile_at_once():
    x = sample(50)
    shared = mx.compile(mx.grad(lambda a, n: (mx.sin(a) * n).sum()))

    def work(n):
        own = mx.compile(lambda a: shared(a, n) + x[: len(a)])
        with mx.stream(mx.cpu):
            return [np.array(own(x[:length])) for length in range(1, 50)]

    with ThreadPoolExecutor(8) as pool:
        for n, results in enumerate(pool.map(work, range(8))):
            for got in results:
                np.testing.assert_allclose(
                    got, (n * np.cos(wide(x)) + wide(x))[: len(got)], atol=1e-5
                )


def test_an_interrupt_ends_a_long_evaluation_before_its_work_is_done():
    script = """
        import os, signal
        import nuvec as mx
        x = a = mx.eye(1000)
        for _ in range(100_000):
            x = x @ a
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        try:
            mx.eval(x)
        except KeyboardInterrupt:
            print("interrupted", flush=True)
            os._exit(0)
    """
    assert run_script(script, NUVEC_DEVICE="cpu", timeout=60).stdout == "interrupted\n"
