"""The interface of a back end, and what all of them do alike: queue plans, move bytes, wait."""

from cpython.exc cimport PyErr_CheckSignals
from libc.string cimport memcpy

from nuvec.core.device cimport Device, backend_of, current_stream
from nuvec.runtime.bounds cimport Verdict, cell_of
from nuvec.runtime.command cimport Binding, Run
from nuvec.runtime.plan cimport Use
from nuvec.runtime.replay cimport Replays, bind_replay

import collections
import mmap

from nuvec.core.device import cpu
from nuvec.runtime.bounds import STATUS_BYTES

# Work is handed to the worker from about this many bytes of traffic on; less runs inline.
cdef int64_t HAND_OVER = 1 << 20
cdef uint64_t MAX_HELD_BACK = 11  # commands
# Bounds on the commands and evaluations in flight, and so on the host memory that they pin.
cdef uint64_t MAX_IN_FLIGHT = 1 << 14
cdef int MAX_BATCHES = 16
# Uploads of these sizes, such as a batch, overlap earlier work. Smaller ones would gain nothing,
# and larger ones would hold too much memory while they wait.
cdef int64_t EARLY_FROM = 1 << 13, EARLY_TO = 1 << 26
cdef int PLANS_PER_GENERATION = 1024

cdef Device HOST = Device(cpu)
cdef object observer = None


def observe(function):
    """Have `function(backend, steps)` give `Stamps` to queue around each step; None ends that."""
    global observer
    observer = function


cdef Backend host_backend():
    return <Backend>backend_of(HOST)


cdef tuple fault_of(const char* failure):
    """The type and the message of the error for a command's failure."""
    _, short, message = failure.decode(errors="replace").rpartition("MemoryError: ")
    return MemoryError if short else RuntimeError, message


cdef inline Buffer behind(Buffer buffer):
    """The GPU's buffer that a host buffer is a window on, or None."""
    return <Buffer>buffer.owner if buffer is not None and type(buffer.owner) is Buffer else None


