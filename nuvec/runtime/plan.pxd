from libc.stdint cimport int64_t, uint32_t, uint64_t
from libcpp.vector cimport vector

from nuvec.core.storage cimport Block
from nuvec.runtime.command cimport Command, Queue, Run

cdef extern from "promise.h" namespace "nuvec" nogil:
    cdef cppclass Promise:
        Run run
        void* kernel
        const char* failure
        void settle()

    const char* run_promised(const Command* command)

cdef struct Use:
    int slot
    int64_t offset  # bytes into the buffer or, for a literal, into the parameters

cdef struct Part:
    int host  # a slot
    int64_t start, size


cdef class Kernel:
    cdef readonly str name
    cdef size_t run, handle
    cdef object owner
    cdef public bint calls_python
    cdef public object joins_as  # what its back end's `join` takes, if its launches may be joined
    cdef tuple joined  # what `join` gave for it
    cdef Promise promise
    cdef readonly bint pending  # whether it is promised, and not made yet


cdef class Step:
    cdef readonly Kernel kernel
    cdef bytes params
    cdef readonly object listed  # the buffers as they were given
    cdef vector[Use] buffers
    cdef vector[Use] literals
    cdef uint64_t reads, writes
    cdef vector[uint64_t] sources  # as in a command, or empty
    cdef str bad_index  # the message for an index out of range, or for another failed check
    cdef object error  # the class that is raised with it
    cdef public str origin  # where the user built that check, unless it is the last node's site
    cdef int64_t work  # in a script, which joins plans: its share of its own plan's cost
    cdef public tuple candidates  # the names of those that planned it
    cdef bint is_task  # whether it only notes a launch, which a later step makes
    cdef uint32_t groups[3]
    cdef uint32_t threads[3]

    cdef bint joins(self) noexcept
    cdef Step with_values(self, list nodes)
    cdef int fill(self, Command* command, list nodes, list buffers, Block* parts, Block* status,
                  int64_t check) except -1


cdef class Plan:
    cdef readonly list steps
    cdef list launches  # the steps that are no tasks
    cdef vector[int64_t] scratch
    cdef vector[Part] parts
    cdef bint provisional
    cdef int64_t extra_cost
    cdef vector[int] read, written  # slots: those read before they are written, and those written
    cdef int checks  # how many steps check indices
    cdef bint mixes  # whether each result depends on every input
    cdef public list donors  # of a group: per output, the input slots whose buffer it may take
    cdef bint calls_python
    cdef bint joins  # whether each step may be joined with others
    cdef int64_t argument_bytes  # of all its commands
    cdef object replays  # `Replays` for a plan that recurs, or None

    cdef bytearray blocks_of_parts(self, list buffers)


cdef enum:
    FEWEST_TASKS = 4  # that are joined into one launch


cdef Step launch_of(Kernel launch, list tasks)


cdef inline Command* append(Queue* queue, Kernel kernel, int count, int param_bytes) except NULL:
    cdef Command* command = queue.append(count, param_bytes)
    command.run, command.kernel = <Run>kernel.run, <void*>kernel.handle
    return command
