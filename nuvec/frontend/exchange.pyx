"""Values in and out: Python numbers and lists, NumPy, and the buffer protocol."""

cimport cython
from cpython.buffer cimport PyBUF_FORMAT, PyBUF_ND, PyBUF_STRIDES, PyBUF_WRITABLE, PyBUF_WRITE
from cpython.buffer cimport PyBUF_ANY_CONTIGUOUS, PyBUF_C_CONTIGUOUS, PyBUF_F_CONTIGUOUS
from cpython.list cimport PyList_New, PyList_SET_ITEM
from cpython.long cimport PyLong_AsLongAndOverflow
from cpython.memoryview cimport PyMemoryView_FromMemory
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t

from nuvec.core cimport layout
from nuvec.core.device cimport current_stream, to_stream
from nuvec.core.dtype cimport Code, decode, dtype_of
from nuvec.core.layout cimport MAX_DIMS
from nuvec.core.node cimport new_leaf
from nuvec.core.primitive cimport Primitive
from nuvec.core.storage cimport Buffer, Storage
from nuvec.frontend.build cimport cast, derive, literal, scalar_dtype
from nuvec.runtime.backend cimport Backend, host_backend
from nuvec.schedule.evaluate cimport evaluated

import numpy as np

from nuvec.core.device import cpu
from nuvec.core.dtype import BY_NAME
from nuvec.core.builtin import ELEMENTWISE

cdef Primitive COPY = ELEMENTWISE["Copy"]
# By dtype code. The buffer protocol has no format for bfloat16.
cdef list FORMATS = [b"?", b"B", b"H", b"I", b"Q", b"b", b"h", b"i", b"q", b"e", None, b"f", b"d",
                     b"Zf", b"Zd"]
cdef dict NUMPY_DTYPES = {d: np.dtype(name) for name, d in BY_NAME.items() if name != "bfloat16"}
# By NumPy's character code. Double precision is kept only where it is asked for.
cdef dict FROM_NUMPY = {
    **{c: BY_NAME[np.dtype(c).name] for c in "?BHILQbhilqef"},
    **dict.fromkeys("dg", BY_NAME["float32"]), **dict.fromkeys("FDG", BY_NAME["complex64"])}


cdef Node row_major_leaf(Dtype dtype, object dims):
    cdef int64_t shape[MAX_DIMS]
    cdef int ndim = layout.from_sequence(dims, shape, "array")
    cdef Node node = new_leaf(dtype, shape, ndim)
    cdef Storage storage = Storage.__new__(Storage)
    layout.row_major(node.shape, ndim, node.strides)
    storage.nbytes = node.size * dtype.size
    node.show(storage, 0)
    return node


cdef Node over_memory(object owner, size_t address, Dtype dtype, object shape):
    cdef Node node = row_major_leaf(dtype, shape)
    node.storage.host = host_backend().wrap(address, node.storage.nbytes, owner)
    return node


cdef Node copied(object values, Dtype dtype, object numpy_dtype):
    cdef Node node = row_major_leaf(dtype, values.shape)
    node.storage.host = host_backend().allocate(node.storage.nbytes, True)
    memory = PyMemoryView_FromMemory(node.storage.host.block.address, node.storage.nbytes,
                                     PyBUF_WRITE)
    target = np.ndarray(values.shape, numpy_dtype, memory)
    if values.dtype == target.dtype:
        np.copyto(target, values)
    else:
        with np.errstate(over="ignore"):
            np.copyto(target, values, "unsafe")
    return node


cdef char* fill(object data, Node node, int axis, char* at) except? NULL:
    """Write a list's numbers, and return the next address; NULL where one does not fit `node`."""
    cdef int overflow
    cdef long whole
    if type(data) is not list or len(<list>data) != node.shape[axis]:
        return NULL
    for item in <list>data:
        if axis + 1 < node.ndim:
            at = fill(item, node, axis + 1, at)
            if at == NULL:
                return NULL
            continue
        if type(item) is float and node.dtype.code == Code.FLOAT32:
            (<float*>at)[0] = <double>item
        elif type(item) is int and node.dtype.code == Code.INT32:
            whole = PyLong_AsLongAndOverflow(item, &overflow)
            if overflow or whole != <int>whole:
                return NULL
            (<int*>at)[0] = whole
        else:
            return NULL
        at += 4
    return at


cdef Node from_plain_lists(object data, Dtype dtype):
    """A copy of even lists that hold only floats, or only small integers; None for any others."""
    cdef list shape = []
    cdef double size = 1
    first = data
    while type(first) is list and first and len(shape) < MAX_DIMS:
        shape.append(len(first))
        size *= len(first)
        first = first[0]
    cdef Dtype natural = dtype_of(Code.FLOAT32 if type(first) is float else Code.INT32)
    if type(first) not in (float, int) or dtype not in (None, natural) or size > 2 ** 31:
        return None
    cdef Node node = row_major_leaf(natural, shape)
    node.storage.host = host_backend().allocate(node.storage.nbytes, True)
    return None if fill(data, node, 0, node.storage.host.block.address) == NULL else node


