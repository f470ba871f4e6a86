from typing import Any

from nuvec.core.device import Stream
from nuvec.core.dtype import Dtype
from nuvec.core.primitive import Primitive

class Trace:
    alive: bool
    shape_reads: int
    serial: int
    def __enter__(self) -> Trace: ...
    def __exit__(self, kind: object, error: object, traceback: object) -> None: ...

def running_transforms() -> int: ...
def watch(nodes: list[Node] | None) -> None: ...
def is_watching() -> bool: ...
def blame(node: Node | None, derivative: bool = False) -> None: ...

class Node:
    primitive: Primitive  # None once an evaluated node has let go of its inputs
    params: Any
    likes: list[Node] | None
    position: int
    dtype: Dtype
    stream: Stream
    trace: Trace | None
    serial: int
    evaluated: bool
    dims: tuple[int, ...]
    operands: list[Node]
    is_number: bool
    is_held: bool
    living: list[Node]
    origin: str
    def extend(self, params: Any, more: list[Node]) -> None: ...
