"""A sink that lists steps instead of queueing them, with the lifetime of each value."""

cimport cython

from nuvec.core.node cimport new_leaf
from nuvec.core.storage cimport Storage
from nuvec.runtime.backend cimport Backend
from nuvec.runtime.plan cimport Plan, Step, Use
from nuvec.schedule.assign cimport UNPLACED
from nuvec.schedule.emit cimport alias


@cython.final
cdef class Listing(Sink):
    """Its storages have no memory. The first values are the inputs, which `stand_in` makes."""

    def __cinit__(self):
        self.steps, self.numbers, self.literals = [], {}, {}

    cdef int new_value(self, int64_t size) except -1:
        self.values.push_back(Value(size, len(self.steps), len(self.steps), UNPLACED, 0))
        return self.values.size() - 1

    cdef Node stand_in(self, Node given):
        """A node that is planned for as `given` would be."""
        cdef Node node = alias(given, self.storage(None, given, given.storage.nbytes))
        node.offset = given.offset % 16
        self.shifts.push_back(node.offset)
        self.values.back().first = self.values.back().last = -1
        return node

    cdef int number(self, Node node) except -1:
        cdef Node kept
        if not node.literal:
            return self.numbers[node.storage]
        kept = new_leaf(node.dtype, NULL, 0)
        kept.literal, kept.evaluated, kept.value = True, True, node.value
        self.literals[self.new_value(0)] = kept
        return self.values.size() - 1

    cdef int64_t offset(self, Node node) except? -1:
        """From the start of its storage or, in an input, from that input's first element."""
        cdef size_t number = self.numbers.get(node.storage, self.shifts.size())
        return node.offset - (self.shifts[number] if number < self.shifts.size() else 0)

    cdef Storage storage(self, Backend backend, Node node, int64_t nbytes):
        cdef Storage storage = Storage.__new__(Storage)
        storage.nbytes, self.numbers[storage] = nbytes, self.new_value(nbytes)
        return storage

    cdef int submit(self, Backend backend, Plan plan, list nodes, int64_t cost) except -1:
        cdef dict numbers = {}  # by the plan's slot
        cdef Step step
        cdef Use* use
        cdef size_t i
        cost += plan.extra_cost
        for step in plan.steps:
            step = step.with_values(nodes)
            step.work = cost // len(plan.steps)
            for i in range(step.buffers.size()):
                use = &step.buffers[i]
                if use.slot < 0:
                    continue
                if use.slot not in numbers:
                    numbers[use.slot] = (
                        self.number(nodes[use.slot]) if use.slot < len(nodes)
                        else self.new_value(plan.scratch[use.slot - len(nodes)]))
                if use.slot < len(nodes):
                    use.offset += self.offset(nodes[use.slot])
                use.slot = numbers[use.slot]
                self.values[use.slot].last = len(self.steps)
            self.steps.append(step)
            self.provisional |= step.kernel.pending
        self.cost += cost
        self.provisional |= plan.provisional
        return 0

    cdef int pause(self, bint ending) except -1:
        return 0
