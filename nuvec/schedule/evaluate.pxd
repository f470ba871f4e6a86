from libc.stdint cimport uint64_t

cdef uint64_t evaluation_count() noexcept
cdef int evaluate(list roots, bint synchronous) except -1
