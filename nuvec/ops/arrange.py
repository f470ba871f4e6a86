"""Rearrangements that are built from views, slices and gathers."""

import builtins
from collections.abc import Sequence
from typing import Any

import numpy as np

from nuvec.core.dtype import Dtype, int64
from nuvec.frontend.array import array
from nuvec.lowering.operands import row_major
from nuvec.ops import reduce
from nuvec.ops.common import (
    ArrayLike,
    Axes,
    Dims,
    Place,
    Shape,
    as_array,
    integers,
    on,
    one_axis,
    some_axes,
)
from nuvec.ops.creation import arange, full, zeros
from nuvec.ops.indexing import positions_of, take
from nuvec.ops.polymorphic import polymorphic
from nuvec.ops.primitive import apply
from nuvec.ops.shape import along, broadcast_arrays, concatenate, flatten, swapaxes
from nuvec.ops.views import AS_STRIDED, Strided

_slice = builtins.slice


def as_strided(
    a: array,
    /,
    shape: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    offset: int = 0,
    *,
    stream: Place = None,
) -> array:
    """A view of the flattened `a` from element `offset` on. Its strides count elements.

    >>> mx.as_strided(mx.arange(4), shape=(3, 2), strides=(1, 1)).tolist()  # sliding windows
    [[0, 1], [1, 2], [2, 3]]
    """
    a = as_array(a, "as_strided")
    dims = a.shape if shape is None else integers(shape, "as_strided")
    steps = row_major(dims) if strides is None else integers(strides, "as_strided")
    if len(steps) != len(dims):
        raise ValueError(f"[as_strided] The strides {steps} do not fit shape {dims}.")
    steps = tuple(step * (n > 1 and 0 not in dims) for step, n in zip(steps, dims, strict=True))
    return apply(AS_STRIDED, [a], Strided(dims, steps, int(offset) * (0 not in dims)), stream)


@polymorphic
def matrix_transpose(a: array, /, *, stream: Place = None) -> array:
    """`a` with its last two axes exchanged."""
    if as_array(a, "matrix_transpose").ndim < 2:
        raise ValueError(f"[matrix_transpose] Needs matrices, but the shape is {a.shape}.")
    return swapaxes(a, -1, -2, stream=stream)


@polymorphic
def flip(a: array, /, axis: Axes = None, *, stream: Place = None) -> array:
    """`a` in reverse order along the axes, or along all."""
    a = as_array(a, "flip")
    axes = some_axes(axis, a.ndim, "flip")
    with on(stream):
        return a[tuple(_slice(None, None, -1 if i in axes else 1) for i in range(a.ndim))]


@polymorphic
def roll(a: array, shift: Shape, axis: Axes = None, *, stream: Place = None) -> array:
    """`a` shifted along the axes, or flattened, with what leaves one end entering at the other.

    >>> mx.roll(mx.arange(4), 1)
    array([3, 0, 1, 2], dtype=int32)
    """
    a, shifts = as_array(a, "roll"), integers(shift, "roll")
    with on(stream):
        if axis is None:
            return roll(flatten(a), sum(shifts), 0).reshape(a.shape)
        axes = [one_axis(i, a.ndim, "roll") for i in integers(axis, "roll")]
        if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
            raise ValueError(f"[roll] The shifts {shifts} do not fit the axes {axis}.")
        for step, i in np.broadcast(shifts, axes):
            cut = -int(step) % max(a.shape[i], 1)
            a = concatenate([a[along(i, _slice(cut, None))], a[along(i, _slice(cut))]], i)
        return array(a)


