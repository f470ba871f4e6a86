"""A cache of blocks, reused in the order of a device's queue.

A block returns to the cache as soon as its last reader is queued: whoever gets it next is queued
later. Only the host, and the system that takes memory back, must wait for the commands to finish.
"""

from cpython.exc cimport PyErr_SetInterrupt
from libc.stdlib cimport calloc, free

cdef extern from *:
    """
    #ifdef __SANITIZE_ADDRESS__
    #include <sanitizer/asan_interface.h>
    static void guard_end(nuvec::Block* block, int64_t used) {
      __asan_unpoison_memory_region(block->address, used);
      __asan_poison_memory_region(block->address + used, block->size - used);
    }
    #else
    #define guard_end(block, used)
    #endif
    """
    void guard_end(Block* block, int64_t used)
    int leading_zeros "__builtin_clzll"(unsigned long long)

# A block that no evaluation has wanted for this many evaluations goes back to the system.
cdef uint64_t PATIENCE = 256


cdef inline int size_class(int64_t nbytes, int64_t* rounded) noexcept:
    """Steps of 64 bytes, then eight classes per power of two, and from 1 MiB on 64 of them."""
    cdef uint64_t last = max(nbytes, 1) - 1
    cdef bint large = (last >> 20) != 0
    cdef int shift = 60 - 3 * large - leading_zeros(last | 512)
    rounded[0] = ((last >> shift) + 1) << shift
    return (48 + 64 * (shift - 14) if large else 8 * (shift - 6)) + (last >> shift)


cdef int roomy_class(vector[deque[BlockPointer]]& cache, int64_t nbytes, int64_t* size) noexcept:
    """The class to take a block from. Up to 1 GiB, arrays of changing lengths share larger ones.

    Otherwise one that grows would leave a block behind in each of the fine classes.
    """
    cdef int own = size_class(nbytes, size), last = own | 7, other
    if not (cache[own].empty() and 1 << 20 < size[0] <= 1 << 30):
        return own
    cdef int64_t step = <int64_t>1 << 57 - leading_zeros(size[0] - 1)
    for other in range(own + 1, last + 1):
        if not cache[other].empty():
            size[0] += (other - own) * step
            return other
    for other in range(own - 8, own):
        if not cache[other].empty():
            size[0] += (last - own) * step
            return last
    return own


cdef int64_t block_size(int64_t nbytes) noexcept:
    """The bytes of the block that would hold that many."""
    cdef int64_t size
    size_class(nbytes, &size)
    return size


