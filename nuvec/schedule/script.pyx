"""A compiled call that recurs, as one plan: a script.

A rehearsal schedules the call's body as usual, but over stand-ins for the arguments and imagined
memory, and joins the plans that come of it. So a script has the same kernels, bits and donations.
"""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport int64_t
from libc.string cimport memcpy
from libcpp.vector cimport vector

from nuvec.core.device cimport backend_of
from nuvec.core.node cimport new_leaf, reserve_serials
from nuvec.core.recording cimport Recording, bundle
from nuvec.core.signature cimport Signature
from nuvec.core.storage cimport Buffer
from nuvec.runtime.bounds cimport MAX_CHECKS
from nuvec.runtime.plan cimport Plan, Step, Use
from nuvec.runtime.replay cimport Replays
from nuvec.schedule.emit cimport alias, drop_stale_copy, is_private, redirect

# A shorter call gains more from fusing with the graph around it.
cdef int LEAST_LAUNCHES = 8
# A script takes all its memory at once. Beyond this much, that must be close to its usual peak.
cdef int64_t MODEST_BYTES = 1 << 28
# For a graph, this much is not reused, so that fewer kernels must wait for each other.
cdef int64_t UNSHARED_BYTES = 1 << 25
cdef int MAX_SCRIPTS = 8


@cython.final
cdef class Rehearsal(Backend):
    """Takes the place of a back end. A block's address is its number, from 1 on."""

    cdef Backend real
    cdef list steps, sizes, literals, hoard
    cdef int64_t cost, hoarded
    cdef bint provisional

    def __init__(self, Backend real):
        super().__init__(True, 0, 0, 0, real.stride)
        self.real, self.memory_limit, self.cache_limit = real, 1 << 62, 1 << 62
        self.steps, self.sizes, self.literals, self.hoard = [], [], [], []
        self.status = None  # it would keep this object alive

    def __dealloc__(self):
        self.abandon()

    def planner(self, slots):
        return self.real.planner(slots)

    def obtain(self, nbytes):
        self.sizes.append(nbytes)
        return len(self.sizes)

    cdef Plan known_plan(self, Signature signature):
        return self.real.known_plan(signature)

    cdef int remember(self, Signature signature, Plan plan) except -1:
        return self.real.remember(signature, plan)

    cdef Buffer resident(self, Node node):
        if not node.literal:
            return node.storage.host
        # A kernel wants a pointer to it.
        cdef Node kept = new_leaf(node.dtype, NULL, 0)
        kept.literal, kept.evaluated, kept.value = True, True, node.value
        self.literals.append(kept)
        return self.wrap(<size_t><int64_t>(-len(self.literals)), 8, True)

    cdef int submit(self, Plan plan, list nodes, int64_t cost) except -1:
        cdef list buffers = self.buffers_for(plan, nodes)
        cdef Step step, bound
        cdef Use* use
        cdef size_t i
        for step in plan.steps:
            bound = step.with_values(nodes)
            bound.work = (cost + plan.extra_cost) // len(plan.steps)
            for i in range(bound.buffers.size()):
                use = &bound.buffers[i]
                if 0 <= use.slot < len(nodes):
                    use.offset += (<Node>nodes[use.slot]).offset
                use.slot = 0 if use.slot < 0 else number(buffers[use.slot])
            self.steps.append(bound)
        if self.real.capture is not None:
            self.hoard_some(buffers)
        self.cost += cost + plan.extra_cost
        self.provisional |= plan.provisional
        return 0

    cdef int hoard_some(self, list buffers) except -1:
        cdef Buffer buffer
        for buffer in buffers:
            if buffer is not None and buffer.owner is None and buffer.block.used == 0:
                buffer.block.used = 1  # so that it counts once
                if self.hoarded + buffer.block.size <= UNSHARED_BYTES:
                    self.hoarded += buffer.block.size
                    self.hoard.append(buffer)
        return 0

    cdef int hand_over_if_busy(self, bint paced, bint ending) except -1:
        return 0


cdef inline int number(Buffer buffer) noexcept:
    return <int><int64_t>buffer.block.address


@cython.final
cdef class Script:
    """The slots of its plan are the inputs, the literals and the rooms that hold results."""

    cdef Plan plan
    cdef list literals
    cdef vector[int64_t] rooms  # bytes
    cdef vector[int] written  # the inputs that it overwrites
    cdef list outputs  # layouts, or literals
    cdef vector[int] homes  # per output: its slot
    cdef vector[int64_t] nbytes  # per output: those of its storage, or -1 for one that others see
    cdef int64_t cost

    cdef int run(self, Backend backend, Node producer, list inputs) except -1:
        cdef list nodes = inputs + self.literals, results = []
        cdef Node like, home, node
        cdef size_t i
        for i in range(self.rooms.size()):
            backend.prefer_lowest(self.rooms[i])
            node = Node.__new__(Node)
            node.show(backend.new_storage(self.rooms[i]), 0)
            nodes.append(node)
        # Once the inputs are overwritten nothing may fail, so the results are made first.
        for i in range(self.homes.size()):
            node = like = self.outputs[i]
            if not like.literal:
                home = nodes[self.homes[i]]
                node = alias(like, home.storage)
                node.offset = like.offset + home.offset
            results.append(node)
        for i in range(self.written.size()):
            backend.use_whole(backend.resident(<Node>inputs[self.written[i]]))
        backend.submit(self.plan, nodes, self.cost)
        for i in range(self.written.size()):
            drop_stale_copy(backend, (<Node>inputs[self.written[i]]).storage)
        for i in range(self.homes.size()):
            if self.nbytes[i] >= 0:
                (<Node>results[i]).storage.nbytes = self.nbytes[i]
        bundle(producer, results)
        producer.evaluated = True
        return 0


