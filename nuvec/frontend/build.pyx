"""The nodes that operators build: promotion, broadcasting and the checks made at the call.

An operand is a node or a Python number. A number is weak: it takes the other operand's dtype where
that is of its kind or above.
"""

from cpython.ref cimport PyObject
from libc.math cimport INFINITY
from libc.stdint cimport INT32_MAX, INT32_MIN, INT64_MAX
from libc.string cimport memcpy

from nuvec.core cimport layout
from nuvec.core.dtype cimport Code, at_least_float, dtype_of, encode, promote
from nuvec.core.layout cimport MAX_DIMS, to_tuple
from nuvec.core.node cimport named, new_leaf, new_node
from nuvec.core.primitive cimport Promotion
from nuvec.core.storage cimport Storage
from nuvec.runtime.backend cimport host_backend

from nuvec.core import builtin
from nuvec.core.dtype import BY_NAME

cdef Primitive AS_TYPE = builtin.ELEMENTWISE["AsType"], SELECT = builtin.ELEMENTWISE["Select"]
cdef Primitive FULL = builtin.ELEMENTWISE["Full"], MATMUL = builtin.MATMUL
cdef Primitive POWER = builtin.ELEMENTWISE["Power"], SQUARE = builtin.ELEMENTWISE["Square"]
cdef Primitive MULTIPLY = builtin.ELEMENTWISE["Multiply"]
cdef Primitive RESHAPE = builtin.RESHAPE, BROADCAST = builtin.BROADCAST
cdef Primitive TRANSPOSE = builtin.TRANSPOSE
cdef object ToShape = builtin.ToShape, Permutation = builtin.Permutation, SWAP = Permutation((1, 0))
cdef list CASTS = [builtin.ToDtype(dtype_of(<Code>code)) for code in range(len(BY_NAME))]


class NotDefined(ValueError, RuntimeError):
    """An operation lacks a dtype. MLX raises one or the other, depending on the operation."""


cdef Dtype scalar_dtype(object value, Dtype beside):
    """The dtype of a Python number: on its own if `beside` is None."""
    cdef Code other = Code.BOOL if beside is None else beside.code
    if isinstance(value, float):
        return beside if other >= Code.FLOAT16 else dtype_of(Code.FLOAT32)
    if isinstance(value, complex):
        return dtype_of(max(other, Code.COMPLEX64))
    if other != Code.BOOL:
        return beside
    if isinstance(value, bool):
        return dtype_of(Code.BOOL)
    if INT32_MIN <= value <= INT32_MAX:
        return dtype_of(Code.INT32)
    return dtype_of(Code.INT64 if value <= INT64_MAX else Code.UINT64)


cdef Node literal(object value, Dtype dtype):
    cdef Node node = new_leaf(dtype, NULL, 0)
    cdef Storage storage
    if dtype.size <= 8:
        encode(value, dtype, &node.value)
        node.literal = node.evaluated = True
    else:
        # Too wide for a kernel's parameters, so it is an ordinary array.
        storage = Storage.__new__(Storage)
        storage.host, storage.nbytes = host_backend().allocate(dtype.size, True), dtype.size
        encode(value, dtype, storage.host.block.address)
        node.show(storage, 0)
    return node


cdef Node derive(Primitive primitive, object params, Node source, Dtype dtype,
                 const int64_t* shape, int ndim, Stream stream):
    cdef PyObject* only = <PyObject*>source
    return new_node(primitive, params, dtype, shape, ndim, &only, 1, stream)


cdef Node shaped(Primitive primitive, Node source, const int64_t* shape, int ndim, Stream stream):
    params = named(ToShape, (to_tuple(shape, ndim),))
    return derive(primitive, params, source, source.dtype, shape, ndim, stream)


cdef Node cast(Node node, Dtype dtype, Stream stream):
    if node.dtype is dtype:
        return node
    return derive(AS_TYPE, CASTS[<int>dtype.code], node, dtype, node.shape, node.ndim, stream)


cdef inline Node operand(object value, Dtype dtype, Stream stream):
    return cast(<Node>value, dtype, stream) if type(value) is Node else literal(value, dtype)


cdef Dtype common_dtype(object x, object y):
    cdef Dtype known
    if type(x) is not Node:
        x, y = y, x
    known = (<Node>x).dtype if type(x) is Node else scalar_dtype(x, None)
    if type(y) is Node:
        return promote(known, (<Node>y).dtype)
    return promote(known, scalar_dtype(y, known if type(x) is Node else None))


cdef Dtype working_dtype(Primitive primitive, Dtype dtype):
    if primitive.promotion == Promotion.FLOAT:
        dtype = at_least_float(dtype)
    elif primitive.promotion == Promotion.LOGICAL:
        dtype = dtype_of(Code.BOOL)
    if not primitive.accepts >> <int>dtype.code & 1:
        raise NotDefined(f"[{primitive.table_row.function}] Not defined for {dtype.name} arrays.")
    return dtype


