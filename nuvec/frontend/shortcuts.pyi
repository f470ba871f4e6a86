from collections.abc import Callable
from typing import Any

from nuvec.frontend.array import array

class Shortcuts:
    def __init__(self, function: Callable[..., array | list[array]]) -> None: ...
    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...
