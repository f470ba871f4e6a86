"""Limiting the joint norm of gradients."""

from collections.abc import Callable
from typing import Any

from nuvec import ops as m
from nuvec.base.trees import leaves, tree_map
from nuvec.core.dtype import at_least_float
from nuvec.frontend.array import array
from nuvec.ops.reduce import widened


def squared_size(a: array) -> array:
    """|a|², as real numbers of at least 32 bits."""
    return m.square(m.abs(a) if a.dtype.kind == "c" else widened(a))


def clipped(gradients: Any, max_norm: float, total: Callable[[array], array]) -> tuple[Any, array]:
    if max_norm < 0:
        raise ValueError(f"[clip_grad_norm] The norm cannot be {max_norm}.")
    squares = sum((m.sum(squared_size(g)) for g in leaves(gradients)), array(0.0))
    norm = m.sqrt(total(squares))
    factor = m.minimum(max_norm / (norm + 1e-6), 1.0)
    return tree_map(lambda g: (g * factor).astype(at_least_float(g.dtype)), gradients), norm
