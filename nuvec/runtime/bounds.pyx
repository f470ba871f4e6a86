"""Which results depend on an index that was out of range, or on a matrix that was singular.

A kernel that meets one sets a cell of its own in a ring that the host can read, and goes on. So the
device never waits, and the host learns of it only after later work has been queued. Until then each
buffer that depends on a check points to the verdict on the plan that wrote it. Verdicts are decided
in their order, and only a failure makes them follow their plans' steps.
"""

cimport cython

from nuvec.core.node cimport origin
from nuvec.runtime.plan cimport Step

import collections

STATUS_BYTES = 4 * (1 + CELLS)


@cython.final
@cython.no_gc
@cython.freelist(16)
cdef class Verdict:
    """Whether the results of one run of a plan are valid."""

    cdef bint clears(self, int slot) except -1:
        return self.plan is None and (self.faults is None or slot not in self.faults)


@cython.final
cdef class Checks:
    """Those of one device. `status` is the host's address of its zeroed cells."""

    def __cinit__(self, size_t status):
        self.cells, self.pending = <int*>status, collections.deque()

    cdef uint64_t blocker(self, int count) except? 0:
        """0 if that many adjacent cells are free. Otherwise a ticket to wait for and `close`."""
        if self.issued % CELLS + count > CELLS:
            self.issued += CELLS - self.issued % CELLS
        if self.pending and self.issued + count > (<Verdict>self.pending[0]).first + CELLS:
            return (<Verdict>self.pending[len(self.pending) // 2]).ticket or 1
        return 0

    cdef Verdict open(self, Plan plan, list buffers, object site, uint64_t ticket, int* shared):
        """The verdict for a plan that is about to be queued, or None if it needs none.

        Where all results simply share that of an input, `shared` is set to its slot there.
        """
        cdef Buffer buffer, doubted = None
        cdef Verdict verdict
        cdef bint inherits = plan.mixes and not plan.checks
        cdef int slot
        shared[0] = -1
        if not (plan.checks or self.has_failed or self.pending):
            return None
        for slot in plan.read:
            buffer = buffers[slot]
            if buffer.verdict is None:
                continue
            if (<Verdict>buffer.verdict).clears(buffer.slot):
                buffer.verdict = None
            elif doubted is None:
                doubted = buffer
            elif buffer.verdict is not doubted.verdict or buffer.slot != doubted.slot:
                inherits = False
        if doubted is None and not plan.checks:
            return None
        if inherits:
            shared[0] = doubted.slot
            return doubted.verdict
        verdict = Verdict.__new__(Verdict)
        verdict.plan, verdict.site, verdict.given = plan, site, []
        for slot in plan.read:
            buffer = buffers[slot]
            if buffer.verdict is not None:
                verdict.given.append((slot, buffer.verdict, buffer.slot))
        verdict.first, verdict.ticket = self.issued, ticket
        self.pending.append(verdict)
        self.issued += plan.checks
        return verdict

    cdef void attach(self, Verdict verdict, int shared, Plan plan, list buffers,
                     uint64_t ticket) noexcept:
        """Once the plan is queued, up to that ticket."""
        cdef Buffer buffer
        cdef size_t i
        if verdict is not None and shared < 0:
            verdict.ticket = ticket
        for i in range(plan.written.size() if verdict is not None or self.has_failed else 0):
            buffer = <Buffer>buffers[plan.written[i]]
            buffer.verdict, buffer.slot = verdict, plan.written[i] if shared < 0 else shared

    cdef int close(self, uint64_t finished) except -1:
        """Decide the verdicts on all plans up to a ticket that the device has finished."""
        cdef Verdict verdict
        while self.pending and (<Verdict>self.pending[0]).ticket <= finished:
            verdict = self.pending[0]
            self.decide(verdict)
            self.pending.popleft()
            verdict.plan = verdict.given = verdict.site = None
        return 0

    cdef int decide(self, Verdict verdict) except -1:
        cdef int* cells = self.cells + cell_of(verdict)
        cdef Verdict earlier
        cdef Step step
        cdef uint64_t sources
        cdef int i, j, count, check = 0
        cdef bint hit = False
        for i in range(verdict.plan.checks):
            hit |= cells[i] != 0
        if not (hit or self.has_failed):
            return 0
        faults = {slot: earlier.faults[there] for slot, earlier, there in verdict.given
                  if not earlier.clears(there)}
        for step in verdict.plan.steps if hit or faults else ():
            own, count = None, step.buffers.size()
            if step.bad_index is not None:
                if cells[check]:
                    where = step.origin or origin(verdict.site)
                    own = self.unreported = step.error, step.bad_index + where
                check += 1
            before = [faults.get(step.buffers[i].slot) for i in range(count)]
            for i in range(count):
                if step.writes >> i & 1:
                    sources = step.reads if step.sources.empty() else step.sources[i]
                    found = [before[j] for j in range(count) if sources >> j & 1 and before[j]]
                    faults[step.buffers[i].slot] = found[0] if found else own
        verdict.faults = {slot: fault for slot, fault in faults.items() if fault} or None
        self.has_failed = True
        for i in range(verdict.plan.checks):
            cells[i] = 0
        return 0

    cdef int spoil(self, Buffer buffer, tuple fault) except -1:
        """Make a buffer, and all that is computed from it, invalid."""
        cdef Verdict verdict = Verdict.__new__(Verdict)
        verdict.faults, self.has_failed, self.unreported = {0: fault}, True, fault
        buffer.verdict, buffer.slot = verdict, 0
        return 0
