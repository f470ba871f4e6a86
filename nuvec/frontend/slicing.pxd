from nuvec.core.device cimport Stream
from nuvec.core.node cimport Node

cdef bint is_basic(tuple index) noexcept
cdef Node get_slice(Node node, tuple index, Stream stream)
cdef Node set_slice(Node node, tuple index, Node value, Stream stream)
