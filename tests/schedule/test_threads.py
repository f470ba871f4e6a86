"""Threads, worker processes, exits and interrupts."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nuvec as mx
from tests import devices
from tests.helpers import run_python, run_script, sample, wide


def on_eight_threads(work):
    start = threading.Barrier(8)
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(lambda n: (start.wait(), work(n))[1], range(8)))


def test_threads_share_arrays_and_evaluate_at_once(device):
    a = sample((32, 32))
    shared = a @ a

    def work(n):
        with mx.stream(device):
            totals = [(shared * n + i).sum(0) for i in range(10) if not mx.async_eval(shared * i)]
        return [np.array(total) for total in totals]

    for n, totals in enumerate(on_eight_threads(work)):
        for i, total in enumerate(totals):
            np.testing.assert_allclose(total, (wide(a) @ wide(a) * n + i).sum(0), atol=1e-2)


def test_threads_share_the_worker_and_the_pool():
    a = sample((300, 1000))

    def work(n):
        with mx.stream(mx.cpu):
            pending = [
                mx.sort(a + n, 1)[:, -1],
                (a @ (a.T * n)).max(1),
                mx.softmax(a * n, 1).sum(1),
            ]
            mx.async_eval(pending)
            return np.array(mx.stack(pending))

    x = wide(a)
    for n, got in enumerate(on_eight_threads(work)):
        expected = [x.max(1) + n, (x @ x.T * n).max(1), np.ones(300)]
        np.testing.assert_allclose(got, expected, rtol=1e-4)


def test_threads_differentiate_and_compile_at_once():
    x = sample(50)
    shared = mx.compile(mx.grad(lambda a, n: (mx.sin(a) * n).sum()))

    def work(n):
        own = mx.compile(lambda a: shared(a, n) + x[: len(a)])
        with mx.stream(mx.cpu):
            return [np.array(own(x[:length])) for length in range(1, 50)]

    for n, results in enumerate(on_eight_threads(work)):
        for got in results:
            np.testing.assert_allclose(got, (n * np.cos(wide(x)) + wide(x))[: len(got)], atol=1e-5)


def test_threads_replay_one_compiled_call(device):
    step = mx.roll(mx.eye(4), 1, 1)

    @mx.compile
    def shifted(x):
        for _ in range(13):
            x = x @ step + 1
        return x

    def work(n):
        with mx.stream(device):
            return [shifted(mx.array([[n, call, 0, 0]], mx.float32)).tolist() for call in range(6)]

    for n, results in enumerate(on_eight_threads(work)):
        assert results == [[[13, n + 13, call + 13, 13]] for call in range(6)]


def test_each_thread_has_its_own_default_stream():
    (other, *_), own = (
        on_eight_threads(lambda n: mx.default_stream(mx.cpu)),
        mx.default_stream(mx.cpu),
    )
    assert other != own == mx.default_stream(mx.cpu)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_worker_processes_compute_with_their_parents_arrays(method, tmp_path):
    (tmp_path / "workers.py").write_text(
        f"""
import multiprocessing
import nuvec as mx

def work(a):
    return (a @ a).sum(0)[:1]

if __name__ == "__main__":
    a = mx.ones((500, 500))
    mx.async_eval(a @ a @ a)
    with multiprocessing.get_context("{method}").Pool(2) as pool:
        print([total.item() for total in pool.map(work, [a, 2 * a, 3 * a])])
"""
    )
    done = run_python(tmp_path / "workers.py", NUVEC_DEVICE="cpu")
    assert done.stdout == "[250000.0, 1000000.0, 2250000.0]\n"


def on(device, script):
    """The output of a script with that default device."""
    opening = "import tests.devices; " * devices.is_software() + "import nuvec as mx"
    return run_script(
        f"""
        {opening}
        mx.set_default_device(mx.Device(mx.{device.type.name}, {device.index}))
        {script}""",
        check=False,
    )


@pytest.mark.parametrize("ending, status", [("pass", 0), ("raise SystemExit(3)", 3)])
def test_an_exit_with_work_in_flight_is_clean(device, ending, status):
    if status and devices.takes_a_sample():
        pytest.skip("A software GPU takes a sample.")
    script = f"""
        import threading
        a = mx.ones(({8 if devices.is_software() else 700},) * 2)
        place = mx.default_device()
        def forever():
            with mx.stream(place):
                while True:
                    mx.eval(a @ a + 1)
        threading.Thread(target=forever, daemon=True).start()
        mx.async_eval(a @ a @ a, mx.linalg.qr(a, stream=mx.cpu))
        {ending}
    """
    done = on(device, script)
    assert (done.returncode, done.stderr) == (status, "")


@pytest.mark.parametrize("step", ["x @ a", "mx.arctan(mx.tan(x)).T"])
def test_an_interrupt_leaves_little_work_queued_and_the_arrays_usable(device, step):
    if devices.is_software():
        pytest.skip("A software GPU is far slower than any that the queue is paced for.")
    script = f"""
        import signal
        from nuvec.core import device
        x = a = mx.eye({4000 if device.type is mx.gpu else 1000})
        early = []
        for _ in range(50_000):
            x = {step}
            early += [x] * (len(early) <= 12)
        mx.eval(early[0])
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        try:
            mx.eval(x)
        except KeyboardInterrupt:
            backend = device.backend(None)
            print(backend.submitted - backend.finished(), mx.allclose(early[12], a, 1e-4).item())
    """
    done = on(device, script)
    assert done.stdout, done.stderr
    queued, right = done.stdout.split()
    assert int(queued) < (500 if device.type is mx.gpu else 8) and right == "True"


def test_an_interrupt_that_nothing_catches_ends_the_process():
    script = """
        import os, signal, threading
        x = a = mx.eye(1000)
        for _ in range(100_000):
            x = x @ a
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        mx.eval(x)
    """
    done = on(mx.Device(mx.cpu), script)
    assert done.returncode == -signal.SIGINT and done.stderr.endswith("KeyboardInterrupt\n")
