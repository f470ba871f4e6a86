"""Plans: what a back end decides once per signature, in the form that is replayed per node.

A plan names memory by slot: the task's inputs, then its outputs, then the plan's scratch buffers,
and in a script then parts of any of those. The slot STATUS is the back end's cells for reporting
indices out of range.
"""

cimport cython
from libc.string cimport memcpy

from nuvec.core.node cimport Node, origin
from nuvec.core.storage cimport Buffer
from nuvec.runtime.command cimport Binding, kMaxBindings

import struct

cdef int STATUS = -1
# A larger grid gains nothing by being joined, and the grids of all tasks must fit into one.
cdef uint32_t MAX_JOINED_GROUPS = 1 << 14


@cython.final
cdef class Kernel:
    """A C function `run` that takes a command, and the `handle` it finds there.

    `owner` keeps alive whatever they point to.
    """

    def __init__(self, str name, size_t run, size_t handle=0, owner=None):
        self.name, self.run, self.handle, self.owner = name, run, handle, owner

    @staticmethod
    def over(str name, size_t run, words, owner=None):
        """A kernel whose handle points to a struct of those 64-bit words."""
        cdef bytes block = struct.pack(f"{len(words)}Q", *words)
        return Kernel(name, run, <size_t><char*>block, (block, owner))

    @staticmethod
    def promised(str name):
        """A kernel whose commands wait in the queue until another thread calls `settle`."""
        cdef Kernel kernel = Kernel(name, <size_t>run_promised)
        kernel.handle, kernel.pending = <size_t>&kernel.promise, True
        return kernel

    def settle(self, outcome):
        """With the kernel that was promised, or the reason why there is none."""
        if isinstance(outcome, Kernel):
            self.run, self.handle = (<Kernel>outcome).run, (<Kernel>outcome).handle
            self.promise.run, self.promise.kernel = <Run>self.run, <void*>self.handle
            self.owner, self.pending = outcome, False
        else:
            self.owner = outcome.encode()
            self.promise.failure = <bytes>self.owner
        self.promise.settle()


@cython.final
cdef class Step:
    """One launch.

    `buffers` holds (slot, byte offset, access, bytes) with access "r", "w" or "rw".
    `literals` holds
    (slot, position): that input's value is copied to the 8 bytes of `params` at the position.
    With `bad_index` it gets STATUS as its last buffer, and its cell as its first parameter. That is
    the message of an IndexError, or an exception for any other check.
    """

    def __init__(self, Kernel kernel not None, bytes params not None, buffers, literals=(),
                 groups=(1, 1, 1), threads=(1, 1, 1), bad_index=None):
        if bad_index is not None:
            buffers, self.bad_index = [*buffers, (STATUS, 0, "", 0)], str(bad_index)
            self.error = IndexError if isinstance(bad_index, str) else type(bad_index)
        if len(buffers) > kMaxBindings:
            raise RuntimeError(f"[eval] {kernel.name} would take {len(buffers)} buffers.")
        self.kernel, self.params, self.listed = kernel, params, buffers
        for slot, offset, access, _ in buffers:
            self.reads |= <uint64_t>("r" in access) << self.buffers.size()
            self.writes |= <uint64_t>("w" in access) << self.buffers.size()
            self.buffers.push_back(Use(slot, offset))
        for slot, position in literals:
            self.literals.push_back(Use(slot, position))
        self.groups, self.threads, self.candidates = groups, threads, ()

    def depend(self, sources):
        """Give each buffer the bits of those that its contents depend on. By default it is all."""
        self.sources = sources

    @property
    def parts(self):
        """Its function, parameters and literals, for a step that runs other steps."""
        cdef Use use
        return self.kernel.handle, self.params, [(use.slot, use.offset) for use in self.literals]

    cdef bint joins(self) noexcept:
        return self.kernel.joins_as is not None and self.groups[0] <= MAX_JOINED_GROUPS

    cdef Step with_values(self, list nodes):
        """A copy whose parameters hold the values of the literals among `nodes`."""
        cdef Step step = Step.__new__(Step)
        cdef bytearray params = bytearray(self.params)
        cdef Use use
        for use in self.literals:
            memcpy(<char*>params + use.offset, &(<Node>nodes[use.slot]).value, 8)
        step.kernel, step.params, step.listed = self.kernel, bytes(params), self.listed
        step.buffers, step.reads, step.writes = self.buffers, self.reads, self.writes
        step.groups, step.threads, step.sources = self.groups, self.threads, self.sources
        step.candidates, step.error = self.candidates, self.error
        if self.bad_index is not None:
            step.bad_index = self.bad_index
            step.origin = self.origin or origin((<Node>nodes[-1]).site)
        return step

    cdef int fill(self, Command* command, list nodes, list buffers, Block* parts, Block* status,
                  int64_t check) except -1:
        cdef Use use
        cdef Block* block
        cdef size_t i
        command.run, command.kernel = <Run>self.kernel.run, <void*>self.kernel.handle
        memcpy(command.params, <char*>self.params, len(self.params))
        for use in self.literals:
            memcpy(command.params + use.offset, &(<Node>nodes[use.slot]).value, 8)
        if self.bad_index is not None:
            memcpy(command.params, &check, 8)
        if not self.sources.empty():
            command.sources = self.sources.data()
        command.groups, command.threads = self.groups, self.threads
        command.reads, command.writes = self.reads, self.writes
        for i in range(self.buffers.size()):
            use = self.buffers[i]
            if use.slot >= len(buffers):
                block = parts + use.slot - len(buffers)
            else:
                block = status if use.slot < 0 else (<Buffer>buffers[use.slot]).block
            if 0 <= use.slot < len(nodes):
                use.offset += (<Node>nodes[use.slot]).offset
            command.bindings[i] = Binding(block, use.offset)
        return 0

    @property
    def name(self):
        return self.kernel.name

    @property
    def traffic(self):
        """The bytes that it reads and writes. What is bound twice counts once."""
        return sum([len(access) * size for _, _, access, size in set(self.listed)])


