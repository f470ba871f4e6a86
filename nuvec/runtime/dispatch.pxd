from libc.stdint cimport int64_t, uint64_t

from nuvec.core.storage cimport Buffer
from nuvec.runtime.allocator cimport Allocator
from nuvec.runtime.bounds cimport Checks
from nuvec.runtime.command cimport Command
from nuvec.runtime.joining cimport Wave
from nuvec.runtime.plan cimport Kernel

cdef enum:
    # Work is handed to the worker from about this many bytes of traffic on; less runs inline.
    HAND_OVER = 1 << 20


cdef class Dispatcher(Allocator):
    cdef bint is_host
    cdef Checks checks
    cdef object held  # (ticket, object) that queued commands point into
    cdef object batches  # the last ticket of each recent evaluation
    cdef int64_t launch_cost, pending_cost
    cdef uint64_t hand_overs  # in this evaluation
    # The work between two checks for Ctrl-C, that since the latest check, and that check's ticket.
    cdef int64_t check_interval, unchecked_cost
    cdef uint64_t checked_at
    cdef list lost  # (first ticket, last ticket, reason) of commands that the device failed to run
    cdef bint calls_python  # whether a pending command does
    cdef bint exiting  # whether the worker may no longer run Python
    cdef Wave wave  # the last pending commands, if they may yet be joined
    cdef dict repeats  # of the kernels that could start one
    cdef readonly uint64_t launches
    cdef public uint64_t passed  # a ticket that a wait has seen finished
    cdef readonly bint forked  # whether it is a GPU that this process has lost in a fork

    cdef Command* command(self, Kernel kernel, int count, int param_bytes) except NULL
    cdef int end_wave(self) except -1
    cdef int keep_pace(self, bint paced) except -1
    cdef int hand_over_if_busy(self) except -1
    cdef int flush(self) except -1
    cdef int run_pending(self) except -1
    cdef int start_call(self, bint paced) except -1
    cdef int finish(self, bint synchronous) except -1
    cdef int let_go(self) except -1
    cpdef int wait_issued(self, uint64_t ticket) except -1
    cpdef int wait(self, uint64_t ticket) except -1
    cdef int wait_for(self, Buffer buffer) except -1
    cdef int report(self, tuple fault) except -1
    cdef int check_written(self, Buffer buffer) except -1
    cdef int check_not_lost(self, Buffer buffer) except -1
    cdef int check_indices(self, Buffer buffer) except -1
    cdef int check_so_far(self, Buffer buffer) except -1
