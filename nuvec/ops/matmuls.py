"""The primitives of dense matmuls. `products.py` has their operations."""

import math
from typing import Any

from nuvec import ops as m
from nuvec.core.builtin import MATMUL, TRANSPOSE
from nuvec.core.primitive import Kind, Primitive
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.lowering.candidates import FLOATS
from nuvec.lowering.planner import accumulator
from nuvec.ops.common import Dims, joint_shape
from nuvec.ops.primitive import Batch, Operation, Total, Type, apply, require, spread


def matmul_type(a: array, b: array, batch: Dims) -> Type:
    require(a.dtype is b.dtype and a.dtype.kind in "fc" and min(a.ndim, b.ndim) >= 2)
    require(a.shape[-1] == b.shape[-2] > 0)
    return (*joint_shape([a.shape[:-2], batch], "matmul"), a.shape[-2], b.shape[-1]), a.dtype


def _summed_matmul(left: array, right: array, batch: Dims) -> array:
    """left @ right, for a sum down to `batch`.

    Where a matrix for each of the batch would outweigh the operands, the sum joins the matmul's.
    """
    whole = joint_shape([left.shape[:-2], right.shape[:-2]], "matmul")
    kept = (1,) * (len(whole) - len(batch)) + batch
    summed = [axis for axis, n in enumerate(whole) if n != kept[axis]]
    (rows, depth), columns = left.shape[-2:], right.shape[-1]
    if not summed or rows * columns <= depth * (rows + columns):
        return left @ right
    rank, length = len(whole), depth * math.prod(whole[axis] for axis in summed)
    order = [axis for axis in range(rank) if axis not in summed] + summed + [rank, rank + 1]

    def joined(a: array) -> array:
        moved = m.broadcast_to(a, whole + a.shape[-2:]).transpose(order)
        return moved.reshape(*kept, length, a.shape[-1])

    return joined(left.mT).mT @ joined(right)


def is_transposed(b: array) -> bool:
    return calls.is_traced(b) and calls.node_of(b).primitive is TRANSPOSE


def matmul_vjp(a: array, b: array, g: array) -> list[array]:
    if b.ndim > 2:
        return [_summed_matmul(g, b.mT, a.shape[:-2]), _summed_matmul(a.mT, g, b.shape[:-2])]
    # One GEMM over the whole batch, laid out like the weight that it will meet in an update.
    rows = math.prod(a.shape[:-1])
    flat_a, flat_g = a.reshape(rows, b.shape[0]), g.reshape(rows, b.shape[1])
    return [g @ b.T, (flat_g.T @ flat_a).T if is_transposed(b) else flat_a.T @ flat_g]


def _vjp(op: Operation, g: array) -> list[array | Total]:
    """An earlier cotangent that a kernel stores is an addend. Any other fuses with the sum."""
    (a, b, *_), earlier = op.inputs, op.earlier
    by_a, by_b = matmul_vjp(a, b, g)
    if earlier is None or b.ndim > 2 or g.dtype not in FLOATS or not g.size:
        return [by_a, by_b]
    is_stored = calls.node_of(earlier).primitive.kind in (Kind.KERNEL, Kind.MATMUL, Kind.OUTPUT)
    return [Total(apply(ADDMM, [g, b.T, earlier])) if is_stored else by_a, by_b]


MATMUL.define(
    outputs=lambda p, a, b: matmul_type(a, b, b.shape[:-2]),
    vjp=_vjp,
    batch=lambda b: b.apply(b.aligned()),
    rebuild=lambda p, a, b: a @ b,
)


def _addmm_type(p: Any, a: array, b: array, c: array) -> Type:
    shape, dtype = matmul_type(a, b, b.shape[:-2])
    require(c.dtype is dtype and joint_shape([c.shape, shape], "addmm") == shape)
    return shape, dtype


def _addmm_batch(b: Batch) -> array:
    left, right, c = b.aligned()
    if not any(b.flags[:2]):
        left = spread(left.reshape(*[1] * (b.rank - 1 - left.ndim), *left.shape), False, b.size)
    return b.apply([left, right, c])


def _addmm_composed(p: Any, a: array, b: array, c: array) -> array:
    wide = accumulator(a.dtype)
    return (a.astype(wide) @ b.astype(wide) + c).astype(a.dtype)


def _addmm_vjp(op: Operation, g: array) -> list[array | Total]:
    """A bias's sum comes first, so that it fuses with the work that makes the cotangent."""
    is_bias = op.active[2] and op.inputs[2].shape == g.shape[-1:]
    by_c = m.sum(g, tuple(range(g.ndim - 1))) if is_bias else g
    return [*_vjp(op, g), by_c]


# a @ b + c, where c broadcasts to the product and is added before that is rounded.
ADDMM = Primitive(
    "AddMM",
    Kind.MATMUL,
    outputs=_addmm_type,
    vjp=_addmm_vjp,
    batch=_addmm_batch,
    composed=_addmm_composed,
)
