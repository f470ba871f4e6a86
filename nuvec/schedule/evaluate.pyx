"""Evaluation, from start to end."""

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport uint64_t

from nuvec.core.node cimport Node
from nuvec.core.primitive cimport Kind
from nuvec.core.recording cimport expand
from nuvec.core.storage cimport Buffer
from nuvec.runtime.backend cimport Backend
from nuvec.schedule.copies cimport adopt, copies_of
from nuvec.schedule.emit cimport backend_for, emit_node, emit_view, redirect
from nuvec.schedule.fuse cimport Fuser
from nuvec.schedule.order cimport lay_out, next_walk, order
from nuvec.schedule.script cimport run_script, script_backend

import atexit
import os
import threading

from nuvec.backends.cpu.callback import is_inside
from nuvec.core import device

cdef extern from "Python.h":
    bint PyGC_Disable()
    bint PyGC_Enable()

# One thread schedules at a time. Waiting for the results happens outside this lock.
cdef object scheduling = threading.RLock()
cdef uint64_t first_walk = 0  # of the evaluation that is being scheduled, if there is one
cdef bint paced = False  # whether the caller will wait, and so may as well stay near the device
cdef uint64_t evaluations = 0


cdef uint64_t evaluation_count() noexcept:
    """How often values have been asked for, whether or not they had to be computed."""
    return evaluations


cdef int evaluate(list roots, bint synchronous) except -1:
    """Afterwards `roots` holds evaluated nodes. In a signal handler some may be copies."""
    global evaluations
    cdef Node node
    cdef Buffer buffer
    evaluations += 1
    for node in roots:
        if not node.evaluated:
            if is_inside():
                raise RuntimeError("[eval] A finalizer cannot evaluate arrays while the garbage "
                                   "collector runs it in the middle of a kernel.")
            with scheduling:
                if first_walk:
                    schedule_inside(roots, synchronous)
                else:
                    schedule(roots, synchronous)
            break
    if synchronous:
        for node in roots:
            if node.storage is not None:
                buffer = node.storage.host if node.storage.host is not None else node.storage.remote
                (<Backend>buffer.memory).wait_for(buffer)
    return 0


cdef Node evaluated(Node node, bint synchronous):
    cdef list roots = [node]
    evaluate(roots, synchronous)
    return roots[0]


cdef int schedule(list roots, bint synchronous) except -1:
    global first_walk, paced
    cdef list backends = []
    cdef Backend backend
    cdef Node node
    cdef uint64_t outer = first_walk
    cdef bint outer_paced = paced
    first_walk, paced = outer or next_walk(), synchronous
    # Any allocation could run a finalizer, also between overwriting an input and noting so.
    cdef bint collecting = PyGC_Disable()
    for node in roots:
        node.handles += 1
    try:
        submit(roots, backends)
    finally:
        first_walk, paced = outer, outer_paced
        if collecting:
            PyGC_Enable()
        for node in roots:
            node.handles -= 1
        for backend in backends:
            backend.finish(synchronous)
    return 0


cdef int schedule_inside(list roots, bint synchronous) except -1:
    cdef list copies = copies_of(roots)
    cdef Backend stage = redirect(None)
    try:
        schedule(copies, synchronous)
    finally:
        redirect(stage)
    return adopt(roots, copies, first_walk)


cdef int submit(list roots, list backends) except -1:
    cdef list tape = order(roots)
    cdef Fuser fuser = Fuser()
    cdef Backend backend = None, wanted
    cdef Node node
    cdef Py_ssize_t i, count = len(tape)
    for i in range(count):
        # The tape lets go of each node, so that its memory is free as soon as it has been read.
        node, tape[i] = tape[i], None
        if node.primitive.kind == Kind.COMPILED:
            call(fuser, node, backends)
            continue
        wanted = backend_for(node)
        if wanted is not backend:
            backend = wanted
            if backend not in backends:
                backends.append(backend)
        step(fuser, node)
        if i + 1 < count:
            backend.hand_over_if_busy(paced, i + 4 >= count)
        if i % 1024 == 1023:
            PyErr_CheckSignals()
    return 0


cdef int call(Fuser fuser, Node producer, list backends) except -1:
    """Queue a compiled call by itself: as a script if it can be."""
    cdef Backend backend = script_backend(producer)
    cdef int i
    for i in range(producer.arity):
        fuser.require(producer.input(i))
    if backend is not None and backend not in backends:
        backends.append(backend)
    if backend is not None and run_script(producer, submit):
        return backend.start_call(paced)
    expand(producer)
    return submit([producer], backends)


cdef int step(Fuser fuser, Node node) except -1:
    cdef Kind kind = node.primitive.kind
    cdef Node source
    cdef int i
    if kind == Kind.ELEMENTWISE and node.size:
        lay_out(node)
        return fuser.add(node)
    if kind == Kind.REDUCTION and node.size:
        lay_out(node)
        return fuser.reduce(node)
    for i in range(node.arity):
        fuser.require(node.input(i))
    if kind == Kind.BUNDLE:
        node.evaluated = True
    elif kind == Kind.PROJECTION:
        source = node.input(0).input(node.primitive.params[0])
        for i in range(node.ndim):
            node.strides[i] = source.strides[i]
        emit_view(node, source)
    elif lay_out(node):
        emit_view(node, node.input(0))
    elif node.arity or not node.waiting:
        emit_node(node)
    return 0


def _at_exit():
    for backend in device.open_backends():
        backend.at_exit()


def _before_fork():
    scheduling.acquire()
    for backend in device.open_backends():
        backend.drain()


def _after_fork_in_child():
    global scheduling
    scheduling = threading.RLock()
    for backend in device.open_backends():
        backend.after_fork()


atexit.register(_at_exit)
os.register_at_fork(before=_before_fork, after_in_parent=lambda: scheduling.release(),
                    after_in_child=_after_fork_in_child)
