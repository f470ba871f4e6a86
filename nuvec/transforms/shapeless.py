"""A trace for other shapes, without running the user's function again.

That is sound only if the function never looked at a shape. The operations that it called may have,
so the calls of those that are marked `polymorphic` are logged and made again. The rest of the graph
must be operations whose shape follows from their inputs'.
"""

from collections.abc import Sequence

from nuvec.core.node import Node, Trace
from nuvec.core.primitive import Kind
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.frontend.trees import filled
from nuvec.ops.common import joint_shape, on
from nuvec.ops.polymorphic import Logged


class Template:
    def __init__(
        self, arguments: list[Node], steps: list[Node], log: dict[Node, Logged], outputs: list[Node]
    ) -> None:
        self._arguments, self._steps, self._log, self._outputs = arguments, steps, log, outputs

    def run(self, arguments: Sequence[array]) -> list[array]:
        values = dict(zip(self._arguments, arguments, strict=True))

        def value(node: Node) -> array:
            return values[node] if node in values else calls.array_of(node)

        for node in self._steps:
            with on(node.stream):
                if logged := self._log.get(node):
                    args, kwargs = filled(logged.arguments, map(value, logged.inputs))
                    values[node] = logged.function(*args, **kwargs)
                else:
                    values[node] = _rebuilt(node, [value(source) for source in node.operands])
        return [value(node) for node in self._outputs]


def _rebuilt(node: Node, inputs: list[array]) -> array:
    primitive = node.primitive
    if primitive.kind == Kind.TRANSPOSE:
        return inputs[0].transpose(primitive.params)
    if primitive.name == "Matmul":
        return inputs[0] @ inputs[1]
    return calls.apply(
        primitive,
        inputs,
        joint_shape([a.shape for a in inputs], primitive.name.lower()),
        node.dtype,
    )


def template(
    trace: Trace, log: dict[Node, Logged], arguments: Sequence[array], outputs: Sequence[array]
) -> Template | None:
    """None if the trace holds only for its own shapes."""
    if trace.shape_reads:
        return None
    given, results = [calls.node_of(a) for a in arguments], [calls.node_of(a) for a in outputs]
    steps, stack = set(), list(results)
    while stack:
        node = stack.pop()
        if node in steps or node in given or not calls.is_traced(calls.array_of(node)):
            continue
        if (
            node not in log
            and node.primitive.kind not in (Kind.ELEMENTWISE, Kind.TRANSPOSE)
            and node.primitive.name != "Matmul"
        ):
            return None
        steps.add(node)
        stack += log[node].inputs if node in log else node.operands
    return Template(given, sorted(steps, key=lambda node: node.serial), log, results)
