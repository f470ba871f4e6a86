"""Each check of the software device can fail.

These tests call the shim by hand, and break a rule.
"""

import ctypes
import re
import threading
import time

import numpy as np
import pytest

from nuvec.backends.gpu.shader import read
from nuvec.backends.metal.source import LANGUAGE
from tests.software import metal

COMPLETION = ctypes.CFUNCTYPE(
    None, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_double, ctypes.c_double
)
INCREMENT = "out[member] += 1;"


def kernel(body):
    return read("prelude_metal.h") + (
        "kernel void test(device uint* out [[buffer(0)]], uint member "
        "[[thread_index_in_threadgroup]]) {\n"
        f"  using namespace metal;\n  {body}\n}}\n"
    )


class Shim:
    """The shim's functions, as attributes that take and give words."""

    def __init__(self):
        names = re.findall(
            r"^  [^/\n]*?\(\*(\w+)\)\(", (metal.SHIM / "shim.h").read_text(), re.MULTILINE
        )
        for name, address in zip(
            names, (ctypes.c_void_p * len(names)).from_address(metal.shim()), strict=True
        ):
            function = ctypes.CFUNCTYPE(ctypes.c_void_p)(address)
            setattr(
                self,
                name,
                lambda *args, f=function: f(
                    *(ctypes.c_size_t(a) if isinstance(a, int) else a for a in args)
                ),
            )
        self.gpu = self.device()
        self.line, self.out = self.queue(self.gpu), self.buffer(self.gpu, 256)
        self.values = np.ctypeslib.as_array(
            (ctypes.c_uint * 64).from_address(self.contents(self.out))
        )
        self.values[:] = 0
        self.results, self.done = [], threading.Semaphore(0)
        self.completion = COMPLETION(
            lambda _, error, *times: (
                self.results.append((error, threading.get_ident())),
                self.done.release(),
            )[1]
        )

    def compile(self, body):
        error = ctypes.c_char_p()
        library = self.library_from_source(
            self.gpu, kernel(body).encode(), LANGUAGE, ctypes.byref(error)
        )
        assert library, error.value.decode()
        return self.pipeline(self.gpu, library, b"test", ctypes.byref(error))

    def begin(self, body=INCREMENT, offset=0):
        commands = self.commands(self.line)
        encoder = self.encoder(commands)
        self.set_pipeline(encoder, self.compile(body))
        self.set_buffer(encoder, self.out, offset, 0)
        return commands, encoder

    def launch(self, encoder, groups=1, threads=64):
        self.dispatch(
            encoder, (ctypes.c_uint * 3)(groups, 1, 1), (ctypes.c_uint * 3)(threads, 1, 1)
        )

    def send(self, commands, encoder):
        self.end_encoder(encoder)
        self.commit(commands, self.completion, 0)

    def wait(self, count=1):
        assert all(self.done.acquire(timeout=60) for _ in range(count))

    def run(self, body=INCREMENT, offset=0, **grid):
        commands, encoder = self.begin(body, offset)
        self.launch(encoder, **grid)
        self.send(commands, encoder)
        self.wait()


@pytest.fixture
def shim(controls):
    yield Shim()
    controls.hold, controls.max_buffers = 0, 499_000


def broke(rule):
    found = metal.violations()
    assert any(rule in line for line in found), found


def test_a_correct_program_breaks_nothing_and_completes_on_another_thread(shim):
    shim.run()
    ((error, thread),) = shim.results
    assert (error, shim.values.tolist()) == (None, [1] * 64)
    assert thread != threading.get_ident()


@pytest.mark.parametrize(
    "body, rule",
    [
        ("out[member + 1] = 1;", "wrote outside"),
        ("out[member] = out[int(member) - 1];", "read outside"),
        (
            "threadgroup uint s[8];\n  s[member] = 1; "
            "threadgroup_barrier(mem_flags::mem_threadgroup); out[member] = s[0];",
            "wrote outside",
        ),
        (
            "out[member] = *reinterpret_cast<device uint*>(reinterpret_cast<device uchar*>(out) + "
            "member);",
            "misaligned",
        ),
        ("threadgroup uint s[8193];\n  out[member] = s[member];", "32,768"),
        ("if (member < 32) threadgroup_barrier(mem_flags::mem_threadgroup);", "reached a barrier"),
        ("if (member % 2) threadgroup_barrier(mem_flags::mem_threadgroup);", "reached a barrier"),
        ("if (member % 2) out[member] = simd_shuffle(member, 0);", "SIMD-group call"),
        (
            "threadgroup float s[64];\n  simdgroup_matrix<float, 8, 8> m; if (member) "
            "simdgroup_load(m, s, 8);",
            "SIMD-group call",
        ),
    ],
)
def test_a_kernel_that_breaks_a_rule_fails_its_command_buffer(shim, body, rule):
    shim.run(body)
    assert rule in shim.results[0][0].decode()
    broke(rule)


