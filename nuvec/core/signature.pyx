"""A key for the caches that every operation meets. One is refilled, so a hit allocates nothing."""

cimport cython
from libc.stdint cimport uint64_t


@cython.final
@cython.no_gc
cdef class Signature:
    cdef Signature kept(self):
        """A copy to store."""
        cdef Signature copy = Signature.__new__(Signature)
        copy.words, copy.primitive, copy.params = self.words, self.primitive, self.params
        return copy

    def __hash__(self):
        cdef uint64_t mixed = <size_t><void*>self.primitive ^ <uint64_t><Py_hash_t>hash(self.params)
        cdef int64_t word
        for word in self.words:
            mixed = ((mixed << 23 | mixed >> 41) ^ <uint64_t>word) * 0x9e3779b97f4a7c15ULL
        return <Py_hash_t>((mixed ^ mixed >> 32) >> 1)

    def __eq__(self, Signature other not None):
        return self.words == other.words and self.primitive is other.primitive and (
            self.params is other.params or self.params == other.params)
