"""Products of vectors and matrices."""

import math
from collections.abc import Sequence
from typing import Any

from nuvec.core.dtype import bool_, int64, promote, uint32
from nuvec.frontend.array import array
from nuvec.frontend.calls import known_bound
from nuvec.ops import reduce
from nuvec.ops.common import Dims, Place, as_array, integers, joint_shape, on, one_axis
from nuvec.ops.creation import arange
from nuvec.ops.grouped import chosen_matmul, segmented_matmul, stacked
from nuvec.ops.indexing import gather, positions_of
from nuvec.ops.math import clip, conj, where
from nuvec.ops.matmuls import ADDMM
from nuvec.ops.polymorphic import polymorphic, remembered
from nuvec.ops.primitive import apply
from nuvec.ops.shape import broadcast_to, flatten, moveaxis, repeat


def matmul(a: array, b: array, /, *, stream: Place = None) -> array:
    """The matmul over the last two axes; the others broadcast.

    Sums have at least 32 bits.

    It is `a @ b`. A vector counts as a row on the left and as a column on the right.

    >>> mx.matmul(mx.ones((8, 2, 3)), mx.ones((3, 5))).shape
    (8, 2, 5)
    """
    with on(stream):
        return as_array(a, "matmul") @ as_array(b, "matmul")


@polymorphic
def addmm(
    c: array, a: array, b: array, /, alpha: float = 1.0, beta: float = 1.0, *, stream: Place = None
) -> array:
    """alpha * (a @ b) + beta * c, where `c` broadcasts to the shape of `a @ b`.

    With the default factors, and `c` no wider than the product, the result is rounded only once.

    >>> mx.addmm(mx.array([10.0, 20.0]), mx.ones((1, 3)), mx.ones((3, 2)))
    array([[13, 23]], dtype=float32)
    """
    with on(stream):
        a, b, c = (as_array(x, "addmm") for x in (a, b, c))
        product = a @ b
        shape, dtype = product.shape, product.dtype
        if joint_shape([c.shape, shape], "addmm") != shape:
            raise ValueError(
                f"[addmm] Shape {c.shape} does not broadcast to the product's, {shape}."
            )
        c = c if beta == 1 else beta * c
        if alpha != 1 or promote(dtype, c.dtype) is not dtype or not a.shape[-1]:
            return (product if alpha == 1 else alpha * product) + c
        if b.ndim == 1:
            return addmm(c[..., None], a, b[:, None]).reshape(shape)
        if a.ndim == 1:
            return addmm(c[..., None, :] if c.ndim > 1 else c, a[None], b).reshape(shape)
        return apply(ADDMM, [x.astype(dtype) for x in (a, b, c)])


def outer(a: array, b: array, /, *, stream: Place = None) -> array:
    """The product of each element of `a` with each of `b`, both flattened."""
    with on(stream):
        return flatten(a)[:, None] * flatten(b)


def any_matmul(a: array, b: array) -> array:
    """The product of two stacks of matrices, which may also hold integers."""
    dtype = promote(a.dtype, b.dtype)
    if dtype.kind in "fc":
        return a @ b
    return reduce.sum(a[..., None] * b[..., None, :, :], -2).astype(dtype)


