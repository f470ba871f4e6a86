from nuvec.core.node cimport Node
from nuvec.core.storage cimport Storage
from nuvec.runtime.backend cimport Backend

cdef Backend backend_for(Node node)
cdef int emit_group(list members, Node reduction) except -1
cdef int emit_view(Node node, Node source) except -1
cdef int emit_node(Node node) except -1
cdef Backend redirect(Backend backend)
cdef void settle(Node node, Storage storage) noexcept
cdef Node alias(Node like, Storage storage)
cdef bint is_private(Backend backend, Node source, int uses) noexcept
cdef void drop_stale_copy(Backend backend, Storage storage) noexcept
