from nuvec.core.node cimport Node
from nuvec.schedule.sink cimport Sink


cdef class Fuser:
    cdef Sink sink
    cdef list groups

    cdef int add(self, Node node) except -1
    cdef int reduce(self, Node node) except -1
    cdef int require(self, Node node) except -1
    cdef int close(self, int index) except -1
