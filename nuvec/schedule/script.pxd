from nuvec.core.node cimport Node
from nuvec.schedule.sink cimport Sink

ctypedef int (*Scheduler)(Sink sink, list roots) except -1

cdef bint run_script(Sink sink, Node operation, Scheduler schedule) except -1
