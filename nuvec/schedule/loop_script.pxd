from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from nuvec.core.graph cimport Graph
from nuvec.core.node cimport Node
from nuvec.runtime.backend cimport Backend
from nuvec.runtime.plan cimport Plan
from nuvec.schedule.script cimport Scheduler
from nuvec.schedule.sink cimport Sink


cdef class Frame:
    cdef Graph body
    cdef list inputs  # with the carries as they are now
    cdef list stacks  # the outputs that are written a slice at a time
    cdef int carries, scanned
    cdef int64_t length  # or -1
    cdef bint reverse
    cdef tuple results  # the numbers of those that are computed
    cdef int live  # how many of them are carries
    cdef dict scripts

    cdef int64_t index(self, int64_t done, int64_t count) noexcept
    cdef list moving(self)


cdef class LoopScript:
    cdef Plan one, several
    cdef int count  # the steps that `several` runs
    cdef bint staged, provisional
    cdef list literals
    cdef vector[int] spares  # per spare buffer, a carry of its size
    # Per slot: the one whose buffer it has after a step, and after `count` of them.
    cdef vector[int] after_one, after_several
    cdef vector[int] moving  # the slots of the scanned inputs, and of the stacks
    cdef int64_t cost, reuses

    cdef int unroll(self, Frame frame, int count) except -1
    cdef list slots_for(self, Sink sink, Backend backend, Node operation, Frame frame)
    cdef int64_t advance(self, Sink sink, Backend backend, Frame frame, list slots,
                         int64_t done) except -1


cdef bint is_whole(Node node) noexcept
cdef Node slice_of(Node node, int64_t index)
cdef Node slices_of(Node node, int64_t index, int64_t count)
cdef bytes script_key(Backend backend, Frame frame)
cdef LoopScript build(Backend backend, Frame frame, Scheduler schedule, int runs)
