"""A loop's body as one plan, which each step queues again.

Kernels read the scanned inputs and write the stacked outputs in place, at an offset that moves. A
carry is updated in its own buffer where that is free, and otherwise takes turns with a spare one.
Several steps are joined into one plan. A device that captures plans needs fixed addresses, so there
the slices of those steps are copied to and from staging buffers, one launch for each array.
"""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.ref cimport PyObject
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from nuvec.core cimport layout
from nuvec.core.node cimport new_leaf, new_node, reserve_serials
from nuvec.core.primitive cimport Kind
from nuvec.runtime.bounds cimport MAX_CHECKS
from nuvec.runtime.plan cimport Part, Step, Use
from nuvec.runtime.replay cimport Replays
from nuvec.schedule.assign cimport FOREVER, Value
from nuvec.schedule.emit cimport alias, copy, fresh, nbytes
from nuvec.schedule.listing cimport Listing
from nuvec.schedule.script cimport Builder, Script

from nuvec.core.builtin import ELEMENTWISE

# Joined steps have at most so many launches. Their plan is queued at least so many times, which
# repays making it.
cdef int MOST_LAUNCHES = 256, LEAST_REPEATS = 16


@cython.final
cdef class Frame:
    """The state of one run of a loop."""

    cdef int64_t index(self, int64_t done, int64_t count) noexcept:
        """The lowest among the slices of the next `count` steps."""
        return self.length - done - count if self.reverse else done

    cdef list moving(self):
        return self.inputs[self.carries:self.carries + self.scanned] + self.stacks


cdef bint is_whole(Node node) noexcept:
    """Whether it is all of its storage, in row-major order."""
    return (not node.literal and node.offset == 0 and node.storage.nbytes == nbytes(node)
            and layout.is_row_major(node.shape, node.strides, node.ndim))


cdef inline int64_t pitch(Node node) noexcept:
    """The bytes from one slice to the next."""
    return node.strides[0] * node.dtype.size


cdef Node slice_of(Node node, int64_t index):
    cdef Node part = new_leaf(node.dtype, node.shape + 1, node.ndim - 1)
    memcpy(part.strides, node.strides + 1, part.ndim * sizeof(int64_t))
    part.literal, part.value, part.evaluated = node.literal, node.value, True
    if node.storage is not None:
        part.show(node.storage, node.offset + index * pitch(node))
    return part


cdef Node slices_of(Node node, int64_t index, int64_t count):
    cdef Node part = alias(node, node.storage)
    part.offset = node.offset + index * pitch(node)
    part.shape[0], part.size = count, node.size // node.shape[0] * count
    return part


cdef Node any_slice(Node node):
    """One that is aligned only if all are."""
    cdef Node part = slice_of(node, 0)
    if pitch(node) % 16:
        part.offset = node.dtype.size
    return part


