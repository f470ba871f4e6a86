from libc.stdint cimport int64_t, uint64_t

from nuvec.core.signature cimport Signature
from nuvec.core.storage cimport Block, Buffer
from nuvec.runtime.plan cimport Plan
from nuvec.runtime.transfers cimport Transfers


cdef class Backend(Transfers):
    cdef Buffer status
    cdef dict plans, older_plans
    # Unless None, makes one kernel of the commands from an address on, or gives None.
    cdef public object capture, join
    cdef public bint lacks_float64
    cdef public int epilogue_rows  # up to so many, a matmul is offered the work after it
    cdef public bint fuses_norms  # with the sum before them, or the rotation after them

    cdef Plan known_plan(self, Signature signature)
    cdef int remember(self, Signature signature, Plan plan) except -1
    cdef list buffers_for(self, Plan plan, list nodes)
    cdef int submit(self, Plan plan, list nodes, int64_t cost) except -1
    cdef int choose_wave(self, Plan plan) except -1
    cdef int submit_steps(self, list steps, list nodes, list buffers, Block* parts, int64_t cost,
                          int64_t cell, object stamps) except -1


cdef Backend host_backend()
