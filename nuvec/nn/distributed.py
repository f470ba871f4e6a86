"""Sharing a model's work over a group. Every group has one process, whose shard is the whole."""

import copy
from collections.abc import Callable
from typing import Any

from nuvec import distributed
from nuvec import ops as m
from nuvec.base.trees import leaves, tree_map
from nuvec.distributed import Group
from nuvec.frontend.array import array
from nuvec.nn.module import Module
from nuvec.ops.reduce import widened

__all__ = ["shard_inplace", "shard_linear", "sum_gradients"]


def _check(sharding: Any) -> None:
    if not callable(sharding) and sharding not in ("all-to-sharded", "sharded-to-all"):
        raise ValueError(
            f'[shard] Expected "all-to-sharded" or "sharded-to-all", not {sharding!r}.'
        )


def shard_inplace(
    module: Module, sharding: Any, *, segments: Any = 1, group: Group | None = None
) -> None:
    """Keep only this process's shard of each parameter."""
    _check(sharding)


def shard_linear(
    module: Module, sharding: str, *, segments: Any = 1, group: Group | None = None
) -> Module:
    """A layer with this process's shard of the outputs, or of the inputs."""
    _check(sharding)
    return copy.copy(module)


def sum_gradients(group: Group) -> Callable[[array], array]:
    """The identity, with a gradient that is summed over the group."""
    return lambda x: x


def average_gradients(
    gradients: Any,
    group: Group | None = None,
    all_reduce_size: int = 32 * 1024**2,
    communication_stream: Any = None,
) -> Any:
    """The mean of every process's gradients."""
    return gradients


def clip_grad_norm_sharded(
    gradients: Any, max_norm: float, group: Group | None = None
) -> tuple[Any, array]:
    """`optimizers.clip_grad_norm` for gradients of which each process has a shard."""
    return clipped(gradients, max_norm, lambda squares: distributed.all_sum(squares, group=group))


def clipped(gradients: Any, max_norm: float, total: Callable[[array], array]) -> tuple[Any, array]:
    if max_norm < 0:
        raise ValueError(f"[clip_grad_norm] The norm cannot be {max_norm}.")
    squares = sum((m.sum(m.square(widened(g))) for g in leaves(gradients)), array(0.0))
    norm = m.sqrt(total(squares))
    factor = m.minimum(max_norm / (norm + 1e-6), 1.0)
    return tree_map(lambda g: (g * factor).astype(g.dtype), gradients), norm
