"""Reductions whose way of sharing out the work on a GPU is the caller's choice."""

import operator
from typing import NamedTuple

from nuvec.core.dtype import at_least_float, float32
from nuvec.core.primitive import Kind, Primitive
from nuvec.frontend.array import array
from nuvec.ops import reduce as reductions
from nuvec.ops.common import Place, as_array, on, one_axis
from nuvec.ops.creation import zeros
from nuvec.ops.primitive import Type, apply, by_composed_form, require


class _Groups(NamedTuple):
    groups: int | None


def _total(p: _Groups, total: array, a: array) -> Type:
    require(
        (total.shape, total.dtype) == ((), float32) and (p.groups is None or 0 < p.groups < 2**31)
    )
    require(a.size and a.dtype.kind == "f" and a.itemsize <= 4)
    return (), float32


SHARED_SUM = Primitive(
    "SharedSum",
    Kind.UPDATE,
    _Groups,
    outputs=_total,
    batch=by_composed_form,
    composed=lambda p, total, a: total + a.astype(float32).sum(),
)


class ReduceStrategy(NamedTuple):
    """Who reduces one output: a thread or, with `use_planes`, a SIMD group by shuffles.

    With `shared` it is a threadgroup, whose threads or SIMD groups meet in threadgroup memory.
    """

    use_planes: bool
    shared: bool


def reduce(
    a: array, op: str, axis: int, strategy: ReduceStrategy | None = None, *, stream: Place = None
) -> array:
    """The "sum", "prod", "mean", "argmax" or "argmin" along an axis, which stays with length 1.

    Without a `strategy` the planner picks one, as for `sum`. The CPU ignores it.

    >>> by_simd_groups = mx.fast.ReduceStrategy(use_planes=True, shared=False)
    >>> mx.fast.reduce(mx.ones((2, 64)), "sum", 1, by_simd_groups).tolist()
    [[64.0], [64.0]]
    """
    a = as_array(a, "reduce")
    axis = one_axis(axis, a.ndim, "reduce")
    if op not in ("sum", "prod", "mean", "argmax", "argmin"):
        raise ValueError(f'[reduce] {op!r} is not "sum", "prod", "mean", "argmax" or "argmin".')
    if not (strategy is None or isinstance(strategy, ReduceStrategy)):
        raise TypeError(f"[reduce] The strategy is a ReduceStrategy or None, not {strategy!r}.")
    way = strategy and (bool(strategy.use_planes), bool(strategy.shared))
    with on(stream):
        if op == "mean":
            total = reduce(reductions.widened(a), "sum", axis, strategy)
            return (total / a.shape[axis]).astype(at_least_float(a.dtype))
        a = a if op.startswith("arg") else reductions.summed(a, op, None)
        return reductions.reduced(op, op, a, axis, True, None, way)


def shared_sum(a: array, groups: int | None = None, *, stream: Place = None) -> array:
    """The sum of all floats in one launch, to which each of `groups` threadgroups adds its part.

    They add in float32 and in any order, so on a GPU the last bits may differ between runs.
    """
    a = as_array(a, "shared_sum")
    if a.dtype.kind != "f" or not (groups is None or 0 < operator.index(groups) < 2**31):
        raise ValueError(
            f"[shared_sum] Needs real floats and some groups, not {a.dtype.name} and {groups}."
        )
    with on(stream):
        if not a.size:
            return zeros((), a.dtype)
        inputs = [zeros(()), a if a.itemsize < 4 else a.astype(float32)]
        return apply(SHARED_SUM, inputs, _Groups(groups)).astype(a.dtype)
