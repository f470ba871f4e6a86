"""A plan that recurs over the same addresses, as one command that a device has captured."""

cimport cython
from libc.string cimport memcpy
from libcpp.vector cimport vector

from nuvec.core.node cimport Node
from nuvec.core.storage cimport Buffer
from nuvec.runtime.command cimport Binding, Queue
from nuvec.runtime.plan cimport Step

# How many sets of addresses are remembered, and how many replays pay for making one.
cdef int MAX_SEEN = 16, PRICE = 16
cdef Queue* staging = new Queue()  # for commands that are captured, not run


@cython.final
cdef class Replays:
    """Those of one plan, whose steps have no literals."""

    def __cinit__(self):
        self.seen, self.made = set(), {}

    cdef Kernel find(self, Plan plan, list nodes, list buffers, Block* status, object capture,
                     list dropped):
        """The replay, once the buffers have had these addresses before.

        What queued commands may still need, but this object has let go of, is added to `dropped`.
        """
        cdef vector[char*] addresses
        cdef Buffer buffer
        cdef int slot
        for slot, buffer in enumerate(buffers):
            if buffer is not None:
                addresses.push_back(
                    buffer.block.address + ((<Node>nodes[slot]).offset if slot < len(nodes) else 0))
        key = (<char*>addresses.data())[:addresses.size() * sizeof(char*)]
        cdef Kernel found = self.made.get(key)
        if found is not None:
            self.credit += 1
        elif key not in self.seen:
            if len(self.seen) >= MAX_SEEN:
                dropped.append(self.made)
                self.seen, self.made = set(), {}
            self.seen.add(key)
        elif self.credit > -MAX_SEEN * PRICE:
            found = self.made[key] = self.make(plan, nodes, buffers, status, capture)
            self.credit -= PRICE if found is not None else 1 << 30
        return found

    cdef Kernel make(self, Plan plan, list nodes, list buffers, Block* status, object capture):
        cdef Step step
        cdef Command* first = NULL
        cdef Command* command
        cdef int64_t checks = 0
        cdef bytearray parts = plan.blocks_of_parts(buffers)
        try:
            for step in plan.steps:
                command = staging.append(step.buffers.size(), len(step.params))
                step.fill(command, nodes, buffers, <Block*><char*>parts, status, -checks)
                checks += step.bad_index is not None
                first = command if first == NULL else first
            return capture(<size_t>first)
        finally:
            staging.discard()


cdef void bind_replay(Command* command, Plan plan, list buffers, int64_t cell) noexcept:
    """Binds what is read and then what is written.

    The parameters are the number of the former, and the cell of the first check or else 0.
    """
    cdef int64_t[2] params = [plan.read.size(), cell]
    cdef size_t i, reads = plan.read.size()
    memcpy(command.params, params, sizeof(params))
    for i in range(reads):
        command.bindings[i] = Binding((<Buffer>buffers[plan.read[i]]).block, 0)
    for i in range(plan.written.size()):
        command.bindings[reads + i] = Binding((<Buffer>buffers[plan.written[i]]).block, 0)
        command.bindings[reads + i].block.written = command.ticket
