"""Axes in a form that a reshape keeps.

A shape's *cuts* are the sizes of its trailing parts: (4, 6) has 1, 6 and 24. Several shapes are
walked by one kernel if their axes split into the same ones. A *span* is the cuts at which runs of
chosen axes begin and end.
"""

from libc.stdint cimport int64_t


cdef set cuts_of(Node node):
    cdef int64_t size = 1
    cdef set found = {1}
    cdef int axis
    for axis in reversed(range(node.ndim)):
        size *= node.shape[axis]
        found.add(size)
    return found


cdef bint same_cuts(Node a, Node b) noexcept:
    """Whether their shapes differ only by axes of length 1."""
    cdef int i, j = 0
    for i in range(a.ndim):
        if a.shape[i] != 1:
            while j < b.ndim and b.shape[j] == 1:
                j += 1
            if j == b.ndim or a.shape[i] != b.shape[j]:
                return False
            j += 1
    return a.size == b.size


cdef bint have_common_split(set cuts) except -1:
    cdef int64_t cut, smaller = 1
    for cut in sorted(cuts):
        if cut % smaller:
            return False
        smaller = cut
    return True


cdef bint only_splits(Node reshape) except -1:
    return cuts_of(reshape.input(0)) <= cuts_of(reshape)


cdef frozenset span(Node whole, axes):
    cdef int64_t size = 1
    cdef set found = set()
    cdef int axis
    for axis in reversed(range(whole.ndim)):
        if whole.shape[axis] > 1 and axis in axes:
            found ^= {size, size * whole.shape[axis]}
        size *= whole.shape[axis]
    return frozenset(found)


cdef frozenset reduced_span(Node reduction):
    return span(reduction.input(0), reduction.params.axes)


cdef frozenset broadcast_span(Node part, Node whole):
    cdef int axis, lead = whole.ndim - part.ndim
    return span(whole, [axis for axis in range(whole.ndim)
                        if axis < lead or part.shape[axis - lead] == 1])
