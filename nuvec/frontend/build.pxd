from libc.stdint cimport int64_t

from nuvec.core.device cimport Stream
from nuvec.core.dtype cimport Dtype
from nuvec.core.node cimport Node
from nuvec.core.primitive cimport Primitive

cdef Dtype scalar_dtype(object value, Dtype beside)
cdef Node literal(object value, Dtype dtype)
cdef Node derive(Primitive primitive, object params, Node source, Dtype dtype,
                 const int64_t* shape, int ndim, Stream stream)
cdef Node cast(Node node, Dtype dtype, Stream stream)
cdef Node unary(Primitive primitive, Node node, Stream stream)
cdef Node binary(Primitive primitive, object x, object y, Stream stream)
cdef Node select(Node condition, object x, object y, Stream stream)
cdef Node matmul(Node a, Node b, Stream stream)
cdef Node with_shape(Node node, const int64_t* shape, int ndim, Stream stream)
cdef Node reshape(Node node, object shape, Stream stream)
cdef Node transpose(Node node, object axes, Stream stream)
cdef Node broadcast(Node node, const int64_t* shape, int ndim, str operation, Stream stream)