def tensordot(
    a: array, b: array, /, axes: int | Sequence[Any] = 2, *, stream: Place = None
) -> array:
    """The products summed over pairs of axes, with the other axes of `a` and then those of `b`.

    `axes` is a list for each array, or how many of the last of `a` meet the first of `b`.

    >>> mx.tensordot(mx.ones((2, 3, 4)), mx.ones((5, 3)), axes=[[1], [1]]).shape
    (2, 4, 5)
    """
    a, b = as_array(a, "tensordot"), as_array(b, "tensordot")
    if isinstance(axes, int):
        if not 0 <= axes <= min(a.ndim, b.ndim):
            raise ValueError(f"[tensordot] Shapes {a.shape} and {b.shape} lack {axes} axes to sum.")
        axes = (range(-axes, 0), range(axes))
    if len(axes) != 2:
        raise ValueError(f"[tensordot] The axes are a number or two lists, not {axes}.")
    left, right = (
        [one_axis(i, x.ndim, "tensordot") for i in integers(given, "tensordot")]
        for x, given in zip((a, b), axes, strict=True)
    )
    if [a.shape[i] for i in left] != [b.shape[i] for i in right]:
        raise ValueError(f"[tensordot] Shapes {a.shape} and {b.shape} differ on the axes {axes}.")
    with on(stream):
        a = a.transpose([i for i in range(a.ndim) if i not in left] + left)
        b = b.transpose(right + [i for i in range(b.ndim) if i not in right])
        rows, columns = a.shape[: a.ndim - len(left)], b.shape[len(right) :]
        depth = math.prod(b.shape[: len(right)])
        product = any_matmul(
            a.reshape(math.prod(rows), depth), b.reshape(depth, math.prod(columns))
        )
        return product.reshape(rows + columns)


def inner(a: array, b: array, /, *, stream: Place = None) -> array:
    """The products summed over the last axis of each.

    >>> mx.inner(mx.array([1.0, 2.0]), mx.array([3.0, 4.0])).item()
    11.0
    """
    a, b = as_array(a, "inner"), as_array(b, "inner")
    return tensordot(a, b, ([-1], [-1]) if a.ndim and b.ndim else 0, stream=stream)


@polymorphic
def vecdot(a: array, b: array, /, *, axis: int = -1, stream: Place = None) -> array:
    """The sum of conj(a) * b along an axis of each. The other axes broadcast."""
    with on(stream):
        a, b = (moveaxis(as_array(x, "vecdot"), axis, -1) for x in (a, b))
        if a.shape[-1] != b.shape[-1]:
            raise ValueError(f"[vecdot] Vectors of lengths {a.shape[-1]} and {b.shape[-1]} differ.")
        return reduce.sum(conj(a) * b, -1)


def kron(a: array, b: array, *, stream: Place = None) -> array:
    """The Kronecker product: a block per element of `a`, which is that element times `b`.

    >>> mx.kron(mx.array([1, 10]), mx.array([1, 2]))
    array([1, 2, 10, 20], dtype=int32)
    """
    a, b = as_array(a, "kron"), as_array(b, "kron")
    rank = max(a.ndim, b.ndim)
    left, right = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    with on(stream):
        a = a.reshape([n for length in left for n in (length, 1)])
        b = b.reshape([n for length in right for n in (1, length)])
        return (a * b).reshape([i * j for i, j in zip(left, right, strict=True)])


def _matrices(a: array, b: array, name: str) -> tuple[array, array]:
    a, b = as_array(a, name), as_array(b, name)
    dtype = promote(a.dtype, b.dtype)
    if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-2] or dtype.kind not in "fc":
        raise ValueError(
            f"[{name}] Cannot multiply {a.dtype.name} {a.shape} by {b.dtype.name} {b.shape} as "
            "matrices of floats."
        )
    return a.astype(dtype), b.astype(dtype)


def choices(
    a: array, batch: Dims, left: array | None, right: array | None, bound: int | None, name: str
) -> tuple[array, array]:
    """The left matrices, and checked numbers of the right ones, whose `known_bound` is given."""
    if left is not None:
        a = gather(stacked(a), positions_of(left, name))
    numbers = arange(math.prod(batch), dtype=uint32)
    if right is None:
        chosen = numbers.reshape(batch)
    elif bound is not None and bound <= numbers.size:
        chosen = right
    else:
        chosen = gather(numbers, positions_of(right, name))
    joint_shape([a.shape[:-2], chosen.shape], name)
    return a, chosen


@remembered
def _gather_mm(
    a: array, b: array, left: array | None, right: array | None, bound: int | None, stream: Place
) -> array:
    with on(stream):
        if left is None and right is None:
            return matmul(a, b)
        a, b = _matrices(a, b, "gather_mm")
        a, chosen = choices(a, b.shape[:-2], left, right, bound, "gather_mm")
        return chosen_matmul(a, stacked(b), chosen)


