from libc.stdint cimport int64_t, uint64_t

from nuvec.core.storage cimport Buffer
from nuvec.runtime.plan cimport Plan

cdef enum:
    CELLS = 1 << 14
    MAX_CHECKS = CELLS // 2  # of one plan


cdef class Verdict:
    cdef uint64_t ticket  # of the plan's last command
    cdef uint64_t first  # the number of its first check
    cdef Plan plan  # None once it is known
    cdef list given  # (slot, verdict, the slot there) of the inputs that have one
    cdef object site
    cdef dict faults  # by slot: (the error's type, its message)

    cdef bint clears(self, int slot) except -1


cdef class Checks:
    cdef int* cells
    cdef uint64_t issued
    cdef object pending  # the verdicts that are not known yet, oldest first
    cdef bint has_failed
    cdef tuple unreported

    cdef uint64_t blocker(self, int count) except? 0
    cdef Verdict open(self, Plan plan, list buffers, object site, uint64_t ticket, int* shared)
    cdef void attach(self, Verdict verdict, int shared, Plan plan, list buffers,
                     uint64_t ticket) noexcept
    cdef int close(self, uint64_t finished) except -1
    cdef int decide(self, Verdict verdict) except -1
    cdef int spoil(self, Buffer buffer, tuple fault) except -1


cdef inline int64_t cell_of(Verdict verdict) noexcept:
    """That of its first check. Cell 0 is where a captured graph finds this number."""
    return 1 + verdict.first % CELLS
