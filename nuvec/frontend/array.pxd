from nuvec.core.dtype cimport Dtype
from nuvec.core.node cimport Node


cdef class array:
    cdef Node node
    cdef object __weakref__

    cdef void point_at(self, Node node) noexcept


cdef array wrap(Node node)
cdef object operand(object value, object other, str operation)
cdef Node to_node(object value, Dtype dtype)