cdef Node from_data(object data, Dtype dtype):
    """A copy of a number, nested lists of numbers, or whatever NumPy can read."""
    cdef Dtype natural
    if type(data) in (float, int, bool, complex):
        natural = scalar_dtype(data, dtype)
        if dtype is None or (natural is dtype and (dtype.code >= Code.FLOAT16 or 0 <= data < 128)):
            return literal(data, natural)
    try:
        values = np.asarray(memoryview(data) if type(data) is bytes else data)
    except ValueError as error:
        raise ValueError(f"[array] The lists must have one length per level: {error}") from None
    if values.dtype.char == "d" and isinstance(data, (list, tuple)) and (
            dtype is None or dtype.kind in "ui") and values.size and values.max() >= 2 ** 63:
        # NumPy makes floats of a list that mixes small integers with those above int64.
        whole = np.array(data, object)
        if values.min() >= 0 and all([isinstance(n, (int, np.integer)) for n in whole.flat]):
            values = whole.astype(np.uint64)
    natural = FROM_NUMPY.get(values.dtype.char)
    if natural is None:
        if values.dtype.name != "bfloat16":
            raise ValueError(f"[array] Cannot make an array from a {type(data).__name__} of "
                             f"{values.dtype.name}: it takes numbers of at most 64 bits.")
        node = copied(values.view(np.uint16), dtype_of(Code.BFLOAT16), np.uint16)
        return node if dtype is None else cast(node, dtype, current_stream())
    if dtype is None:
        dtype = natural
        if natural.code == Code.INT64 and isinstance(data, (list, tuple)):
            if -2 ** 31 <= values.min() and values.max() < 2 ** 31:
                dtype = dtype_of(Code.INT32)
    if dtype.code == Code.BFLOAT16:
        return cast(from_data(values, dtype_of(Code.FLOAT32)), dtype, current_stream())
    if natural.kind in "fc" and dtype.kind in "ui":
        # NumPy's cast is undefined out of range, where ours saturates.
        return cast(copied(values.real, dtype_of(Code.FLOAT64), np.float64), dtype, to_stream(cpu))
    if natural.kind == "c" and dtype.kind not in "bc":
        values = values.real
    return copied(values, dtype, NUMPY_DTYPES[dtype])


cdef Node worth_reading(Node node):
    """`node` evaluated or, if it is a small part of a GPU buffer, a copy of that part."""
    node = evaluated(node, True)
    cdef Storage storage = node.storage
    if (storage is not None and storage.host is None
            and not (<Backend>storage.remote.memory).shares_memory
            and storage.nbytes > 2 * node.size * node.dtype.size + 65536):
        node = derive(COPY, (), node, node.dtype, node.shape, node.ndim,
                      to_stream(storage.remote.memory.device))
        node = evaluated(node, True)
    return node


cdef object to_python(Node node, bint nested):
    """The values as nested lists or, without `nested`, the first element."""
    if node.literal and not (nested and node.ndim):
        evaluated(node, True)  # so that the read is counted
        return decode(&node.value, node.dtype)
    node = worth_reading(node)
    cdef char* first = host_backend().readable(node)
    cdef Export _pin = Export(node)
    return nest(node, first, 0 if nested else node.ndim)


cdef object nest(Node node, char* at, int axis):
    if axis == node.ndim:
        return decode(at, node.dtype)
    cdef int64_t i, step = node.strides[axis] * node.dtype.size
    cdef list items = PyList_New(node.shape[axis])
    for i in range(node.shape[axis]):
        item = (decode(at + i * step, node.dtype) if axis + 1 == node.ndim
                else nest(node, at + i * step, axis + 1))
        Py_INCREF(item)
        PyList_SET_ITEM(items, i, item)
    return items


@cython.final
@cython.no_gc
cdef class Export:
    """While it lives, a node's host bytes stay where they are and are not donated."""

    cdef Storage storage
    cdef Buffer buffer
    cdef Py_ssize_t shape[MAX_DIMS]
    cdef Py_ssize_t strides[MAX_DIMS]

    def __cinit__(self, Node node not None):
        self.storage, self.buffer = node.storage, node.storage.host
        self.storage.exports += 1

    def __dealloc__(self):
        if self.storage is not None:
            self.storage.exports -= 1


cdef int export(Node node, Py_buffer* view, int flags) except -1:
    """Fill all of `view` but `obj`. Its `internal` is a reference for the caller to release."""
    cdef int axis
    if FORMATS[<int>node.dtype.code] is None:
        raise TypeError("[array] NumPy and the buffer protocol have no bfloat16: convert with "
                        ".astype(nuvec.float32) first.")
    if flags & PyBUF_WRITABLE:
        raise BufferError("[array] An array's memory is read-only: copy it to write.")
    node = worth_reading(node)
    if flags & PyBUF_F_CONTIGUOUS == PyBUF_F_CONTIGUOUS and node.ndim > 1:
        raise BufferError("[array] An array is not exported in column-major order.")
    if (flags & PyBUF_STRIDES != PyBUF_STRIDES or flags & ~PyBUF_STRIDES & (
            PyBUF_C_CONTIGUOUS | PyBUF_F_CONTIGUOUS | PyBUF_ANY_CONTIGUOUS)):
        if not layout.is_row_major(node.shape, node.strides, node.ndim):
            raise BufferError("[array] The array is not contiguous: use nuvec.contiguous first.")
    view.buf = host_backend().readable(node)
    cdef Export pin = Export(node)
    for axis in range(node.ndim):
        pin.shape[axis], pin.strides[axis] = node.shape[axis], node.strides[axis] * node.dtype.size
    view.len, view.itemsize, view.ndim = node.size * node.dtype.size, node.dtype.size, node.ndim
    view.readonly = 1
    view.format = NULL
    view.shape = view.strides = view.suboffsets = <Py_ssize_t*>NULL
    if flags & PyBUF_FORMAT:
        view.format = <bytes>FORMATS[<int>node.dtype.code]
    if flags & PyBUF_ND:
        view.shape = pin.shape
    else:
        view.ndim = 1
    if flags & PyBUF_STRIDES == PyBUF_STRIDES:
        view.strides = pin.strides
    Py_INCREF(pin)
    view.internal = <void*>pin
    return 0
