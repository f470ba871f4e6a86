from libc.stdint cimport uint64_t

cdef list copies_of(list roots)
cdef int adopt(list roots, list copies, uint64_t first_walk) except -1
