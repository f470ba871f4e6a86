from collections.abc import Callable, Sequence
from typing import Any

from nuvec.core.node import Node, Trace
from nuvec.frontend.array import array
from nuvec.transforms.tape import Flat

def conjugates(values: Sequence[Any]) -> Flat: ...
def fit(g: array, like: Node) -> array: ...
def through(
    function: Callable[[Flat], Flat], inputs: Flat, wanted: Sequence[bool], cotangents: Flat
) -> Flat: ...
def pull_back(
    trace: Trace, arguments: list[Node], outputs: Flat, cotangents: Flat
) -> list[array]: ...
