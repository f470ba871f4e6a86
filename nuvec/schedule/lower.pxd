from nuvec.core.node cimport Node
from nuvec.runtime.backend cimport Backend
from nuvec.runtime.plan cimport Plan

cdef Plan group_plan(Backend backend, list inputs, list deferred, list members, list outputs,
                     Node whole)
cdef Plan scatter_plan(Backend backend, Node node, list inputs, list deferred, Node target)
cdef Plan copy_plan(Backend backend, Node source, Node target, bint window)
cdef Plan kernel_plan(Backend backend, Node node, object params, list slots, int slot)
cdef bint kernel_takes_epilogue(Backend backend, Node node) except -1
