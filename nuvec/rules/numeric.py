"""The derivatives of reductions, products, softmax and the parts of complex numbers."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from nuvec import ops as m
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops import entropy
from nuvec.ops.common import Dims
from nuvec.ops.indexing import inverse, scatter
from nuvec.ops.products import chosen_product, stacked
from nuvec.ops.reduce import widened


def _kept(reduced: array, source: array, axes: Dims) -> array:
    return reduced.reshape([1 if axis in axes else n for axis, n in enumerate(source.shape)])


def _sum(g: array, out: array, inputs: Sequence[array], op: str, axes: Dims, _: Any) -> list[array]:
    return [m.broadcast_to(_kept(g, inputs[0], axes), inputs[0].shape)]


def _prod(
    g: array, out: array, inputs: Sequence[array], op: str, axes: Dims, _: Any
) -> list[array]:
    """Products of the other elements, through a tree of pairs: a quotient would fail at zeros."""
    (a,) = inputs
    order = [axis for axis in range(a.ndim) if axis not in axes] + list(axes)
    moved = (widened(a) if a.dtype.kind == "f" else a).transpose(order)
    rows = m.flatten(moved, a.ndim - len(axes))
    length = rows.shape[-1]
    padding = m.ones((*rows.shape[:-1], (1 << (length - 1).bit_length()) - length), rows.dtype)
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


def _extreme(
    g: array, out: array, inputs: Sequence[array], op: str, axes: Dims, _: Any
) -> list[array]:
    (a,) = inputs
    chosen = a == _kept(out, a, axes)
    g = _kept(g, a, axes)
    # Ties share it, which integers cannot.
    if a.dtype.kind in "fc":
        g = (widened(g) / m.sum(chosen, axes, True)).astype(g.dtype)
    return [m.where(chosen, g, 0)]


def _matmul(g: array, out: array, inputs: Sequence[array]) -> list[array]:
    a, b = inputs
    if b.ndim > 2:
        return [g @ m.swapaxes(b, -1, -2), m.swapaxes(a, -1, -2) @ g]
    # One product over the whole batch, laid out like the weight that it will meet in an update.
    rows = math.prod(a.shape[:-1])
    flat_a, flat_g = a.reshape(rows, b.shape[0]), g.reshape(rows, b.shape[1])
    transposed = calls.is_traced(b) and calls.node_of(b).primitive.name == "Transpose"
    return [g @ b.T, (flat_g.T @ flat_a).T if transposed else flat_a.T @ flat_g]


def _gather_mm(g: array, out: array, inputs: Sequence[array]) -> list[array | None]:
    a, stack, chosen = inputs
    rows, numbers = (
        m.broadcast_to(a, g.shape[:-2] + a.shape[-2:]),
        m.broadcast_to(chosen, g.shape[:-2]),
    )
    (count, k, n), height = stack.shape, a.shape[-2]
    if count * height < max(k, n):
        # A masked copy of the rows for each matrix is smaller than a product for each of the batch.
        mine = (m.flatten(numbers) == m.arange(count)[:, None])[..., None, None]
        left, right = stacked(rows), stacked(g)
        narrow = m.flatten(m.where(mine, left if k < n else right, 0), 1, 2)
        change = narrow.mT @ m.flatten(right, 0, 1) if k < n else m.flatten(left, 0, 1).T @ narrow
    else:
        change = scatter(m.zeros_like(stack), numbers, rows.mT @ g, "add")
    return [chosen_product(g, stack.mT, chosen), change, None]


def _softmax(g: array, out: array, inputs: Sequence[array]) -> list[array]:
    weighted = widened(g) * out
    return [weighted - out * m.sum(weighted, -1, True)]


VJP: dict[str, Any] = {
    "Sum": _sum,
    "Prod": _prod,
    "Max": _extreme,
    "Min": _extreme,
    "Matmul": _matmul,
    "GatherMM": _gather_mm,
    "Softmax": _softmax,
    "CrossEntropy": entropy.derivative,
    "CumSum": lambda g, out, inputs, op, axis: [m.cumsum(g, axis, reverse=True)],
}


class Linear(NamedTuple):
    """A real-linear map and its transpose, as functions of a vector, the output and the operand."""

    jvp: Callable[[array, array, array], array]
    vjp: Callable[[array, array, array], array]


def _direction(out: array, a: array) -> array:
    return m.conj(a) / m.where(out == 0, 1, out)


# What these operations use in place of the table's derivative, for a complex operand.
NOT_HOLOMORPHIC = {
    "Conjugate": Linear(lambda t, out, a: m.conj(t), lambda g, out, a: m.conj(g)),
    "Imag": Linear(lambda t, out, a: m.imag(t), lambda g, out, a: m.real(g).astype(a.dtype) * -1j),
    "Abs": Linear(
        lambda t, out, a: m.real(t * _direction(out, a)),
        lambda g, out, a: m.real(g) * _direction(out, a),
    ),
}