@polymorphic
def pad(
    a: array,
    pad_width: int | Sequence[int] | Sequence[Sequence[int]],
    mode: str = "constant",
    constant_values: ArrayLike = 0,
    *,
    stream: Place = None,
) -> array:
    """`a` extended before and after each axis: by one width, one pair, or a pair per axis.

    The mode is "constant", "edge", "reflect" (a mirror on the last element) or "symmetric" (a
    mirror behind it).

    >>> mx.pad(mx.array([1, 2, 3]), (2, 1))
    array([0, 0, 1, 2, 3, 0], dtype=int32)
    >>> mx.pad(mx.array([[1, 2, 3]]), [(0, 0), (2, 0)], "reflect")
    array([[3, 2, 1, 2, 3]], dtype=int32)
    """
    a = as_array(a, "pad")
    try:
        given = np.asarray(pad_width) if np.size(pad_width) else np.zeros((0, 2), int)
        widths = np.broadcast_to(given, (a.ndim, 2)).astype(int, casting="same_kind").tolist()
    except ValueError:
        raise ValueError(f"[pad] The widths {pad_width} do not fit shape {a.shape}.") from None
    if any(n < 0 for pair in widths for n in pair):
        raise ValueError(f"[pad] The widths {pad_width} must not be negative.")
    if mode not in ("constant", "edge", "reflect", "symmetric"):
        raise ValueError(
            f'[pad] The mode {mode!r} is not "constant", "edge", "reflect" or "symmetric".'
        )
    with on(stream):
        if mode == "constant":
            pairs = list(zip(widths, a.shape, strict=True))
            result = full([sum(pair) + n for pair, n in pairs], constant_values, a.dtype)
            result[tuple(_slice(before, before + n) for (before, _), n in pairs)] = a
            return result
        for axis, pair in enumerate(widths):
            if any(pair) and not a.shape[axis]:
                raise ValueError(f"[pad] The empty axis {axis} has no elements to repeat.")
            if any(pair):
                how: Any = mode
                a = take(a, array(np.pad(np.arange(a.shape[axis]), pair, how)), axis)
        return array(a)


def _at_least(rank: int, arrays: Sequence[array], stream: Place) -> Any:
    def raised(a: array) -> array:
        if a.ndim >= rank:
            return array(a)
        return a.reshape((1, 1, *a.shape)[-min(rank, 2) :] + (1,) * (rank == 3), stream=stream)

    found = [raised(as_array(a, f"atleast_{rank}d")) for a in arrays]
    return found[0] if len(found) == 1 else found


def atleast_1d(*arys: array, stream: Place = None) -> Any:
    """Each array with at least one axis: an array for one, and otherwise a list."""
    return _at_least(1, arys, stream)


def atleast_2d(*arys: array, stream: Place = None) -> Any:
    """Each array with at least two axes. A vector becomes a row."""
    return _at_least(2, arys, stream)


def atleast_3d(*arys: array, stream: Place = None) -> Any:
    """Each array with at least three axes: (n,) becomes (1, n, 1), and (m, n) becomes (m, n, 1)."""
    return _at_least(3, arys, stream)


def unstack(x: array, /, *, axis: int = 0, stream: Place = None) -> tuple[array, ...]:
    """The slices of `x` along an axis.

    >>> mx.unstack(mx.array([[1, 2], [3, 4]]), axis=1)
    (array([1, 3], dtype=int32), array([2, 4], dtype=int32))
    """
    x = as_array(x, "unstack")
    axis = one_axis(axis, x.ndim, "unstack")
    with on(stream):
        return tuple(x[along(axis, i)] for i in range(x.shape[axis]))