def gather_mm(
    a: array,
    b: array,
    /,
    lhs_indices: array | None = None,
    rhs_indices: array | None = None,
    *,
    sorted_indices: bool = False,
    stream: Place = None,
) -> array:
    """The matmuls of chosen matrices, which the indices number over all batch axes.

    The matrices of `b` are read in place, and rows that share one are multiplied together, in
    whatever order they come. So `sorted_indices` makes no difference.

    For stacks of matrices it equals `a[lhs_indices] @ b[rhs_indices]`, as in a mixture of experts.

    >>> tokens, experts = mx.ones((3, 1, 4)), mx.stack([mx.ones((4, 1)), -mx.ones((4, 1))])
    >>> mx.gather_mm(tokens, experts, rhs_indices=mx.array([1, 0, 1])).flatten()
    array([-4, 4, -4], dtype=float32)
    """
    return _gather_mm(a, b, lhs_indices, rhs_indices, known_bound(rhs_indices), stream)


def segmented_mm(a: array, b: array, /, segments: array, *, stream: Place = None) -> array:
    """a[:, start:end] @ b[start:end], for each (start, end) along the last axis of `segments`.

    >>> a, b = mx.array([[1.0, 2.0, 4.0]]), mx.ones((3, 1))
    >>> mx.segmented_mm(a, b, mx.array([[0, 2], [2, 3]])).tolist()
    [[[3.0]], [[4.0]]]
    """
    with on(stream):
        a, b = _matrices(a, b, "segmented_mm")
        segments = positions_of(segments, "segmented_mm")
        if (a.ndim, b.ndim, segments.shape[-1:]) != (2, 2, (2,)):
            raise ValueError(
                f"[segmented_mm] Needs two matrices and pairs of bounds, not shapes {a.shape}, "
                f"{b.shape} and {segments.shape}."
            )
        wide = segments if segments.itemsize == 8 else segments.astype(int64)
        bounds = clip(wide, 0, len(b)).astype(uint32).reshape(-1, 2)
        return segmented_matmul(a, b, bounds).reshape(*segments.shape[:-1], len(a), b.shape[1])


def _by_blocks(x: array, mask: array | None, block: int, name: str) -> array:
    if mask is None:
        return x
    mask, (rows, columns) = as_array(mask, "block_masked_mm"), x.shape[-2:]
    blocks = (-(-rows // block), -(-columns // block))
    if joint_shape([mask.shape[-2:], blocks], "block_masked_mm") != blocks:
        raise ValueError(f"[block_masked_mm] {name} has shape {mask.shape}, for {blocks} blocks.")
    mask = broadcast_to(mask, mask.shape[:-2] + blocks)
    factors = repeat(repeat(mask, block, -1), block, -2)[..., :rows, :columns]
    return where(factors, x, 0) if mask.dtype is bool_ else x * factors.astype(x.dtype)


def block_masked_mm(
    a: array,
    b: array,
    /,
    block_size: int = 64,
    mask_out: array | None = None,
    mask_lhs: array | None = None,
    mask_rhs: array | None = None,
    *,
    stream: Place = None,
) -> array:
    """a @ b, where each mask scales, or as booleans keeps, square blocks of 32 or 64.

    A mask has one element for each block of the result, of `a` or of `b`.

    >>> a, keep = mx.ones((64, 64)), mx.array([[True, False], [False, True]])
    >>> mx.block_masked_mm(a, a, block_size=32, mask_out=keep)[::32, ::32].tolist()
    [[64.0, 0.0], [0.0, 64.0]]
    """
    with on(stream):
        if mask_out is None and mask_lhs is None and mask_rhs is None:
            return matmul(a, b)
        if block_size not in (32, 64):
            raise ValueError(f"[block_masked_mm] The block size is 32 or 64, not {block_size}.")
        a, b = _matrices(a, b, "block_masked_mm")
        a, b = (
            _by_blocks(a, mask_lhs, block_size, "mask_lhs"),
            _by_blocks(b, mask_rhs, block_size, "mask_rhs"),
        )
        return _by_blocks(a @ b, mask_out, block_size, "mask_out")
