from cpython.ref cimport PyObject
from libc.stdint cimport uint64_t
from libcpp.vector cimport vector

from nuvec.core.device cimport Device
from nuvec.core.node cimport Node


cdef class Graph:
    cdef readonly list types  # of the arguments: (shape, dtype)
    cdef readonly list constants
    cdef list steps  # nodes without inputs, for others to imitate
    cdef vector[int] edges  # per step: its arity, then its inputs' positions
    cdef readonly vector[int] results

    # What `compiled` keeps for a graph that is called.
    cdef vector[int] firsts  # per position: the first that holds the same value
    cdef list likes  # per result: its step, or None
    cdef tuple captured  # the positions of the constants that a call has as inputs
    cdef bint settled  # whether those are final
    cdef bint communicates
    cdef Device device  # where its calls can run as scripts, or None
    cdef dict scripts
    cdef int expansions

    cdef list replay(self, list given, uint64_t serial, bint merged, PyObject** targets=*)
    cdef list inlined(self, list arguments)


cdef list since(list roots, uint64_t first_serial, bint only_traced)
cdef void forbid_remembering() noexcept
cdef uint64_t forbidden_count() noexcept
