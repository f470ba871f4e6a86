"""The part of the graph that a transform has to rewrite."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from nuvec.core.node import Node, Trace, blame, is_watching
from nuvec.core.primitive import Kind
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops.views import STOP_GRADIENT, VIEW

# Flat lists of arrays. A tangent or cotangent may be None for zero.
Flat = list[Any]
Step = tuple[Node, list[Node]]  # with its sources


def sources(node: Node) -> list[Node]:
    """What a node is a function of. For a call that is its arguments, and not its body."""
    return node.operands[len(node.likes or ()) if node.primitive.kind == Kind.CALL else 0 :]


def _is_opaque(node: Node) -> bool:
    """Whether what lies under `node` cannot matter to a derivative."""
    is_boolean = node.dtype.kind == "b" and node.likes is None and node.primitive is not VIEW
    return is_boolean or node.primitive is STOP_GRADIENT


def _carries(node: Node) -> bool:
    return node.primitive.differentiable is None or node.primitive.differentiable(node)


def as_list(function: Callable[..., Any]) -> Callable[[Flat], Flat]:
    """A function of arrays that gives one or a list of them, as one from a list to a list."""

    def flat(inputs: Flat) -> Flat:
        found = function(*inputs)
        return found if isinstance(found, list) else [found]

    return flat


def between(
    trace: Trace, arguments: Iterable[Node], outputs: Sequence[array], derivative: bool
) -> dict[Node, list[Node]]:
    """The nodes from `arguments` to `outputs`, oldest first, each with its sources.

    With `derivative`, only those through which one passes.
    """
    needed, found = {calls.node_of(a) for a in outputs}, []
    active = set(arguments)
    for node in reversed(calls.traced_nodes(trace, outputs)):
        if node in needed and node not in active and not (derivative and _is_opaque(node)):
            found.append((node, inputs := sources(node)))
            needed.update(inputs)
    tape = {}
    for node, inputs in reversed(found):
        if not active.isdisjoint(inputs) and (not derivative or _carries(node)):
            active.add(node)
            tape[node] = inputs
            # Its rule reads shapes, which a shapeless `compile` around this transform must know.
            (node.trace or trace).shape_reads += 1
    return tape


def blaming(steps: Iterable[Step], derivative: bool) -> Iterable[Step]:
    """The steps. Under `debug.nans`, what is built for each gets the line that built that one."""
    return _blaming(steps, derivative) if is_watching() else steps


def _blaming(steps: Iterable[Step], derivative: bool) -> Iterator[Step]:
    try:
        for step in steps:
            blame(step[0], derivative)
            yield step
    finally:
        blame(None)
