"""Reverse mode: cotangents from the outputs back to the arguments.

Inside, a cotangent g pairs with a tangent t as Re(g t), so that the rules of holomorphic operations
need no conjugates. `pull_back` takes and gives the conjugates, which are the directions of ascent.
"""

from collections.abc import Callable, Sequence
from typing import Any

from nuvec import ops as m
from nuvec import rules
from nuvec.core.node import Node, Trace
from nuvec.core.primitive import Kind
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops.common import on
from nuvec.rules.layout import Slice, from_slices
from nuvec.transforms import tape
from nuvec.transforms.call import Call, Flat, projections
from nuvec.transforms.cotangents import accumulated, settled, through_elementwise
from nuvec.transforms.recompute import Recomputed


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


def _call(node: Node, inputs: Flat, wanted: list[bool], given: dict[int, array]) -> Flat:
    call: Call = node.primitive.params[0]
    cotangents = [given.get(i) for i in range(node.primitive.params[1])]
    if call.vjp is None:
        # Marked as later work, the second run is neither merged with the first nor done early.
        later = [
            m.depends(a, list(given.values())) if needed else a
            for a, needed in zip(inputs, wanted, strict=True)
        ]
        return through(call.function, later, wanted, cotangents)
    outputs = projections(node)
    filled = [
        m.zeros_like(out) if g is None else g for g, out in zip(cotangents, outputs, strict=True)
    ]
    return conjugates(call.vjp(inputs, conjugates(filled), outputs))


def _step(
    node: Node, out: array, inputs: Flat, wanted: list[bool], g: Any
) -> Sequence[array | None]:
    """The cotangents of a node's sources."""
    primitive = node.primitive
    name = primitive.name
    if primitive.kind == Kind.BUNDLE:
        return _call(node, inputs, wanted, g)
    if name in rules.NOT_HOLOMORPHIC and inputs[0].dtype.kind == "c":
        return [rules.NOT_HOLOMORPHIC[name].vjp(g, out, inputs[0])]
    if primitive.kind == Kind.ELEMENTWISE:
        return through_elementwise(name, [g if needed else None for needed in wanted], out, inputs)
    if name in rules.VJP:
        return rules.VJP[name](g, out, inputs, *primitive.params)
    if name in rules.FORWARD:
        rule = rules.FORWARD[name]
        zeros = [
            m.zeros_like(a) if needed else None for a, needed in zip(inputs, wanted, strict=True)
        ]
        return through(lambda t: [rule(t, out, inputs, *primitive.params)], zeros, wanted, [g])
    return through(rules.composed(primitive), inputs, wanted, [g])


def _propagate(trace: Trace, arguments: list[Node], outputs: Flat, cotangents: Flat) -> Flat:
    pairs = [
        (out, g)
        for out, g in zip(outputs, cotangents, strict=True)
        if out is not None and g is not None
    ]
    steps = tape.between(trace, arguments, [out for out, _ in pairs], derivative=True)
    active = {*arguments, *steps}
    value_of = Recomputed(steps, [calls.node_of(out) for out, _ in pairs])
    totals: dict[Node, Any] = {}  # for a call: by the position of the output

    def add(node: Node, g: array | None) -> None:
        if g is not None and node in active:
            g = fit(g, node)
            place: Any = totals, node
            if node.primitive.kind == Kind.PROJECTION:
                place = totals.setdefault(node.operands[0], {}), node.primitive.params[0]
            found, key = place
            found[key] = accumulated(found[key], g) if key in found else g

    def take(node: Node) -> Any:
        total = totals.pop(node, None)
        if isinstance(total, dict):
            return {position: settled(part) for position, part in total.items()}
        return settled(total)

    # The cotangents of a node's slices wait for each other, since they may join into its own.
    slices: dict[Node, list[Slice]] = {}

    def add_slices(node: Node) -> None:
        if node in slices:
            with on(node.stream):
                add(node, from_slices(calls.array_of(node), slices.pop(node)))

    for output, g in pairs:
        add(calls.node_of(output), g)
    for node, sources in reversed(steps.items()):
        add_slices(node)
        if node in totals and node.primitive.kind == Kind.SLICE:
            slices.setdefault(sources[0], []).append(Slice(take(node), *node.primitive.params))
        elif node in totals:
            with on(node.stream):
                read = value_of if node.primitive.kind == Kind.ELEMENTWISE else calls.array_of
                inputs, wanted = list(map(read, sources)), [source in active for source in sources]
                parts = _step(node, read(node), inputs, wanted, take(node))
                for source, part in zip(sources, parts, strict=True):
                    add(source, part)
    for node in arguments:
        add_slices(node)
    return [take(node) for node in arguments]


def pull_back(trace: Trace, arguments: list[Node], outputs: Flat, cotangents: Flat) -> list[array]:
    """The cotangents of the `arguments` of `trace`."""
    found = conjugates(_propagate(trace, arguments, outputs, conjugates(cotangents)))
    return [
        m.zeros(node.dims, node.dtype) if g is None else array(g)
        for node, g in zip(arguments, found, strict=True)
    ]
