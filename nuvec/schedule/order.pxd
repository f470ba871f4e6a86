from libc.stdint cimport uint64_t

from nuvec.core.node cimport Node

cdef uint64_t next_walk() noexcept
cdef list order(list roots)
cdef bint lay_out(Node node) except -1
cdef int window(Node whole, Node part, object params) except -1
