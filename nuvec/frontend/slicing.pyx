"""Indexing by integers, slices, None and the ellipsis."""

from cpython.ref cimport PyObject
from cpython.slice cimport PySlice_GetIndicesEx
from libc.stdint cimport int64_t

from nuvec.core.layout cimport MAX_DIMS, to_tuple
from nuvec.core.node cimport named, new_node
from nuvec.core.primitive cimport Primitive
from nuvec.frontend.build cimport broadcast, cast, derive, with_shape

from nuvec.core import builtin

cdef Primitive SLICE = builtin.SLICE, SLICE_UPDATE = builtin.SLICE_UPDATE
cdef object Window = builtin.Window

cdef struct Selection:
    # Per axis of the array:
    int64_t starts[MAX_DIMS]
    int64_t steps[MAX_DIMS]
    int64_t lengths[MAX_DIMS]
    bint whole
    # The result, without the axes of integers and with those of None:
    int64_t shape[2 * MAX_DIMS]
    int ndim


cdef bint is_basic(tuple index) noexcept:
    for item in index:
        if not (type(item) is int or type(item) is slice or item is None or item is Ellipsis):
            return False
    return True


cdef int parse(Node node, tuple index, Selection* s) except -1:
    cdef Py_ssize_t start, stop, step, length
    cdef int axis, indexed = 0, added = 0, ellipses = 0
    for item in index:
        ellipses += item is Ellipsis
        added += item is None
        indexed += item is not None and item is not Ellipsis
    if ellipses > 1:
        raise ValueError("[index] An index can hold only one ellipsis.")
    if indexed > node.ndim:
        raise ValueError(f"[index] {indexed} indices are too many for shape {node.dims}.")
    if node.ndim + added > MAX_DIMS:
        raise ValueError(f"[index] An array has at most {<int>MAX_DIMS} dimensions.")
    for axis in range(node.ndim):
        s.starts[axis], s.steps[axis], s.lengths[axis] = 0, 1, node.shape[axis]
    axis, s.ndim, s.whole = 0, 0, True
    for item in index if ellipses else (*index, ...):
        if item is None:
            s.shape[s.ndim] = 1
            s.ndim += 1
            continue
        if item is Ellipsis:
            for _ in range(node.ndim - indexed):
                s.shape[s.ndim] = node.shape[axis]
                s.ndim += 1
                axis += 1
            continue
        if type(item) is slice:
            PySlice_GetIndicesEx(item, node.shape[axis], &start, &stop, &step, &length)
            s.shape[s.ndim] = length
            s.ndim += 1
        elif -node.shape[axis] <= item < node.shape[axis]:
            start, length = item, 1
            start += node.shape[axis] * (start < 0)
        else:
            raise IndexError(
                f"[index] {item} is out of range for axis {axis} of shape {node.dims}.")
        s.starts[axis], s.lengths[axis] = start if length else 0, length
        s.steps[axis] = step if length > 1 else 1
        s.whole &= length == node.shape[axis] and s.steps[axis] == 1
        axis += 1
    return 0


cdef inline object window(Selection* s, int ndim):
    return named(
        Window, (to_tuple(s.starts, ndim), to_tuple(s.steps, ndim), to_tuple(s.lengths, ndim)))


cdef Node get_slice(Node node, tuple index, Stream stream):
    cdef Selection s
    parse(node, index, &s)
    if not s.whole:
        node = derive(SLICE, window(&s, node.ndim), node, node.dtype, s.lengths, node.ndim, stream)
    return with_shape(node, s.shape, s.ndim, stream)


cdef Node set_slice(Node node, tuple index, Node value, Stream stream):
    cdef Selection s
    cdef PyObject* inputs[2]
    cdef int extra = 0
    parse(node, index, &s)
    while value.ndim - extra > s.ndim and value.shape[extra] == 1:
        extra += 1
    value = with_shape(cast(value, node.dtype, stream), value.shape + extra, value.ndim - extra,
                       stream)
    value = with_shape(broadcast(value, s.shape, s.ndim, "setitem", stream), s.lengths, node.ndim,
                       stream)
    if s.whole:
        return value
    inputs[0], inputs[1] = <PyObject*>node, <PyObject*>value
    return new_node(SLICE_UPDATE, window(&s, node.ndim), node.dtype, node.shape, node.ndim, inputs,
                    2, stream)
