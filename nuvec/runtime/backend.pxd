from libc.stdint cimport int64_t, uint64_t

from nuvec.core.node cimport Node
from nuvec.core.signature cimport Signature
from nuvec.core.storage cimport Buffer, Storage
from nuvec.runtime.allocator cimport Allocator
from nuvec.runtime.bounds cimport Checks
from nuvec.runtime.command cimport Command
from nuvec.runtime.plan cimport Kernel, Plan, Step


cdef class Backend(Allocator):
    cdef Backend host  # itself for the CPU
    cdef Buffer status
    cdef Checks checks
    cdef dict plans, older_plans
    cdef object held  # (ticket, object) that queued commands point into
    cdef object batches  # the last ticket of each recent evaluation
    cdef int64_t launch_cost, pending_cost
    cdef uint64_t hand_overs  # in this evaluation
    cdef int64_t stride, stride_cost  # the work between two checks for Ctrl-C, and that so far
    cdef uint64_t stride_start  # the last ticket of the stride before
    cdef list lost  # (first ticket, last ticket, reason) of commands that the device failed to run
    cdef bint calls_python  # whether a pending command does
    cdef bint exiting  # whether the worker may no longer run Python
    cdef readonly uint64_t launches
    cdef public uint64_t passed  # a ticket that a wait has seen finished
    # Unless None, makes one kernel of the commands from an address on, or gives None.
    cdef public object capture
    cdef public bint shares_memory, lacks_float64
    cdef readonly bint forked  # whether it is a GPU that this process has lost in a fork

    cdef Plan known_plan(self, Signature signature)
    cdef int remember(self, Signature signature, Plan plan) except -1
    cdef Storage new_storage(self, int64_t nbytes)
    cdef Storage storage_for_file(self, int64_t nbytes)
    cdef void close_window(self, Storage storage) noexcept
    cdef bint may_overwrite(self, Storage storage) noexcept
    cdef Buffer resident(self, Node node)
    cdef Buffer moved(self, Storage storage)
    cdef int check_written(self, Buffer buffer) except -1
    cdef int check_indices(self, Buffer buffer) except -1
    cdef int check_so_far(self, Buffer buffer) except -1
    cdef int report(self, tuple fault) except -1
    cdef int check_not_lost(self, Buffer buffer) except -1
    cdef char* readable(self, Node node) except NULL
    cdef Command* command(self, Kernel kernel, int count, int param_bytes) except NULL
    cdef list buffers_for(self, Plan plan, list nodes)
    cdef int submit_steps(self, list steps, list nodes, list buffers, int64_t cost, int64_t cell,
                          object stamps) except -1
    cdef int submit(self, Plan plan, list nodes, int64_t cost) except -1
    cdef int hand_over_if_busy(self, bint paced, bint ending) except -1
    cdef int flush(self) except -1
    cdef int run_pending(self) except -1
    cdef int start_call(self, bint paced) except -1
    cdef int finish(self, bint synchronous) except -1
    cdef int let_go(self) except -1
    cpdef int wait_issued(self, uint64_t ticket) except -1
    cpdef int wait(self, uint64_t ticket) except -1
    cdef int wait_for(self, Buffer buffer) except -1


cdef Backend host_backend()
