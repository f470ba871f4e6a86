from nuvec.core.node cimport Node


cdef class Recomputed:
    cdef dict steps, built
    cdef dict chains  # by node: the root, and the distance from it
    cdef set stored

    cdef int extend_chain(self, Node node) except -1
    cdef list inputs_of(self, Node node)
    cdef object value_of(self, Node node)
    cdef object copy(self, Node node)
