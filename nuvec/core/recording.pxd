from libcpp.vector cimport vector

from nuvec.core.device cimport Device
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
    cdef Device device  # where its calls can run as scripts, or None
    cdef dict scripts
    cdef int expansions

    cdef int find_twins(self) except -1
    cdef bint wants_script(self) except -1
    cdef list stored_constants(self)
    cdef list with_literals(self, list stored)
    cdef list replay(self, list given, unsigned long long first_serial, bint merged)
    cdef list inlined(self, list arguments)
    cdef bint is_plain(self) except -1
    cdef list call(self, list arguments)


cdef int expand(Node producer) except -1
cdef int bundle(Node producer, list outputs) except -1
cdef list since(list roots, unsigned long long first_serial)
