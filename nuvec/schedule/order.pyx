"""The order of evaluation, and the layout of each node.

Nodes run in the order in which they were built, which frees memory as the same program would if it
ran eagerly. A layout is a function of the inputs' layouts, whether or not the node is ever stored.
"""

from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint64_t
from libcpp.algorithm cimport sort
from libcpp.pair cimport pair
from libcpp.vector cimport vector

from nuvec.core cimport layout
from nuvec.core.compiled cimport expand, wants_script
from nuvec.core.primitive cimport Kind
from nuvec.core.storage cimport Buffer

ctypedef PyObject* NodePointer

cdef uint64_t walks = 0


cdef uint64_t next_walk() noexcept:
    """What `order` will next write to the `visited` of its nodes."""
    return walks + 1


cdef list order(list roots):
    """The unevaluated nodes that `roots` need, each after its inputs."""
    global walks
    cdef vector[pair[uint64_t, NodePointer]] found
    cdef Node node, source
    cdef list expanded = []  # which keeps alive what `found` has of them
    cdef size_t done = 0
    cdef int i
    walks += 1
    for node in roots:
        visit(node, found)
    while done < found.size():
        node = <Node>found[done].second
        done += 1
        if node.primitive.kind == Kind.OUTPUT:
            source = node.input(0)
            if source.primitive.kind == Kind.COMPILED and not wants_script(source):
                expanded.append(expand(source))
                for source in expanded[-1]:
                    visit(source, found)
        elif node.primitive.kind == Kind.PLACEHOLDER:
            raise ValueError(
                f"[eval] This array depends on {node.params.label}, so it has no value. "
                "Return it from the function instead or, under compile, list it in `outputs`.")
        for i in range(node.arity):
            source = node.input(i)
            visit(source, found)
            source.waiting += 1
    for done in range(found.size()):
        found[done].first = (<Node>found[done].second).serial
    sort(found.begin(), found.end())
    for done in range(found.size()):
        pin_inputs(<Node>found[found.size() - 1 - done].second)
    return [<Node>found[done].second for done in range(found.size())]


cdef inline int visit(Node node, vector[pair[uint64_t, NodePointer]]& found) except -1:
    if node.visited != walks:
        node.visited, node.group, node.waiting, node.fused_uses = walks, -1, 0, 0
        node.pinned, node.fusable = node.handles > 0, False
        if not node.evaluated:
            found.push_back(pair[uint64_t, NodePointer](0, <PyObject*>node))
    return 0


cdef inline void pin_inputs(Node node) noexcept:
    """Pins those that it can only read from memory. Its own readers have had their turn."""
    cdef int kind = node.primitive.kind
    cdef int i
    node.pinned |= node.consumers > node.waiting
    if kind <= Kind.REDUCTION or (node.fusable and kind in (Kind.IDENTITY, Kind.RESHAPE)):
        for i in range(node.arity):
            node.input(i).fusable = True
    if kind <= Kind.REDUCTION or (Kind.ASSIGN <= kind <= Kind.SLICE and not node.pinned):
        return
    for i in range(2 if kind == Kind.SCATTER else node.arity):
        node.input(i).pinned = True


cdef bint lay_out(Node node) except -1:
    """Set the strides of a node whose inputs have theirs. Returns whether it is a view.

    A view's `offset` is set to its distance from its input's.
    """
    cdef int kind = node.primitive.kind
    node.offset = 0
    if kind == Kind.ELEMENTWISE and node.ndim > 1 and follow_inputs(node):
        return False
    if kind == Kind.STRIDED and node.size:
        return as_strided(node, node.input(0))
    if Kind.IDENTITY <= kind <= Kind.REINTERPRET and node.size and as_view(node, node.input(0)):
        return True
    layout.row_major(node.shape, node.ndim, node.strides)
    return False


cdef bint follow_inputs(Node node) noexcept:
    """Adopt the layout of the full-size inputs, if they share a dense one."""
    cdef Node source
    cdef int64_t* shared = NULL
    cdef int i
    for i in range(node.arity):
        source = node.input(i)
        if source.size == node.size and source.ndim == node.ndim:
            if shared == NULL:
                shared = source.strides
            elif not layout.same_strides(node.shape, shared, source.strides, node.ndim):
                return False
    if shared == NULL or not layout.is_dense(node.shape, shared, node.ndim):
        return False
    for i in range(node.ndim):
        node.strides[i] = shared[i]
    return True


cdef bint as_view(Node node, Node source) except -1:
    cdef int kind = node.primitive.kind
    cdef int axis, lead = node.ndim - source.ndim
    if kind == Kind.RESHAPE:
        return layout.reshaped_strides(
            source.shape, source.strides, source.ndim, node.shape, node.strides, node.ndim)
    if kind == Kind.SLICE:
        window(source, node, node.params)
    elif kind == Kind.TRANSPOSE:
        axes = node.params.axes
        for axis in range(node.ndim):
            node.strides[axis] = source.strides[<int>axes[axis]]
    elif node.dtype.size != source.dtype.size:
        # Wider items must be aligned, which only an evaluated input can show. To keep the layout
        # independent of what is evaluated when, the result is row-major whether copied or not.
        layout.row_major(node.shape, node.ndim, node.strides)
        return (layout.is_row_major(source.shape, source.strides, source.ndim)
                and not source.literal and is_aligned(source, node.dtype.size))
    elif kind == Kind.CONTIGUOUS and not layout.is_row_major(
            source.shape, source.strides, source.ndim):
        return False
    else:
        for axis in range(node.ndim):
            kept = axis >= lead and source.shape[axis - lead] != 1
            node.strides[axis] = source.strides[axis - lead] if kept else 0
    return True


cdef bint as_strided(Node node, Node source) except -1:
    """The layout holds for a row-major copy of the input too."""
    cdef int axis
    for axis, stride in enumerate(node.params.strides):
        node.strides[axis] = stride
    node.offset = <int64_t>node.params.offset * node.dtype.size
    return layout.is_row_major(source.shape, source.strides, source.ndim)


cdef bint is_aligned(Node node, int size) noexcept:
    """Whether an evaluated node starts at a multiple of `size`, which borrowed memory may not."""
    cdef Buffer host = node.storage.host, remote = node.storage.remote
    return (node.offset | (0 if host is None else <int64_t>host.block.address)
            | (0 if remote is None else <int64_t>remote.block.address)) % size == 0


cdef int window(Node whole, Node part, object params) except -1:
    """Lay `part` out as a slice of `whole`."""
    cdef tuple starts = params.starts, steps = params.steps
    cdef int axis
    part.offset = 0
    for axis in range(whole.ndim):
        part.strides[axis] = whole.strides[axis] * <int64_t>steps[axis]
        part.offset += whole.strides[axis] * <int64_t>starts[axis] * whole.dtype.size
    return 0
