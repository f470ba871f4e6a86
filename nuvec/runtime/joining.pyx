"""Horizontal fusion in the queue, for work on many small arrays that is not compiled.

Once a kernel recurs among launches that can all be joined, the next ones form a wave. They are
queued as usual, but not handed over. When the wave ends they are queued again, level by level and
with each kernel's as tasks of one launch, and the first copies do nothing. So a wave may end at any
time, and one that could not be rewritten still runs as it stands.
"""

cimport cython
from libc.string cimport memcpy

from nuvec.core.storage cimport Buffer
from nuvec.runtime.command cimport Binding, Run
from nuvec.runtime.plan cimport FEWEST_TASKS, append, launch_of

# The device gets none of a wave's work before its end.
cdef size_t MAX_COMMANDS = 1024
cdef int64_t MAX_COST = 1 << 29
# A block that is reused would make its next writer wait, so small ones are kept until the end.
cdef int64_t MAX_KEPT_BYTES = 4096


cdef const char* run_nothing(const Command* command) noexcept nogil:
    return NULL


cdef bint recurs(Plan plan, dict repeats) except -1:
    """Whether to start a wave. `repeats` counts the kernels since one that cannot be joined."""
    kernel = (<Step>plan.steps[0]).kernel
    count = repeats[kernel] = repeats.get(kernel, 0) + 1
    return count >= FEWEST_TASKS


@cython.final
cdef class Levels:
    """Launches, in batches of one kernel that wait only for those of earlier levels."""

    def __cinit__(self):
        self.batches = {}

    cdef list batch_for(self, Step step, const vector[size_t]& buffers):
        """The one that the next launch is to be added to."""
        cdef Uses* uses
        cdef int level = 0
        cdef size_t i
        for i in range(buffers.size()):
            uses = &self.latest[buffers[i]]
            level = max(level, 1 + uses.written, 1 + uses.read if step.writes >> i & 1 else 0)
        for i in range(buffers.size()):
            uses = &self.latest[buffers[i]]
            if step.writes >> i & 1:
                uses.written = level
            else:
                uses.read = max(uses.read, level)
        return self.batches.setdefault(level, {}).setdefault(step.kernel, [])

    cdef list in_order(self):
        return [batch for level in sorted(self.batches) for batch in self.batches[level].values()]


@cython.final
cdef class Wave:
    def __cinit__(self):
        self.steps, self.levels, self.kept, self.wanted = [], Levels(), [], []

    cdef bint is_full(self) noexcept:
        """Also if it is mostly a chain, in which there is little to join."""
        cdef size_t levels = len(self.levels.batches), count = self.commands.size()
        return count >= MAX_COMMANDS or self.cost >= MAX_COST or levels > 3 + count // 4

    cdef int add(self, Command* command, Step step) except -1:
        cdef vector[size_t] blocks = vector[size_t](command.count)
        cdef int i
        for i in range(command.count):
            blocks[i] = <size_t>command.bindings[i].block
        cdef list batch = self.levels.batch_for(step, blocks)
        batch.append(self.commands.size())
        self.commands.push_back(command)
        self.cost += command.work
        self.steps.append(step)
        if len(batch) == FEWEST_TASKS and step.kernel.joined is None:
            self.wanted.append(step)
        return 0

    cdef int keep_small(self, list buffers) except -1:
        cdef Buffer buffer
        for buffer in buffers:
            if buffer is not None and buffer.block.size <= MAX_KEPT_BYTES:
                self.kept.append(buffer)
        return 0

    cdef int find_kernels(self, join) except -1:
        """It runs Python, which `end` must not."""
        cdef Step step
        while self.wanted:
            step = self.wanted.pop()
            step.kernel.joined = join(step.kernel.joins_as, len(step.params), False)
        return 0

    cdef list launches(self):
        """In an order in which they can run: the numbers of the commands that each one makes."""
        cdef list found = [], batch
        cdef Kernel kernel
        cdef int capacity
        for batch in self.levels.in_order():
            kernel = (<Step>self.steps[batch[0]]).kernel
            capacity = kernel.joined[2] if kernel.joined and len(batch) >= FEWEST_TASKS else 1
            found += [batch[i:i + capacity] for i in range(0, len(batch), capacity)]
        return found

    cdef int move(self, Queue* queue, int number, Kernel kernel) except -1:
        cdef Command* old = self.commands[number]
        cdef Command* new = append(queue, kernel, old.count, old.param_bytes)
        cdef int i
        memcpy(new.bindings, old.bindings, old.count * sizeof(Binding))
        memcpy(new.params, old.params, old.param_bytes)
        new.work, new.groups, new.threads = old.work, old.groups, old.threads
        new.reads, new.writes, new.sources = old.reads, old.writes, old.sources
        for i in range(new.count):
            if new.writes >> i & 1:
                new.bindings[i].block.written = new.ticket
        old.run, old.reads, old.writes = <Run>run_nothing, 0, 0
        return 0

    cdef int end(self, Queue* queue) except -1:
        """Returns how many launches that has saved."""
        cdef list launches = self.launches(), numbers, made = []
        cdef int64_t size = 0
        cdef Command* command
        cdef Step step
        if len(launches) == len(self.steps) and self.stamps is None:
            return 0
        stamps, state = None, (queue.submitted, queue.pending())
        if self.stamps is not None:
            for numbers in launches:
                tasks = [self.steps[number] for number in numbers]
                step = tasks[0]
                made.append(launch_of(step.kernel.joined[1], tasks) if numbers[1:] else step)
            stamps = self.stamps(made)
        # The profiler's Python lets other threads in, which may have handed the commands over.
        cdef bint is_held = state == (queue.submitted, queue.pending())
        for number in range(len(self.steps) if is_held else 0):
            command = self.commands[number]
            size += command.count * sizeof(Binding) + command.param_bytes
        queue.reserve(len(self.steps) + 3 * len(launches), size)
        for place, numbers in enumerate(launches):
            step = self.steps[numbers[0]]
            if stamps is not None:
                append(queue, stamps[place].before, 0, 0)
            if is_held and len(numbers) == 1:
                self.move(queue, numbers[0], step.kernel)
            elif is_held:
                for number in numbers:
                    self.move(queue, number, step.kernel.joined[0])
                command = append(queue, step.kernel.joined[1], 0, 0)
                command.threads = step.threads
            if stamps is not None:
                append(queue, stamps[place].after, 0, 0)
        return len(self.steps) - len(launches) if is_held else 0
