from libc.stdint cimport int64_t, uint64_t

cdef enum Code:
    BOOL, UINT8, UINT16, UINT32, UINT64, INT8, INT16, INT32, INT64
    FLOAT16, BFLOAT16, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128


cdef class Dtype:
    cdef Code code
    cdef readonly int size
    cdef readonly str name
    cdef readonly str kind


cdef Dtype dtype_of(int code)
cpdef Dtype promote(Dtype a, Dtype b)
cpdef Dtype at_least_float(Dtype dtype)
cpdef Dtype real_dtype(Dtype dtype)
cdef int encode(object value, Dtype dtype, void* target) except -1
cdef object decode(const void* source, Dtype dtype)
