from nuvec.core.node cimport Node
from nuvec.schedule.script cimport Scheduler
from nuvec.schedule.sink cimport Sink

cdef int run_control(Sink sink, Node operation, Scheduler schedule) except -1
