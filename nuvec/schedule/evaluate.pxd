from libc.stdint cimport uint64_t

from nuvec.core.node cimport Node

cdef uint64_t evaluation_count() noexcept
cdef int evaluate(list roots, bint synchronous) except -1
cdef Node evaluated(Node node, bint synchronous)
