"""Nodes of the lazy graph, and the tokens of running transforms.

Edges point only from a node to its inputs, so there are no cycles, and nodes stay out of the
garbage collector.
"""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Malloc
from cpython.ref cimport Py_XDECREF, Py_XINCREF
from libc.string cimport memcpy

from nuvec.core.dtype cimport BOOL, COMPLEX128, FLOAT64, dtype_of
from nuvec.core.layout cimport checked_size, to_tuple
from nuvec.core.primitive cimport Kind

import os

from nuvec.core import builtin

cdef extern from "Python.h":
    ctypedef struct PyTypeObject:
        object (*tp_new)(PyTypeObject* kind, tuple args, PyObject* kwargs)
    PyTypeObject PyTuple_Type
    ctypedef struct PyFrameObject
    ctypedef struct PyCodeObject
    Py_ssize_t references "Py_REFCNT"(PyObject* of)
    PyFrameObject* PyEval_GetFrame()
    int PyFrame_GetLasti(PyFrameObject* frame)
    int PyCode_Addr2Line(PyCodeObject* code, int instruction)

# From this many elements on, a node remembers where it was built, in case memory runs out.
cdef int64_t LARGE = 1 << 22
cdef str PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
cdef Primitive OUTPUT = builtin.OUTPUT

cdef uint64_t next_serial = 1
cdef int live_traces = 0
cdef PyObject* dying = NULL  # a list through `next_dying`, so that freeing needs no memory
cdef bint draining = False
cdef list watched = None  # if set, every new operation joins it, and remembers where it was built
cdef object blamed = None  # a site that takes the place of the caller's


@cython.final
@cython.no_gc
cdef class Trace:
    """The token of one run of a transform, alive inside its `with` block."""

    def __enter__(self):
        global live_traces
        self.alive, self.serial = True, reserve_serials(1)
        live_traces += 1
        return self

    def __exit__(self, kind, error, traceback):
        global live_traces
        self.alive = False
        live_traces -= 1
        while self.retained != NULL:
            node = <Node>self.retained
            node.detach()


def running_transforms():
    """How many there are, in all threads."""
    return live_traces


def watch(list nodes):
    """Add each new operation to the list, until this is called with None."""
    global watched
    watched = nodes


cpdef bint is_watching() noexcept:
    return watched is not None


def blame(Node node, bint derivative=False):
    """Give new nodes the site of that one, until this is called with None."""
    global blamed
    blamed = None if node is None or node.site is None else (
        *node.site[:2], derivative or node.site[2])


