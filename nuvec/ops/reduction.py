"""The primitives of reductions. `reduce.py` has their operations."""

import functools
from typing import Any, NamedTuple

from nuvec import ops as m
from nuvec.core.dtype import float32, promote, uint32
from nuvec.core.primitive import Kind, Primitive
from nuvec.frontend.array import array
from nuvec.lowering.operands import Strategy, power_of_two
from nuvec.ops.common import Dims, inverse
from nuvec.ops.primitive import Batch, Operation, Type, require, zero_derivative


class Reduce(NamedTuple):
    axes: Dims
    keepdims: bool
    strategy: Strategy


def reduced_shape(shape: Dims, axes: Dims, keepdims: bool) -> Dims:
    return tuple(1 if i in axes else n for i, n in enumerate(shape) if keepdims or i not in axes)


def _shape(p: Reduce, a: array) -> Dims:
    shape = a.shape
    require(p.axes and p.axes == tuple(i for i in range(len(shape)) if i in p.axes))
    require(all(shape[axis] for axis in p.axes))
    return reduced_shape(shape, p.axes, p.keepdims)


def _accumulated(p: Reduce, a: array) -> Type:
    require(a.itemsize >= 4 or a.dtype.kind == "f")
    return _shape(p, a), a.dtype


def _positions(name: str, p: Reduce, a: array) -> Type:
    require(len(p.axes) == 1)
    if (length := a.shape[p.axes[0]]) > 2**32:
        raise ValueError(f"[{name}] Positions in an axis of length {length} do not fit in uint32.")
    return _shape(p, a), uint32


def _widened(a: array) -> array:
    return a.astype(promote(a.dtype, float32)) if a.dtype.kind in "fc" else a


def _kept(op: Operation, reduced: array) -> array:
    return reduced.reshape(reduced_shape(op.inputs[0].shape, op.params.axes, True))


def _sum_vjp(op: Operation, g: array) -> list[array]:
    return [m.broadcast_to(_kept(op, g), op.inputs[0].shape)]


def _prod_vjp(op: Operation, g: array) -> list[array]:
    """Products of the other elements, through a tree of pairs: a quotient would fail at zeros."""
    (a,), axes = op.inputs, op.params.axes
    order = [axis for axis in range(a.ndim) if axis not in axes] + list(axes)
    moved = _widened(a).transpose(order)
    rows = m.flatten(moved, a.ndim - len(axes))
    length = rows.shape[-1]
    padding = m.ones((*rows.shape[:-1], power_of_two(length) - length), rows.dtype)
    levels = [m.concatenate([rows, padding], -1)]
    while levels[-1].shape[-1] > 2:
        left, right = m.split(levels[-1], 2, -1)
        levels.append(left * right)
    others = m.ones((*rows.shape[:-1], 1), rows.dtype)
    for level in reversed(levels):
        left, right = m.split(level, 2, -1)
        others = m.concatenate([others * right, others * left], -1)
    others, zero = others[..., :length], rows == 0
    # A zero wins over a partial product that has overflowed.
    absorbed = (m.sum(zero, -1, True) > zero) & m.all(m.isfinite(rows), -1, True)
    others = m.where(absorbed & m.isnan(others), 0, others) * g.reshape(*rows.shape[:-1], 1)
    return [others.reshape(moved.shape).transpose(inverse(order))]


def _extreme_vjp(op: Operation, g: array) -> list[array]:
    (a,), g = op.inputs, _kept(op, g)
    chosen = a == _kept(op, op.out)
    # Ties share it, which integers cannot.
    if a.dtype.kind in "fc":
        g = (_widened(g) / m.sum(chosen, op.params.axes, True)).astype(g.dtype)
    return [m.where(chosen, g, 0)]


def _batch(b: Batch) -> array:
    return b.apply(b.inputs, axes=tuple(axis + 1 for axis in b.params.axes))


def _define(name: str, **rules: Any) -> tuple[str, Primitive]:
    return name.lower(), Primitive(name, Kind.REDUCTION, Reduce, batch=_batch, **rules)


REDUCTIONS = dict(
    [
        _define("Sum", outputs=_accumulated, vjp=_sum_vjp),
        _define("Prod", outputs=_accumulated, vjp=_prod_vjp),
        _define("Max", outputs=lambda p, a: (_shape(p, a), a.dtype), vjp=_extreme_vjp),
        _define("Min", outputs=lambda p, a: (_shape(p, a), a.dtype), vjp=_extreme_vjp),
        _define(
            "ArgMax",
            outputs=functools.partial(_positions, "argmax"),
            differentiable=zero_derivative,
        ),
        _define(
            "ArgMin",
            outputs=functools.partial(_positions, "argmin"),
            differentiable=zero_derivative,
        ),
    ]
)
