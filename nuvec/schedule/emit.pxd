from libc.stdint cimport int64_t

from nuvec.core.device cimport backend_of
from nuvec.core.node cimport Node
from nuvec.core.storage cimport Storage
from nuvec.runtime.backend cimport Backend
from nuvec.schedule.sink cimport Sink

cdef int emit_view(Node node, Node source) except -1
cdef int emit_node(Sink sink, Node node) except -1
cdef int emit_added_norm(Sink sink, Node norm) except -1
cdef void settle(Node node, Storage storage) noexcept
cdef void take_strides(Node node, Node like) noexcept
cdef Node alias(Node like, Storage storage)
cdef Node fresh(Sink sink, Backend backend, Node node, Node like)
cdef int copy(Sink sink, Backend backend, Node source, Node target, bint partial) except -1
cdef int copy_around(Sink sink, Backend backend, Node source, Node target, Node part,
                     tuple starts) except -1
cdef Node updated(Sink sink, Backend backend, Node node)
cdef bint is_private(Backend backend, Node source, int uses) noexcept


cdef inline Backend backend_for(Node node):
    return <Backend>backend_of(node.stream.device)


cdef inline int64_t nbytes(Node node) noexcept:
    return node.size * node.dtype.size
