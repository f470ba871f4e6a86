"""Signal handlers, finalizers and forks."""

import signal
import sys
import time

import numpy as np
import pytest
import scipy.fft

import nuvec as mx
from nuvec.core import device as registry
from tests import devices
from tests.helpers import assert_close, on_every_device, run_script, sample, wide


@pytest.fixture
def handle():
    before = signal.getsignal(signal.SIGUSR1)
    yield lambda handler: signal.signal(signal.SIGUSR1, lambda *_: handler())
    signal.signal(signal.SIGUSR1, before)


def test_a_handler_that_raises_does_not_disturb_a_transform_in_place(handle, monkeypatch):
    def signalled(*arguments, **options):
        result = original(*arguments, **options)
        signal.raise_signal(signal.SIGUSR1)
        return result

    original = scipy.fft.fftn
    monkeypatch.setattr(scipy.fft, "fftn", signalled)
    handle(lambda: sys.exit(3))
    x = sample(251, mx.complex64)
    y = mx.fft.fft(x, stream=mx.cpu)
    with pytest.raises(SystemExit):
        mx.eval(y)
        time.sleep(5)
    assert_close(y, np.fft.fft(wide(x)), 200)


@on_every_device
def test_a_handler_can_read_any_array_in_the_middle_of_an_evaluation(handle, monkeypatch):
    backend, x, seen = registry.backend(None), sample((3, 11)), []
    planner, twice = backend.planner, mx.compile(lambda a: a + a)
    early = x + 1
    late = twice(mx.cumsum(early * 2, 1)) - early
    apart = x * 3

    def planner_with_signal(slots):
        made = planner(slots)
        made.provisional = True
        if not inside:
            signal.raise_signal(signal.SIGUSR1)
        return made

    def look():
        inside.append(True)
        seen.append([wide(a) for a in (early, late, apart)])
        inside.clear()

    inside = []
    handle(look)
    with monkeypatch.context() as patch:
        patch.setattr(backend, "planner", planner_with_signal)
        mx.eval(late)
    expected = [wide(x) + 1, 4 * np.cumsum(wide(x) + 1, 1) - (wide(x) + 1), 3 * wide(x)]
    assert len(seen) >= 2 and mx.graph.primitive(apart) is None
    for found in (*seen, [wide(a) for a in (early, late, apart)]):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def test_a_finalizer_computes_while_the_interpreter_exits():
    script = """
        import nuvec as mx

        class Report:
            def show(self, x=mx.ones((600, 600)), fft=mx.fft.fft2, det=mx.linalg.det):
                print(round(fft(x).real.sum().item()), det(x[:1, :1]).item(), flush=True)

            __del__ = show

        report = Report()
        report.show()
    """
    done = run_script(script, timeout=60)
    assert done.stdout == "360000 1.0\n" * 2, done.stderr


def test_an_evaluation_stays_near_slow_decompositions(handle, monkeypatch):
    calls = []

    def slow(a):
        calls.append(a)
        if len(calls) == 2:
            signal.raise_signal(signal.SIGUSR1)
        time.sleep(0.02)
        return a[0]

    monkeypatch.setattr(np.linalg, "eigvals", slow)
    handle(sys.exit)
    with mx.stream(mx.cpu):
        x = sample((250, 250))
        with pytest.raises(SystemExit):
            mx.eval([mx.linalg.eigvals(x + i) for i in range(60)])
        mx.synchronize()
    assert len(calls) == 2


@pytest.mark.parametrize("seeding, distinct", [("", 3), ("mx.random.seed(1)", 1)])
def test_forked_workers_draw_their_own_numbers_unless_the_program_is_seeded(seeding, distinct):
    script = f"""
        import os, nuvec as mx
        {seeding}
        for _ in range(3):
            if not os.fork():
                print(mx.random.uniform().item(), flush=True)
                os._exit(0)
            os.wait()
    """
    assert len(set(run_script(script, NUVEC_DEVICE="cpu").stdout.split())) == distinct


def test_a_finalizer_can_make_the_first_evaluation_of_a_process_that_ends(tmp_path):
    script = f"""
        import nuvec as mx

        class Last:
            def __del__(self):
                x = mx.ones((2, 4096))
                print((x * x.mean(1, keepdims=True)).sum().item())
                mx.save("{tmp_path}/spectrum.npy", mx.fft.rfft(x, stream=mx.cpu).real.sum())

        last = Last()
    """
    assert run_script(script).stdout == "8192.0\n" and np.load(tmp_path / "spectrum.npy") == 8192


def test_a_gpu_can_first_be_opened_at_exit():
    devices.find("software-cuda")
    script = """
        import atexit, nuvec as mx
        from nuvec.core.device import openers

        @atexit.register
        def last():
            from tests.software import cuda

            openers[mx.gpu] = lambda index: cuda.backend(index, cuda.driver())
            print(mx.default_device() == mx.gpu, (mx.ones(3) * 2).tolist())
    """
    done = run_script(script, NUVEC_JIT="", NUVEC_DEVICE="")
    assert done.stdout == "True [2.0, 2.0, 2.0]\n", done.stderr
