"""Reverse mode: cotangents from the outputs back to the arguments.

Inside, a cotangent g pairs with a tangent t as Re(g t), so that the rules of holomorphic operations
need no conjugates. `pull_back` takes and gives the conjugates, which are the directions of ascent.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from nuvec import ops as m
from nuvec.core.builtin import OUTPUT, SLICE, Window
from nuvec.core.node import Node, Trace
from nuvec.core.primitive import Kind, Primitive
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops.common import on
from nuvec.ops.primitive import Operation
from nuvec.ops.slices import from_slices
from nuvec.transforms import tape
from nuvec.transforms.cotangents import accumulated, settled
from nuvec.transforms.recompute import Recomputed
from nuvec.transforms.tape import Flat, as_list


def conjugates(values: Sequence[Any]) -> Flat:
    return [m.conj(g) if g is not None and g.dtype.kind == "c" else g for g in values]


def fit(g: array, like: Node) -> array:
    """A cotangent summed over the axes along which `like` was broadcast, in the dtype of `like`."""
    dims = like.dims
    if g.shape != dims:
        padded = (1,) * (g.ndim - len(dims)) + dims
        g = m.sum(g, [axis for axis, n in enumerate(g.shape) if n != padded[axis]]).reshape(dims)
    return g.astype(like.dtype)


def through(
    function: Callable[[Flat], Flat], inputs: Flat, wanted: Sequence[bool], cotangents: Flat
) -> Flat:
    """The cotangents of the `wanted` inputs, by running `function` on them."""
    with Trace() as trace:
        inputs = [
            calls.tracer(trace, a) if needed else a
            for a, needed in zip(inputs, wanted, strict=True)
        ]
        chosen = [calls.node_of(a) for a, needed in zip(inputs, wanted, strict=True) if needed]
        found = iter(_propagate(trace, chosen, function(inputs), cotangents))
    return [next(found) if needed else None for needed in wanted]


def _step(primitive: Primitive, op: Operation, g: Any) -> Sequence[array | None]:
    """The cotangents of an operation's sources."""
    if primitive.vjp:
        return primitive.vjp(op, g)
    cotangents = g if isinstance(g, list) else [g]
    if primitive.jvp:
        zeros = [
            m.zeros_like(a) if flag else None for a, flag in zip(op.inputs, op.active, strict=True)
        ]
        return through(as_list(lambda *t: primitive.jvp(op, t)), zeros, op.active, cotangents)
    composed = as_list(functools.partial(primitive.composed, op.params))
    return through(composed, list(op.inputs), op.active, cotangents)


class _Cotangents:
    """The sums so far, of the nodes that are `active`."""

    def __init__(self, active: set[Node]) -> None:
        self.active = active
        self._totals: dict[Node, Any] = {}  # with several outputs, a dict by their positions
        # The cotangents of a node's slices wait for each other, since they may join into its own.
        self._slices: dict[Node, list[tuple[Window, array]]] = {}

    def add(self, node: Node, g: array | None) -> None:
        if g is not None and node in self.active:
            g, totals = fit(g, node), self._totals
            totals[node] = accumulated(totals[node], g) if node in totals else g

    def add_slice(self, node: Node, window: Window, g: array) -> None:
        self._slices.setdefault(node, []).append((window, g))

    def add_output(self, node: Node, position: int, g: array) -> None:
        self._totals.setdefault(node, {})[position] = g

    def take(self, node: Node) -> Any:
        """The cotangent of a node whose consumers are done: None, an array or a list."""
        if node in self._slices:
            with on(node.stream):
                self.add(node, from_slices(calls.array_of(node), self._slices.pop(node)))
        total = self._totals.pop(node, None)
        if isinstance(total, dict):
            return [total.get(position) for position in range(len(node.likes or ()))]
        return settled(total)


def _propagate(trace: Trace, arguments: list[Node], outputs: Flat, cotangents: Flat) -> Flat:
    pairs = [
        (out, g)
        for out, g in zip(outputs, cotangents, strict=True)
        if out is not None and g is not None
    ]
    steps = tape.between(trace, arguments, [out for out, _ in pairs], derivative=True)
    value_of = Recomputed(steps, [calls.node_of(out) for out, _ in pairs])
    sums = _Cotangents({*arguments, *steps})
    for output, g in pairs:
        sums.add(calls.node_of(output), g)
    for node, sources in tape.blaming(reversed(steps.items()), derivative=True):
        primitive, g = node.primitive, sums.take(node)
        if g is None:
            continue
        if primitive is OUTPUT:
            sums.add_output(sources[0], node.position, g)
        elif primitive is SLICE:
            sums.add_slice(sources[0], node.params, g)
        else:
            with on(node.stream):
                read: Any = value_of if primitive.kind == Kind.ELEMENTWISE else calls.outputs_of
                active = [source in sums.active for source in sources]
                op = Operation(list(map(read, sources)), read(node), node.params, active)
                for source, part in zip(sources, _step(primitive, op, g), strict=True):
                    sums.add(source, part)
    return [sums.take(node) for node in arguments]


def pull_back(trace: Trace, arguments: list[Node], outputs: Flat, cotangents: Flat) -> list[array]:
    """The cotangents of the `arguments` of `trace`."""
    found = conjugates(_propagate(trace, arguments, outputs, conjugates(cotangents)))
    return [
        m.zeros(node.dims, node.dtype) if g is None else array(g)
        for node, g in zip(arguments, found, strict=True)
    ]
