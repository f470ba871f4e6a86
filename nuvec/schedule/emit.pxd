from nuvec.core.node cimport Node
from nuvec.runtime.backend cimport Backend

cdef Backend backend_for(Node node)
cdef int emit_group(list members, Node reduction) except -1
cdef int emit_view(Node node, Node source) except -1
cdef int emit_node(Node node) except -1