@cython.final
cdef class LoopScript:
    """Its slots are the loop's inputs, the stacks, the literals and the spare buffers."""

    cdef int unroll(self, Frame frame, int count) except -1:
        cdef vector[int] slots = range(self.after_one.size()), before
        cdef vector[int64_t] pitches = vector[int64_t](slots.size())
        cdef vector[Part] parts
        cdef int named = slots.size(), first_part = named + self.one.scratch.size(), turn, slot
        cdef list steps = [], nowhere = [Node.__new__(Node)]
        cdef Step step, made
        cdef Use* use
        cdef Part part
        cdef size_t i
        for slot, node in zip(self.moving, frame.moving()):
            pitches[slot] = -pitch(node) if frame.reverse else pitch(node)
        for turn in range(count):
            for step in self.one.steps:
                made = step.with_values(nowhere)
                made.work = step.work
                for i in range(made.buffers.size()):
                    use = &made.buffers[i]
                    if use.slot >= first_part:
                        use.slot += parts.size()
                    elif 0 <= use.slot < named:
                        use.offset += turn * pitches[use.slot]
                        use.slot = slots[use.slot]
                steps.append(made)
            for part in self.one.parts:
                part.host = slots[part.host] if part.host < named else part.host
                parts.push_back(part)
            before = slots
            for slot in range(named):
                slots[slot] = before[self.after_one[slot]]
        self.several = Plan(steps, self.one.scratch, first_part=first_part)
        self.several.parts, self.several.replays, self.several.mixes = parts, Replays(), False
        self.count, self.after_several = count, slots
        return 0

    cdef list slots_for(self, Sink sink, Backend backend, Node operation, Frame frame):
        """The slots' nodes, and after them the staging buffers."""
        cdef list slots = frame.inputs + frame.stacks + self.literals
        cdef Node node
        for i in self.spares:
            backend.prefer_lowest(nbytes(frame.inputs[i]))
            slots.append(fresh(sink, backend, operation, frame.inputs[i]))
        for node in frame.moving() if self.staged else ():
            if node.size and pitch(node):
                backend.prefer_lowest(self.count * pitch(node))
                slots.append(fresh(sink, backend, operation, slices_of(node, 0, self.count)))
                copy(sink, backend, slices_of(node, 0, self.count), slots[-1], False)
            else:
                slots.append(node)
        return slots

    cdef int64_t advance(self, Sink sink, Backend backend, Frame frame, list slots,
                         int64_t done) except -1:
        """Queue the next steps, and return their number."""
        cdef bint joined = self.count > 1 and frame.length - done >= self.count
        cdef int count = self.count if joined else 1, named = self.after_one.size(), i
        cdef int64_t first = frame.index(done, count), lead = (count - 1) * frame.reverse
        cdef list nodes = slots[:named], moving = frame.moving()
        cdef bint staged = joined and self.staged
        cdef Node node, stage
        for i, node in enumerate(moving):
            stage = slots[named + i] if staged else node
            if stage is not node and i < frame.scanned:
                copy(sink, backend, slices_of(node, first, count), stage, False)
            nodes[self.moving[i]] = slice_of(stage, lead + (first if stage is node else 0))
        backend.submit(self.several if joined else self.one, nodes, count * self.cost)
        for i in range(frame.scanned, len(moving) if staged else 0):
            if slots[named + i] is not moving[i]:
                copy(sink, backend, slots[named + i], slices_of(moving[i], first, count), True)
        cdef vector[int]* after = &self.after_several if joined else &self.after_one
        for i in range(named):
            slots[i] = nodes[after.at(i)]
        for i in frame.results[:frame.live]:
            node = frame.inputs[i]
            if slots[i] is not node:
                frame.inputs[i] = slots[i] = alias(node, (<Node>slots[i]).storage)
            backend.drop_stale_copy((<Node>slots[i]).storage)
        return count


