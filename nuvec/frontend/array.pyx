# cython: binding=True
"""The array: a mutable handle on an immutable node."""

cimport cython
from cpython.object cimport PyObject, PyObject_SetItem, PyTypeObject
from cpython.ref cimport Py_XDECREF
from cpython.type cimport PyType_Modified

from nuvec.core.device cimport current_stream, to_stream
from nuvec.core.dtype cimport Code, dtype_of, real_dtype
from nuvec.core.layout cimport to_tuple
from nuvec.core.primitive cimport Primitive
from nuvec.frontend cimport build, exchange, slicing

import sys

import numpy as np

from nuvec.core.builtin import ELEMENTWISE
from nuvec.frontend import dlpack, printing

# What the array needs from the layers above, which fill this in: "stack", "getitem", "setitem",
# "foreign", "bytes" and "restore".
hooks = {}

cdef dict P = ELEMENTWISE
cdef Primitive ADD = P["Add"], SUBTRACT = P["Subtract"], MULTIPLY = P["Multiply"]
cdef Primitive DIVIDE = P["Divide"]


cdef array wrap(Node node):
    cdef array handle = array.__new__(array)
    handle.point_at(node)
    return handle


cdef bint holds_arrays(object value, int depth) except -1:
    if depth > 32:
        return False
    for item in value:
        if isinstance(item, array) or (
                isinstance(item, (list, tuple)) and holds_arrays(item, depth + 1)):
            return True
    return False


cdef Node to_node(object value, Dtype dtype):
    """`value` as a node, in `dtype` unless that is None."""
    cdef Node node
    if isinstance(value, (list, tuple)):
        node = exchange.from_plain_lists(value, dtype)
        if node is not None:
            return node
        if holds_arrays(value, 0):
            value = hooks["stack"]([wrap(to_node(item, dtype)) for item in value])
    elif not isinstance(value, (array, float, int, np.ndarray)):
        if hasattr(value, "__mlx_array__"):
            value = value.__mlx_array__()
        elif hasattr(value, "__dlpack__"):
            value = hooks["foreign"](value, dtype)
    if not isinstance(value, array):
        return exchange.from_data(value, dtype)
    node = (<array>value).node
    return node if dtype is None else build.cast(node, dtype, current_stream())


cdef bint is_foreign(object value) except -1:
    """Whether to convert it. An array with a namespace of its own gets its turn instead."""
    return hasattr(value, "__mlx_array__") or (
        hasattr(value, "__dlpack__") and not hasattr(value, "__array_namespace__"))


cdef object operand(object value, object other, str operation):
    """A node or a Python number. NumPy's values are weak beside an array, as numbers are."""
    cdef Dtype beside
    if isinstance(value, array):
        return (<array>value).node
    if isinstance(value, (float, int, complex)):
        return value
    if isinstance(value, (np.number, np.bool_)):
        return value.item()
    if not isinstance(value, np.ndarray):
        if is_foreign(value):
            return to_node(value, None)
        raise ValueError(
            f"[{operation}] Expected an array or a number, not {type(value).__name__}.")
    if isinstance(other, array):
        beside = (<array>other).node.dtype
        if value.dtype.kind in "biuf" and beside.code >= Code.FLOAT16:
            return exchange.from_data(value, beside)
    return exchange.from_data(value, None)


cdef inline bint is_operand(object value) except -1:
    return isinstance(value, (array, float, int, complex)) or isinstance(
        value, (np.ndarray, np.number, np.bool_)) or is_foreign(value)


cdef object combine(Primitive primitive, object x, object y):
    cdef str name = None
    if not (is_operand(x) and is_operand(y)):
        other = y if isinstance(x, array) else x
        # Another library's array type gets its turn; Python's own containers never make sense.
        if other is not None and not isinstance(other, (str, bytes, list, tuple, dict)):
            return NotImplemented
        name = primitive.table_row.function
    return wrap(build.binary(primitive, operand(x, y, name), operand(y, x, name), current_stream()))


cdef object update(array handle, object result):
    if result is NotImplemented:
        return result
    handle.point_at((<array>result).node)
    return handle


