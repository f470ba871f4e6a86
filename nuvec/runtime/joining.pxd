from libc.stdint cimport int64_t, uint64_t
from libcpp.unordered_map cimport unordered_map
from libcpp.vector cimport vector

from nuvec.runtime.command cimport Command, Queue
from nuvec.runtime.plan cimport Kernel, Plan, Step

cdef struct Uses:
    int read, written

ctypedef Command* CommandPointer


cdef class Levels:
    cdef unordered_map[size_t, Uses] latest  # by what names a buffer: the levels of its last uses
    cdef dict batches  # by level, then by kernel

    cdef list batch_for(self, Step step, const vector[size_t]& buffers)
    cdef list in_order(self)


cdef class Wave:
    cdef vector[CommandPointer] commands
    cdef list steps  # of those commands
    cdef Levels levels  # their batches hold the numbers of the commands
    cdef list kept
    cdef list wanted  # the first steps of batches that have become long enough
    cdef int64_t cost
    cdef object stamps  # gives those of a list of steps, while the profiler records

    cdef bint is_full(self) noexcept
    cdef int add(self, Command* command, Step step) except -1
    cdef int keep_small(self, list buffers) except -1
    cdef int find_kernels(self, join) except -1
    cdef list launches(self)
    cdef int end(self, Queue* queue) except -1
    cdef int move(self, Queue* queue, int number, Kernel kernel) except -1


cdef bint recurs(Plan plan, dict repeats) except -1
