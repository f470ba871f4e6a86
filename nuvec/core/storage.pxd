from libc.stdint cimport int64_t, uint64_t

cdef extern from "block.h" namespace "nuvec" nogil:
    cdef struct Block:
        char* address
        int64_t start, size
        int64_t counted
        uint64_t written
        uint64_t used
        uint64_t idle_since
        const char* poison

    cdef cppclass Span:
        bint overlaps(Span other)

    Span span_of(const Block* block)


cdef class Memory:
    cdef void release(self, Block* block, object owner) noexcept


cdef class Buffer:
    cdef Block* block
    cdef Memory memory
    cdef object owner  # what holds memory that is not ours, such as a file mapping
    # The `Verdict` on the index checks that its contents depend on, if any, and its slot there.
    cdef object verdict
    cdef int slot


cdef class Storage:
    cdef Buffer host
    cdef Buffer remote  # the copy on a GPU
    cdef int64_t nbytes
    cdef int64_t nodes  # how many nodes show these bytes
    cdef int64_t exports  # how many other libraries can see them
