"""Long graphs, moves between devices, forks and interrupts."""

import numpy as np

import nuvec as mx
from tests import devices
from tests.helpers import assert_close, run_script, sample, wide


def test_a_long_chain_builds_evaluates_and_frees():
    with mx.stream(mx.cpu):
        x = unused = mx.zeros(2, mx.int32)
        for _ in range(200_000):
            x, unused = x + 1, unused[::-1]
        del unused
        assert x.tolist() == [200_000] * 2


def test_arrays_pass_between_the_cpu_and_a_gpu(gpu):
    a = sample(300_000)
    there = a * 2
    back = mx.add(there, a, stream=mx.cpu)
    assert_close(back[::1000] - there[::1000], wide(a)[::1000])
    assert_close(a, wide(sample(300_000)), 0)


def test_batches_that_upload_while_earlier_steps_run_keep_their_values(gpu):
    side, steps = (48, 3) if devices.is_software() else (2048, 40)
    identity, totals = mx.eye(side), []
    for step in range(steps):
        batch = mx.array(np.full((side, side), step, np.float32))
        totals.append((batch @ identity @ identity + batch).mean())
        mx.async_eval(totals[-1])
    np.testing.assert_allclose([total.item() for total in totals], 2 * np.arange(steps), rtol=1e-6)


def test_a_forked_child_computes_and_exit_with_work_in_flight_is_clean():
    script = """
        import os
        import nuvec as mx
        a = mx.ones((700, 700))
        mx.async_eval(a @ a)
        if os.fork() == 0:
            os._exit(int((a @ a).sum(0)[0].item() != 700 * 700))
        print(os.wait()[1])
        mx.async_eval(a @ a @ a @ a)
    """
    assert run_script(script, NUVEC_DEVICE="cpu").stdout == "0\n"


def test_an_interrupt_leaves_the_arrays_usable():
    script = """
        import signal
        import nuvec as mx
        x = a = mx.eye(250)
        for _ in range(600):
            x = x @ a
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.005)
        try:
            mx.eval(x)
        except KeyboardInterrupt:
            print(x.sum().item())
    """
    assert run_script(script, NUVEC_DEVICE="cpu").stdout == "250.0\n"
