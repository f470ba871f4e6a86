"""A key for the caches that every operation meets. One is refilled, so a hit allocates nothing."""

cimport cython
from libc.stdint cimport uint64_t


@cython.final
@cython.no_gc
cdef class Signature:
    cdef Signature kept(self):
        """A copy to store."""
        cdef Signature copy = Signature.__new__(Signature)
        copy.words, copy.primitive = self.words, self.primitive
        return copy

    def __hash__(self):
        cdef uint64_t mixed = 0
        cdef int64_t word
        if self.primitive is not None:
            if not self.primitive.digest:
                self.primitive.digest = hash((self.primitive.name, self.primitive.params))
            mixed = self.primitive.digest
        for word in self.words:
            mixed = ((mixed << 23 | mixed >> 41) ^ <uint64_t>word) * 0x9e3779b97f4a7c15ULL
        return <Py_hash_t>((mixed ^ mixed >> 32) >> 1)

    def __eq__(self, Signature other not None):
        cdef Primitive a = self.primitive, b = other.primitive
        return self.words == other.words and (a is b or (
            a is not None and b is not None and a.name == b.name and a.params == b.params))
