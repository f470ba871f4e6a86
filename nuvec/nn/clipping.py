"""Limiting the joint norm of gradients."""

from collections.abc import Callable
from typing import Any

from nuvec import ops as m
from nuvec.base.trees import leaves, tree_map
from nuvec.frontend.array import array
from nuvec.ops.reduce import widened


def clipped(gradients: Any, max_norm: float, total: Callable[[array], array]) -> tuple[Any, array]:
    if max_norm < 0:
        raise ValueError(f"[clip_grad_norm] The norm cannot be {max_norm}.")
    squares = sum((m.sum(m.square(widened(g))) for g in leaves(gradients)), array(0.0))
    norm = m.sqrt(total(squares))
    factor = m.minimum(max_norm / (norm + 1e-6), 1.0)
    return tree_map(lambda g: (g * factor).astype(g.dtype), gradients), norm
