"""A compiled call that recurs, as one plan: a script.

The usual scheduler lists the body's steps, so a script has the same kernels, bits and donations.
Then each value is assigned a place: in a result's buffer before that is written, in an input's
that nothing reads any more, or in a scratch buffer.
"""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from nuvec.core.compiled cimport awaited_outputs, with_constants
from nuvec.core.device cimport backend_of
from nuvec.core.graph cimport Graph
from nuvec.core.node cimport leaf_like, reserve_serials
from nuvec.runtime.allocator cimport block_size
from nuvec.runtime.backend cimport Backend
from nuvec.runtime.bounds cimport MAX_CHECKS
from nuvec.runtime.plan cimport Part, Plan, Step, Use
from nuvec.runtime.replay cimport Replays
from nuvec.schedule.assign cimport FOREVER, UNPLACED, Value, assign, live_peak
from nuvec.schedule.emit cimport emit_view, is_private, settle, take_strides
from nuvec.schedule.horizontal cimport fuse_horizontally

# A shorter call gains more from fusing with the graph around it.
cdef int LEAST_LAUNCHES = 8
cdef int MAX_SCRIPTS = 8


@cython.final
cdef class Script:
    """The slots of its plan are the call's inputs, the literals, and new buffers for results."""

    cdef int run(self, Backend backend, list inputs, list outputs) except -1:
        cdef list nodes = inputs + self.literals
        cdef Node node, layout, holder
        cdef int64_t nbytes
        cdef int i
        for nbytes in self.result_bytes:
            backend.prefer_lowest(nbytes)
            node = Node.__new__(Node)
            node.show(backend.new_storage(block_size(nbytes)), 0)
            node.storage.nbytes = nbytes
            nodes.append(node)
        backend.submit(self.plan, nodes, self.cost)
        # The inputs are overwritten now, so nothing may fail any more.
        for i in self.overwritten:
            backend.drop_stale_copy((<Node>inputs[i]).storage)
        for i in range(len(outputs)):
            node, layout = outputs[i], self.layouts[i]
            if node.evaluated:
                continue  # by a signal handler
            take_strides(node, layout)
            if layout.literal:
                emit_view(node, layout)
            else:
                holder = nodes[self.slots[i]]
                node.offset = layout.offset + holder.offset
                settle(node, holder.storage)
        return 0


cdef list list_body(Listing listing, Node operation, list outputs, vector[bint]& private,
                    Scheduler schedule):
    """Schedule a call over stand-ins for its inputs, and return those for its `outputs`."""
    cdef Graph graph = operation.params.graph
    cdef list inputs = [listing.stand_in(node) for node in operation.operands]
    cdef Node node
    cdef int i
    for i, node in enumerate(inputs):
        node.handles += not private[i]
    # An input that others can see stays alive, so that no view of it looks private.
    cdef list _visible = [node for node in inputs if node.handles]
    values = graph.replay(
        with_constants(operation, inputs), reserve_serials(len(graph.steps)), True)
    results = [values[graph.results[(<Node>output).position]] for output in outputs]
    inputs = values = node = None
    for node in results:
        node.handles += 1
    schedule(listing, results)
    return results