cdef Node elementwise(Primitive primitive, Dtype dtype, PyObject** inputs, int arity,
                      Stream stream):
    cdef int64_t shape[MAX_DIMS]
    cdef int ndim = 0, i
    for i in range(arity):
        if not layout.broadcast_into(shape, &ndim, (<Node>inputs[i]).shape, (<Node>inputs[i]).ndim):
            shapes = " and ".join([str((<Node>inputs[i]).dims) for i in range(arity)])
            raise ValueError(
                f"[{primitive.table_row.function}] Shapes {shapes} cannot be broadcast together.")
    if primitive.promotion == Promotion.TEST:
        dtype = dtype_of(Code.BOOL)
    return new_node(primitive, (), dtype, shape, ndim, inputs, arity, stream)


cdef Node unary(Primitive primitive, Node node, Stream stream):
    node = cast(node, working_dtype(primitive, node.dtype), stream)
    return derive(primitive, (), node, node.dtype, node.shape, node.ndim, stream)


cdef inline bint is_lost(object value, Node rounded) except -1:
    """Whether a Python number has overflowed or vanished as a 16-bit float."""
    if type(value) is Node:
        return False
    cdef int size = rounded.value & 0x7fff
    cdef int infinite = 0x7c00 if rounded.dtype.code == Code.FLOAT16 else 0x7f80
    return (size == 0 or size == infinite) and 0 < abs(value) < INFINITY


cdef Node small_power(Node a, bint cubed, Stream stream):
    """A square or a cube by multiplying, which takes a fraction of the time of any other power."""
    cdef bint is_16_bit = Code.FLOAT16 <= a.dtype.code <= Code.BFLOAT16
    cdef Node base = cast(a, dtype_of(Code.FLOAT32), stream) if is_16_bit and cubed else a
    cdef Node square = unary(SQUARE, base, stream)
    return cast(binary(MULTIPLY, square, base, stream), a.dtype, stream) if cubed else square


cdef Node binary(Primitive primitive, object x, object y, Stream stream):
    cdef Dtype dtype = working_dtype(primitive, common_dtype(x, y))
    cdef Node a = operand(x, dtype, stream), b = operand(y, dtype, stream)
    cdef PyObject* inputs[2]
    if primitive is POWER and type(y) in (int, float) and y in (2, 3):
        return small_power(a, y == 3, stream)
    if Code.FLOAT16 <= dtype.code <= Code.BFLOAT16 and (is_lost(x, a) or is_lost(y, b)):
        a = binary(primitive, operand(x, dtype_of(Code.FLOAT32), stream),
                   operand(y, dtype_of(Code.FLOAT32), stream), stream)
        return a if primitive.promotion == Promotion.TEST else cast(a, dtype, stream)
    inputs[0], inputs[1] = <PyObject*>a, <PyObject*>b
    return elementwise(primitive, dtype, inputs, 2, stream)


cdef Node select(Node condition, object x, object y, Stream stream):
    cdef Dtype dtype = common_dtype(x, y)
    cdef Node mask = cast(condition, dtype_of(Code.BOOL), stream)
    cdef Node a = operand(x, dtype, stream), b = operand(y, dtype, stream)
    cdef PyObject* inputs[3]
    inputs[0], inputs[1], inputs[2] = <PyObject*>mask, <PyObject*>a, <PyObject*>b
    return elementwise(SELECT, dtype, inputs, 3, stream)


