"""The primitives of grouped matmuls: by a choice of matrices, and by segments of the depth.

Each is the other's gradient.
"""

import math
from typing import Any

from nuvec import ops as m
from nuvec.core.dtype import int64, uint32
from nuvec.core.primitive import Kind, Primitive
from nuvec.frontend.array import array
from nuvec.lowering.planner import accumulator
from nuvec.ops.common import joint_shape
from nuvec.ops.indexing import gather, scatter
from nuvec.ops.matmuls import is_transposed, matmul_type
from nuvec.ops.primitive import Batch, Operation, Type, apply, require


def stacked(a: array) -> array:
    """The matrices of `a` along one axis."""
    return a if a.ndim == 3 else a.reshape(math.prod(a.shape[:-2]), *a.shape[-2:])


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
    return matmul_type(a, stack, chosen.shape)


def sums_by_choice(a: array, g: array, chosen: array, count: int) -> array:
    """For each of `count` matrices, the sum of a.mT @ g over the batch that chose it."""
    batch, height = (
        joint_shape([a.shape[:-2], g.shape[:-2], chosen.shape], "gather_mm"),
        a.shape[-2],
    )
    numbers = m.flatten(m.broadcast_to(chosen, batch))
    order = m.argsort(numbers)

    def in_order(x: array) -> array:
        places = m.arange(math.prod(x.shape[:-2]), dtype=uint32).reshape(x.shape[:-2])
        rows = gather(stacked(x), gather(m.flatten(m.broadcast_to(places, batch)), order))
        return rows.reshape(numbers.size * height, x.shape[-1])

    counts = scatter(m.zeros(count, uint32), numbers, m.full(numbers.shape, height, uint32), "add")
    ends = m.cumsum(counts)
    return segmented_matmul(in_order(a).T, in_order(g), m.stack([ends - counts, ends], 1))


def _chosen_vjp(op: Operation, g: array) -> list[array | None]:
    a, stack, chosen = op.inputs
    change = None
    if op.active[1]:
        # It is laid out like the weights that it will meet in an update.
        flipped = is_transposed(stack)
        change = sums_by_choice(*((g, a) if flipped else (a, g)), chosen, len(stack))
        change = change.mT if flipped else change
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
    Kind.MATMUL,
    outputs=_chosen_type,
    vjp=_chosen_vjp,
    batch=_chosen_batch,
    rebuild=lambda p, a, stack, chosen: chosen_matmul(a, stack, in_range(chosen, stack)),
)


def segmented_matmul(a: array, b: array, bounds: array) -> array:
    """a[:, start:end] @ b[start:end] for each row of `bounds`. An end may exceed the depth."""
    if a.size and b.size:
        return apply(SEGMENTED_MM, [a, b, bounds])
    return m.zeros((len(bounds), len(a), b.shape[1]), a.dtype)


def _segmented_type(p: Any, a: array, b: array, bounds: array) -> Type:
    require((a.ndim, b.ndim, bounds.shape[1:], bounds.dtype) == (2, 2, (2,), uint32))
    if len(b) >= 2**31:
        raise ValueError(f"[segmented_mm] The summed axis must be below 2^31, not {len(b)}.")
    return matmul_type(a, b, bounds.shape[:1])


def _masked(p: Any, a: array, b: array, bounds: array) -> array:
    steps = m.arange(len(b), dtype=uint32)
    inside = (bounds[:, :1] <= steps) & (steps < bounds[:, 1:])
    return m.where(inside[:, None], a, 0) @ m.where(inside[..., None], b, 0)


def _covering(values: array, low: array, high: array, count: int) -> array:
    """For each of `count` places, the sum of the values whose range from low to high has it.

    A range is a few nodes of a binary tree, so that nothing is subtracted.
    """
    levels = []
    while count:
        left, right = (low < high) & (low % 2 == 1), (low < high) & (high % 2 == 1)
        level = m.zeros((count + 1, *values.shape[1:]), values.dtype)
        for taken, node in ((left, low), (right, high - 1)):
            level = scatter(level, m.where(taken, node, count), values, "add")
        levels.append(level[:count])
        low, high, count = (low + 1) // 2, high // 2, count // 2
    total = levels.pop()
    for level in reversed(levels):
        below = m.repeat(total, 2, 0)
        total = m.concatenate([level[: len(below)] + below, level[len(below) :]])
    return total


def _segmented_vjp(op: Operation, g: array) -> list[array | None]:
    """The bounds cut the depth into intervals. Each meets the sum of its segments' cotangents."""
    a, b, bounds = op.inputs
    edges = m.sort(m.flatten(bounds))
    low, high = m.searchsorted(edges, bounds, "right").astype(int64).T
    interval = m.searchsorted(edges, m.arange(len(b), dtype=uint32), "right")
    count, wide = len(edges) + 1, g.astype(accumulator(g.dtype))
    sums = _covering(wide, low, high, count).astype(g.dtype)
    used = gather(_covering(m.ones_like(low), low, high, count), interval)[:, None] > 0
    to_a, to_b = (
        m.where(used, chosen_matmul(rows[:, None], stack, interval)[:, 0], 0)
        for rows, stack in ((b, sums.mT), (a.T, sums))
    )
    return [to_a.T, to_b, None]


def _segmented_batch(b: Batch) -> array:
    """The batch becomes more segments and, if the matrices differ, more depth."""
    (left, right, _), bounds = b.inputs, b.spread()[2]
    shape, depth = (*bounds.shape[:2], left.shape[-2], right.shape[-1]), left.shape[-1]
    if any(b.flags[:2]):
        left, right, _ = b.spread()
        left, right = m.flatten(left.mT, 0, 1).T, m.flatten(right, 0, 1)
        bounds = m.minimum(bounds, depth) + m.arange(b.size, dtype=uint32)[:, None, None] * depth
    return segmented_matmul(left, right, m.flatten(bounds, 0, 1)).reshape(shape)


SEGMENTED_MM: Primitive = Primitive(
    "SegmentedMM",
    outputs=_segmented_type,
    vjp=_segmented_vjp,
    batch=_segmented_batch,
    composed=_masked,
)
