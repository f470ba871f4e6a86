from collections.abc import Callable
from typing import Any

def mapped(
    fn: Callable[..., Any],
    tree: Any,
    rest: tuple[Any, ...],
    is_leaf: Callable[[Any], bool] | None,
    builds: bool = True,
) -> Any: ...
