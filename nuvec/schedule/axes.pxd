from nuvec.core.layout cimport equal_dims
from nuvec.core.node cimport Node

cdef set cuts_of(Node node)
cdef bint same_cuts(Node a, Node b) noexcept
cdef bint have_common_split(set cuts) except -1
cdef bint only_splits(Node reshape) except -1
cdef frozenset reduced_span(Node reduction)
cdef frozenset broadcast_span(Node part, Node whole)


cdef inline bint same_dims(Node a, Node b) noexcept:
    return equal_dims(a.shape, a.ndim, b.shape, b.ndim)
