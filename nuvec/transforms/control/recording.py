"""From traced nodes to the graph of a body, which takes all that it captures as arguments."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter

from nuvec.core.graph import Graph
from nuvec.core.node import Node, Trace
from nuvec.core.primitive import Kind
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops.primitive import Type


def placeholder(trace: Trace, kind: Type) -> array:
    return calls.placeholder(trace, *kind, "an argument of the body of a loop or a branch")


def type_of(a: array) -> Type:
    return a.shape, a.dtype


def result_types(graph: Graph) -> list[Type]:
    nodes = [*graph.constants, *(step for step, _ in graph.listing())]
    types = graph.types + [(node.dims, node.dtype) for node in nodes]
    return [types[at] for at in graph.results]


def walk(outputs: Iterable[Node], inside: Callable[[Node], bool]) -> tuple[list[Node], list[Node]]:
    """The nodes under `outputs` that are `inside`, and the others that they read; oldest first."""
    steps, read, stack = set[Node](), set[Node](), list(outputs)
    while stack:
        node = stack.pop()
        if node not in steps and inside(node):
            steps.add(node)
            stack += node.operands
        elif node not in steps and not node.is_number:
            read.add(node)
    return sorted(steps, key=attrgetter("serial")), sorted(read, key=attrgetter("serial"))


def is_new(trace: Trace, node: Node) -> bool:
    """Whether it is an operation that was built during the trace."""
    if node.serial < trace.serial or not node.operands or node.primitive.kind == Kind.COMPILED:
        return False
    if node.primitive.kind == Kind.EXCHANGE and node.params.op in ("send", "recv"):
        raise ValueError(f"[{node.params.op}] It cannot be in the body of a loop or a branch.")
    return node.primitive.kind != Kind.OUTPUT or is_new(trace, node.operands[0])


def dependents(trace: Trace, arguments: Sequence[Node], outputs: Sequence[Node]) -> set[Node]:
    """The operations under `outputs` that are functions of the arguments."""
    found = set(arguments)
    for node in walk(outputs, lambda node: is_new(trace, node))[0]:
        if not found.isdisjoint(node.operands):
            found.add(node)
    return found - set(arguments)
