cpdef enum Kind:
    # How the scheduler treats a primitive, and in brackets the parameters that it reads.
    ELEMENTWISE  # a row of the table; inputs broadcast to the node's shape
    REDUCTION  # (axes, strategy)
    KERNEL  # one of the back end's candidates writes new arrays
    HOSTED  # a KERNEL that runs on the CPU where the device has no candidate
    MATMUL  # a KERNEL that may take the element-wise work after it
    GATHER  # (axes): a KERNEL that its readers may replace by a load
    UPDATE  # like KERNEL, but the output starts as input 0, which the kernel does not see
    SCATTER  # an UPDATE that may compute its input 2 itself
    EXCHANGE  # a KERNEL between processes (channel, op, peer); inputs: x, its sequence number
    ASSIGN  # input 0 with input 1 written to a window (starts, steps)
    CONCATENATE  # (axis)
    # Views, which share their input's storage where its layout allows.
    IDENTITY
    RESHAPE
    CONTIGUOUS
    TRANSPOSE  # (axes)
    BROADCAST
    SLICE  # (starts, steps)
    STRIDED  # (strides, offset) over the input in row-major order
    REINTERPRET
    CALL  # its outputs show its first inputs, which are a function of the others
    COMPILED  # (graph, captured)
    CONTROL  # runs the graphs among its parameters, as `schedule/control.pyx` describes
    OUTPUT  # one of the several of its input
    PLACEHOLDER  # (label): an argument of a function that is being traced


cdef class Primitive:
    cdef readonly str name
    cdef readonly int kind  # a Kind, whose conversion for Python would run an import each time
    cdef readonly object params
    cdef readonly bint fallible, unique
    cdef readonly object outputs, vjp, jvp, batch, composed, differentiable, rebuild
    cdef readonly str unexportable
    # Element-wise: its row in the table with that row's number, and one bit per dtype code.
    cdef readonly object table_row
    cdef int code, promotion
    cdef unsigned int accepts


cdef enum Promotion:
    SAME, FLOAT, TEST, LOGICAL, GIVEN
