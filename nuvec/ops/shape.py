"""Operations that rearrange elements. Most share their input's storage."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

from nuvec.core.builtin import ToDtype
from nuvec.core.dtype import Dtype, promote
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops.common import (
    ArrayLike,
    Axes,
    Dims,
    Place,
    Shape,
    as_array,
    as_dtype,
    integers,
    joint_shape,
    on,
    one_axis,
    some_axes,
)
from nuvec.ops.polymorphic import polymorphic, remembered
from nuvec.ops.primitive import apply
from nuvec.ops.views import CONCATENATE, CONTIGUOUS, DEPENDS, STOP_GRADIENT, VIEW, Axis


def along(axis: int, index: slice | int) -> tuple[slice | int, ...]:
    """The index that applies `index` to one axis."""
    return (*[slice(None)] * axis, index)


def reshape(a: array, /, shape: Shape, *, stream: Place = None) -> array:
    """The same elements, in row-major order, in another shape. One length may be -1.

    >>> mx.reshape(mx.arange(6), (2, -1)).tolist()
    [[0, 1, 2], [3, 4, 5]]
    """
    return as_array(a, "reshape").reshape(shape, stream=stream)


def transpose(a: array, /, axes: Sequence[int] | None = None, *, stream: Place = None) -> array:
    """The axes in the order given, or reversed.

    `axes` names every axis once. To exchange two, use `swapaxes`.

    >>> mx.transpose(mx.zeros((8, 3, 32, 64)), (0, 2, 3, 1)).shape
    (8, 32, 64, 3)
    """
    return as_array(a, "transpose").transpose(axes, stream=stream)


@polymorphic
def swapaxes(a: array, /, axis1: int, axis2: int, *, stream: Place = None) -> array:
    """`a` with two axes exchanged."""
    a = as_array(a, "swapaxes")
    axes = list(range(a.ndim))
    i, j = one_axis(axis1, a.ndim, "swapaxes"), one_axis(axis2, a.ndim, "swapaxes")
    axes[i], axes[j] = j, i
    return a.transpose(axes, stream=stream)


@polymorphic
def moveaxis(a: array, /, source: int, destination: int, *, stream: Place = None) -> array:
    """`a` with one axis moved, and the others in their order.

    >>> mx.moveaxis(mx.zeros((8, 3, 32, 64)), 1, -1).shape
    (8, 32, 64, 3)
    """
    a = as_array(a, "moveaxis")
    axes = list(range(a.ndim))
    moved = axes.pop(one_axis(source, a.ndim, "moveaxis"))
    axes.insert(one_axis(destination, a.ndim, "moveaxis"), moved)
    return a.transpose(axes, stream=stream)


@polymorphic
def flatten(a: array, /, start_axis: int = 0, end_axis: int = -1, *, stream: Place = None) -> array:
    """`a` with the axes from `start_axis` to `end_axis`, inclusive, merged into one.

    >>> mx.flatten(mx.zeros((2, 3, 4)), start_axis=1).shape
    (2, 12)
    """
    a = as_array(a, "flatten")
    if a.ndim == 0:
        return a.reshape(1, stream=stream)
    start = max(start_axis + a.ndim * (start_axis < 0), 0)
    end = min(end_axis + a.ndim * (end_axis < 0), a.ndim - 1) + 1
    if start >= end:
        raise ValueError(f"[flatten] Shape {a.shape} has no axes from {start_axis} to {end_axis}.")
    return a.reshape(*a.shape[:start], math.prod(a.shape[start:end]), *a.shape[end:], stream=stream)


def unflatten(a: array, /, axis: int, shape: Sequence[int], *, stream: Place = None) -> array:
    """`a` with one axis split into `shape`.

    >>> mx.unflatten(mx.zeros((2, 12)), 1, (3, -1)).shape
    (2, 3, 4)
    """
    a = as_array(a, "unflatten")
    axis = one_axis(axis, a.ndim, "unflatten")
    return a.reshape((*a.shape[:axis], *shape, *a.shape[axis + 1 :]), stream=stream)


@polymorphic
def squeeze(a: array, /, axis: Axes = None, *, stream: Place = None) -> array:
    """`a` without the given axes of length 1, or without all of them."""
    a = as_array(a, "squeeze")
    axes = some_axes(axis, a.ndim, "squeeze")
    if axis is not None and any(a.shape[i] != 1 for i in axes):
        raise ValueError(f"[squeeze] Axis {axis} of shape {a.shape} does not have length 1.")
    return a.reshape([n for i, n in enumerate(a.shape) if n != 1 or i not in axes], stream=stream)


@polymorphic
def expand_dims(a: array, /, axis: int | Sequence[int], *, stream: Place = None) -> array:
    """`a` with new axes of length 1 at those positions of the result.

    >>> mx.expand_dims(mx.zeros(3), (0, -1)).shape
    (1, 3, 1)
    """
    a = as_array(a, "expand_dims")
    shape, given = list(a.shape), integers(axis, "expand_dims")
    for position in some_axes(given, a.ndim + len(given), "expand_dims"):
        shape.insert(position, 1)
    return a.reshape(shape, stream=stream)


def broadcast_to(a: ArrayLike, /, shape: Shape, *, stream: Place = None) -> array:
    """`a` repeated along its axes of length 1, and along new leading ones, without a copy.

    >>> mx.broadcast_to(mx.array([1, 2]), (2, 2)).tolist()
    [[1, 2], [1, 2]]
    """
    return calls.broadcast(as_array(a, "broadcast_to"), shape, "broadcast_to", stream)


def broadcast_shapes(*shapes: Sequence[int]) -> Dims:
    """The shape that all of `shapes` broadcast to.

    >>> mx.broadcast_shapes((4, 1), (3,))
    (4, 3)
    """
    if not shapes:
        raise ValueError("[broadcast_shapes] Needs at least one shape.")
    return joint_shape([integers(s, "broadcast_shapes") for s in shapes], "broadcast_shapes")


def broadcast_arrays(*arrays: array, stream: Place = None) -> list[array]:
    """The arrays, each broadcast to their joint shape."""
    shape = joint_shape([as_array(a, "broadcast_arrays").shape for a in arrays], "broadcast_arrays")
    return [broadcast_to(a, shape, stream=stream) for a in arrays]


@polymorphic
def contiguous(a: array, /, allow_col_major: bool = False, *, stream: Place = None) -> array:
    """`a` in row-major order, copied only if it is not.

    That order also serves `allow_col_major`.
    """
    a = as_array(a, "contiguous")
    return apply(CONTIGUOUS, [a], stream=stream)


@polymorphic
def stop_gradient(a: array, /, *, stream: Place = None) -> array:
    """`a` as a constant: no derivative passes through it.

    >>> mx.grad(lambda x: x * mx.stop_gradient(x))(mx.array(3.0)).item()
    3.0
    """
    a = as_array(a, "stop_gradient")
    return apply(STOP_GRADIENT, [a], stream=stream)


def depends(inputs: Any, dependencies: array | Sequence[array]) -> Any:
    """`inputs`, an array or a list of them, whose evaluation first evaluates `dependencies`.

    It orders work whose result nothing else uses, such as a `distributed.send`.

    >>> side = mx.ones(2) + 1
    >>> mx.eval(mx.depends(mx.zeros(2), side))
    >>> mx.graph.primitive(side) is None
    True
    """
    if not isinstance(inputs, array):
        return [depends(a, dependencies) for a in _parts(inputs, "depends")]
    others = [dependencies] if isinstance(dependencies, array) else list(dependencies)
    return apply(DEPENDS, [inputs, *others])


def view(a: ArrayLike, dtype: Dtype, stream: Place = None) -> array:
    """The bytes of `a` as another dtype. The last axis scales by the ratio of the item sizes.

    It converts no values, which `astype` does, and takes no shape, which `reshape` does.

    >>> hex(mx.view(mx.array([1.0]), mx.uint32).item())
    '0x3f800000'
    """
    a = as_array(a, "view")
    if isinstance(dtype, (int, tuple, list)):
        raise TypeError(f"[view] Expected a dtype, not {dtype!r}. For another shape, use reshape.")
    return (
        array(a) if as_dtype(dtype, "view") is a.dtype else apply(VIEW, [a], ToDtype(dtype), stream)
    )


def _parts(arrays: Sequence[array], operation: str) -> list[array]:
    if not isinstance(arrays, (list, tuple)):
        raise TypeError(f"[{operation}] Expected a list of arrays, not {type(arrays).__name__}.")
    if not arrays:
        raise ValueError(f"[{operation}] Needs at least one array.")
    return [as_array(a, operation) for a in arrays]


@polymorphic
def concatenate(arrays: Sequence[array], axis: int | None = 0, *, stream: Place = None) -> array:
    """The arrays joined along an axis, or flattened and joined if it is None.

    >>> mx.concatenate([mx.zeros((2, 3)), mx.ones((2, 1))], axis=1).shape
    (2, 4)
    """
    parts = _parts(arrays, "concatenate")
    if axis is None:
        parts, axis = [flatten(a, stream=stream) for a in parts], 0
    axis = one_axis(axis, parts[0].ndim, "concatenate")
    if len(parts) == 1:
        return array(parts[0])
    dtype = functools.reduce(promote, [a.dtype for a in parts])
    return apply(CONCATENATE, [a.astype(dtype, stream) for a in parts], Axis(axis), stream)


@polymorphic
def stack(arrays: Sequence[array], axis: int = 0, *, stream: Place = None) -> array:
    """Arrays of one shape, joined along a new axis.

    >>> mx.stack([mx.array([1, 2]), mx.array([3, 4])], axis=1).tolist()
    [[1, 3], [2, 4]]
    """
    parts = _parts(arrays, "stack")
    if len({a.shape for a in parts}) > 1:
        raise ValueError(f"[stack] Shapes {', '.join(str(a.shape) for a in parts)} differ.")
    axis = one_axis(axis, parts[0].ndim + 1, "stack")
    with on(stream):
        return concatenate([expand_dims(a, axis) for a in parts], axis)


@remembered
def split(
    a: array, /, indices_or_sections: int | Sequence[int], axis: int = 0, *, stream: Place = None
) -> list[array]:
    """`a` cut along an axis, into that many equal parts or at those positions.

    >>> [part.tolist() for part in mx.split(mx.arange(6), 2)]
    [[0, 1, 2], [3, 4, 5]]
    >>> [part.tolist() for part in mx.split(mx.arange(6), [1, 4])]
    [[0], [1, 2, 3], [4, 5]]
    """
    a = as_array(a, "split")
    axis = one_axis(axis, a.ndim, "split")
    length, cuts = a.shape[axis], integers(indices_or_sections, "split")
    if not isinstance(indices_or_sections, Sequence) and not getattr(
        indices_or_sections, "ndim", 0
    ):
        (count,) = cuts
        if count <= 0 or length % count:
            raise ValueError(
                f"[split] Axis {axis} of shape {a.shape} does not split into {count} equal parts."
            )
        cuts = tuple(i * length // count for i in range(1, count))
    with on(stream):
        return [a[along(axis, slice(i, j))] for i, j in itertools.pairwise((0, *cuts, length))]


def repeat(array: array, repeats: int, axis: int | None = None, *, stream: Place = None) -> array:
    """Each element repeated along an axis, or along the flattened array.

    >>> mx.repeat(mx.array([1, 2]), 2)
    array([1, 1, 2, 2], dtype=int32)
    """
    if repeats < 0:
        raise ValueError(f"[repeat] The count, {repeats}, is negative.")
    with on(stream):
        a = flatten(array) if axis is None else as_array(array, "repeat")
        after = one_axis(axis or 0, a.ndim, "repeat") + 1
        spread = broadcast_to(expand_dims(a, after), (*a.shape[:after], repeats, *a.shape[after:]))
        return flatten(spread, after - 1, after)


def tile(a: array, reps: Shape, /, *, stream: Place = None) -> array:
    """The whole of `a` repeated that many times along each of its last axes.

    >>> mx.tile(mx.array([1, 2]), 2)
    array([1, 2, 1, 2], dtype=int32)
    """
    a, counts = as_array(a, "tile"), integers(reps, "tile")
    ndim = max(a.ndim, len(counts))
    pairs = list(
        zip(((1,) * ndim + counts)[len(counts) :], ((1,) * ndim + a.shape)[a.ndim :], strict=True)
    )
    with on(stream):
        spaced = a.reshape([n for _, length in pairs for n in (1, length)])
        return broadcast_to(spaced, [n for pair in pairs for n in pair]).reshape(
            [c * n for c, n in pairs]
        )
