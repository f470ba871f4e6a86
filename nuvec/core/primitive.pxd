cpdef enum Kind:
    ELEMENTWISE  # a row of the table; inputs broadcast to the node's shape
    REDUCTION  # params: (operation, axes)
    KERNEL  # a back end lowers it by name, to a new row-major array
    HOSTED  # a KERNEL that a library runs on the CPU, and that can fail for its values
    UPDATE  # like KERNEL, but the output starts as input 0, which the kernel does not see
    EXCHANGE  # a KERNEL between processes; params: (channel, operation, peer); inputs: x, its turn
    ASSIGN  # input 0 with input 1 written to the window (starts, steps)
    CONCATENATE  # params: (axis,)
    # Views, which share their input's storage where its layout allows.
    IDENTITY
    RESHAPE
    CONTIGUOUS
    TRANSPOSE  # params: the axes
    BROADCAST
    SLICE  # params: (starts, steps)
    STRIDED  # params: (strides, offset) in its own elements, over a row-major input
    REINTERPRET
    # An operation with several outputs is a producer and one projection per output.
    COMPILED  # params: (recording,); becomes a BUNDLE when it is evaluated
    BUNDLE  # its inputs are its outputs
    PROJECTION  # params: (position,)
    PLACEHOLDER  # an argument of a function that `compile` is tracing


cdef class Primitive:
    cdef readonly str name
    cdef readonly Kind kind
    cdef readonly tuple params
    cdef bint fallible  # whether its inputs' values can make it fail
    cdef Py_hash_t digest  # of the name and params, or 0 until a signature needs it
    cdef int code  # element-wise: the row in the table
    cdef object table_row
    cdef int promotion
    cdef unsigned int accepts  # element-wise: one bit per dtype code


cdef enum Promotion:
    SAME, FLOAT, TEST, LOGICAL, GIVEN
