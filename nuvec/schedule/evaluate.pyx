"""Evaluation, from start to end."""

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport uint64_t

from nuvec.core.compiled cimport expand
from nuvec.core.graph cimport forbid_remembering
from nuvec.core.node cimport Node
from nuvec.core.primitive cimport Kind
from nuvec.core.storage cimport Buffer
from nuvec.runtime.backend cimport Backend
from nuvec.schedule.control cimport run_control
from nuvec.schedule.copies cimport adopt, copies_of
from nuvec.schedule.emit cimport backend_for
from nuvec.schedule.fuse cimport ANY_SIZE, Fuser
from nuvec.schedule.order cimport next_walk, order
from nuvec.schedule.rotary cimport postpone_input
from nuvec.schedule.script cimport run_script
from nuvec.schedule.sink cimport Sink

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
cdef object inspector = None


def inspect(function):
    """Have `function(roots)` called before each evaluation, until this is called with None."""
    global inspector
    inspector = function


cdef int evaluate(list roots, bint synchronous) except -1:
    """Afterwards `roots` holds evaluated nodes. In a signal handler some may be copies."""
    cdef Node node
    cdef Buffer buffer
    forbid_remembering()
    for node in roots:
        if not node.evaluated:
            if is_inside():
                raise RuntimeError("[eval] A finalizer cannot evaluate arrays while the garbage "
                                   "collector runs it in the middle of a kernel.")
            if inspector is not None and not first_walk:
                inspector(roots)
            with scheduling:
                if first_walk:
                    copies = copies_of(roots)
                    schedule(copies, synchronous)
                    adopt(roots, copies, first_walk)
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
    global first_walk
    cdef Sink sink = Sink()
    cdef Backend backend
    cdef Node node
    cdef uint64_t outer = first_walk
    first_walk, sink.paced = outer or next_walk(), synchronous
    # Any allocation could run a finalizer, also between overwriting an input and noting so.
    cdef bint collecting = PyGC_Disable()
    for node in roots:
        node.handles += 1
    try:
        submit(sink, roots)
    finally:
        first_walk = outer
        if collecting:
            PyGC_Enable()
        for node in roots:
            node.handles -= 1
        for backend in sink.backends:
            backend.finish(synchronous)
            backend.host.return_borrowed()
    return 0


cdef int submit(Sink sink, list roots) except -1:
    cdef list tape = order(roots)
    cdef Fuser fuser = Fuser(sink)
    cdef Node node
    cdef Py_ssize_t i, count = len(tape)
    for node in tape:
        if node.primitive.kind in (Kind.KERNEL, Kind.ASSIGN):
            postpone_input(node)
    for i in range(count):
        # The tape lets go of each node, so that its memory is free as soon as it has been read.
        node, tape[i] = tape[i], None
        if node.evaluated:
            continue  # an output of an operation that has just run
        if node.primitive.kind in (Kind.COMPILED, Kind.CONTROL):
            call(fuser, node)
            continue
        sink.use(backend_for(node))
        fuser.take(node)
        if i + 1 < count:
            sink.pause(i + 4 >= count)
        if i % 1024 == 1023:
            PyErr_CheckSignals()
    return 0


cdef int call(Fuser fuser, Node operation) except -1:
    """Queue a loop, a branch or a compiled call by itself: as a script if it can be."""
    cdef int i
    fuser.close_regions(ANY_SIZE)
    for i in range(operation.arity):
        fuser.require(operation.input(i))
    if operation.primitive.kind == Kind.CONTROL:
        run_control(fuser.sink, operation, submit)
    elif not run_script(fuser.sink, operation, submit):
        outputs = expand(operation)
        operation.detach()  # so that the body alone reads the inputs, and can take them over
        submit(fuser.sink, outputs)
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
