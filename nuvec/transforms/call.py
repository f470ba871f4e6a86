"""A function that transforms treat as one operation, with rules of its own.

Its node has the outputs and then the arguments as inputs, and one projection per output.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from nuvec.core.dtype import bool_
from nuvec.core.node import Node
from nuvec.core.primitive import Kind, Primitive
from nuvec.frontend import calls
from nuvec.frontend.array import array

# Flat lists of arrays. A tangent or cotangent may be None for zero.
Flat = list[Any]


class Call(NamedTuple):
    """A rule that is None is derived by running `function` again under the transform."""

    function: Callable[[Flat], Flat]
    vjp: Callable[[Flat, Flat, Flat], Flat] | None = None  # of inputs, cotangents and outputs
    jvp: Callable[[Flat, Flat], Flat] | None = None  # of inputs and tangents
    # Of inputs and which have a batch axis, at 0. Each result has one.
    vmap: Callable[[Flat, Sequence[bool]], Flat] | None = None

    def results(self, inputs: Flat, outputs: Flat) -> list[array]:
        """`outputs`, as the results of this call on `inputs`."""
        primitive = Primitive("Call", Kind.BUNDLE, (self, len(outputs)))
        return projections(calls.node_of(calls.apply(primitive, [*outputs, *inputs], (), bool_)))


def projections(call: Node) -> list[array]:
    """The results of a call."""
    bundle, count = calls.array_of(call), call.primitive.params[1]
    return [
        calls.apply(
            Primitive("Output", Kind.PROJECTION, (i,)), [bundle], out.dims, out.dtype, out.stream
        )
        for i, out in enumerate(call.operands[:count])
    ]
