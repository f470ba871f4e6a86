"""A look at the lazy graph."""

from nuvec.core.primitive import Kind, Primitive
from nuvec.frontend import calls
from nuvec.frontend.array import array

__all__ = ["id", "primitive"]


def primitive(a: array) -> Primitive | None:
    """The operation that will produce `a`, which has a `name`; None once `a` is evaluated."""
    node = calls.node_of(a)
    return None if node.evaluated else node.primitive


def id(a: array) -> int:
    """An integer that names the operation behind `a`. The outputs of one operation share it."""
    node = calls.node_of(a)
    shared = not node.evaluated and (
        node.primitive.kind == Kind.PROJECTION or node.primitive.name == "Part"
    )
    return (node.operands[0] if shared else node).serial
