from libc.stdint cimport int64_t

from nuvec.core.node cimport Node
from nuvec.core.storage cimport Storage
from nuvec.runtime.backend cimport Backend
from nuvec.runtime.plan cimport Plan


cdef class Sink:
    cdef list backends  # those that have been given work
    cdef Backend latest
    cdef bint paced  # whether the caller will wait, and so may as well stay near the device

    cdef int use(self, Backend backend) except -1
    cdef Storage storage(self, Backend backend, Node node, int64_t nbytes)
    cdef int submit(self, Backend backend, Plan plan, list nodes, int64_t cost) except -1
    cdef int pause(self, bint ending) except -1
