"""The bytes behind evaluated nodes.

A storage's contents never change while a node shows them, so it may have a copy on the host and one
on a GPU at the same time. Where the two share memory, one of its buffers may be a window on the
other, which is then that buffer's `owner`.
"""

cimport cython


cdef class Memory:
    """Where a buffer goes when it dies."""

    cdef void release(self, Block* block, object owner) noexcept:
        pass


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class Buffer:
    """Ownership of one block."""

    def __dealloc__(self):
        if self.block != NULL:
            self.memory.release(self.block, self.owner)


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class Storage:
    """The copies of one run of bytes, and the counts that decide whether it may be reused."""
