from nuvec.core.node cimport Node


cdef class Fuser:
    cdef list groups

    cdef int add(self, Node node) except -1
    cdef int reduce(self, Node node) except -1
    cdef int require(self, Node node) except -1
    cdef int close(self, int index) except -1
