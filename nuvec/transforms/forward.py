"""Forward mode: tangents from the arguments on to the outputs.

Most primitives state only their reverse rule. That is linear in the cotangent, and its transpose,
which reverse mode finds, is the forward rule.
"""

import functools
from collections.abc import Callable
from typing import Any

from nuvec import ops as m
from nuvec.core.builtin import OUTPUT
from nuvec.core.node import Node, Trace
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops.common import on
from nuvec.ops.primitive import Operation
from nuvec.transforms import reverse, tape
from nuvec.transforms.tape import Flat, as_list


def through(function: Callable[[Flat], Flat], inputs: Flat, tangents: Flat) -> Flat:
    with Trace() as trace:
        inputs = [
            a if t is None else calls.tracer(trace, a)
            for a, t in zip(inputs, tangents, strict=True)
        ]
        known = {
            calls.node_of(a): t for a, t in zip(inputs, tangents, strict=True) if t is not None
        }
        return push_forward(trace, known, function(inputs))


def _transposed(node: Node, sources: list[Node], op: Operation, tangents: Flat) -> Flat:
    def linear(cotangents: Flat) -> Flat:
        parts = node.primitive.vjp(op, cotangents if node.likes else cotangents[0])
        return [
            g if g is None else reverse.fit(g, source)
            for g, source in zip(parts, sources, strict=True)
        ]

    zeros = [m.zeros(like.dims, like.dtype) for like in node.likes or [node]]
    return reverse.through(linear, zeros, [True] * len(zeros), tangents)


def _step(node: Node, sources: list[Node], tangents: Flat) -> Any:
    """The tangent of a node, or None for zero. With several outputs it is a list."""
    primitive = node.primitive
    if primitive is OUTPUT:
        return tangents[0][node.position]
    inputs, active = list(map(calls.array_of, sources)), [t is not None for t in tangents]
    op = Operation(inputs, calls.outputs_of(node), node.params, active)
    if primitive.jvp:
        return primitive.jvp(op, tangents)
    if primitive.vjp:
        found = _transposed(node, sources, op, tangents)
    else:
        found = through(as_list(functools.partial(primitive.composed, op.params)), inputs, tangents)
    return found if node.likes else found[0]


def push_forward(trace: Trace, known: dict[Node, Any], outputs: Flat) -> Flat:
    """The tangents of `outputs`, or None for zero, from those of the arguments of `trace`."""
    steps = tape.between(trace, known, outputs, derivative=True)
    for node, sources in tape.blaming(steps.items(), derivative=True):
        tangents = [known.get(source) for source in sources]
        if any(t is not None for t in tangents):
            with on(node.stream):
                t = _step(node, sources, tangents)
                known[node] = (
                    m.broadcast_to(t.astype(node.dtype), node.dims) if isinstance(t, array) else t
                )
    return [known.get(calls.node_of(out)) for out in outputs]