cdef object matmul_of(object x, object y):
    if not (is_operand(x) and is_operand(y)):
        return NotImplemented
    return wrap(build.matmul(to_node(x, None), to_node(y, None), current_stream()))


cdef inline int check_self(object given) except -1:
    """Cython does not, in a call such as `array.item(3)`."""
    if not isinstance(given, array):
        raise TypeError(f"[array] This method needs an array, not {type(given).__name__}.")
    return 0


cdef object single(array handle, str operation):
    if handle.node.size != 1:
        raise ValueError(f"[{operation}] Needs one element, but the shape is {handle.node.dims}.")
    return exchange.to_python(handle.node, False)


@cython.no_gc
@cython.freelist(64)
cdef class array:
    """An n-dimensional array, computed when its values are needed.

    `array(val, dtype=None)` copies a number, nested lists or a NumPy array. Python integers become
    int32 where they fit, and floats float32, as does NumPy's float64. It also takes a PyTorch
    tensor, or another library's array that offers DLPack.

    Operators, broadcasting and indexing are NumPy's. Assigning to an element changes this array
    only, never one that it was sliced from. A method such as `sum` is the function of that name,
    with the array as its first argument. `item`, `tolist`, `print` and `np.array` evaluate.

    >>> a = mx.array([[1, 2], [3, 4]])
    >>> a[0, 1] = 9
    >>> a[:, 1] * 0.5
    array([4.5, 2], dtype=float32)
    >>> a[a > 3].tolist()
    [9, 4]
    """

    def __init__(self, val, Dtype dtype=None):
        self.point_at(to_node(val, dtype))

    def __cinit__(self):
        self.point_at(UNSET)

    def __dealloc__(self):
        self.node.handles -= 1

    cdef void point_at(self, Node node) noexcept:
        node.handles += 1
        if self.node is not None:
            self.node.handles -= 1
        self.node = node

    @property
    def shape(self):
        """The length of each axis."""
        self.node.shape_was_read()
        return to_tuple(self.node.shape, self.node.ndim)

    @property
    def ndim(self):
        """The number of axes."""
        return self.node.ndim

    @property
    def size(self):
        """The number of elements."""
        self.node.shape_was_read()
        return self.node.size

    @property
    def dtype(self):
        """The type of the elements."""
        return self.node.dtype

    @property
    def itemsize(self):
        """The bytes of one element."""
        return self.node.dtype.size

    @property
    def nbytes(self):
        """The bytes of all elements."""
        self.node.shape_was_read()
        return self.node.size * self.node.dtype.size

    @property
    def T(self):
        """The array with its axes reversed."""
        return wrap(build.transpose(self.node, None, current_stream()))

    def astype(self, Dtype dtype not None, stream=None):
        """The values converted to `dtype`."""
        check_self(self)
        return wrap(build.cast(self.node, dtype, to_stream(stream)))

    def reshape(self, *shape, stream=None):
        """The same elements in another shape, given as integers or as one sequence."""
        check_self(self)
        self.node.shape_was_read()
        return wrap(build.reshape(self.node, shape[0] if len(shape) == 1 else shape,
                                  to_stream(stream)))

    def transpose(self, *axes, stream=None):
        """The axes in the order given, or reversed if none is."""
        check_self(self)
        return wrap(build.transpose(self.node, axes[0] if len(axes) == 1 else axes or None,
                                    to_stream(stream)))

    def item(self):
        """The only element, as a Python number."""
        check_self(self)
        return single(self, "item")

    def tolist(self):
        """The values as nested lists, or as a number for a 0-d array."""
        check_self(self)
        return exchange.to_python(self.node, True)

    def __bool__(self):
        return bool(single(self, "bool"))

    def __int__(self):
        return int(single(self, "int"))

    def __float__(self):
        return float(single(self, "float"))

    def __complex__(self):
        check_self(self)
        return complex(single(self, "complex"))

    def __index__(self):
        if self.node.ndim or not Code.UINT8 <= self.node.dtype.code <= Code.INT64:
            raise TypeError(f"[index] An array of {self.node.dtype.name} with shape "
                            f"{self.node.dims} is not an integer.")
        return single(self, "index")

    def __len__(self):
        if self.node.ndim == 0:
            raise TypeError("[len] A 0-d array has no length.")
        self.node.shape_was_read()
        return self.node.shape[0]

    def __iter__(self):
        return ArrayIterator(self)

    def __hash__(self):
        return <size_t><PyObject*>self >> 4

    def __repr__(self):
        shown = self
        if self.node.dtype.code == Code.BFLOAT16:
            shown = self.astype(dtype_of(Code.FLOAT32))
        return printing.text(np.asarray(shown), self.node.dtype.name)

    def __format__(self, spec):
        check_self(self)
        return format(single(self, "format"), spec) if spec or not self.node.ndim else repr(self)

    def __copy__(self):
        check_self(self)
        return wrap(self.node)

    def __deepcopy__(self, memo):
        check_self(self)
        return wrap(self.node)

    def __bytes__(self):
        check_self(self)
        return hooks["bytes"](self)

    def __reduce__(self):
        check_self(self)
        return array, (0,), (self.node.dtype.name, self.node.dims, bytes(self))

    def __setstate__(self, state):
        check_self(self)
        update(self, hooks["restore"](state))

    def __array_namespace__(self, api_version=None):
        if api_version is not None:
            raise ValueError("[array] nuvec itself follows MLX, and no edition of the standard: "
                             "use nuvec.array_api.")
        return sys.modules["nuvec"]

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        check_self(self)
        return dlpack.lend(self.node, stream, max_version, dl_device, copy)

    def __dlpack_device__(self):
        check_self(self)
        return dlpack.device_of(self.node)

    def __getbuffer__(self, Py_buffer* view, int flags):
        exchange.export(self.node, view, flags)
        view.obj = self

    def __releasebuffer__(self, Py_buffer* view):
        Py_XDECREF(<PyObject*>view.internal)

    @property
    def __array_priority__(self):
        # NumPy's scalars leave an operator to this side. Its arrays do so only under a transform,
        # where converting this one would lose the derivative.
        return 1.0 if self.node.traced() else -1.0

    def __array__(self, dtype=None, copy=None):
        # NumPy comes here after it has swallowed an error of the buffer protocol: let it show.
        return np.array(memoryview(self), dtype=dtype, copy=bool(copy) or dtype is not None)

    def __getitem__(self, index):
        cdef tuple items = index if type(index) is tuple else (index,)
        self.node.shape_was_read()
        if slicing.is_basic(items):
            return wrap(slicing.get_slice(self.node, items, current_stream()))
        return hooks["getitem"](self, items)

    def __setitem__(self, index, value):
        cdef tuple items = index if type(index) is tuple else (index,)
        cdef Node node = to_node(value, self.node.dtype)
        self.node.shape_was_read()
        if slicing.is_basic(items):
            self.point_at(slicing.set_slice(self.node, items, node, current_stream()))
        else:
            update(self, hooks["setitem"](self, items, wrap(node)))

    def __neg__(self):
        if self.node.dtype.code == Code.BOOL:
            raise ValueError("[negative] Not defined for bool arrays: use ~ or logical_not.")
        return wrap(build.unary(P["Negative"], self.node, current_stream()))

    def __pos__(self):
        return wrap(self.node)

    def __abs__(self):
        cdef Node node = build.unary(P["Abs"], self.node, current_stream())
        return wrap(build.cast(node, real_dtype(node.dtype), current_stream()))

    def __invert__(self):
        return wrap(build.unary(P["BitwiseInvert"], self.node, current_stream()))

    def __eq__(self, other):
        return combine(P["Equal"], self, other) if is_operand(other) else NotImplemented

    def __ne__(self, other):
        return combine(P["NotEqual"], self, other) if is_operand(other) else NotImplemented

    def __lt__(self, other):
        return combine(P["Less"], self, other)

    def __le__(self, other):
        return combine(P["LessEqual"], self, other)

    def __gt__(self, other):
        return combine(P["Greater"], self, other)

    def __ge__(self, other):
        return combine(P["GreaterEqual"], self, other)

    def __add__(self, other):
        return combine(ADD, self, other)

    def __radd__(self, other):
        return combine(ADD, other, self)

    def __iadd__(self, other):
        return update(self, combine(ADD, self, other))

    def __sub__(self, other):
        return combine(SUBTRACT, self, other)

    def __rsub__(self, other):
        return combine(SUBTRACT, other, self)

    def __isub__(self, other):
        return update(self, combine(SUBTRACT, self, other))

    def __mul__(self, other):
        return combine(MULTIPLY, self, other)

    def __rmul__(self, other):
        return combine(MULTIPLY, other, self)

    def __imul__(self, other):
        return update(self, combine(MULTIPLY, self, other))

    def __truediv__(self, other):
        return combine(DIVIDE, self, other)

    def __rtruediv__(self, other):
        return combine(DIVIDE, other, self)

    def __itruediv__(self, other):
        return update(self, combine(DIVIDE, self, other))

    def __floordiv__(self, other):
        return combine(P["FloorDivide"], self, other)

    def __rfloordiv__(self, other):
        return combine(P["FloorDivide"], other, self)

    def __ifloordiv__(self, other):
        return update(self, combine(P["FloorDivide"], self, other))

    def __mod__(self, other):
        return combine(P["Remainder"], self, other)

    def __rmod__(self, other):
        return combine(P["Remainder"], other, self)

    def __imod__(self, other):
        return update(self, combine(P["Remainder"], self, other))

    def __and__(self, other):
        return combine(P["BitwiseAnd"], self, other)

    def __rand__(self, other):
        return combine(P["BitwiseAnd"], other, self)

    def __iand__(self, other):
        return update(self, combine(P["BitwiseAnd"], self, other))

    def __or__(self, other):
        return combine(P["BitwiseOr"], self, other)

    def __ror__(self, other):
        return combine(P["BitwiseOr"], other, self)

    def __ior__(self, other):
        return update(self, combine(P["BitwiseOr"], self, other))

    def __xor__(self, other):
        return combine(P["BitwiseXor"], self, other)

    def __rxor__(self, other):
        return combine(P["BitwiseXor"], other, self)

    def __ixor__(self, other):
        return update(self, combine(P["BitwiseXor"], self, other))

    def __lshift__(self, other):
        return combine(P["LeftShift"], self, other)

    def __rlshift__(self, other):
        return combine(P["LeftShift"], other, self)

    def __ilshift__(self, other):
        return update(self, combine(P["LeftShift"], self, other))

    def __rshift__(self, other):
        return combine(P["RightShift"], self, other)

    def __rrshift__(self, other):
        return combine(P["RightShift"], other, self)

    def __irshift__(self, other):
        return update(self, combine(P["RightShift"], self, other))

    def __pow__(self, other, modulus):
        if type(other) is int and other == 2 and self.node.dtype.code != Code.BOOL:
            return wrap(build.unary(P["Square"], self.node, current_stream()))
        return combine(P["Power"], self, other)

    def __rpow__(self, other, modulus):
        return combine(P["Power"], other, self)

    def __ipow__(self, other):
        return update(self, self ** other)

    def __matmul__(self, other):
        return matmul_of(self, other)

    def __rmatmul__(self, other):
        return matmul_of(other, self)

    def __imatmul__(self, other):
        return update(self, matmul_of(self, other))


cdef class ArrayIterator:
    """The slices of an array along its first axis."""

    cdef object rows

    def __init__(self, array a not None):
        self.rows = map(wrap(a.node).__getitem__, range(len(a)))

    def __iter__(self):
        return self

    def __next__(self):
        return next(self.rows)


# What an array shows between `__new__` and `__init__`.
cdef Node UNSET = build.literal(0, dtype_of(Code.FLOAT32))


def attach(str name not None, member):
    """Give the array type a method or property that a layer above defines."""
    PyObject_SetItem(<object>(<PyTypeObject*>array).tp_dict, name, member)
    PyType_Modified(array)
