"""The graph, for the layers written in Python. Their arrays never show a node."""

from cpython.ref cimport PyObject
from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from nuvec.core cimport compiled, layout
from nuvec.core.device cimport Stream, current_stream, to_stream
from nuvec.core.dtype cimport Dtype
from nuvec.core.graph cimport Graph, forbid_remembering, since
from nuvec.core.layout cimport MAX_DIMS
from nuvec.core.node cimport Node, Trace, new_leaf, new_node, new_operation
from nuvec.core.primitive cimport Primitive
from nuvec.core.storage cimport Buffer
from nuvec.frontend cimport build, exchange
from nuvec.frontend.array cimport array, operand, to_node, wrap
from nuvec.frontend.trees cimport collect
from nuvec.schedule.evaluate cimport evaluate as evaluate_nodes

from nuvec.core import builtin, graph

cdef Primitive ARGUMENT = builtin.ARGUMENT


cpdef list nodes_of(object arrays):
    return [(<array?>item).node for item in arrays]


def as_array(value, str operation):
    """`value` if it is an array; a number or NumPy array converted; anything else raises."""
    if isinstance(value, array):
        return value
    try:
        operand(value, None, operation)
    except ValueError as error:
        raise TypeError(*error.args) from None
    return wrap(to_node(value, None))


cdef Node typed_leaf(tuple given, str name, Stream stream):
    cdef int64_t shape[MAX_DIMS]
    cdef int ndim = layout.from_sequence(given[0], shape, name)
    cdef Node node = new_leaf(<Dtype?>given[1], shape, ndim)
    node.stream = stream
    layout.row_major(shape, ndim, node.strides)
    if len(given) > 2:
        layout.from_sequence(given[2], node.strides, name)
    return node


def like(dims, Dtype dtype not None, Stream stream not None):
    """What an operation with several outputs knows of one."""
    return typed_leaf((dims, dtype), "scan", stream)


def make(Primitive primitive not None, inputs, params, types, stream=None):
    """The array of the type (shape, dtype), or for a list of types the arrays. Nothing is checked.

    In a list a type may have a third entry, the strides of a dense layout, or be a node to imitate.
    """
    cdef list nodes = nodes_of(inputs)
    cdef Stream place = to_stream(stream)
    cdef vector[PyObject*] pointers
    cdef int64_t shape[MAX_DIMS]
    cdef int ndim
    for node in nodes:
        pointers.push_back(<PyObject*>node)
    if type(types) is list:
        likes = [
            typed_leaf((t.dims, t.dtype), primitive.name, t.stream) if type(t) is Node
            else typed_leaf(t, primitive.name, place) for t in types]
        return outputs_of(
            new_operation(primitive, params, likes, pointers.data(), pointers.size(), place))
    ndim = layout.from_sequence(types[0], shape, primitive.name)
    return wrap(new_node(primitive, params, <Dtype?>types[1], shape, ndim, pointers.data(),
                         pointers.size(), place))


cpdef outputs_of(Node node):
    """The array of a node, or the list of all the outputs of one that has several."""
    if node.likes is None:
        return wrap(node)
    return [wrap(node.output(i)) for i in range(len(node.likes))]


def literal(value, Dtype dtype not None):
    """A 0-d array whose value reaches kernels as a parameter."""
    return wrap(build.literal(value, dtype))


def unary(Primitive primitive not None, a, stream=None):
    if not isinstance(a, array):
        a = as_array(a, primitive.table_row.function)
    return wrap(build.unary(primitive, (<array>a).node, to_stream(stream)))


def binary(Primitive primitive not None, a, b, stream=None):
    cdef str name = primitive.table_row.function
    return wrap(build.binary(primitive, operand(a, b, name), operand(b, a, name),
                             to_stream(stream)))


def select(array condition not None, x, y, stream=None):
    return wrap(build.select(condition.node, operand(x, y, "where"), operand(y, x, "where"),
                             to_stream(stream)))


def broadcast(array a not None, dims, str operation, stream=None):
    cdef int64_t shape[MAX_DIMS]
    cdef int ndim = layout.from_sequence(dims, shape, operation)
    a.node.shape_was_read()
    return wrap(build.broadcast(a.node, shape, ndim, operation, to_stream(stream)))


def over_memory(owner not None, size_t address, Dtype dtype not None, dims):
    """A row-major array over host memory that stays valid and unchanged while `owner` lives."""
    return wrap(exchange.over_memory(owner, address, dtype, dims))


def assign(array target not None, array source not None):
    """Make `target` show the value of `source`."""
    target.point_at(source.node)


def evaluate(tree, bint synchronous):
    """Evaluate every array in `tree`."""
    cdef list arrays = []
    collect(tree, arrays, 0)
    evaluate_nodes(nodes_of(arrays), synchronous)


def buffer_bytes(tree):
    """The bytes of the distinct buffers behind the evaluated arrays in `tree`."""
    cdef list arrays = []
    cdef set buffers = set()
    cdef Node node
    collect(tree, arrays, 0)
    for node in nodes_of(arrays):
        if not node.evaluated:
            raise ValueError("[get_array_buffer_size] The arrays must be evaluated first.")
        if node.storage is not None:
            buffers.update((node.storage.host, node.storage.remote))
    sizes = {<size_t>(<Buffer>buffer).block.address: (<Buffer>buffer).block.size
             for buffer in buffers - {None}}
    return sum(sizes.values())


def known_bound(indices):
    """A length whose positions the indices are by the way that they were made, as a router's."""
    cdef Node node = (<array>indices).node if type(indices) is array else None
    while node is not None and node.arity:
        name = node.primitive.name
        if name in ("ArgPartition", "ArgSort"):
            forbid_remembering()
            return node.input(0).shape[node.ndim - 1]
        if name not in ("Slice", "Reshape", "Transpose", "Broadcast", "StopGradient", "Gather"):
            break
        node = node.input(0)
    return None


def node_of(array a not None):
    return a.node


def array_of(Node node not None):
    return wrap(node)


def is_traced(array a not None):
    return a.node.traced()


def tracer(Trace trace not None, array a not None):
    """`a` under a new node, by which the transform that owns `trace` knows its argument."""
    cdef Node node = build.derive(ARGUMENT, (), a.node, a.node.dtype, a.node.shape, a.node.ndim,
                                  current_stream())
    node.shape_was_read()
    if node.trace is None:
        node.trace = trace
    return wrap(node)


def placeholder(Trace trace not None, dims, Dtype dtype not None, str label not None):
    """An array without a value. `label` says what it stands for, if someone evaluates it."""
    cdef array made = make(builtin.PLACEHOLDER, (), builtin.Label(label), (dims, dtype))
    made.node.trace = trace
    return made


def traced_nodes(Trace trace not None, outputs):
    """The nodes under `outputs` that may depend on the arguments of `trace`, oldest first."""
    return since(nodes_of(outputs), trace.serial, True)


def record(Trace trace not None, arguments, outputs):
    return graph.traced(trace, nodes_of(arguments), nodes_of(outputs))


def inline(Graph body not None, arguments):
    """The results of a graph, built with its operations as they were recorded."""
    return [wrap(node) for node in body.inlined(nodes_of(arguments))]


def call(Graph body not None, arguments):
    """The results of a graph, as those of one compiled operation."""
    return [wrap(node) for node in compiled.call(body, nodes_of(arguments))]
