cdef class Device:
    cdef readonly object type
    cdef readonly int index
    cdef bint is_gpu
    cdef object backend


cdef class Stream:
    cdef readonly Device device
    cdef readonly int index
    cdef bint lacks_float64


cdef object backend_of(Device device)
cdef Stream current_stream()
cpdef Stream to_stream(object place)
