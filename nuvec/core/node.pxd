from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from nuvec.core.device cimport Stream
from nuvec.core.dtype cimport Dtype
from nuvec.core.primitive cimport Primitive
from nuvec.core.storage cimport Storage


cdef class Trace:
    cdef readonly bint alive
    cdef public int64_t shape_reads  # how often a result could have come to depend on a shape
    cdef readonly uint64_t serial
    cdef PyObject* retained  # the first of the evaluated nodes that keep their inputs for it


cdef class Node:
    cdef readonly Primitive primitive  # None once the node has let go of its inputs
    cdef readonly object params
    cdef readonly Dtype dtype
    cdef readonly Stream stream
    cdef readonly Trace trace  # the outermost transform that it depends on
    cdef object site  # of the user's call: its code, its instruction, and whether this derives it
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
    cdef PyObject* next_retained
    cdef PyObject** retained_by  # what points here in its trace's list, or NULL

    # An operation with several outputs has no value itself. Each output is a node with it as the
    # only input, and it does not keep them alive.
    cdef readonly list likes  # per output a node with its dtype, shape and stream; or None
    cdef PyObject** outputs  # NULL for one that has died, or has let go of this node
    cdef readonly int position  # of an output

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
    cdef int number  # among the values of the group that is being emitted
    cdef int reads  # by those of that group's nodes that will not be needed again
    cdef int group  # the index of an open one, or a `Deferral`
    cdef bint pinned  # whether something needs its value in memory
    cdef bint fusable  # whether work that fuses reads it, perhaps through reshapes
    cdef short loads, steps  # of a deferred node: the buffers and the nodes that make its value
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
    cdef void let_go(self) noexcept
    cdef int expect(self, list likes) except -1
    cdef Node output(self, int position)
    cdef Node awaited(self, int position)
    cdef int imitate(self, Node other, PyObject** inputs, int arity) except -1


cdef str origin(object site)
cdef Node new_leaf(Dtype dtype, const int64_t* shape, int ndim)
cdef Node leaf_like(Node other)
cdef Node new_node(Primitive primitive, object params, Dtype dtype, const int64_t* shape, int ndim,
                   PyObject** inputs, int arity, Stream stream)
cdef Node new_operation(Primitive primitive, object params, list likes, PyObject** inputs,
                        int arity, Stream stream)
cdef uint64_t reserve_serials(uint64_t count) noexcept
cdef object user_site()
cpdef bint is_watching() noexcept
cdef object named(object kind, tuple values)