@pytest.mark.parametrize("barrier", ["", "threadgroup_barrier(mem_flags::mem_threadgroup);"])
def test_a_missing_barrier_in_a_kernel_reads_garbage(shim, barrier):
    shim.run(
        f"threadgroup uint s[64];\n  s[member] = member; {barrier} out[member] = s[63 - member];"
    )
    assert (shim.values.tolist() == list(range(63, -1, -1))) == bool(barrier)


def test_threads_run_in_varying_orders_and_atomics_work(shim):
    add = (
        "atomic_fetch_add_explicit(reinterpret_cast<device atomic_uint*>(out), 1u, "
        "memory_order_relaxed)"
    )
    orders = set()
    for _ in range(8):
        shim.values[0] = 0
        shim.run(f"out[1 + member] = {add};", threads=63)
        assert sorted(shim.values[1:]) == list(range(63))
        orders.add(shim.values.tobytes())
    assert len(orders) > 1
    shim.values[0] = 0
    shim.run("""device atomic_uint* p = reinterpret_cast<device atomic_uint*>(out);
        uint seen = atomic_load_explicit(p, memory_order_relaxed);
        while (!atomic_compare_exchange_weak_explicit(p, &seen, seen + 2,
            memory_order_relaxed, memory_order_relaxed));""")
    assert shim.values[0] == 128


@pytest.mark.parametrize(
    "misuse, rule",
    [
        (lambda s: s.buffer(s.gpu, 0), "length is 0"),
        (lambda s: s.buffer(s.gpu, 2**28 + 1), "maxBufferLength"),
        (lambda s: s.wrap(s.gpu, 4096, 16384), "whole pages"),
        (lambda s: s.wrap(s.gpu, 16384, 4096), "whole pages"),
        (lambda s: s.run(threads=512), "larger than its pipeline allows"),
        (lambda s: s.run(groups=0), "empty"),
        (lambda s: s.run(offset=2), "multiple of 4"),
        (lambda s: s.set_buffer(s.begin()[1], s.out, 0, 31), "31 buffer slots"),
        (lambda s: s.set_bytes(s.begin()[1], bytes(4097), 4097, 1), "4,096"),
        (lambda s: s.encoder(s.begin()[0]), "not ended"),
        (lambda s: s.commit(s.begin()[0], s.completion, 0), "not ended"),
        (lambda s: s.release(s.begin()[1]), "before it was ended"),
    ],
)
def test_misuse_of_the_api_is_noticed(shim, misuse, rule):
    misuse(shim)
    broke(rule)


def test_buffers_are_limited_in_number(shim, controls):
    controls.max_buffers = controls.buffers
    assert shim.buffer(shim.gpu, 16) is None
    broke("too many buffers")


def test_a_handler_cannot_be_added_after_commit(shim):
    commands, encoder = shim.begin()
    shim.send(commands, encoder)
    shim.wait()
    shim.commit(commands, shim.completion, 0)
    broke("handler was added after commit")


@pytest.mark.parametrize("ordered", [False, True])
def test_dependent_dispatches_need_a_barrier(shim, ordered):
    commands, encoder = shim.begin()
    shim.launch(encoder)
    if ordered:
        shim.barrier(encoder)
    shim.launch(encoder)
    shim.send(commands, encoder)
    shim.wait()
    assert metal.violations() == ["dependent dispatches have no barrier between them"] * (
        not ordered
    )


@pytest.mark.parametrize("ordered", [False, True])
def test_dependent_command_buffers_need_an_event(shim, controls, ordered):
    controls.hold, event, pipeline = 1, shim.event(shim.gpu), shim.compile(INCREMENT)
    for number in (1, 2):
        commands = shim.commands(shim.line)
        if ordered and number == 2:
            shim.wait_for_event(commands, event, 1)
        encoder = shim.encoder(commands)
        shim.set_pipeline(encoder, pipeline)
        shim.set_buffer(encoder, shim.out, 0, 0)
        shim.launch(encoder)
        shim.end_encoder(encoder)
        shim.signal_event(commands, event, number)
        shim.commit(commands, shim.completion, 0)
    controls.hold = 0
    shim.wait(2)
    assert metal.violations() == ["dependent encoders have no event between them"] * (not ordered)


def test_a_result_is_not_there_before_its_command_buffer_completes(shim, controls):
    controls.hold = 1
    commands, encoder = shim.begin()
    shim.launch(encoder)
    shim.send(commands, encoder)
    time.sleep(0.02)
    assert not shim.values.any()
    controls.hold = 0
    shim.wait()
    assert shim.values.all()


def test_a_buffer_must_outlive_its_command_buffer(shim):
    commands, encoder = shim.begin()
    shim.launch(encoder)
    shim.release(shim.out)
    shim.send(commands, encoder)
    shim.wait()
    broke("released before its command buffer completed")
