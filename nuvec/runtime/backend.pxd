from libc.stdint cimport int64_t, uint64_t

from nuvec.core.node cimport Node
from nuvec.core.storage cimport Buffer, Storage
from nuvec.runtime.allocator cimport Allocator
from nuvec.runtime.command cimport Command
from nuvec.runtime.plan cimport Kernel, Plan


cdef class Backend(Allocator):
    cdef Backend host  # itself for the CPU
    cdef Buffer status
    cdef int* status_words
    cdef dict plans, older_plans
    cdef object held  # (ticket, object) that queued commands point into
    cdef object batches  # the last ticket of each recent evaluation
    cdef int64_t launch_cost, pending_cost
    cdef list lost  # (first ticket, last ticket, reason) of commands that the device failed to run
    cdef str unreported
    cdef readonly uint64_t launches
    cdef public bint shares_memory, lacks_float64

    cdef Plan known_plan(self, object signature)
    cdef int remember(self, object signature, Plan plan) except -1
    cdef Storage new_storage(self, int64_t nbytes)
    cdef Buffer resident(self, Node node)
    cdef Buffer moved(self, Storage storage)
    cdef int check_written(self, Buffer buffer) except -1
    cdef int check_not_lost(self, Buffer buffer) except -1
    cdef char* readable(self, Node node) except NULL
    cdef Command* command(self, Kernel kernel, int count, int param_bytes) except NULL
    cdef int submit(self, Plan plan, list nodes, int64_t cost) except -1
    cdef int hand_over_if_busy(self) except -1
    cdef int finish(self, bint synchronous) except -1
    cdef int let_go(self) except -1
    cpdef int wait_issued(self, uint64_t ticket) except -1
    cpdef int wait(self, uint64_t ticket) except -1
    cdef int wait_for(self, Buffer buffer) except -1


cdef Backend host_backend()
