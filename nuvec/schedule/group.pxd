from nuvec.core.node cimport Node
from nuvec.schedule.sink cimport Sink

cdef int emit_group(Sink sink, list members, Node whole, dict reduced) except -1
