"""The interface of a back end, and what all of them do alike: remember plans, and queue them."""

from nuvec.core.device cimport Device, backend_of
from nuvec.core.node cimport Node
from nuvec.runtime.bounds cimport Checks, Verdict, cell_of
from nuvec.runtime.command cimport Command
from nuvec.runtime.joining cimport Wave, recurs
from nuvec.runtime.plan cimport Kernel, Part, Step, Use
from nuvec.runtime.replay cimport Replays, bind_replay

import functools

from nuvec.core.device import cpu
from nuvec.runtime.bounds import STATUS_BYTES

cdef int PLANS_PER_GENERATION = 1024

cdef Device HOST = Device(cpu)
cdef object observer = None


def observe(function):
    """Have `function(backend, steps)` give `Stamps` to queue around each step; None ends that."""
    global observer
    observer = function


cdef Backend host_backend():
    return <Backend>backend_of(HOST)


cdef class Backend(Transfers):
    """One device. A subclass supplies its memory, its `candidates` and a `planner`.

    The cells of `bounds` are given by their address on the device and on the host. Costs are in
    bytes moved: that of a launch, and what the device gets through between two checks for Ctrl-C.
    """

    def __init__(self, bint is_host, size_t status, size_t status_on_host, int64_t launch_cost,
                 int64_t check_interval):
        self.is_host, self.host = is_host, self if is_host else host_backend()
        self.status = self.wrap(status, STATUS_BYTES, True)
        self.checks = Checks(status_on_host)
        self.launch_cost, self.check_interval = launch_cost, check_interval
        self.plans, self.older_plans = {}, {}

    def planner(self, slots):
        """A new `Planner` for a task with that many inputs and outputs."""
        raise NotImplementedError

    def stamps(self):
        """New `Stamps` of this device's clock."""
        raise NotImplementedError

    def reclaim(self):
        """Wait until no work of other libraries can still read memory that they have given back."""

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

    def forget_plans(self):
        """For when the candidates have changed."""
        self.held.append((self.queue.submitted, (self.plans, self.older_plans)))
        self.plans, self.older_plans = {}, {}

    cdef list buffers_for(self, Plan plan, list nodes):
        """The buffer of each slot that the plan binds, or has parts in."""
        cdef list buffers = [None] * len(nodes)
        cdef Step step
        cdef Use use
        cdef Part part
        cdef int64_t nbytes
        cdef int named = len(nodes)
        for step in plan.steps:
            for use in step.buffers:
                if 0 <= use.slot < named and buffers[use.slot] is None:
                    buffers[use.slot] = self.resident(<Node>nodes[use.slot])
        for part in plan.parts:
            if part.host < named and buffers[part.host] is None:
                buffers[part.host] = self.resident(<Node>nodes[part.host])
        for nbytes in plan.scratch:
            if plan.replays is not None:
                self.prefer_lowest(nbytes)
            buffers.append(self.allocate(nbytes, False) if nbytes >= 0 else None)
        return buffers

    cdef int choose_wave(self, Plan plan) except -1:
        """Leave open the one that its commands belong to, if any."""
        cdef Wave wave = self.wave
        cdef bint joins = plan.joins and plan.replays is None and plan.parts.empty()
        if wave is not None:
            wave.find_kernels(self.join)
            if not joins or wave.is_full():
                self.end_wave()
        if not joins:
            self.repeats.clear()
        elif self.wave is None and recurs(plan, self.repeats):
            wave = Wave()
            wave.stamps = observer and functools.partial(observer, self)
            self.wave = wave
        return 0

    cdef int submit(self, Plan plan, list nodes, int64_t cost) except -1:
        """Queue a plan over `nodes`, which all have storage or are literals."""
        # First comes everything that can fail or wait.
        cdef list buffers = self.buffers_for(plan, nodes)
        cdef Replays replays = plan.replays
        cdef list kept = [plan] if plan.provisional or replays is not None else None
        cdef Kernel replay = None
        cdef bytearray parts = None
        cdef uint64_t blocker
        if replays is not None and self.capture is not None and observer is None:
            replay = replays.find(plan, nodes, buffers, self.status.block, self.capture, kept)
        if replay is None and not plan.parts.empty():
            parts = plan.blocks_of_parts(buffers)
            kept.append(parts)
        while plan.checks and (blocker := self.checks.blocker(plan.checks)):
            self.wait(blocker)
            self.checks.close(blocker)
        if self.join is not None:
            self.choose_wave(plan)
        stamps = None if observer is None or self.wave else iter(observer(self, plan.launches))
        if self.wave is not None:
            self.wave.keep_small(buffers)
        if kept is not None:
            self.held.append(holding := [self.queue.submitted, kept])
        cdef int shared
        cdef Verdict verdict = self.checks.open(
            plan, buffers, (<Node>nodes[-1]).site if replays is None else None,
            self.queue.submitted, &shared)
        cdef int64_t cell = cell_of(verdict) if plan.checks else 0

        cost += plan.extra_cost
        if replay is None:
            self.queue.reserve(len(plan.steps) * (1 if stamps is None else 3), plan.argument_bytes)
            self.submit_steps(
                plan.steps, nodes, buffers, <Block*>(NULL if parts is None else <char*>parts), cost,
                cell, stamps)
        else:
            bind_replay(self.command(replay, plan.read.size() + plan.written.size(),
                                     2 * sizeof(int64_t)), plan, buffers, cell)
        self.checks.attach(verdict, shared, plan, buffers, self.queue.submitted)
        if kept is not None:
            holding[0] = self.queue.submitted
        self.calls_python |= plan.calls_python
        self.launches += len(plan.launches)
        self.pending_cost += cost
        self.unchecked_cost += cost
        return 0

    cdef int submit_steps(self, list steps, list nodes, list buffers, Block* parts, int64_t cost,
                          int64_t cell, object stamps) except -1:
        cdef Step step
        cdef Command* command
        cdef size_t i
        for step in steps:
            if stamps is not None and not step.is_task:
                before, after, _ = next(stamps)
                self.command(before, 0, 0)
            command = self.queue.append(step.buffers.size(), len(step.params))
            self.pending_cost += self.launch_cost
            step.fill(command, nodes, buffers, parts, self.status.block, cell)
            cell += step.bad_index is not None
            command.work = step.work or cost // len(steps)
            for i in range(step.buffers.size()):
                if step.writes >> i & 1:
                    command.bindings[i].block.written = command.ticket
            if stamps is not None and not step.is_task:
                self.command(after, 0, 0)
            if self.wave is not None:
                self.wave.add(command, step)
        return 0
