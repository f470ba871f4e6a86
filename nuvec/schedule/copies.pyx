"""Evaluation by a signal handler or a finalizer, while its thread is in the middle of another.

The interrupted evaluation keeps notes in its nodes, so this one works on a copy of its graph.
"""

from cpython.ref cimport PyObject
from libcpp.vector cimport vector

from nuvec.core.compiled cimport with_constants
from nuvec.core.graph cimport Graph
from nuvec.core.node cimport Node, leaf_like
from nuvec.core.primitive cimport Kind
from nuvec.schedule.emit cimport settle, take_strides

from operator import attrgetter


cdef inline bint has_value(Node node) noexcept:
    return node.storage is not None or node.literal


cdef list needs(Node node):
    if has_value(node):
        return []
    if node.primitive.kind == Kind.EXCHANGE:
        raise RuntimeError("[eval] A signal handler or finalizer cannot communicate while its "
                           "thread is in the middle of another evaluation.")
    if node.primitive.kind == Kind.COMPILED:
        return with_constants(node, node.operands)
    return node.operands


cdef void take_layout(Node node, Node like) noexcept:
    take_strides(node, like)
    node.offset, node.literal, node.value = like.offset, like.literal, like.value


cdef object copied(Node node, list inputs):
    """For a compiled call, the list of its results."""
    cdef Graph graph
    cdef vector[PyObject*] pointers
    if not has_value(node) and node.primitive.kind == Kind.COMPILED:
        graph = node.params.graph
        values = graph.replay(list(inputs), node.serial - len(graph.steps), True)
        return [values[at] for at in graph.results]
    if inputs and type(inputs[0]) is list:
        return inputs[0][node.position]
    cdef Node copy = leaf_like(node)
    copy.serial, copy.stream = node.serial, node.stream
    if has_value(node):
        take_layout(copy, node)
        copy.evaluated = True
        if node.storage is not None:
            copy.show(node.storage, node.offset)
    else:
        for source in inputs:
            pointers.push_back(<PyObject*>source)
        copy.imitate(node, pointers.data(), pointers.size())
    return copy


cdef list copies_of(list roots):
    """Nodes with the same values, which share only storage with the graph under `roots`."""
    cdef dict inputs = {}, made = {}
    cdef list stack = list(roots)
    while stack:
        node = stack.pop()
        if node not in inputs:
            inputs[node] = needs(node)
            stack += inputs[node]
    for node in sorted(inputs, key=attrgetter("serial")):
        made[node] = copied(node, [made[source] for source in inputs[node]])
    return [made[node] for node in roots]


cdef int adopt(list roots, list copies, uint64_t first_walk) except -1:
    """Give the copies' values to the roots that the interrupted evaluation has not met.

    In the list, a copy takes the place of each of the others.
    """
    cdef Node root, copy
    cdef Py_ssize_t i
    for i in range(len(roots)):
        root, copy = roots[i], copies[i]
        if root.evaluated:
            continue
        if root.visited >= first_walk or copy.storage is None:
            roots[i] = copy
        else:
            take_layout(root, copy)
            settle(root, copy.storage)
    return 0
