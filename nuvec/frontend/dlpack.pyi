from typing import Any

from nuvec.core.node import Node

def device_of(node: Node) -> tuple[int, int]: ...
def lend(
    node: Node,
    stream: int | None,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> Any: ...
def borrow(source: Any) -> Node: ...
