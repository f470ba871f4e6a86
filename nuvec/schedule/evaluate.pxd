cdef int evaluate(list roots, bint synchronous) except -1
