from nuvec.core.node cimport Node
from nuvec.runtime.backend cimport Backend

ctypedef int (*Scheduler)(list roots, list backends) except -1

cdef Backend script_backend(Node producer)
cdef bint run_script(Node producer, Scheduler schedule) except -1
