from collections.abc import Callable

from nuvec.core.dtype import Dtype
from nuvec.core.node import Node, Trace

class Graph:
    types: list[tuple[tuple[int, ...], Dtype]]
    constants: list[Node]
    results: list[int]
    captures_tracer: bool
    def listing(self) -> list[tuple[Node, list[int]]]: ...
    def lift(self) -> list[Node]: ...

def traced(trace: Trace, arguments: list[Node], outputs: list[Node]) -> Graph: ...
def rewritten(
    arguments: list[Node], outputs: list[Node], stand_in: Callable[[Node], Node]
) -> Graph: ...
