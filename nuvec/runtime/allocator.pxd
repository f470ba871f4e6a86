from libc.stdint cimport int64_t, uint64_t
from libcpp.deque cimport deque
from libcpp.vector cimport vector

from nuvec.core.storage cimport Block, Buffer, Memory
from nuvec.runtime.command cimport Queue

ctypedef Block* BlockPointer


cdef class Allocator(Memory):
    cdef Queue* queue
    cdef vector[deque[BlockPointer]] cache  # by size class, oldest first
    cdef list borrowed  # (ticket, block, owner) of foreign memory that commands may still use
    cdef uint64_t clock
    cdef public bint guards  # whether AddressSanitizer is to watch the unused ends of blocks
    cdef readonly int64_t active, cached
    cdef public int64_t peak, cache_limit, memory_limit

    cpdef uint64_t finished(self)
    cdef Buffer allocate(self, int64_t nbytes, bint for_host)
    cdef void prefer_lowest(self, int64_t nbytes) noexcept
    cdef Buffer wrap(self, size_t address, int64_t nbytes, object owner, bint counted=*)
    cdef int trim_now(self) except -1
    cdef int return_borrowed(self) except -1
    cdef int tick(self) except -1
    cdef int trim(self, int64_t limit, uint64_t idle_before) except -1
    cdef Block* obtain_block(self, int64_t size) except NULL


cdef int64_t block_size(int64_t nbytes) noexcept
