from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from nuvec.core.primitive cimport Primitive


cdef class Signature:
    cdef vector[int64_t] words
    cdef Primitive primitive  # or None
    cdef object params

    cdef inline void start(self, Primitive primitive, object params) noexcept:
        self.words.clear()
        self.primitive, self.params = primitive, params

    cdef inline int add(self, int64_t word) except -1:
        self.words.push_back(word)
        return 0

    cdef Signature kept(self)
