from libc.stdint cimport int64_t

from nuvec.core.node cimport Node
from nuvec.core.storage cimport Buffer, Storage
from nuvec.runtime.dispatch cimport Dispatcher


cdef class Transfers(Dispatcher):
    cdef Transfers host  # itself for the CPU
    cdef public bint shares_memory

    cdef Storage new_storage(self, int64_t nbytes)
    cdef Storage storage_for_file(self, int64_t nbytes)
    cdef void close_window(self, Storage storage) noexcept
    cdef bint may_overwrite(self, Storage storage) noexcept
    cdef void drop_stale_copy(self, Storage storage) noexcept
    cdef Buffer resident(self, Node node)
    cdef Buffer moved(self, Storage storage)
    cdef Buffer uploaded(self, Buffer source, int64_t nbytes)
    cdef char* readable(self, Node node) except NULL
