from libc.stdint cimport int64_t

from nuvec.core.node cimport Node
from nuvec.schedule.sink cimport Sink

cdef extern from "<stdint.h>":
    const int64_t ANY_SIZE "INT64_MAX"


cdef class Fuser:
    cdef Sink sink
    cdef list groups
    cdef list regions  # the indices of those that are open, the oldest first
    cdef int large_anchor  # the index of the latest group of a large matmul, or -1

    cdef int take(self, Node node) except -1
    cdef int require(self, Node node) except -1
    cdef int close_regions(self, int64_t largest) except -1

    cdef int close(self, int index) except -1
    cdef int release_inputs(self) except -1
    cdef bint anchors(self, Node matmul) except -1
    cdef bint adds_in_norm(self, Node norm) except -1
    cdef int drop_anchor(self, int index) except -1
    cdef int emit(self, Node node) except -1
    cdef int run_alone(self, Node node) except -1
    cdef int rotate(self, Node node) except -1
    cdef int store_deferred(self, Node node) except -1
    cdef bint defer_group(self, Node last, int costliest) except -1
    cdef bint defers(self, Node node) except -1
    cdef bint reads_deferred(self, Node node, Node source) except -1
    cdef int scatter(self, Node node) except -1
    cdef bint computes_in_window(self, Node node) except -1
    cdef bint takes_view(self, Node node) except -1
    cdef int close_unfit_inputs(self, Node node) except -1
    cdef int close_unmergeable(self, Node node) except -1
    cdef bint has_room(self, Node node) except -1
    cdef int absorb(self, int index, int other_index) except -1
    cdef dict region(self, int index)
    cdef bint extends_chain(self, Node node) except -1
    cdef int add(self, Node node) except -1
