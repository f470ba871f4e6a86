"""A look at the lazy graph."""

from nuvec.core.builtin import OUTPUT
from nuvec.core.node import Node
from nuvec.core.primitive import Primitive
from nuvec.frontend import calls
from nuvec.frontend.array import array

__all__ = ["id", "primitive"]


def _operation(a: array) -> Node:
    node = calls.node_of(a)
    return node.operands[0] if not node.evaluated and node.primitive is OUTPUT else node


def primitive(a: array) -> Primitive | None:
    """The operation that will produce `a`, which has a `name`; None once `a` is evaluated.

    >>> mx.graph.primitive(mx.exp(mx.array([1.0, 2.0]))).name
    'Exp'
    """
    node = _operation(a)
    return None if node.evaluated else node.primitive


def id(a: array) -> int:
    """An integer that names the operation behind `a`. The outputs of one operation share it."""
    return _operation(a).serial