@cython.final
cdef class Maker:
    """Lists a body, and places its results."""

    cdef Backend backend
    cdef Frame frame
    cdef Listing listing
    cdef Builder builder
    cdef LoopScript script
    cdef list targets  # stand-ins for the stacks' slices
    cdef int inputs  # with those

    cdef list listed(self, Scheduler schedule, set kept):
        """The stand-ins for the results. The carries that are `kept` are not overwritten."""
        cdef Frame frame = self.frame
        cdef list given = frame.inputs + frame.stacks
        cdef vector[bint] private = vector[bint](len(given))
        cdef PyObject* source
        cdef Node node
        cdef int i
        self.listing = Listing()
        for i in self.script.moving:
            given[i] = any_slice(given[i])
        given = [self.listing.stand_in(node) for node in given]
        self.inputs, self.targets = len(given), given[len(frame.inputs):]
        for i in frame.results[:frame.live]:
            private[i] = i not in kept
        for i, node in enumerate(given):
            node.handles += not private[i]
        cdef list _visible = [node for node in given if node.handles]
        values = frame.body.replay(given[:len(frame.inputs)] + frame.body.constants,
                                   reserve_serials(len(frame.body.steps)), True)
        results = [values[frame.body.results[i]] for i in frame.results]
        for i, target in enumerate(self.targets, frame.live):
            node = results[i]
            if (node in results[:frame.live] and (<Node>target).offset == 0
                    and not node.evaluated and node.primitive.kind == Kind.ELEMENTWISE):
                # The kernel that computes a carry stores it twice.
                source = <PyObject*>node
                results[i] = new_node(
                    ELEMENTWISE["Copy"], (), node.dtype, node.shape, node.ndim, &source, 1,
                    node.stream)
        given = values = node = None
        for node in results:
            node.handles += 1
        schedule(self.listing, results)
        return results

    cdef list results(self, Scheduler schedule):
        """A result to stack must not take over a carry's buffer, from which it would be copied."""
        cdef Frame frame = self.frame
        cdef list found = self.listed(schedule, set())
        cdef Node node
        taken = {self.listing.number(node) for node in found[frame.live:] if is_whole(node)}
        taken &= set(frame.results[:frame.live])
        return self.listed(schedule, taken) if taken else found

    cdef list numbered(self, list results):
        """For each result a value of its own, which is a copy unless it has the right form."""
        cdef list numbers = []
        cdef int live = self.frame.live, number, i
        cdef Node node, target
        for i, node in enumerate(results):
            number = self.listing.number(node) if is_whole(node) else -1
            target = None if i < live else self.targets[i - live]
            if number in numbers or not (
                    (number >= self.inputs and (target is None or target.offset == 0))
                    or (target is None and number in self.frame.results[:live])):
                if target is None:
                    target = alias(node, self.listing.storage(None, node, nbytes(node)))
                    layout.row_major(target.shape, target.ndim, target.strides)
                copy(self.listing, self.backend, node, target, False)
                number = self.listing.number(target)
            numbers.append(number)
        return numbers

    cdef int place(self, list numbers) except -1:
        cdef vector[Value]* values = &self.listing.values
        cdef vector[bint] private = vector[bint](self.inputs)
        cdef tuple carries = self.frame.results[:self.frame.live]
        cdef int i, number, slot
        for i in carries:
            private[i] = i not in numbers
        self.builder.place_inputs(private)
        cdef dict sources = {}  # by a carry, the slot of its next value
        for i, number in zip(carries, numbers):
            values.at(number).last = FOREVER
            if number >= self.inputs and values.at(i).last < values.at(number).first:
                values.at(number).host = i
            elif number >= self.inputs:
                self.builder.new_slot(number, values.at(number).size)
                self.script.spares.push_back(i)
            sources[i] = values.at(number).host
        for slot, number in enumerate(numbers[len(carries):], len(self.frame.inputs)):
            values.at(number).host = slot
        self.script.after_one = range(self.builder.capacities.size())
        for i in set(carries) - set(sources.values()):
            # Its buffer is free, and replaces the spare one at the end of its chain.
            slot = i
            while slot in sources:
                slot = sources[slot]
            self.script.after_one[slot] = i
        for i, slot in sources.items():
            self.script.after_one[i] = slot
        return self.builder.place_the_rest()

    cdef Plan plan(self):
        """A write to a stack keeps the rest of it, and so any earlier failure."""
        cdef Plan plan = self.builder.script.plan, made
        cdef Step step
        cdef size_t i
        for step in plan.steps:
            for i in range(step.buffers.size()):
                if len(self.frame.inputs) <= step.buffers[i].slot < self.inputs:
                    step.reads |= <uint64_t>1 << i
                    if not step.sources.empty():
                        step.sources[i] |= <uint64_t>1 << i
        made = Plan(plan.steps, plan.scratch, first_part=self.builder.capacities.size())
        made.parts, made.replays, made.mixes = plan.parts, plan.replays, False
        return made

    cdef bint can_stage(self) except -1:
        """Whether copies leave the layouts as they are, and cost less than the launches."""
        cdef int64_t moved = 0
        cdef int copies = 0, launches = len(self.listing.steps)
        cdef Node node
        for node in self.frame.moving():
            if pitch(node) and not layout.is_row_major(node.shape, node.strides, node.ndim):
                return False
            moved, copies = moved + pitch(node), copies + 1
        return (moved <= 16 * self.backend.launch_cost * launches
                and 2 * copies <= self.script.count * launches)


cdef bytes script_key(Backend backend, Frame frame):
    """All that a script depends on."""
    cdef vector[int64_t] words = [frame.length, frame.reverse]
    cdef Node node
    cdef int axis
    for node in frame.inputs:
        if node.storage is None:
            # As a parameter, a literal would tie the script to its value.
            backend.host.readable(node)
        words.push_back(node.offset % 16)
        for axis in range(node.ndim):
            words.push_back(node.strides[axis])
    return PyBytes_FromStringAndSize(<char*>words.data(), words.size() * sizeof(int64_t))


cdef LoopScript build(Backend backend, Frame frame, Scheduler schedule, int runs):
    """For at least so many runs. None if a step is so long that Ctrl-C must be able to end it."""
    cdef Maker maker = Maker()
    cdef LoopScript script = LoopScript()
    maker.backend, maker.frame, maker.script = backend, frame, script
    script.moving = [*range(frame.carries, frame.carries + frame.scanned),
                     *range(len(frame.inputs), len(frame.inputs) + len(frame.stacks))]
    cdef list results = maker.results(schedule)
    cdef Listing listing = maker.listing
    maker.builder = Builder()
    maker.builder.listing, maker.builder.script = listing, Script()
    maker.place(maker.numbered(results))
    script.one, script.literals = maker.plan(), maker.builder.script.literals
    script.cost, script.provisional = listing.cost, listing.provisional
    if listing.cost > 16 * backend.check_interval or script.one.checks > MAX_CHECKS:
        return None
    cdef int64_t count = min(frame.length // max(LEAST_REPEATS // runs, 1),
                             MOST_LAUNCHES // max(len(listing.steps), 1),
                             backend.check_interval // max(listing.cost, 1))
    if count > 1 and not script.provisional:
        script.unroll(frame, count - count % 2)
        script.staged = backend.capture is not None and maker.can_stage()
    return script
