"""A plan that recurs over the same addresses, as one command that a device has captured."""

cimport cython
from libc.string cimport memcpy

from nuvec.core.node cimport Node
from nuvec.core.storage cimport Buffer
from nuvec.runtime.command cimport Binding, Queue
from nuvec.runtime.plan cimport Step

# How many sets of addresses are remembered, and how many replays pay for making one.
cdef int MAX_SEEN = 16, PRICE = 16
cdef Queue* staging = new Queue()  # for commands that are captured, not run


@cython.final
cdef class Replays:
    """Those of one list of steps, which have no literals."""

    def __cinit__(self, list steps not None):
        cdef Step step
        cdef size_t i
        read, written = set(), set()
        for step in steps:
            read |= {step.buffers[i].slot for i in range(step.buffers.size())
                     if step.reads >> i & 1} - written
            written |= {step.buffers[i].slot for i in range(step.buffers.size())
                        if step.writes >> i & 1}
        self.steps, self.read, self.written, self.seen, self.made = steps, read, written, set(), {}

    cdef Kernel find(self, list nodes, list buffers, Block* status, object capture, list dropped):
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
            found = self.made[key] = self.make(nodes, buffers, status, capture)
            self.credit -= PRICE if found is not None else 1 << 30
        return found

    cdef Kernel make(self, list nodes, list buffers, Block* status, object capture):
        cdef Step step
        cdef Command* first = NULL
        cdef Command* command
        try:
            for step in self.steps:
                command = staging.append(step.buffers.size(), len(step.params))
                step.fill(command, nodes, buffers, status)
                first = command if first == NULL else first
            return capture(<size_t>first)
        finally:
            staging.discard()

    cdef void bind(self, Command* command, list buffers) noexcept:
        """The bindings are `read` and then `written`, and the parameter counts the former."""
        cdef int64_t reads = self.read.size()
        cdef size_t i
        memcpy(command.params, &reads, sizeof(int64_t))
        for i in range(self.read.size()):
            command.bindings[i] = Binding((<Buffer>buffers[self.read[i]]).block, 0)
        for i in range(self.written.size()):
            command.bindings[reads + i] = Binding((<Buffer>buffers[self.written[i]]).block, 0)
            command.bindings[reads + i].block.written = command.ticket
