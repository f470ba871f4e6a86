from nuvec.core.node cimport Node
from nuvec.schedule.sink cimport Sink

cdef int postpone_input(Node node) except -1
cdef int emit_rotation(Sink sink, Node last) except -1
