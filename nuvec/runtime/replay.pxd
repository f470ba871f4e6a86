from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from nuvec.core.storage cimport Block
from nuvec.runtime.command cimport Command
from nuvec.runtime.plan cimport Kernel


cdef class Replays:
    cdef list steps
    cdef vector[int] read, written  # slots: those read before they are written, and those written
    cdef set seen  # the addresses of buffers, as they have come together
    cdef dict made  # by such addresses
    cdef int64_t credit  # for making more

    cdef Kernel find(self, list nodes, list buffers, Block* status, object capture, list dropped)
    cdef Kernel make(self, list nodes, list buffers, Block* status, object capture)
    cdef void bind(self, Command* command, list buffers) noexcept
