"""Strided index math on C arrays."""

from cpython.number cimport PyIndex_Check, PyNumber_Index
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM


cdef tuple to_tuple(const int64_t* values, int count):
    cdef tuple result = PyTuple_New(count)
    cdef object item
    cdef int i
    for i in range(count):
        item = values[i]
        Py_INCREF(item)
        PyTuple_SET_ITEM(result, i, item)
    return result


cdef int from_sequence(object values, int64_t* target, str operation) except -1:
    """Read an integer or a sequence of integers into `target`, and return how many there are."""
    cdef int count = 0
    if not isinstance(values, (tuple, list)):
        try:
            values = tuple(values)
        except TypeError:
            values = (values,)
    for value in values:
        if count == MAX_DIMS:
            raise ValueError(f"[{operation}] An array has at most {<int>MAX_DIMS} dimensions.")
        if not PyIndex_Check(value):
            raise TypeError(f"[{operation}] Expected integers, not {type(value).__name__}.")
        target[count] = PyNumber_Index(value)
        count += 1
    return count


cdef int64_t checked_size(const int64_t* shape, int ndim, int item_size) except -1:
    cdef int64_t size = 1
    # Axes of length 0 count as 1, since strides are products of the other lengths too.
    cdef double extent = item_size
    cdef int axis
    for axis in range(ndim):
        if shape[axis] < 0:
            raise ValueError(f"[array] The shape {to_tuple(shape, ndim)} has a negative length.")
        size *= shape[axis]
        extent *= max(shape[axis], 1)
    if extent >= 2.0 ** 62:
        raise OverflowError(f"[array] The size of shape {to_tuple(shape, ndim)} overflows.")
    return size


cdef void row_major(const int64_t* shape, int ndim, int64_t* strides) noexcept:
    cdef int64_t step = 1
    cdef int axis
    for axis in range(ndim - 1, -1, -1):
        strides[axis] = step
        step *= max(shape[axis], 1)


cdef bint is_row_major(const int64_t* shape, const int64_t* strides, int ndim) noexcept:
    cdef int64_t step = 1
    cdef int axis
    for axis in range(ndim - 1, -1, -1):
        if shape[axis] != 1 and strides[axis] != step:
            return False
        step *= max(shape[axis], 1)
    return True


cdef bint is_dense(const int64_t* shape, const int64_t* strides, int ndim) noexcept:
    """Whether the layout is row-major under some order of its axes."""
    cdef int64_t step = 1
    cdef int axis, _, long_axes = 0
    for axis in range(ndim):
        long_axes += shape[axis] != 1
    for _ in range(long_axes):
        for axis in range(ndim):
            if shape[axis] > 1 and strides[axis] == step:
                step *= shape[axis]
                break
        else:
            return False
    return True


cdef bint same_strides(const int64_t* shape, const int64_t* a, const int64_t* b, int ndim) noexcept:
    cdef int axis
    for axis in range(ndim):
        if shape[axis] != 1 and a[axis] != b[axis]:
            return False
    return True


cdef bint broadcast_into(int64_t* shape, int* ndim, const int64_t* other, int other_ndim) noexcept:
    """Widen `shape` to its broadcast with `other`, or return False where they conflict."""
    cdef int axis, shift = other_ndim - ndim[0]
    if shift > 0:
        for axis in range(other_ndim - 1, -1, -1):
            shape[axis] = shape[axis - shift] if axis >= shift else 1
        ndim[0] = other_ndim
    shape += ndim[0] - other_ndim
    for axis in range(other_ndim):
        if shape[axis] == 1:
            shape[axis] = other[axis]
        elif other[axis] != 1 and other[axis] != shape[axis]:
            return False
    return True


cdef bint reshaped_strides(const int64_t* shape, const int64_t* strides, int ndim,
                           const int64_t* new_shape, int64_t* new_strides, int new_ndim) noexcept:
    """Find strides that show the same non-empty memory in `new_shape`, if there are any."""
    # From the last axis on, `left` elements remain of a run whose next stride is `step`.
    cdef int64_t left = 1, step = 1
    cdef int axis = ndim - 1, new_axis
    for new_axis in range(new_ndim - 1, -1, -1):
        while left % new_shape[new_axis]:
            if shape[axis] != 1:
                if left == 1:
                    step = strides[axis]
                elif strides[axis] != step * left:
                    return False
                left *= shape[axis]
            axis -= 1
        new_strides[new_axis] = step
        step *= new_shape[new_axis]
        left //= new_shape[new_axis]
    return True
