"""The primitives of dense matmuls. `products.py` has their operations."""

import math
from typing import Any

from nuvec import ops as m
from nuvec.core.builtin import MATMUL, TRANSPOSE
from nuvec.core.dtype import uint32
from nuvec.core.primitive import Primitive
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops.common import Dims, joint_shape
from nuvec.ops.indexing import gather, scatter
from nuvec.ops.primitive import Batch, Type, apply, require


def stacked(a: array) -> array:
    """The matrices of `a` along one axis."""
    return a.reshape(math.prod(a.shape[:-2]), *a.shape[-2:])


def _type(a: array, b: array, batch: Dims) -> Type:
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


def matmul_vjp(a: array, b: array, g: array) -> list[array]:
    if b.ndim > 2:
        return [_summed_matmul(g, b.mT, a.shape[:-2]), _summed_matmul(a.mT, g, b.shape[:-2])]
    # One GEMM over the whole batch, laid out like the weight that it will meet in an update.
    rows = math.prod(a.shape[:-1])
    flat_a, flat_g = a.reshape(rows, b.shape[0]), g.reshape(rows, b.shape[1])
    transposed = calls.is_traced(b) and calls.node_of(b).primitive is TRANSPOSE
    return [g @ b.T, (flat_g.T @ flat_a).T if transposed else flat_a.T @ flat_g]


MATMUL.define(
    outputs=lambda p, a, b: _type(a, b, b.shape[:-2]),
    vjp=lambda op, g: matmul_vjp(op.inputs[0], op.inputs[1], g),
    batch=lambda b: b.apply(b.aligned()),
    rebuild=lambda p, a, b: a @ b,
)


def in_range(chosen: array, stack: array) -> array:
    """`chosen`, checked as indices are. Kernels trust the numbers of matrices."""
    return gather(m.arange(len(stack), dtype=uint32), chosen)


def chosen_matmul(a: array, stack: array, chosen: array) -> array:
    """a @ stack[chosen], without that copy."""
    if a.shape[-1]:
        return apply(GATHER_MM, [a, stack, chosen])
    batch = joint_shape([a.shape[:-2], chosen.shape], "gather_mm")
    return m.zeros((*batch, a.shape[-2], stack.shape[-1]), a.dtype)


def _chosen_type(p: Any, a: array, stack: array, chosen: array) -> Type:
    require(stack.ndim == 3 and chosen.dtype is uint32)
    return _type(a, stack, chosen.shape)


def chosen_vjp(a: array, stack: array, chosen: array, g: array) -> list[Any]:
    rows, numbers = (
        m.broadcast_to(a, g.shape[:-2] + a.shape[-2:]),
        m.broadcast_to(chosen, g.shape[:-2]),
    )
    (count, k, n), height = stack.shape, a.shape[-2]
    if count * height < max(k, n):
        # A masked copy of the rows for each matrix is smaller than a result for each of the batch.
        mine = (m.flatten(numbers) == m.arange(count)[:, None])[..., None, None]
        left, right = stacked(rows), stacked(g)
        masked = m.flatten(m.where(mine, left if k < n else right, 0), 1, 2)
        change = masked.mT @ m.flatten(right, 0, 1) if k < n else m.flatten(left, 0, 1).T @ masked
    else:
        change = scatter(m.zeros_like(stack), numbers, rows.mT @ g, "add")
    return [chosen_matmul(g, stack.mT, chosen), change, None]


def _chosen_batch(b: Batch) -> array:
    (_, stack, chosen), rank = b.inputs, b.rank - 2
    if b.flags[2]:
        chosen = chosen.reshape(b.size, *[1] * (rank - chosen.ndim), *chosen.shape[1:])
    if b.flags[1]:
        first = m.arange(b.size, dtype=chosen.dtype) * stack.shape[1]
        stack, chosen = m.flatten(stack, 0, 1), chosen + first.reshape(b.size, *[1] * (rank - 1))
    return b.apply([b.aligned()[0], stack, chosen])


GATHER_MM = Primitive(
    "GatherMM",
    outputs=_chosen_type,
    vjp=lambda op, g: chosen_vjp(op.inputs[0], op.inputs[1], op.inputs[2], g),
    batch=_chosen_batch,
    rebuild=lambda p, a, stack, chosen: chosen_matmul(a, stack, in_range(chosen, stack)),
)
