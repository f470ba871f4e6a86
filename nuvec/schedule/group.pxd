from nuvec.core.node cimport Node
from nuvec.schedule.sink cimport Sink

cdef int emit_group(Sink sink, list members, Node whole) except -1
cdef int emit_scatter(Sink sink, Node node) except -1
cdef int emit_into_window(Sink sink, list members, Node node) except -1
