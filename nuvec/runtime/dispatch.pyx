"""A device's queue as the host sees it: when commands start, waiting for them, and their failures.

Costs are in bytes moved.
"""

from cpython.exc cimport PyErr_CheckSignals

from nuvec.runtime.bounds cimport Verdict
from nuvec.runtime.plan cimport append

import collections

cdef uint64_t MAX_HELD_BACK = 11  # commands
# Bounds on the commands and evaluations in flight, and so on the host memory that they pin.
cdef uint64_t MAX_IN_FLIGHT = 1 << 14
cdef int MAX_BATCHES = 16


cdef tuple fault_of(const char* failure):
    """The type and the message of the error for a command's failure."""
    _, short, message = failure.decode(errors="replace").rpartition("MemoryError: ")
    return MemoryError if short else RuntimeError, message


cdef class Dispatcher(Allocator):
    def __cinit__(self):
        self.held, self.batches, self.lost = collections.deque(), collections.deque(), []
        self.repeats = {}

    @property
    def submitted(self):
        """The ticket of the latest command."""
        return self.queue.submitted

    cdef Command* command(self, Kernel kernel, int count, int param_bytes) except NULL:
        self.end_wave()
        self.pending_cost += self.launch_cost
        return append(self.queue, kernel, count, param_bytes)

    cdef int end_wave(self) except -1:
        cdef Wave wave = self.wave
        if wave is not None:
            self.wave = None
            self.launches -= wave.end(self.queue)
            self.held.append((self.queue.submitted, wave.steps))
        return 0

    def enqueue(self, Kernel kernel not None):
        """Queue a command without arguments, and return its ticket."""
        return self.command(kernel, 0, 0).ticket

    cdef int keep_pace(self, bint paced) except -1:
        """What is queued cannot be called back, so a `paced` evaluation stays near the device.

        It is at most two intervals ahead, and queues nothing behind a long kernel, or behind a
        library whose time it can only guess.
        """
        if self.unchecked_cost < self.check_interval:
            return 0
        cdef uint64_t ticket = self.checked_at
        if self.unchecked_cost > 8 * self.check_interval or self.calls_python:
            ticket = self.queue.submitted
        self.unchecked_cost, self.checked_at = 0, self.queue.submitted
        if paced:
            self.end_batch()
            self.flush()
            self.wait(ticket)
            PyErr_CheckSignals()
        return 0

    cdef int hand_over_if_busy(self) except -1:
        """Wake the worker if enough has gathered. Later hand-overs of an evaluation take more."""
        if self.pending_cost >= HAND_OVER and self.wave is None and (
                self.queue.pending() > min(self.hand_overs // 2, MAX_HELD_BACK)):
            self.pending_cost = 0
            self.hand_overs += 1
            self.flush()
            if self.queue.submitted - self.queue.completed() > MAX_IN_FLIGHT:
                self.wait_issued(self.queue.submitted - MAX_IN_FLIGHT // 2)
        return 0

    cdef int flush(self) except -1:
        if self.exiting:
            return self.run_pending()
        self.end_wave()
        self.queue.flush()
        self.calls_python = False
        return 0

    cdef int run_pending(self) except -1:
        """In this thread, while the queue is idle."""
        self.end_wave()
        cdef Command* rest = self.queue.take()
        self.pending_cost, self.calls_python = 0, False
        with nogil:
            self.queue.execute(rest)
        return 0

    cdef int start_call(self, bint paced) except -1:
        """After a script. A GPU's replay is launched sooner than the worker would wake."""
        if paced and not self.is_host and self.queue.pending() <= 4 and self.queue.idle():
            self.run_pending()
        return self.keep_pace(paced)

    def end_batch(self):
        """Called after the last command of an evaluation."""

    cdef int finish(self, bint synchronous) except -1:
        """End an evaluation. A caller that would only wait for the worker does the rest itself."""
        if not self.is_host:
            self.repeats.clear()
            self.end_batch()
        # Python's signal handlers would run in the middle of a command that calls back.
        if self.queue.idle() and not self.calls_python and (
                synchronous or self.pending_cost < HAND_OVER):
            self.run_pending()
        else:
            self.pending_cost, self.hand_overs = HAND_OVER, 0
            self.keep_pace(False)
            self.hand_over_if_busy()
        self.pending_cost = self.unchecked_cost = self.hand_overs = 0
        self.batches.append(self.queue.submitted)
        if len(self.batches) > MAX_BATCHES:
            oldest = self.batches.popleft()
            if oldest > self.passed:
                self.wait(oldest)
        self.let_go()
        self.checks.close(self.queue.completed() if self.is_host else self.passed)
        return self.tick()

    cdef int let_go(self) except -1:
        while self.held and self.held[0][0] <= self.queue.completed():
            self.held.popleft()
        return 0

    cpdef int wait_issued(self, uint64_t ticket) except -1:
        """Wait until the queue has run that command. On a GPU, running one only launches it."""
        cdef bint done = self.queue.completed() >= ticket
        while not done:
            self.flush()
            with nogil:
                done = self.queue.wait(ticket, 50)
            PyErr_CheckSignals()
        return 0

    cpdef int wait(self, uint64_t ticket) except -1:
        """Wait until the device has finished that command."""
        return self.wait_issued(ticket)

    cdef int wait_for(self, Buffer buffer) except -1:
        """Wait until a buffer of this device is final, and raise if its command failed."""
        if buffer.block.written > self.passed:
            self.wait(buffer.block.written)
        self.check_written(buffer)
        return self.check_indices(buffer)

    def wait_for_all(self):
        cdef uint64_t last = self.queue.submitted
        self.wait(last)
        self.checks.close(last)
        self.let_go()

    def synchronize(self):
        """Wait for everything queued so far, and raise a failure that nothing has raised yet."""
        self.wait_for_all()
        cdef const char* failure = self.queue.take_failure()
        if failure != NULL or self.checks.unreported is not None:
            self.report(self.checks.unreported or fault_of(failure))

    def drain(self):
        """Wait until the worker is idle."""
        self.end_wave()
        self.wait_issued(self.queue.submitted)

    def lose(self, uint64_t first, str reason):
        """Note that a command failed on the device. Any that was queued since may depend on it."""
        self.lost.append((first, self.queue.submitted, reason))
        self.checks.unreported = RuntimeError, reason

    cdef int report(self, tuple fault) except -1:
        """Raise it. `synchronize` then has no earlier failure left to tell of."""
        self.checks.unreported = None
        self.queue.take_failure()
        raise fault[0](fault[1])

    cdef int check_written(self, Buffer buffer) except -1:
        """Raise if the command that was to write a buffer has failed."""
        self.check_not_lost(buffer)
        if buffer.block.written and buffer.block.poison != NULL:
            self.report(fault_of(buffer.block.poison))
        return 0

    cdef int check_not_lost(self, Buffer buffer) except -1:
        for first, last, reason in self.lost:
            if first <= buffer.block.written <= last:
                self.report((RuntimeError, reason))
        return 0

    cdef int check_indices(self, Buffer buffer) except -1:
        """Raise if a buffer depends on an index out of range. Waits only if that is not known."""
        cdef Verdict verdict = buffer.verdict
        cdef int slot = buffer.slot
        if verdict is not None and verdict.plan is not None:
            self.wait(verdict.ticket)
            self.checks.close(verdict.ticket)
        if verdict is not None and not verdict.clears(slot):
            self.report(verdict.faults[slot])
        return 0

    cdef int check_so_far(self, Buffer buffer) except -1:
        """Raise if a buffer that others will read in stream order is invalid."""
        self.end_wave()
        self.wait_issued(buffer.block.written)
        self.check_written(buffer)
        return self.check_indices(buffer)

    def at_exit(self):
        """Finish the worker's commands, and run later ones in the calling thread."""
        self.drain()
        self.exiting = True

    def after_fork(self):
        """Replace the worker, which the child of a fork has lost."""
        self.queue, self.forked = self.queue.successor(), not self.is_host
