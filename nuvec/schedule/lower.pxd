from nuvec.core.node cimport Node
from nuvec.runtime.backend cimport Backend
from nuvec.runtime.plan cimport Plan

cdef Plan group_plan(Backend backend, list members, list inputs, list outputs, Node whole,
                     dict reduced)
cdef Plan copy_plan(Backend backend, Node source, Node target, bint window)
cdef Plan primitive_plan(Backend backend, Node node, list inputs, list targets)
