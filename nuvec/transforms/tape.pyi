from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from nuvec.core.node import Node, Trace
from nuvec.frontend.array import array

Flat: TypeAlias = list[Any]
_Step: TypeAlias = tuple[Node, list[Node]]

def sources(node: Node) -> list[Node]: ...
def as_list(function: Callable[..., Any]) -> Callable[[Flat], Flat]: ...
def between(
    trace: Trace, arguments: Iterable[Node], outputs: Sequence[array], derivative: bool
) -> dict[Node, list[Node]]: ...
def blaming(steps: Iterable[_Step], derivative: bool) -> Iterable[_Step]: ...
