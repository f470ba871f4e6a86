from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from nuvec.core.device cimport Stream
from nuvec.core.dtype cimport Dtype
from nuvec.core.primitive cimport Primitive
from nuvec.core.storage cimport Storage


cdef class Trace:
    cdef readonly bint alive
    cdef public int64_t shape_reads  # how often a result could have come to depend on a shape
    cdef uint64_t serial


cdef class Node:
    cdef readonly Primitive primitive  # None once the node has let go of its inputs
    cdef readonly Dtype dtype
    cdef readonly Stream stream
    cdef readonly Trace trace  # the outermost transform that it depends on
    cdef object site  # (code, instruction) of the user's call, where evaluation may fail
    cdef readonly uint64_t serial  # grows with the time of creation, so inputs have lower ones

    cdef int ndim
    cdef int64_t size
    cdef int64_t* shape
    cdef int64_t* strides  # valid once the scheduler has laid the node out
    cdef int64_t few_dims[8]

    cdef int arity
    cdef PyObject** inputs
    cdef PyObject* few_inputs[3]
    cdef PyObject* next_dying

    cdef int64_t handles  # arrays that point here
    cdef int64_t consumers  # edges from other nodes

    cdef readonly bint evaluated
    cdef Storage storage
    cdef int64_t offset  # bytes
    # A literal has the same `value` everywhere, and needs no storage until a kernel wants a
    # pointer.
    cdef bint literal
    cdef uint64_t value

    # The scheduler's notes, valid during one evaluation.
    cdef uint64_t visited
    cdef uint64_t numbered
    cdef int number
    cdef int group
    cdef int waiting  # edges from nodes of this evaluation
    cdef int fused_uses  # edges from its own group

    cdef inline Node input(self, int position):
        return <Node>self.inputs[position]

    cdef inline bint traced(self) noexcept:
        return self.trace is not None and self.trace.alive

    cdef inline void shape_was_read(self) noexcept:
        if self.trace is not None:
            self.trace.shape_reads += 1

    cdef int connect(self, PyObject** inputs, int arity) except -1
    cdef void detach(self) noexcept
    cdef void show(self, Storage storage, int64_t offset) noexcept


cdef str origin(object site)
cdef Node new_leaf(Dtype dtype, const int64_t* shape, int ndim)
cdef Node new_node(Primitive primitive, Dtype dtype, const int64_t* shape, int ndim,
                   PyObject** inputs, int arity, Stream stream)
cdef uint64_t reserve_serials(uint64_t count) noexcept
cdef object user_site()