@cython.final
@cython.no_gc
@cython.freelist(256)
cdef class Node:
    """One value: either an operation on other nodes, or storage with a layout."""

    def __dealloc__(self):
        self.detach()
        if self.storage is not None:
            self.storage.nodes -= 1
        if self.shape != self.few_dims:
            PyMem_Free(self.shape)
        PyMem_Free(self.outputs)

    @property
    def dims(self):
        return to_tuple(self.shape, self.ndim)

    @property
    def operands(self):
        return [self.input(i) for i in range(self.arity)]

    @property
    def is_number(self):
        """Whether it is a literal that no transform follows."""
        return self.literal and not self.traced()

    @property
    def is_held(self):
        """Whether an array shows it, or one of its outputs."""
        cdef int i
        for i in range(len(self.likes or ())):
            if self.outputs[i] != NULL and (<Node>self.outputs[i]).handles:
                return True
        return self.handles > 0

    @property
    def living(self):
        """Itself, or else those of its outputs that are alive and have no value yet."""
        if self.likes is None:
            return [self]
        return [node for i in range(len(self.likes)) if (node := self.awaited(i)) is not None]

    @property
    def origin(self):
        return origin(self.site)

    def extend(self, params, list more not None):
        """Give an operation further outputs, with parameters that leave the others as they are."""
        cdef PyObject** before = self.outputs
        cdef size_t count = len(self.likes)
        self.expect(self.likes + more)
        memcpy(self.outputs, before, count * sizeof(PyObject*))
        PyMem_Free(before)
        self.params = params

    cdef int connect(self, PyObject** inputs, int arity) except -1:
        """Give the node these inputs, in place of any others."""
        cdef Node source
        cdef int i
        cdef PyObject** slots = self.few_inputs
        if arity > 3:
            slots = <PyObject**>PyMem_Malloc(arity * sizeof(PyObject*))
            if slots == NULL:
                raise MemoryError()
        if self.arity:
            self.detach()
        self.inputs = slots
        for i in range(arity):
            source = <Node>inputs[i]
            Py_XINCREF(inputs[i])
            self.inputs[i] = inputs[i]
            source.consumers += 1
            if source.traced() and (self.trace is None or source.trace.serial < self.trace.serial):
                self.trace = source.trace
        self.arity = arity
        return 0

    cdef void detach(self) noexcept:
        """Let go of the inputs. A chain of any length is freed by one loop, without recursion."""
        global draining, dying
        cdef PyObject* last
        cdef int i
        if self.retained_by != NULL:
            self.retained_by[0] = self.next_retained
            if self.next_retained != NULL:
                (<Node>self.next_retained).retained_by = self.retained_by
            self.retained_by = NULL
        if self.primitive is OUTPUT and self.arity:
            self.input(0).outputs[self.position] = NULL
        for i in range(self.arity):
            (<Node>self.inputs[i]).consumers -= 1
            if references(self.inputs[i]) > 1:
                Py_XDECREF(self.inputs[i])
            else:
                (<Node>self.inputs[i]).next_dying, dying = dying, self.inputs[i]
        if self.arity > 3:
            PyMem_Free(self.inputs)
        self.arity = 0
        self.primitive = self.params = None
        if not draining:
            draining = True
            while dying != NULL:
                last = dying
                dying = (<Node>last).next_dying
                Py_XDECREF(last)
            draining = False

    cdef void show(self, Storage storage, int64_t offset) noexcept:
        storage.nodes += 1
        self.storage, self.offset, self.evaluated = storage, offset, True

    cdef void let_go(self) noexcept:
        """Drop an evaluated node's inputs: now, or when the transform that needs them has ended."""
        if not self.traced():
            self.detach()
        elif self.retained_by == NULL:
            self.next_retained, self.retained_by = self.trace.retained, &self.trace.retained
            if self.next_retained != NULL:
                (<Node>self.next_retained).retained_by = &self.next_retained
            self.trace.retained = <PyObject*>self

    cdef int expect(self, list likes) except -1:
        cdef PyObject** outputs = <PyObject**>PyMem_Calloc(len(likes) + 1, sizeof(PyObject*))
        if outputs == NULL:
            raise MemoryError()
        self.outputs, self.likes = outputs, likes
        return 0

    cdef Node output(self, int position):
        """One that has died is made again. If this node has run without it, it will run again."""
        if self.outputs[position] != NULL:
            return <Node>self.outputs[position]
        cdef Node like = self.likes[position], node = leaf_like(like)
        cdef PyObject* only = <PyObject*>self
        node.connect(&only, 1)
        node.primitive, node.params, node.stream = OUTPUT, (), like.stream
        node.position, self.outputs[position] = position, <PyObject*>node
        return node

    cdef Node awaited(self, int position):
        """That output, if it is alive and has no value yet."""
        cdef PyObject* found = self.outputs[position]
        return None if found == NULL or (<Node>found).evaluated else <Node>found

    cdef int imitate(self, Node other, PyObject** inputs, int arity) except -1:
        """Become the operation that `other` is, on these inputs."""
        if other.likes is not None:
            self.expect(other.likes)
        self.connect(inputs, arity)
        self.primitive, self.params, self.position = other.primitive, other.params, other.position
        self.stream, self.site = other.stream, other.site
        if self.primitive is OUTPUT and arity:
            self.input(0).outputs[self.position] = <PyObject*>self
        return 0