cdef class Allocator(Memory):
    """Subclasses say where memory comes from: `obtain`, `give_back` and `wait_for_all`."""

    def __cinit__(self):
        self.queue = new Queue()
        self.cache.resize(112 + 64 * 44)
        self.borrowed = []

    def obtain(self, nbytes):
        """The address of new memory, or 0 if there is none."""
        raise NotImplementedError

    def free_memory(self):
        """The bytes that the device has left."""
        raise NotImplementedError

    def give_back(self, address, nbytes):
        raise NotImplementedError

    def wait_for_all(self):
        raise NotImplementedError

    cpdef uint64_t finished(self):
        """The ticket up to which the device is known to be done."""
        return self.queue.completed()

    cdef Buffer allocate(self, int64_t nbytes, bint for_host):
        """A buffer for the next command to write or, with `for_host`, for the caller to fill."""
        cdef int64_t size
        cdef deque[BlockPointer]* blocks = &self.cache[roomy_class(self.cache, nbytes, &size)]
        cdef Buffer buffer = Buffer.__new__(Buffer)
        cdef Block* block = NULL
        if not blocks.empty():
            if not for_host:
                block = blocks.back()
                blocks.pop_back()
            elif blocks.front().used <= self.finished():
                block = blocks.front()
                blocks.pop_front()
                block.poison = NULL
        if block == NULL:
            block = self.obtain_block(size)
        else:
            self.cached -= size
        block.written = 0
        if self.guards:
            guard_end(block, nbytes if block.used <= self.queue.completed() else size)
        self.active += size
        self.peak = max(self.peak, self.active)
        buffer.block, buffer.memory = block, self
        return buffer

    cdef void prefer_lowest(self, int64_t nbytes) noexcept:
        """Make the next block of that size the cache's lowest, so that addresses recur."""
        cdef int64_t size
        cdef deque[BlockPointer]* blocks = &self.cache[roomy_class(self.cache, nbytes, &size)]
        cdef int i, last = <int>blocks.size() - 1, best = last
        cdef Block* block
        if last < 1:
            return
        cdef Block* lowest = blocks.back()
        for i in range(max(last - 256, 0), last):
            block = blocks.at(i)
            if block.address < lowest.address:
                best, lowest = i, block
        if best != last:
            blocks[0][best] = blocks.back()
            blocks[0][last] = lowest

    cdef Block* obtain_block(self, int64_t size) except NULL:
        if self.cached and self.active + self.cached + size > self.memory_limit:
            self.clear_cache()
        cdef size_t address = self.obtain(size)
        if not address:
            self.clear_cache()
            address = self.obtain(size)
        cdef Block* block = <Block*>calloc(1, sizeof(Block)) if address else NULL
        if block == NULL:
            raise MemoryError(f"[eval] {self!r} cannot allocate {size:,} bytes: "
                              f"{self.free_memory():,} are free, and {self.active:,} in use.")
        block.address, block.size = <char*>address, size
        return block

    cdef Buffer wrap(self, size_t address, int64_t nbytes, object owner, bint counted=False):
        """A buffer over memory that stays valid while `owner` lives. It is never donated."""
        cdef Buffer buffer = Buffer.__new__(Buffer)
        cdef Block* block = <Block*>calloc(1, sizeof(Block))
        if block == NULL:
            raise MemoryError()
        block.address, block.size, block.counted = <char*>address, nbytes, counted * nbytes
        self.active += block.counted
        self.peak = max(self.peak, self.active)
        buffer.block, buffer.memory, buffer.owner = block, self, owner
        return buffer

    cdef void release(self, Block* block, object owner) noexcept:
        cdef int64_t size
        block.used, block.idle_since = self.queue.submitted, self.clock
        self.active -= block.counted
        if owner is None:
            self.active -= block.size
            self.cached += block.size
            self.cache[size_class(block.size, &size)].push_back(block)
            if self.cached > self.cache_limit and block.used <= self.queue.completed():
                self.trim_now()
        elif block.used <= self.finished():
            free(block)
        else:
            self.borrowed.append((block.used, <size_t>block, owner))

    cdef int trim_now(self) except -1:
        try:
            return self.trim(self.cache_limit, 0)
        except KeyboardInterrupt:
            PyErr_SetInterrupt()  # a buffer that dies cannot raise
            return 0

    cdef int return_borrowed(self) except -1:
        while self.borrowed and self.borrowed[0][0] <= self.finished():
            free(<void*><size_t>self.borrowed.pop(0)[1])
        return 0

    cdef int tick(self) except -1:
        """Housekeeping, once per evaluation."""
        self.clock += 1
        self.return_borrowed()
        if self.cached > self.cache_limit or self.clock % (PATIENCE // 4) == 0:
            self.trim(self.cache_limit, max(self.clock, PATIENCE) - PATIENCE)
        return 0

    cdef int trim(self, int64_t limit, uint64_t idle_before) except -1:
        """Give back the blocks idle since before that time, and large ones down to `limit`."""
        cdef uint64_t finished = self.finished()
        cdef Block* block
        cdef int i
        for i in range(self.cache.size() - 1, -1, -1):
            while not self.cache[i].empty():
                block = self.cache[i].front()
                if block.used > finished or (
                        self.cached <= limit and block.idle_since >= idle_before):
                    break
                self.cache[i].pop_front()
                self.cached -= block.size
                if self.guards:
                    guard_end(block, block.size)
                self.give_back(<size_t>block.address, block.size)
                free(block)
        return 0

    def clear_cache(self):
        """Wait for the device, and give every cached block back."""
        self.wait_for_all()
        self.return_borrowed()
        self.trim(0, 0)
