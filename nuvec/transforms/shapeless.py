"""A trace for other shapes, without running the user's function again.

That is sound only if the function never looked at a shape. The operations that it called may have,
so the calls of those that are marked `polymorphic` are logged and made again. The rest of the graph
must be operations whose shape follows from their inputs'.
"""

from collections.abc import Sequence

from nuvec.core.builtin import MATMUL, TRANSPOSE
from nuvec.core.graph import Graph, rewritten
from nuvec.core.node import Node, Trace
from nuvec.core.primitive import Kind
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops.common import on
from nuvec.ops.polymorphic import OPERATION
from nuvec.ops.primitive import rebuilt


def for_any_shape(
    trace: Trace, log: dict[Node, Node], arguments: Sequence[array], outputs: Sequence[array]
) -> Graph | None:
    """None if the trace holds only for its own shapes."""
    if trace.shape_reads:
        return None
    graph = rewritten(calls.nodes_of(arguments), calls.nodes_of(outputs), lambda n: log.get(n, n))
    others = {step.primitive for step, _ in graph.listing()} - {OPERATION, MATMUL, TRANSPOSE}
    return graph if all(primitive.kind == Kind.ELEMENTWISE for primitive in others) else None


def run(graph: Graph, arguments: Sequence[array]) -> list[array]:
    """The results of such a graph, whose shapes its steps' rules find anew."""
    values = [*arguments, *map(calls.array_of, graph.constants)]
    for step, sources in graph.listing():
        with on(step.stream):
            values.append(rebuilt(step.primitive, [values[i] for i in sources], step.params))
    return [values[i] for i in graph.results]
