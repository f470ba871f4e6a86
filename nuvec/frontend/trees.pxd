cdef int collect(object tree, list found, int depth) except -1
