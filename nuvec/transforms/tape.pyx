"""The part of the graph that a transform has to rewrite."""

from nuvec.core.node cimport Node, Trace, is_watching
from nuvec.core.primitive cimport Kind
from nuvec.frontend.array cimport array

from typing import Any

from nuvec.core.dtype import bool_
from nuvec.core.node import blame
from nuvec.frontend.calls import traced_nodes
from nuvec.ops.views import STOP_GRADIENT, VIEW

# Flat lists of arrays. A tangent or cotangent may be None for zero.
Flat = list.__class_getitem__(Any)


cpdef list sources(Node node):
    """What a node is a function of. For a call that is its arguments, and not its body."""
    cdef int i, first = len(node.likes or ()) if node.primitive.kind == Kind.CALL else 0
    return [node.input(i) for i in range(first, node.arity)]


cdef bint is_opaque(Node node) except -1:
    """Whether what lies under `node` cannot matter to a derivative."""
    return node.primitive is STOP_GRADIENT or (
        node.dtype is bool_ and node.likes is None and node.primitive is not VIEW)


cdef bint carries(Node node) except -1:
    return node.primitive.differentiable is None or bool(node.primitive.differentiable(node))


def as_list(function):
    """A function of arrays that gives one or a list of them, as one from a list to a list."""

    def flat(inputs):
        found = function(*inputs)
        return found if isinstance(found, list) else [found]

    return flat


def between(Trace trace not None, arguments, outputs, bint derivative):
    """The nodes from `arguments` to `outputs`, oldest first, each with its sources.

    With `derivative`, only those through which one passes.
    """
    cdef set needed = {(<array?>a).node for a in outputs}, active = set(arguments)
    cdef list found = []
    cdef dict tape = {}
    cdef Node node
    cdef Trace owner
    for node in reversed(traced_nodes(trace, outputs)):
        if node in needed and node not in active and not (derivative and is_opaque(node)):
            found.append((node, inputs := sources(node)))
            needed.update(inputs)
    for node, inputs in reversed(found):
        if not active.isdisjoint(inputs) and (not derivative or carries(node)):
            active.add(node)
            tape[node] = inputs
            # Its rule reads shapes, which a shapeless `compile` around this transform must know.
            owner = node.trace or trace
            owner.shape_reads += 1
    return tape


def blaming(steps, bint derivative):
    """The steps. Under `debug.nans`, what is built for each gets the line that built that one."""
    return _blaming(steps, derivative) if is_watching() else steps


def _blaming(steps, derivative):
    try:
        for step in steps:
            blame(step[0], derivative)
            yield step
    finally:
        blame(None)
