from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from nuvec.core.node cimport Node
from nuvec.runtime.backend cimport Backend
from nuvec.runtime.plan cimport Plan
from nuvec.schedule.listing cimport Listing
from nuvec.schedule.sink cimport Sink

ctypedef int (*Scheduler)(Sink sink, list roots) except -1


cdef class Script:
    cdef Plan plan
    cdef list literals
    cdef vector[int64_t] result_bytes  # per new buffer
    cdef vector[int] overwritten  # inputs
    cdef list layouts  # per output, a node with its strides and offset, or a literal
    cdef vector[int] slots  # per output
    cdef int64_t cost

    cdef int run(self, Backend backend, list inputs, list outputs) except -1


cdef class Builder:
    cdef Listing listing
    cdef Script script
    cdef vector[int64_t] capacities  # per slot: the bytes that other values may use
    cdef int inputs

    cdef int new_slot(self, int number, int64_t capacity) except -1
    cdef int place_inputs(self, vector[bint]& private) except -1
    cdef int place_results(self, list results) except -1
    cdef int place_the_rest(self) except -1
    cdef int bind(self, vector[int]& slots) except -1


cdef bint run_script(Sink sink, Node operation, Scheduler schedule) except -1