cdef Node matmul(Node a, Node b, Stream stream):
    cdef Dtype dtype = promote(a.dtype, b.dtype)
    cdef int64_t shape[MAX_DIMS]
    cdef int64_t as_matrix[2]
    cdef PyObject* inputs[2]
    cdef int ndim = 0
    cdef Node left = a, right = b, result
    if a.ndim == 0 or b.ndim == 0:
        raise ValueError(f"[matmul] Shapes {a.dims} and {b.dims}: each needs at least one axis.")
    if dtype.code < Code.FLOAT16:
        raise ValueError(f"[matmul] Needs a float or complex operand, not {a.dtype.name} and "
                         f"{b.dtype.name}.")
    if a.ndim == 1:
        as_matrix[0], as_matrix[1] = 1, a.shape[0]
        left = with_shape(a, as_matrix, 2, stream)
    if b.ndim == 1:
        as_matrix[0], as_matrix[1] = b.shape[0], 1
        right = with_shape(b, as_matrix, 2, stream)
    cdef int64_t inner = left.shape[left.ndim - 1]
    if inner != right.shape[right.ndim - 2]:
        raise ValueError(f"[matmul] Shapes {a.dims} and {b.dims} do not match: {inner} columns "
                         f"against {right.shape[right.ndim - 2]} rows.")
    layout.broadcast_into(shape, &ndim, left.shape, left.ndim - 2)
    if not layout.broadcast_into(shape, &ndim, right.shape, right.ndim - 2):
        raise ValueError(f"[matmul] The batch axes of shapes {a.dims} and {b.dims} cannot be "
                         "broadcast together.")
    shape[ndim], shape[ndim + 1] = left.shape[left.ndim - 2], right.shape[right.ndim - 1]
    if inner == 0 or a.ndim == 1 or b.ndim == 1:
        a.shape_was_read()
        b.shape_was_read()
    if inner == 0:
        result = shaped(FULL, literal(0, dtype), shape, ndim + 2, stream)
    else:
        left, right = cast(left, dtype, stream), cast(right, dtype, stream)
        inputs[0], inputs[1] = <PyObject*>left, <PyObject*>right
        result = new_node(MATMUL, (), dtype, shape, ndim + 2, inputs, 2, stream)
    if a.ndim == 1:
        shape[ndim] = shape[ndim + 1]
    return with_shape(result, shape, ndim + (a.ndim > 1) + (b.ndim > 1), stream)


cdef Node with_shape(Node node, const int64_t* shape, int ndim, Stream stream):
    """A reshape to a shape that is known to have the same size."""
    if layout.equal_dims(node.shape, node.ndim, shape, ndim):
        return node
    return shaped(RESHAPE, node, shape, ndim, stream)


cdef Node reshape(Node node, object wanted, Stream stream):
    cdef int64_t shape[MAX_DIMS]
    cdef int ndim = layout.from_sequence(wanted, shape, "reshape"), free = -1, axis
    for axis in range(ndim):
        if shape[axis] == -1:
            if free >= 0:
                raise ValueError(f"[reshape] The shape {wanted} has more than one -1.")
            free, shape[axis] = axis, 1
    cdef int64_t size = layout.checked_size(shape, ndim, 1)
    if free >= 0 and size:
        shape[free] = node.size // size
        size *= shape[free]
    elif free >= 0:
        raise ValueError(f"[reshape] The -1 in shape {wanted} could be any length.")
    if size != node.size:
        raise ValueError(f"[reshape] The {node.size} elements of shape {node.dims} do not fill "
                         f"shape {wanted}.")
    return with_shape(node, shape, ndim, stream)


cdef Node transpose(Node node, object wanted, Stream stream):
    """The axes in the order `wanted`, or reversed for None."""
    cdef int64_t axes[MAX_DIMS]
    cdef int64_t shape[MAX_DIMS]
    cdef int64_t seen = 0
    cdef int axis, ndim = node.ndim
    cdef bint moved = False
    if wanted is None and ndim == 2:
        shape[0], shape[1] = node.shape[1], node.shape[0]
        return derive(TRANSPOSE, SWAP, node, node.dtype, shape, 2, stream)
    if wanted is None:
        for axis in range(ndim):
            axes[axis] = ndim - 1 - axis
    elif layout.from_sequence(wanted, axes, "transpose") != ndim:
        raise ValueError(f"[transpose] The axes {wanted} do not fit shape {node.dims}: name every "
                         "axis, or exchange two with swapaxes.")
    for axis in range(ndim):
        if not -ndim <= axes[axis] < ndim:
            raise IndexError(
                f"[transpose] Axis {axes[axis]} is out of range for shape {node.dims}.")
        axes[axis] += ndim * (axes[axis] < 0)
        if seen >> axes[axis] & 1:
            raise ValueError(f"[transpose] The axes {wanted} name one axis twice.")
        seen |= <int64_t>1 << axes[axis]
        shape[axis] = node.shape[axes[axis]]
        moved |= axes[axis] != axis
    if not moved:
        return node
    return derive(TRANSPOSE, named(Permutation, (to_tuple(axes, ndim),)), node, node.dtype, shape,
                  ndim, stream)


cdef Node broadcast(Node node, const int64_t* shape, int ndim, str operation, Stream stream):
    cdef int64_t joint[MAX_DIMS]
    cdef int joint_ndim = ndim
    if layout.equal_dims(node.shape, node.ndim, shape, ndim):
        return node
    memcpy(joint, shape, ndim * sizeof(int64_t))
    if not (layout.broadcast_into(joint, &joint_ndim, node.shape, node.ndim)
            and layout.equal_dims(joint, joint_ndim, shape, ndim)):
        raise ValueError(
            f"[{operation}] Shape {node.dims} cannot be broadcast to {to_tuple(shape, ndim)}.")
    return shaped(BROADCAST, node, shape, ndim, stream)
