# Strided index math. Strides count elements and may be zero or negative. The stride of an axis of
# length 1 means nothing.
from libc.stdint cimport int64_t

cdef enum:
    MAX_DIMS = 32

cdef tuple to_tuple(const int64_t* values, int count)
cdef int from_sequence(object values, int64_t* target, str operation) except -1
cdef int64_t checked_size(const int64_t* shape, int ndim, int item_size) except -1
cdef void row_major(const int64_t* shape, int ndim, int64_t* strides) noexcept
cdef bint is_row_major(const int64_t* shape, const int64_t* strides, int ndim) noexcept
cdef bint is_dense(const int64_t* shape, const int64_t* strides, int ndim) noexcept
cdef bint same_strides(const int64_t* shape, const int64_t* a, const int64_t* b, int ndim) noexcept
cdef bint broadcast_into(int64_t* shape, int* ndim, const int64_t* other, int other_ndim) noexcept
cdef bint reshaped_strides(const int64_t* shape, const int64_t* strides, int ndim,
                           const int64_t* new_shape, int64_t* new_strides, int new_ndim) noexcept


cdef inline bint equal_dims(const int64_t* a, int a_ndim, const int64_t* b, int b_ndim) noexcept:
    cdef int axis
    if a_ndim != b_ndim:
        return False
    for axis in range(a_ndim):
        if a[axis] != b[axis]:
            return False
    return True
