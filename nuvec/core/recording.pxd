from libcpp.vector cimport vector

from nuvec.core.node cimport Node


cdef class Recording:
    cdef int arguments
    cdef list constants
    cdef list steps  # nodes without inputs, which lend their primitive, dtype, shape and stream
    cdef vector[int] edges  # per step: its arity, then its inputs' positions
    cdef vector[int] results
    cdef vector[int] twins  # per position: the first that holds the same value
    cdef list projections  # per result: its primitive in a call
    cdef readonly bint captures_tracer

    cdef int find_twins(self) except -1
    cdef list replay(self, list arguments, unsigned long long first_serial, bint merged)
    cdef list inlined(self, list arguments)
    cdef list call(self, list arguments)


cdef int expand(Node producer) except -1
cdef list since(list roots, unsigned long long first_serial)
