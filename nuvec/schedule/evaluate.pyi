from collections.abc import Callable

from nuvec.core.node import Node

def inspect(function: Callable[[list[Node]], None] | None) -> None: ...