cdef class Backend(Allocator):
    """One device. A subclass supplies memory and `planner`; a GPU also uploads and `download`.

    The cells of `bounds` are given by their address on the device and on the host. Costs are in
    bytes moved: that of a launch, and the `stride` that the device gets through in a moment.
    """

    def __init__(self, bint is_host, size_t status, size_t status_on_host, int64_t launch_cost,
                 int64_t stride):
        self.host = self if is_host else host_backend()
        self.status = self.wrap(status, STATUS_BYTES, True)
        self.checks = Checks(status_on_host)
        self.launch_cost, self.stride = launch_cost, stride
        self.plans, self.older_plans, self.lost = {}, {}, []
        self.held, self.batches = collections.deque(), collections.deque()

    @property
    def submitted(self):
        """The ticket of the latest command."""
        return self.queue.submitted

    def planner(self, slots):
        """A new `Planner` for a task with that many inputs and outputs."""
        raise NotImplementedError

    def stamps(self):
        """New `Stamps` of this device's clock."""
        raise NotImplementedError

    def download(self, target, source, nbytes):
        """Copy finished device memory to the host, now. One that shares memory needs none."""
        raise NotImplementedError

    def share(self, address, nbytes, owner):
        """An object that lets this GPU read the host's memory in place while it lives, or None."""

    def check_process(self):
        """Raise if this process has lost the device in a fork."""

    def reclaim(self):
        """Wait until no work of other libraries can still read memory that they have given back."""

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
        self.wait_issued(buffer.block.written)
        self.check_written(buffer)
        return self.check_indices(buffer)

    def end_batch(self):
        """Called after the last command of an evaluation."""

    cdef Plan known_plan(self, Signature signature):
        plan = self.plans.get(signature)
        if plan is None:
            plan = self.older_plans.pop(signature, None)
            if plan is not None:
                self.remember(signature.kept(), plan)
        return <Plan>plan

    cdef int remember(self, Signature signature, Plan plan) except -1:
        if len(self.plans) >= PLANS_PER_GENERATION:
            self.held.append((self.queue.submitted, self.older_plans))
            self.plans, self.older_plans = {}, self.plans
        self.plans[signature] = plan
        return 0

    cdef Storage new_storage(self, int64_t nbytes):
        cdef Storage storage = Storage.__new__(Storage)
        storage.nbytes = nbytes
        if self.host is self:
            storage.host = self.allocate(nbytes, False)
        else:
            storage.remote = self.allocate(nbytes, False)
        return storage

    cdef Storage storage_for_file(self, int64_t nbytes):
        """On the host: in the default GPU's own memory, where the CPU can fill that."""
        cdef Backend gpu = backend_of(current_stream().device)
        if self is not host_backend() or not gpu.shares_memory or gpu.forked:
            return self.new_storage(nbytes)
        cdef Buffer buffer = gpu.allocate(nbytes, True)
        cdef Storage storage = Storage.__new__(Storage)
        storage.nbytes = nbytes
        storage.host = self.wrap(<size_t>buffer.block.address, nbytes, buffer)
        return storage

    cdef void close_window(self, Storage storage) noexcept:
        """Drop the host's window on a buffer of this GPU, unless something may still look."""
        if (storage.remote is not None and behind(storage.host) is storage.remote
                and not storage.exports
                and self.host.queue.completed() == self.host.queue.submitted):
            storage.host = None

    cdef bint may_overwrite(self, Storage storage) noexcept:
        """Whether only the graph can see a storage, and this device may write to it."""
        cdef Buffer remote = storage.remote
        if self.host is not self:
            self.close_window(storage)
        elif storage.host is None and (<Backend>remote.memory).shares_memory:
            return False  # the GPU may still have to read it
        return (not storage.exports and (storage.host is None or storage.host.owner is None)
                and (remote is None or remote.owner is None))

    cdef Buffer resident(self, Node node):
        """The buffer with an evaluated node's bytes on this device, moved here if need be."""
        cdef Storage storage = node.storage
        if storage is not None and storage.remote is not None and storage.remote.memory is self:
            if self.lost:
                self.check_not_lost(storage.remote)
            return storage.remote
        if storage is None or storage.host is None:
            self.host.readable(node)
            storage = node.storage
        return storage.host if self.host is self else self.moved(storage)

    cdef Buffer moved(self, Storage storage):
        """Give a storage a buffer on this GPU: over the host's very memory, or a copy."""
        cdef Buffer source = storage.host, target
        cdef Command* command
        cdef size_t address = <size_t>source.block.address
        self.host.wait_for(source)
        if behind(source) is not None and behind(source).memory is self:
            storage.remote = behind(source)
            self.close_window(storage)
            return storage.remote
        # These lie in whole pages. A small block is quicker to copy than to map.
        cdef bint own = source.owner is None and storage.nbytes >= HAND_OVER
        if self.shares_memory and (own or isinstance(source.owner, mmap.mmap)):
            if (shared := self.share(address, storage.nbytes, source)) is not None:
                storage.remote = self.wrap(address, storage.nbytes, shared, own)
                return storage.remote
        # A copy that does not wait for earlier commands needs a block that the GPU is done with.
        early = self.early_upload if EARLY_FROM <= storage.nbytes <= EARLY_TO else None
        target = self.allocate(storage.nbytes, self.shares_memory or early is not None)
        if storage.nbytes:
            command = self.command(early or self.upload, 2, sizeof(int64_t))
            command.bindings[0] = Binding(source.block, 0)
            command.bindings[1] = Binding(target.block, 0)
            command.reads, command.writes = 1, 2
            memcpy(command.params, &storage.nbytes, sizeof(int64_t))
            target.block.written = command.ticket
            self.held.append((command.ticket, source))
            self.pending_cost += storage.nbytes
        storage.remote = target
        if storage.nbytes >= HAND_OVER and not storage.exports:
            storage.host = None
        return target

    cdef char* readable(self, Node node) except NULL:
        """On the host back end: the address of an evaluated node's first element, once final."""
        cdef Storage storage = node.storage
        cdef Buffer buffer, remote
        cdef Backend gpu
        if storage is None:
            storage = Storage.__new__(Storage)
            storage.host, storage.nbytes = self.allocate(8, True), 8
            memcpy(storage.host.block.address, &node.value, 8)
            node.show(storage, 0)
        while True:
            if storage.host is None:
                remote = storage.remote
                gpu = <Backend>remote.memory
                gpu.wait_for(remote)
                address = <size_t>remote.block.address
                if gpu.shares_memory:
                    buffer = self.wrap(address, storage.nbytes, remote)
                else:
                    buffer = self.allocate(storage.nbytes, True)
                    gpu.download(<size_t>buffer.block.address, address, storage.nbytes)
                if storage.host is None:
                    storage.host = buffer
            buffer = storage.host
            if behind(buffer) is not None:
                behind(buffer).memory.check_process()
            self.wait_for(buffer)
            # Another thread may have moved the bytes to a GPU during the wait.
            if storage.host is buffer:
                return buffer.block.address + node.offset

    cdef Command* command(self, Kernel kernel, int count, int param_bytes) except NULL:
        cdef Command* command = self.queue.append(count, param_bytes)
        command.run, command.kernel = <Run>kernel.run, <void*>kernel.handle
        self.pending_cost += self.launch_cost
        return command

    def enqueue(self, Kernel kernel not None):
        """Queue a command without arguments, and return its ticket."""
        return self.command(kernel, 0, 0).ticket

    cdef list buffers_for(self, Plan plan, list nodes):
        """The buffer of each slot that the plan binds."""
        cdef list buffers = [None] * len(nodes)
        cdef Step step
        cdef Use use
        cdef int64_t nbytes
        cdef int named = len(nodes)
        for step in plan.steps:
            for use in step.buffers:
                if 0 <= use.slot < named and buffers[use.slot] is None:
                    buffers[use.slot] = self.resident(<Node>nodes[use.slot])
        for nbytes in plan.scratch:
            if plan.replays is not None:
                self.prefer_lowest(nbytes)
            buffers.append(self.allocate(nbytes, False))
        return buffers

    cdef int submit(self, Plan plan, list nodes, int64_t cost) except -1:
        """Queue a plan over `nodes`, which all have storage or are literals."""
        # Everything that can fail or wait comes before the first command.
        cdef list buffers = self.buffers_for(plan, nodes), kept = None
        cdef Replays replays = plan.replays
        cdef Kernel replay = None
        cdef uint64_t blocker
        cdef int shared
        if plan.provisional or replays is not None:
            kept = [plan]
        if replays is not None and self.capture is not None and observer is None:
            replay = replays.find(nodes, buffers, self.status.block, self.capture, kept)
        while plan.checks and (blocker := self.checks.blocker(plan.checks)):
            self.wait(blocker)
            self.checks.close(blocker)
        stamps = None if observer is None else iter(observer(self, plan.steps))
        if kept is not None:
            last = self.queue.submitted + (len(plan.steps) if replay is None else 1)
            self.held.append((last + (0 if stamps is None else 2 * len(plan.steps)), kept))
        cdef Verdict verdict = self.checks.open(
            plan, buffers, (<Node>nodes[-1]).site if replays is None else None,
            self.queue.submitted, &shared)
        cdef int64_t cell = cell_of(verdict) if plan.checks else 0
        if replay is None:
            self.queue.reserve(len(plan.steps) * (1 if stamps is None else 3), plan.argument_bytes)
            self.submit_steps(plan.steps, nodes, buffers, cost + plan.extra_cost, cell, stamps)
        else:
            bind_replay(self.command(replay, plan.read.size() + plan.written.size(),
                                     2 * sizeof(int64_t)), plan, buffers, cell)
        self.checks.attach(verdict, shared, plan, buffers, self.queue.submitted)
        self.calls_python |= plan.calls_python
        self.launches += len(plan.steps)
        self.pending_cost += cost + plan.extra_cost
        self.stride_cost += cost + plan.extra_cost
        return 0

    cdef int submit_steps(self, list steps, list nodes, list buffers, int64_t cost, int64_t cell,
                          object stamps) except -1:
        cdef Step step
        cdef Command* command
        cdef size_t i
        for step in steps:
            if stamps is not None:
                before, after, _ = next(stamps)
                self.command(before, 0, 0)
            command = self.command(step.kernel, step.buffers.size(), len(step.params))
            step.fill(command, nodes, buffers, self.status.block, cell)
            cell += step.bad_index is not None
            command.work = step.work or cost // len(steps)
            for i in range(step.buffers.size()):
                if step.writes >> i & 1:
                    command.bindings[i].block.written = command.ticket
            if stamps is not None:
                self.command(after, 0, 0)
        return 0

    cdef int hand_over_if_busy(self, bint paced, bint ending) except -1:
        """Let the worker start, where enough has gathered to be worth waking it.

        What is queued cannot be called back. So a `paced` evaluation stays at most two strides
        ahead of the device, and never queues anything behind a long kernel, or behind a library
        whose time it can only guess.
        """
        cdef uint64_t ticket
        if self.stride_cost >= self.stride:
            ticket = self.stride_start
            if self.stride_cost > 8 * self.stride or self.calls_python:
                ticket = self.queue.submitted
            self.stride_cost, self.stride_start = 0, self.queue.submitted
            if paced:
                self.end_batch()
                self.flush()
                self.wait(ticket)
                PyErr_CheckSignals()
        # A hand-over has its price, so the later ones of an evaluation take more at once.
        if self.pending_cost >= HAND_OVER and not ending and (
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
        self.queue.flush()
        self.calls_python = False
        return 0

    cdef int run_pending(self) except -1:
        """In this thread, while the queue is idle."""
        cdef Command* rest = self.queue.take()
        self.pending_cost, self.calls_python = 0, False
        with nogil:
            self.queue.execute(rest)
        return 0

    cdef int start_call(self, bint paced) except -1:
        """After a script. A GPU's replay is launched sooner than the worker would wake."""
        if paced and self.host is not self and self.queue.pending() <= 4 and self.queue.idle():
            self.run_pending()
        return self.hand_over_if_busy(paced, True)

    cdef int finish(self, bint synchronous) except -1:
        """End an evaluation. A caller that would only wait for the worker does the rest itself."""
        if self.host is not self:
            self.end_batch()
        # Python's signal handlers would run in the middle of a command that calls back.
        if self.queue.idle() and not self.calls_python and (
                synchronous or self.pending_cost < HAND_OVER):
            self.run_pending()
        else:
            self.pending_cost, self.hand_overs = HAND_OVER, 0
            self.hand_over_if_busy(False, False)
        self.pending_cost = self.stride_cost = self.hand_overs = 0
        self.batches.append(self.queue.submitted)
        if len(self.batches) > MAX_BATCHES:
            oldest = self.batches.popleft()
            if oldest > self.passed:
                self.wait(oldest)
        self.let_go()
        self.checks.close(self.queue.completed() if self.host is self else self.passed)
        self.host.return_borrowed()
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
        self.wait_issued(self.queue.submitted)

    def at_exit(self):
        """Finish the worker's commands, and run later ones in the calling thread."""
        self.drain()
        self.exiting = True

    def after_fork(self):
        """Replace the worker, which the child of a fork has lost."""
        self.queue, self.forked = self.queue.successor(), self.host is not self
