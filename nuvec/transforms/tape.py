"""The part of the graph that a transform has to rewrite."""

from collections.abc import Iterable, Sequence

from nuvec import rules
from nuvec.base.elementwise import OPS
from nuvec.core.node import Node, Trace
from nuvec.core.primitive import Kind
from nuvec.frontend import calls
from nuvec.frontend.array import array


def sources(node: Node) -> list[Node]:
    """What a node is a function of. For a call that is its arguments, and not its body."""
    if node.primitive.kind == Kind.BUNDLE:
        return node.operands[node.primitive.params[1] :]
    return node.operands


def _is_opaque(node: Node) -> bool:
    """Whether what lies under `node` cannot matter to a derivative."""
    name = node.primitive.name
    return name == "StopGradient" or (node.dtype.kind == "b" and name not in ("Call", "View"))


def _carries(node: Node) -> bool:
    """Whether a derivative passes through a node that is not opaque."""
    name = node.primitive.name
    if name == "View":
        raise ValueError(
            f"[grad] Cannot differentiate through a view of {node.operands[0].dtype.name} as "
            f"{node.dtype.name}: use stop_gradient."
        )
    if name == "UserKernel":
        raise ValueError(
            f"[grad] The kernel {node.primitive.params[0].kernel.name} has no derivative: give it "
            "one with custom_function."
        )
    if name in rules.NOT_HOLOMORPHIC:
        return True
    if name in rules.CONSTANT or (name in OPS and not any(OPS[name].derivatives)):
        return False
    return node.dtype.kind in "fc" or name != "AsType" or node.operands[0].dtype.kind not in "fc"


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