@cython.final
cdef class Builder:
    """Turns a listing into a script. A value that fills a slot has that slot as its host."""

    cdef int new_slot(self, int number, int64_t capacity) except -1:
        self.listing.values[number].host = self.capacities.size()
        self.capacities.push_back(capacity)
        return 0

    cdef int place_inputs(self, vector[bint]& private) except -1:
        cdef Value* value
        cdef int number
        self.inputs = private.size()
        for number in range(self.inputs):
            value = &self.listing.values[number]
            if not private[number] or value.last < 0:
                value.last = FOREVER
            self.new_slot(number, 0 if value.last == FOREVER else value.size)
        for number in self.listing.literals:
            self.new_slot(number, 0)
        self.script.literals = list(self.listing.literals.values())
        return 0

    cdef int place_results(self, list results) except -1:
        """A result takes over an input of its size that is dead by then, or else a new buffer."""
        cdef vector[Value]* values = &self.listing.values
        cdef Node node, layout
        cdef int number
        numbers = sorted({self.listing.number(node) for node in results if not node.literal})
        for number in numbers:
            values.at(number).last = FOREVER
        dying = {}  # by size, the inputs with their last steps, the latest first
        for last, number in sorted([(values.at(i).last, i) for i in range(self.inputs)])[::-1]:
            dying.setdefault(values.at(number).size, []).append((last, number))
        for number in numbers:
            free = dying.get(values.at(number).size)
            if number < self.inputs:
                continue
            if free and free[-1][0] < values.at(number).first:
                values.at(number).host = free.pop()[1]
            else:
                self.new_slot(number, block_size(values.at(number).size))
                self.script.result_bytes.push_back(values.at(number).size)
        self.script.layouts = []
        for node in results:
            layout = leaf_like(node)
            take_strides(layout, node)
            layout.literal, layout.value = node.literal, node.value
            layout.offset = self.listing.offset(node)
            self.script.layouts.append(layout)
            self.script.slots.push_back(
                0 if node.literal else values.at(self.listing.number(node)).host)
        return 0

    cdef int place_the_rest(self) except -1:
        """Make the plan, in which each other value is a part of a slot."""
        cdef vector[Value]* values = &self.listing.values
        cdef vector[int] slots = vector[int](values.size())
        cdef vector[Part] parts
        cdef Value* value
        cdef int named = self.capacities.size(), number
        cdef int count = values.size()
        inner = [number for number in range(count) if values.at(number).host == UNPLACED]
        for number in inner:
            value = &values.at(number)
            value.size = max(value.size, 1)
        assign(values[0], self.capacities)
        for number in range(count):
            slots[number] = values.at(number).host
        for number in inner:
            value, slots[number] = &values.at(number), self.capacities.size() + parts.size()
            parts.push_back(Part(value.host, value.start, value.size))
        self.bind(slots)
        scratch = [self.capacities[i] for i in range(named, <int>self.capacities.size())]
        cdef Plan plan = Plan(self.listing.steps, scratch, first_part=self.capacities.size())
        plan.parts, plan.replays, plan.mixes = parts, Replays(), False
        self.script.plan, self.script.cost = plan, self.listing.cost
        return 0

    cdef int bind(self, vector[int]& slots) except -1:
        """Make the steps name slots instead of values."""
        cdef set written = set()
        cdef Step step
        cdef Use* use
        cdef size_t i
        for step in self.listing.steps:
            for i in range(step.buffers.size()):
                use = &step.buffers[i]
                if use.slot >= 0:
                    if step.writes >> i & 1:
                        written.add(self.listing.values[use.slot].host)
                    use.offset += self.listing.values[use.slot].start
                    use.slot = slots[use.slot]
        self.script.overwritten = [slot for slot in written if slot < self.inputs]
        return 0


cdef Script build(Backend backend, Listing listing, list results, vector[bint]& private):
    """The script, or None if the call is better off without one."""
    # Ctrl-C cannot end a script, so it must be short.
    if listing.cost > 16 * backend.check_interval or len(listing.steps) < LEAST_LAUNCHES:
        return None
    if backend.join is not None:
        fuse_horizontally(backend, listing)
    cdef Builder builder = Builder()
    builder.listing, builder.script = listing, Script()
    builder.place_inputs(private)
    builder.place_results(results)
    cdef int64_t usual = live_peak(listing.values, len(listing.steps)), needed = 0
    builder.place_the_rest()
    cdef size_t slot
    for slot in range(builder.inputs, builder.capacities.size()):
        needed += builder.capacities[slot]
    # More memory than the call would take without it is worth no more than the launches it saves.
    if needed > usual + 512 * backend.launch_cost or builder.script.plan.checks > MAX_CHECKS:
        return None
    return builder.script


cdef bytes key_of(Backend backend, list inputs, list outputs, vector[bint]& private):
    """All that a script depends on. Fills in which of the inputs it may overwrite."""
    cdef vector[int64_t] words
    cdef Node node
    cdef bint is_free
    cdef int axis
    words.push_back(len(inputs))
    for node in inputs:
        if node.storage is None:
            # As a parameter, a literal would tie the script to its value.
            backend.host.readable(node)
        is_free = is_private(backend, node, 1) and node.offset == 0
        private.push_back(is_free)
        words.push_back((node.storage.nbytes + 1) * is_free << 4 | node.offset % 16)
        for axis in range(node.ndim):
            words.push_back(node.strides[axis])
    for node in outputs:
        words.push_back(node.position)
    return PyBytes_FromStringAndSize(<char*>words.data(), words.size() * sizeof(int64_t))


cdef bint run_script(Sink sink, Node operation, Scheduler schedule) except -1:
    """Queue a call whose inputs are evaluated, unless it has no script."""
    cdef Graph graph = operation.params.graph
    if graph.device is None:
        return False
    cdef Backend backend = backend_of(graph.device)
    cdef list inputs = operation.operands, outputs = awaited_outputs(operation)
    cdef vector[bint] private
    cdef Listing listing
    sink.use(backend)
    key = key_of(backend, inputs, outputs, private)
    if key not in graph.scripts and len(graph.scripts) < MAX_SCRIPTS:
        listing = Listing()
        results = list_body(listing, operation, outputs, private, schedule)
        if not listing.provisional:
            graph.scripts[key] = build(backend, listing, results, private)
    cdef Script script = graph.scripts.get(key)
    if script is None:
        if key in graph.scripts and not any(graph.scripts.values()):
            graph.device = None
        return False
    script.run(backend, inputs, outputs)
    backend.start_call(sink.paced)
    return True