def meshgrid(
    *arrays: array, sparse: bool = False, indexing: str = "xy", stream: Place = None
) -> tuple[array, ...]:
    """The coordinates of a grid, one axis per vector. "xy" exchanges the first two, unlike "ij".

    With `sparse` they are not broadcast.

    >>> x, y = mx.meshgrid(mx.array([1, 2, 3]), mx.array([8, 9]))
    >>> x.tolist(), y.tolist()
    ([[1, 2, 3], [1, 2, 3]], [[8, 8, 8], [9, 9, 9]])
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f'[meshgrid] The indexing is "xy" or "ij", not {indexing!r}.')
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    with on(stream):
        lines = [
            flatten(a).reshape([a.size if i == axis else 1 for i in range(len(axes))])
            for a, axis in zip(arrays, axes, strict=True)
        ]
        return tuple(lines if sparse else broadcast_arrays(*lines))


@polymorphic
def diagonal(
    a: array, offset: int = 0, axis1: int = 0, axis2: int = 1, stream: Place = None
) -> array:
    """The elements at (i, i + offset) of two axes, along a new last axis.

    >>> mx.diagonal(mx.array([[1, 2, 3], [4, 5, 6]]), offset=1)
    array([2, 6], dtype=int32)
    """
    a = as_array(a, "diagonal")
    if a.ndim < 2:
        raise ValueError(f"[diagonal] Needs at least two axes, but the shape is {a.shape}.")
    pair = [one_axis(axis, a.ndim, "diagonal") for axis in (axis1, axis2)]
    if pair[0] == pair[1]:
        raise ValueError(f"[diagonal] The axes {axis1} and {axis2} are the same.")
    rows, columns = (a.shape[axis] for axis in pair)
    count = max(0, min(rows + min(offset, 0), columns - max(offset, 0)))
    with on(stream):
        flat = flatten(a.transpose(*(i for i in range(a.ndim) if i not in pair), *pair), -2)
        return flat[..., max(offset, -offset * columns) :: columns + 1][..., :count]


def diag(a: array, /, k: int = 0, *, stream: Place = None) -> array:
    """Diagonal `k` of a matrix, or the square matrix that has a vector there.

    A positive `k` is above the main diagonal.

    >>> mx.diag(mx.array([1, 2])).tolist()
    [[1, 0], [0, 2]]
    """
    a = as_array(a, "diag")
    if a.ndim not in (1, 2):
        raise ValueError(f"[diag] Needs a vector or a matrix, but the shape is {a.shape}.")
    if a.ndim == 2:
        return diagonal(a, k, stream=stream)
    n = len(a) + abs(k)
    with on(stream):
        flat, start = zeros(n * n, a.dtype), max(k, -k * n)
        flat[start : start + len(a) * (n + 1) : n + 1] = a
        return flat.reshape(n, n)


@polymorphic
def trace(
    a: array,
    /,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: Dtype | None = None,
    *,
    stream: Place = None,
) -> array:
    """The sum of a `diagonal`, whose elements are first converted to `dtype` if that is given.

    >>> mx.trace(mx.array([[1, 2], [3, 4]])).item()
    5
    """
    with on(stream):
        return reduce.sum(array(diagonal(a, offset, axis1, axis2), dtype), -1)


def _moving_window(
    a: array, starts: array, axes: Sequence[int], size: Dims, name: str
) -> tuple[array, ...]:
    """Index arrays for the leading axes, up to the last that the window does not cover."""
    starts = flatten(positions_of(starts, name)).astype(int64)
    moving = [one_axis(axis, a.ndim, name) for axis in integers(axes, name)]
    fits = len(size) == a.ndim and all(0 <= n <= m for n, m in zip(size, a.shape, strict=True))
    if not fits or not len(starts) == len(moving) == len(set(moving)):
        raise ValueError(
            f"[{name}] A window of shape {size}, with {len(starts)} starts for the axes {axes}, "
            f"does not fit shape {a.shape}."
        )
    count = 1 + max((i for i in range(a.ndim) if i in moving or size[i] < a.shape[i]), default=-1)
    lines = [arange(n).reshape(n, *[1] * (count - 1 - i)) for i, n in enumerate(size[:count])]
    for axis, start in zip(moving, starts, strict=True):
        lines[axis] = lines[axis] + start
    return tuple(lines)


def slice(
    a: array,
    start_indices: array,
    axes: Sequence[int],
    slice_size: Sequence[int],
    *,
    stream: Place = None,
) -> array:
    """A window of shape `slice_size`. An array says where it starts on `axes`; elsewhere at 0.

    Unlike a Python slice it needs no value at the call, so under `compile` one trace serves every
    position.

    >>> mx.slice(mx.arange(10), mx.array([4]), axes=[0], slice_size=[3])
    array([4, 5, 6], dtype=int32)
    """
    a, size = as_array(a, "slice"), integers(slice_size, "slice")
    with on(stream):
        return a[_moving_window(a, start_indices, axes, size, "slice")]


def slice_update(
    a: array, update: array, start_indices: array, axes: Sequence[int], *, stream: Place = None
) -> array:
    """`a` with `update` in the window that `slice` would read.

    >>> mx.slice_update(mx.zeros(5), mx.ones(2), mx.array([1]), axes=[0])
    array([0, 1, 1, 0, 0], dtype=float32)
    """
    a, update = as_array(a, "slice_update"), as_array(update, "slice_update")
    size = a.shape[: max(a.ndim - update.ndim, 0)] + update.shape
    with on(stream):
        return a.at[_moving_window(a, start_indices, axes, size, "slice_update")].set(update)
