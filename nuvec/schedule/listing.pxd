from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from nuvec.core.node cimport Node
from nuvec.schedule.assign cimport Value
from nuvec.schedule.sink cimport Sink


cdef class Listing(Sink):
    cdef list steps  # their slots are numbers of values
    cdef vector[Value] values
    cdef vector[int64_t] shifts  # per input: the offset that its stand-in has
    cdef dict numbers  # of the values, by their storage
    cdef dict literals  # by the number of a value, those that a kernel wants a pointer to
    cdef int64_t cost
    cdef bint provisional

    cdef int new_value(self, int64_t size) except -1
    cdef Node stand_in(self, Node given)
    cdef int number(self, Node node) except -1
    cdef int64_t offset(self, Node node) except? -1