cdef Script rehearse(Rehearsal stage, Recording recording, list inputs, vector[bint]& private,
                     Scheduler schedule):
    """The script, or None if there should be none. `inputs` are the arguments, then constants."""
    cdef list stand_ins = [], kept = [], outputs
    cdef vector[int64_t] shifts
    cdef Node node, stand_in
    cdef Step step
    cdef int i, slot
    for i, node in enumerate(inputs):
        stand_in = alias(node, stage.new_storage(node.storage.nbytes))
        stand_in.offset = node.offset % 16
        shifts.push_back(stand_in.offset)
        if not private[i]:
            stand_in.handles += 1
            kept.append(stand_in)
        stand_in.storage.host.block.used = 1
        stand_ins.append(stand_in)
    cdef int64_t given = stage.active
    outputs = recording.replay(recording.with_literals(stand_ins),
                               reserve_serials(len(recording.steps)), True)
    stand_ins = stand_in = node = None
    for node in outputs:
        node.handles += 1
    redirect(stage)
    try:
        schedule(outputs, [])
    finally:
        redirect(None)
        stage.hoard = None

    cdef Script script = Script.__new__(Script)
    cdef int count = len(inputs)
    cdef dict slots = {0: -1}
    slots.update({i + 1: i for i in range(count)})
    slots.update({-1 - i: count + i for i in range(len(stage.literals))})
    script.literals, script.cost, script.outputs = stage.literals, stage.cost, []
    for node in outputs:
        script.outputs.append(node if node.literal else layout_of(node))
        slot = 0 if node.literal else number(node.storage.host)
        if slot not in slots:
            slots[slot] = len(slots) - 1
            script.rooms.push_back(node.storage.host.block.size)
        script.homes.push_back(slots[slot])
        own = slot > count or (slot and private[slot - 1])
        script.nbytes.push_back(node.storage.nbytes if own else -1)
        if 0 < slot <= count:
            (<Node>script.outputs[-1]).offset -= shifts[slot - 1]
    cdef list scratch = []
    for slot, size in enumerate(stage.sizes, 1):
        if slot not in slots:
            slots[slot] = len(slots) - 1
            scratch.append(size)
    cdef set written = set()
    for step in stage.steps:
        for i in range(<int>step.buffers.size()):
            slot = step.buffers[i].slot = slots[step.buffers[i].slot]
            if 0 <= slot < count:
                step.buffers[i].offset -= shifts[slot]
                if step.writes >> i & 1:
                    written.add(slot)
    script.written = written
    script.plan = Plan(stage.steps, scratch)
    script.plan.replays, script.plan.mixes = Replays(stage.steps), False
    cdef int64_t needed = sum(stage.sizes[count:])
    cdef bint lean = needed <= 1.25 * (stage.peak - given)
    if needed > MODEST_BYTES and not (lean and given + needed <= stage.real.memory_limit // 2):
        return None
    # Ctrl-C cannot end a script, so it must be short.
    if stage.cost > 16 * stage.stride or len(stage.steps) < LEAST_LAUNCHES:
        return None
    return script if script.plan.checks <= MAX_CHECKS else None


cdef Node layout_of(Node node):
    cdef Node like = new_leaf(node.dtype, node.shape, node.ndim)
    memcpy(like.strides, node.strides, node.ndim * sizeof(int64_t))
    like.offset = node.offset
    return like


cdef Backend script_backend(Node producer):
    """Where a call's script would run, or None."""
    cdef Recording recording = producer.primitive.params[0]
    return None if recording.device is None else <Backend>backend_of(recording.device)


cdef bint run_script(Node producer, Scheduler schedule) except -1:
    """Queue a call whose inputs are evaluated, unless it has no script."""
    cdef Recording recording = producer.primitive.params[0]
    cdef Backend backend = script_backend(producer)
    cdef list inputs = producer.operands + recording.stored_constants()
    cdef vector[int64_t] words
    cdef vector[bint] private
    cdef Node node
    cdef int i, axis
    cdef bint free
    for i, node in enumerate(inputs):
        if node.storage is None:
            # As a parameter, a literal would tie the script to its value.
            backend.host.readable(node)
        free = i < producer.arity and is_private(backend, node, 1) and node.offset == 0
        private.push_back(free)
        words.push_back((node.storage.nbytes + 1) * free << 4 | node.offset % 16)
        for axis in range(node.ndim):
            words.push_back(node.strides[axis])
    key = PyBytes_FromStringAndSize(<char*>words.data(), words.size() * sizeof(int64_t))
    cdef Script script = recording.scripts.get(key)
    cdef Rehearsal stage
    if script is None:
        stage = Rehearsal(backend)
        if len(recording.scripts) < MAX_SCRIPTS:
            script = rehearse(stage, recording, inputs, private, schedule)
        if stage.provisional:
            return False
        if script is None:
            recording.device = None
            return False
        recording.scripts[key] = script
    script.run(backend, producer, inputs)
    return True
