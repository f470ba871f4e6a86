"""Forward mode: tangents from the arguments on to the outputs.

Most primitives state only their reverse rule. That is linear in the cotangent, and its transpose,
which reverse mode finds, is the forward rule.
"""

from collections.abc import Callable
from typing import Any

from nuvec import ops as m
from nuvec import rules
from nuvec.core.node import Node, Trace
from nuvec.core.primitive import Kind
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops.common import on
from nuvec.transforms import reverse, tape
from nuvec.transforms.call import Flat
from nuvec.transforms.cotangents import through_elementwise


def _through(function: Callable[[Flat], Flat], inputs: Flat, tangents: Flat) -> Flat:
    with Trace() as trace:
        inputs = [
            a if t is None else calls.tracer(trace, a)
            for a, t in zip(inputs, tangents, strict=True)
        ]
        known = {
            calls.node_of(a): t for a, t in zip(inputs, tangents, strict=True) if t is not None
        }
        return push_forward(trace, known, function(inputs))


def _transposed(node: Node, sources: list[Node], inputs: Flat, tangents: Flat) -> Any:
    def linear(cotangent: Flat) -> Flat:
        parts = rules.VJP[node.primitive.name](
            cotangent[0], calls.array_of(node), inputs, *node.primitive.params
        )
        return [
            g if g is None else reverse.fit(g, source)
            for g, source in zip(parts, sources, strict=True)
        ]

    return reverse.through(linear, [m.zeros(node.dims, node.dtype)], [True], tangents)[0]


def _step(node: Node, sources: list[Node], tangents: Flat) -> Any:
    """The tangent of a node, or None for zero. That of a call is a list."""
    primitive, inputs = node.primitive, [calls.array_of(source) for source in sources]
    name, out = primitive.name, calls.array_of(node)
    if primitive.kind == Kind.BUNDLE:
        call = primitive.params[0]
        return call.jvp(inputs, tangents) if call.jvp else _through(call.function, inputs, tangents)
    if primitive.kind == Kind.PROJECTION:
        return tangents[0][primitive.params[0]]
    if name in rules.NOT_HOLOMORPHIC and inputs[0].dtype.kind == "c":
        return rules.NOT_HOLOMORPHIC[name].jvp(tangents[0], out, inputs[0])
    if primitive.kind == Kind.ELEMENTWISE:
        terms = [t for t in through_elementwise(name, tangents, out, inputs) if t is not None]
        return sum(terms[1:], terms[0]) if terms else None
    if name in rules.FORWARD:
        return rules.FORWARD[name](tangents, out, inputs, *primitive.params)
    if name in rules.VJP:
        return _transposed(node, sources, inputs, tangents)
    return _through(rules.composed(primitive), inputs, tangents)[0]


def push_forward(trace: Trace, known: dict[Node, Any], outputs: Flat) -> Flat:
    """The tangents of `outputs`, or None for zero, from those of the arguments of `trace`."""
    for node, sources in tape.between(trace, known, outputs, derivative=True).items():
        tangents = [known.get(source) for source in sources]
        if any(t is not None for t in tangents):
            with on(node.stream):
                t = _step(node, sources, tangents)
                known[node] = (
                    m.broadcast_to(t.astype(node.dtype), node.dims) if isinstance(t, array) else t
                )
    return [known.get(calls.node_of(out)) for out in outputs]
