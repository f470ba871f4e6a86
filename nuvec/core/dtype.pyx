# cython: binding=True
"""Element types, their promotion, and single values in and out of memory."""

cimport cython
from libc.stdint cimport int8_t, int16_t, int32_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy

cdef extern from "prelude_cpp.h" namespace "nuvec":
    float half_to_float(uint16_t bits)
    uint16_t float_to_half(float value)
    uint16_t float_to_bfloat(float value)


@cython.final
cdef class Dtype:
    """The type of an array's elements. `size` is the bytes of one element."""

    def __init__(self):
        raise TypeError("[Dtype] Dtypes cannot be created: use one such as nuvec.float32.")

    def __repr__(self):
        return f"nuvec.{self.name}"

    def __reduce__(self):
        return "bool_" if self.code == BOOL else self.name


cdef list dtypes = []


cdef Dtype define(str name, str kind, int size):
    cdef Dtype dtype = Dtype.__new__(Dtype)
    dtype.code, dtype.name, dtype.kind, dtype.size = <Code>len(dtypes), name, kind, size
    dtypes.append(dtype)
    return dtype


# In the order of `Code`.
bool_ = define("bool", "b", 1)
uint8, uint16, uint32, uint64 = [define(f"uint{8 * n}", "u", n) for n in (1, 2, 4, 8)]
int8, int16, int32, int64 = [define(f"int{8 * n}", "i", n) for n in (1, 2, 4, 8)]
float16 = define("float16", "f", 2)
bfloat16 = define("bfloat16", "f", 2)
float32 = define("float32", "f", 4)
float64 = define("float64", "f", 8)
complex64 = define("complex64", "c", 8)
complex128 = define("complex128", "c", 16)

BY_NAME = {dtype.name: dtype for dtype in dtypes}


cdef Dtype dtype_of(int code):
    return <Dtype>dtypes[code]


cpdef Dtype promote(Dtype a, Dtype b):
    """The dtype in which values of `a` and `b` meet."""
    if a.code > b.code:
        a, b = b, a
    if a.code == FLOAT16 and b.code == BFLOAT16:
        return dtype_of(FLOAT32)
    if UINT8 <= a.code <= UINT64 and INT8 <= b.code <= INT64 and b.size <= a.size:
        return dtype_of(FLOAT32 if a.code == UINT64 else INT16 + a.code - UINT8)
    return b


cpdef Dtype at_least_float(Dtype dtype):
    """`dtype` if it is a float or complex, and float32 otherwise."""
    return dtype if dtype.code >= FLOAT16 else dtype_of(FLOAT32)


cpdef Dtype real_dtype(Dtype dtype):
    """The dtype of the parts of a complex dtype; any other itself."""
    return dtype if dtype.code < COMPLEX64 else dtype_of(FLOAT32 + dtype.code - COMPLEX64)


cdef int encode(object value, Dtype dtype, void* target) except -1:
    """Write a Python number as one element. An integer that does not fit raises."""
    cdef float single
    cdef double complex pair
    if dtype.code == BOOL:
        (<uint8_t*>target)[0] = 1 if value else 0
    elif dtype.code <= INT64:
        encode_integer(value, dtype, target)
    elif dtype.code == FLOAT64:
        (<double*>target)[0] = value
    elif dtype.code == COMPLEX64:
        pair = value
        (<float*>target)[0], (<float*>target)[1] = pair.real, pair.imag
    elif dtype.code == COMPLEX128:
        (<double complex*>target)[0] = value
    else:
        single = <double>value
        if dtype.code == FLOAT32:
            (<float*>target)[0] = single
        else:
            (<uint16_t*>target)[0] = (
                float_to_half(single) if dtype.code == FLOAT16 else float_to_bfloat(single))
    return 0


cdef int encode_integer(object value, Dtype dtype, void* target) except -1:
    cdef int64_t word
    cdef int spare = 64 - 8 * dtype.size
    cdef bint fits = True
    try:
        word = <int64_t><uint64_t>value if dtype.code == UINT64 else <int64_t>value
    except OverflowError:
        fits = False
    if fits and dtype.code <= UINT64:
        fits = (<uint64_t>word << spare) >> spare == <uint64_t>word
    elif fits:
        fits = <int64_t>(<uint64_t>word << spare) >> spare == word
    if not fits:
        raise ValueError(f"[array] The integer {value} does not fit in {dtype.name}.")
    memcpy(target, &word, dtype.size)
    return 0


cdef object decode(const void* source, Dtype dtype):
    cdef uint32_t bits
    cdef float single
    cdef Code code = dtype.code
    if code == FLOAT32:
        return (<float*>source)[0]
    if code == BOOL:
        return (<uint8_t*>source)[0] != 0
    if code == UINT8:
        return (<uint8_t*>source)[0]
    if code == UINT16:
        return (<uint16_t*>source)[0]
    if code == UINT32:
        return (<uint32_t*>source)[0]
    if code == UINT64:
        return (<uint64_t*>source)[0]
    if code == INT8:
        return (<int8_t*>source)[0]
    if code == INT16:
        return (<int16_t*>source)[0]
    if code == INT32:
        return (<int32_t*>source)[0]
    if code == INT64:
        return (<int64_t*>source)[0]
    if code == FLOAT16:
        return half_to_float((<uint16_t*>source)[0])
    if code == BFLOAT16:
        bits = <uint32_t>(<uint16_t*>source)[0] << 16
        memcpy(&single, &bits, 4)
        return single
    if code == FLOAT64:
        return (<double*>source)[0]
    if code == COMPLEX128:
        return complex((<double*>source)[0], (<double*>source)[1])
    return complex((<float*>source)[0], (<float*>source)[1])
