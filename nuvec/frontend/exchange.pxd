from nuvec.core.dtype cimport Dtype
from nuvec.core.node cimport Node

cdef Node from_data(object data, Dtype dtype)
cdef Node from_plain_lists(object data, Dtype dtype)
cdef Node over_memory(object owner, size_t address, Dtype dtype, object shape)
cdef object to_python(Node node, bint nested)
cdef int export(Node node, Py_buffer* view, int flags) except -1
