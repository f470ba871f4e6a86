"""Joining, splitting, rearranging and picking."""

from collections.abc import Sequence

from nuvec import ops
from nuvec.array_api._array import lifted
from nuvec.core.dtype import int64
from nuvec.frontend.array import array
from nuvec.ops.common import Axes, Shape, integers, one_axis


@lifted
def broadcast_arrays(*arrays: array) -> list[array]:
    """The arrays broadcast to one shape."""
    return list(ops.broadcast_arrays(*arrays)) if arrays else []


@lifted
def broadcast_to(x: array, /, shape: Shape) -> array:
    """`x` broadcast to `shape`."""
    return ops.broadcast_to(x, shape)


@lifted
def concat(arrays: Sequence[array], /, *, axis: int | None = 0) -> array:
    """The arrays joined along an axis, or flattened and joined."""
    return ops.concatenate(list(arrays), axis)


@lifted
def expand_dims(x: array, /, axis: int) -> array:
    """`x` with a new axis of length 1."""
    one_axis(axis, x.ndim + 1, "expand_dims")
    return ops.expand_dims(x, axis)


@lifted
def flip(x: array, /, *, axis: Axes = None) -> array:
    """`x` reversed along the axes, or along all."""
    return ops.flip(x, axis)


@lifted
def moveaxis(x: array, source: Shape, destination: Shape, /) -> array:
    """`x` with the `source` axes at the `destination` positions, and the rest in order."""
    old, new = (
        [one_axis(axis, x.ndim, "moveaxis") for axis in integers(axes, "moveaxis")]
        for axes in (source, destination)
    )
    if not len(old) == len(set(old)) == len(new) == len(set(new)):
        raise ValueError(f"[moveaxis] Cannot move the axes {source} to {destination}.")
    moved, rest = dict(zip(new, old, strict=True)), (i for i in range(x.ndim) if i not in old)
    return ops.transpose(x, [moved[i] if i in moved else next(rest) for i in range(x.ndim)])


@lifted
def permute_dims(x: array, /, axes: Sequence[int]) -> array:
    """`x` with its axes in that order."""
    return ops.transpose(x, axes)


@lifted
def repeat(x: array, repeats: int | array, /, *, axis: int | None = None) -> array:
    """Each element along an axis repeated. An array of counts is evaluated, to find the shape."""
    if not isinstance(repeats, array):
        return ops.repeat(x, repeats, axis)
    x, axis = (ops.flatten(x), 0) if axis is None else (x, one_axis(axis, x.ndim, "repeat"))
    if repeats.dtype.kind not in "iu" or ops.any(repeats < 0):
        raise ValueError("[repeat] The counts must be integers, and not negative.")
    counts = ops.broadcast_to(repeats.astype(int64), (x.shape[axis],))
    places = ops.arange(int(counts.sum()), dtype=int64)
    return ops.take(x, ops.searchsorted(ops.cumsum(counts), places, "right"), axis)


@lifted
def reshape(x: array, /, shape: Shape, *, copy: bool | None = None) -> array:
    """The elements in another shape. Assigning to the result never changes `x`."""
    return ops.reshape(x, shape)


@lifted
def roll(x: array, /, shift: Shape, *, axis: Axes = None) -> array:
    """The elements shifted along the axes, with those that leave one end entering the other."""
    return ops.roll(x, shift, axis)


@lifted
def squeeze(x: array, /, axis: Shape) -> array:
    """`x` without those axes, which have length 1."""
    return ops.squeeze(x, axis)


@lifted
def stack(arrays: Sequence[array], /, *, axis: int = 0) -> array:
    """The arrays joined along a new axis."""
    return ops.stack(list(arrays), axis)


@lifted
def tile(x: array, repetitions: Sequence[int], /) -> array:
    """`x` repeated as a whole along each axis."""
    return ops.tile(x, repetitions)


@lifted
def unstack(x: array, /, *, axis: int = 0) -> tuple[array, ...]:
    """The slices of `x` along an axis."""
    return tuple(ops.moveaxis(x, axis, 0))


def only_axis(x: array, axis: int | None, name: str) -> int:
    """An axis that may be left out for a vector."""
    if axis is None and x.ndim != 1:
        raise ValueError(f"[{name}] Shape {x.shape} needs an axis.")
    return one_axis(axis or 0, x.ndim, name)


@lifted
def take(x: array, indices: array, /, *, axis: int | None = None) -> array:
    """The slices at those positions along an axis."""
    return ops.take(x, indices, only_axis(x, axis, "take"))


@lifted
def take_along_axis(x: array, indices: array, /, *, axis: int = -1) -> array:
    """For each element of `indices`, the element of `x` at that position along the axis."""
    return ops.take_along_axis(x, indices, axis)