cdef Step launch_of(Kernel launch, list tasks):
    """The step that launches a table of tasks."""
    cdef Step step = Step(launch, b"", [], threads=(<Step>tasks[0]).threads)
    # The profile counts what is listed, and each entry only once.
    step.listed = [(0, 0, "r", sum([task.traffic for task in tasks]))]
    return step


@cython.final
cdef class Plan:
    """Steps, and the bytes of each scratch buffer, or -1. A provisional plan is not remembered.

    `extra_cost` is the time of its arithmetic, as the bytes that would take as long to move.
    """

    def __init__(self, list steps, scratch, bint provisional=False, extra_cost=0,
                 int first_part=1 << 30):
        cdef Step step
        cdef size_t i
        self.steps, self.scratch, self.provisional = steps, scratch, provisional
        self.launches = [step for step in steps if not step.is_task]
        self.extra_cost = min(extra_cost, 1 << 50)
        read, written, self.mixes = set(), set(), True
        for step in steps:
            read |= {step.buffers[i].slot for i in range(step.buffers.size())
                     if step.reads >> i & 1} - written
            written |= {step.buffers[i].slot for i in range(step.buffers.size())
                        if step.writes >> i & 1}
            self.checks += step.bad_index is not None
            self.calls_python |= step.kernel.calls_python
            self.argument_bytes += step.buffers.size() * sizeof(Binding) + len(step.params)
        self.joins = steps and all([step.joins() for step in steps])
        self.read = [slot for slot in read if slot < first_part]
        self.written = [slot for slot in written if slot < first_part]

    cdef bytearray blocks_of_parts(self, list buffers):
        """Each part is a block of its own, so that it fails and waits by itself."""
        cdef bytearray memory = bytearray(self.parts.size() * sizeof(Block))
        cdef Block* blocks = <Block*><char*>memory
        cdef size_t i
        for i in range(self.parts.size()):
            blocks[i].address = (<Buffer>buffers[self.parts[i].host]).block.address
            blocks[i].start, blocks[i].size = self.parts[i].start, self.parts[i].size
        return memory

    def separate(self):
        """Say that a result may depend on only some of the inputs."""
        self.mixes = False
