from libc.stdint cimport int64_t

from nuvec.core.storage cimport Block
from nuvec.runtime.command cimport Command
from nuvec.runtime.plan cimport Kernel, Plan


cdef class Replays:
    cdef set seen  # the addresses of buffers, as they have come together
    cdef dict made  # by such addresses
    cdef int64_t credit  # for making more

    cdef Kernel find(self, Plan plan, list nodes, list buffers, Block* status, object capture,
                     list dropped)
    cdef Kernel make(self, Plan plan, list nodes, list buffers, Block* status, object capture)


cdef void bind_replay(Command* command, Plan plan, list buffers, int64_t cell) noexcept