cdef str origin(object site):
    """A sentence that says where the user built a node, if that is known."""
    if site is None:
        return ""
    code, instruction, derivative = site
    line = PyCode_Addr2Line(<PyCodeObject*>code, instruction)
    what = "is part of the derivative of one that " if derivative else ""
    return f" The array {what}was built at {code.co_filename}:{line}."


cdef uint64_t reserve_serials(uint64_t count) noexcept:
    """The first of `count` unused serial numbers."""
    global next_serial
    next_serial += count
    return next_serial - count


cdef object user_site():
    if blamed is not None:
        return blamed
    cdef PyFrameObject* top = PyEval_GetFrame()
    frame = None if top == NULL else <object>top
    while frame is not None and (<str>frame.f_code.co_filename).startswith(PACKAGE):
        frame = frame.f_back
    return frame and (frame.f_code, PyFrame_GetLasti(<PyFrameObject*>frame), False)


cdef Node new_leaf(Dtype dtype, const int64_t* shape, int ndim):
    cdef Node node = Node.__new__(Node)
    node.size = checked_size(shape, ndim, dtype.size)
    node.shape = node.few_dims
    if ndim > 4:
        node.shape = <int64_t*>PyMem_Malloc(2 * ndim * sizeof(int64_t))
        if node.shape == NULL:
            raise MemoryError()
    if ndim:
        memcpy(node.shape, shape, ndim * sizeof(int64_t))
    node.strides = node.shape + ndim
    node.ndim, node.dtype, node.serial = ndim, dtype, reserve_serials(1)
    return node


cdef Node leaf_like(Node other):
    return new_leaf(other.dtype, other.shape, other.ndim)


cdef int refuse_float64(Node node) except -1:
    cdef Node other
    for other in [node, *node.operands, *(node.likes or ())]:
        if other.dtype.code in (FLOAT64, COMPLEX128):
            raise ValueError(
                f"[{node.primitive.name}] Metal has no float64 or complex128. Pass stream=mx.cpu, "
                "or compute inside `with mx.stream(mx.cpu):`.")
    return 0


cdef inline bint has_float64(Node node) noexcept:
    cdef bint found = node.dtype.code in (FLOAT64, COMPLEX128)
    cdef int i
    for i in range(node.arity):
        found |= node.input(i).dtype.code in (FLOAT64, COMPLEX128)
    return found


cdef Node new_node(Primitive primitive, object params, Dtype dtype, const int64_t* shape, int ndim,
                   PyObject** inputs, int arity, Stream stream):
    cdef Node node = new_leaf(dtype, shape, ndim)
    node.connect(inputs, arity)
    node.primitive, node.params, node.stream = primitive, params, stream
    if stream.lacks_float64 and primitive.kind not in (Kind.CALL, Kind.COMPILED):
        if has_float64(node):
            refuse_float64(node)
    cdef bint always_a_view = Kind.TRANSPOSE <= primitive.kind <= Kind.SLICE
    if (node.size >= LARGE and not always_a_view) or arity == 0 or primitive.fallible:
        node.site = user_site()
    if watched is not None:
        node.site = user_site()
        watched.append(node)
    return node


cdef Node new_operation(Primitive primitive, object params, list likes, PyObject** inputs,
                        int arity, Stream stream):
    """One with several outputs, which `output` gives."""
    cdef Node node = new_node(primitive, params, dtype_of(BOOL), NULL, 0, inputs, arity, stream)
    node.expect(likes)
    if primitive.kind not in (Kind.CALL, Kind.COMPILED):
        if stream.lacks_float64:
            refuse_float64(node)
        if any([(<Node>like).size >= LARGE for like in likes]):
            node.site = user_site()
    return node


cdef object named(object kind, tuple values):
    """The named tuple of that kind, made without running Python."""
    return PyTuple_Type.tp_new(<PyTypeObject*>kind, (values,), NULL)
