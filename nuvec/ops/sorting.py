"""Sorting, and what builds on it. Sorts are stable, -0 equals 0, and NaN comes last.

The kernels sort or partition unsigned keys. Derivatives go through a gather by their result.
"""

import math
import operator
from typing import Any, Literal, NamedTuple

from nuvec.core.dtype import BY_NAME, at_least_float, int32, int64, promote, uint32, uint64
from nuvec.core.primitive import Primitive
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.lowering.candidates import FLOATS
from nuvec.ops import math as m
from nuvec.ops.common import ArrayLike, Axes, Place, as_array, on, one_axis, some_axes
from nuvec.ops.creation import arange, full, zeros
from nuvec.ops.dtypes import finfo
from nuvec.ops.indexing import gather, scatter
from nuvec.ops.polymorphic import polymorphic, remembered
from nuvec.ops.primitive import Type, apply, over_leading_axes, require, zero_derivative
from nuvec.ops.reduce import widened
from nuvec.ops.scan import cumsum
from nuvec.ops.shape import concatenate, flatten, stop_gradient, swapaxes, view


class _Keys(NamedTuple):
    bits: Literal[8, 16, 32, 64]  # only that many low ones can be set


class _Pivot(NamedTuple):
    bits: Literal[8, 16, 32, 64]
    kth: int
    whole: bool  # or else the result starts at `kth`


def _per_element(rows: array) -> Type:
    if rows.shape[-1] >= 2**32:
        raise ValueError(f"[sort] Positions in an axis of length {rows.shape[-1]} exceed uint32.")
    return rows.shape, uint32


def _positions(p: _Keys | _Pivot, keys: array) -> Type:
    require(keys.ndim and keys.dtype in (uint32, uint64) and p.bits <= 8 * keys.itemsize)
    return _per_element(keys)


def _carried(p: _Keys, keys: array, values: array) -> Type:
    require(_positions(p, keys)[0] == values.shape and values.itemsize == 4)
    return values.shape, values.dtype


def _partitioned(p: _Pivot, keys: array) -> Type:
    """Floats of up to 32 bits can stand for their keys."""
    of_floats = keys.ndim and keys.dtype in FLOATS and p.bits == 8 * keys.itemsize
    *batch, length = (_per_element(keys) if of_floats else _positions(p, keys))[0]
    require(0 <= p.kth < length)
    return (*batch, length if p.whole else length - p.kth), uint32


ARG_PARTITION = Primitive(
    "ArgPartition",
    params=_Pivot,
    outputs=_partitioned,
    differentiable=zero_derivative,
    batch=over_leading_axes,
)
ARG_SORT = Primitive(
    "ArgSort",
    params=_Keys,
    outputs=_positions,
    differentiable=zero_derivative,
    batch=over_leading_axes,
)
# The values travel with their keys, which saves gathering them.
SORT = Primitive(
    "Sort",
    params=_Keys,
    outputs=_carried,
    batch=over_leading_axes,
    composed=lambda p, keys, values: _permuted(values, apply(ARG_SORT, [keys], p)),
)


def _keys(a: array) -> array:
    """Unsigned integers of the same size, in the order of the real array `a`."""
    bits = 8 * a.itemsize
    words, middle = view(stop_gradient(a), BY_NAME[f"uint{bits}"]), 1 << bits - 1
    if a.dtype.kind != "f":
        return words ^ middle if a.dtype.kind == "i" else words
    size = words & middle - 1
    infinite = middle - round(1 / finfo(a.dtype).eps)
    ordered = m.where(words >= middle, middle - size, middle + size)
    return m.where(size > infinite, 2 * middle - 1, ordered)


def _wide_keys(rows: array) -> tuple[array, Any]:
    """Keys of at least 32 bits, and how many of those they use."""
    keys = _keys(rows)
    return keys.astype(promote(keys.dtype, uint32)), 8 * keys.itemsize


def _order(rows: array) -> array:
    """The positions that sort along the last axis."""
    if rows.dtype.kind == "c":
        minor = _order(m.imag(rows))
        return _permuted(minor, _order(m.real(_permuted(rows, minor))))
    keys, bits = _wide_keys(rows)
    return apply(ARG_SORT, [keys], _Keys(bits))


def _selection(rows: array, kth: int, whole: bool = True) -> array:
    """The positions that partition along the last axis. Ties fall as in a stable sort."""
    if rows.dtype.kind == "c" or kth == rows.shape[-1]:
        return _order(rows)[..., 0 if whole else kth :]
    floats: tuple[array, Any] = rows, 8 * rows.itemsize
    keys, bits = floats if rows.dtype in FLOATS else _wide_keys(rows)
    return apply(ARG_PARTITION, [keys], _Pivot(bits, kth, whole))


def _permuted(rows: array, order: array) -> array:
    if rows.ndim > 1 and rows.size:
        dtype = uint32 if rows.size < 2**31 else int64
        order = order + arange(0, rows.size, rows.shape[-1], dtype).reshape(*rows.shape[:-1], 1)
    return gather(flatten(rows), order)


def _as_rows(a: array, axis: int | None, name: str) -> tuple[array, int]:
    a = flatten(a) if axis is None else as_array(a, name)
    axis = one_axis(axis or 0, a.ndim, name)
    return swapaxes(a, axis, -1), axis


@remembered
def _order_of_positions(a: array, bound: int, is_permutation: bool, stream: Place) -> array:
    """Those of a vector from a sort or a partition, as in sorting tokens by expert and back."""
    with on(stream):
        if is_permutation:
            return scatter(zeros(a.shape, uint32), a, arange(a.size, dtype=uint32), "add")
        return apply(ARG_SORT, [a], _Keys(8 if bound <= 2**8 else 16 if bound <= 2**16 else 32))


@polymorphic
def argsort(a: array, /, axis: int | None = -1, *, stream: Place = None) -> array:
    """The uint32 positions that sort along an axis, or the flattened array.

    >>> mx.argsort(mx.array([30, 10, 20]))
    array([1, 2, 0], dtype=uint32)
    """
    if (bound := calls.known_bound(a)) and a.ndim == 1 and axis in (None, 0, -1):
        return _order_of_positions(a, bound, calls.node_of(a).primitive is ARG_SORT, stream)
    with on(stream):
        rows, axis = _as_rows(a, axis, "argsort")
        return swapaxes(_order(rows), axis, -1)


@polymorphic
def sort(a: array, /, axis: int | None = -1, *, stream: Place = None) -> array:
    """`a` in ascending order along an axis, or flattened."""
    with on(stream):
        rows, axis = _as_rows(a, axis, "sort")
        if rows.itemsize != 4:
            return swapaxes(_permuted(rows, _order(rows)), axis, -1)
        return swapaxes(apply(SORT, [_keys(rows), rows], _Keys(32)), axis, -1)


def _around_kth(rows: array, kth: int, name: str) -> array:
    if not -(length := rows.shape[-1]) <= kth < length:
        raise ValueError(f"[{name}] kth={kth} is out of range for an axis of length {length}.")
    return _selection(rows, operator.index(kth) % length)


@polymorphic
def partition(a: array, /, kth: int, axis: int | None = -1, *, stream: Place = None) -> array:
    """`a` with element `kth` in its sorted place, none larger before it and none smaller after.

    The two sides are not sorted. It takes linear time, and gives the same order on every device.

    >>> mx.partition(mx.array([7, 1, 9, 0, 3]), 2).tolist()
    [1, 0, 3, 7, 9]
    """
    with on(stream):
        rows, axis = _as_rows(a, axis, "partition")
        return swapaxes(_permuted(rows, _around_kth(rows, kth, "partition")), axis, -1)


@polymorphic
def argpartition(a: array, /, kth: int, axis: int | None = -1, *, stream: Place = None) -> array:
    """The uint32 positions that `partition` takes its elements from."""
    with on(stream):
        rows, axis = _as_rows(a, axis, "argpartition")
        return swapaxes(_around_kth(rows, kth, "argpartition"), axis, -1)


@polymorphic
def topk(a: array, /, k: int, axis: int | None = -1, *, stream: Place = None) -> array:
    """The `k` largest elements along an axis, in ascending order. Only they are sorted."""
    with on(stream):
        rows, axis = _as_rows(a, axis, "topk")
        length = rows.shape[-1]
        if not 0 <= k <= length:
            raise ValueError(f"[topk] Cannot take {k} elements from an axis of length {length}.")
        largest = _permuted(rows, _selection(rows, length - operator.index(k), False))
        return swapaxes(sort(largest), axis, -1)


@polymorphic
def median(
    a: array, /, axis: Axes = None, keepdims: bool = False, *, stream: Place = None
) -> array:
    """The middle value over the axes, or the mean of the two; NaN if there is one."""
    a = as_array(a, "median")
    axes = some_axes(axis, a.ndim, "median")
    kept = [i for i in range(a.ndim) if i not in axes]
    length = math.prod(a.shape[i] for i in axes)
    if not length:
        raise ValueError(f"[median] Cannot reduce an axis of length 0 in shape {a.shape}.")
    with on(stream):
        rows = sort(a.transpose(*kept, *axes).reshape(*(a.shape[i] for i in kept), length))
        low, high, last = (widened(rows[..., i]) for i in ((length - 1) // 2, length // 2, -1))
        middle = m.where(m.isnan(last), last, low if length % 2 else 0.5 * low + 0.5 * high)
        shape = [1 if i in axes else n for i, n in enumerate(a.shape) if keepdims or i in kept]
        return middle.astype(at_least_float(a.dtype)).reshape(shape)


def searchsorted(
    sorted_sequence: array, values: array, /, side: str = "left", *, stream: Place = None
) -> array:
    """How many of a sorted vector's elements are below each value; on the "right", not above.

    >>> edges, values = mx.array([1, 2, 3]), mx.array([2, 9])
    >>> mx.searchsorted(edges, values).tolist(), mx.searchsorted(edges, values, "right").tolist()
    ([1, 3], [2, 3])
    """
    table, values = as_array(sorted_sequence, "searchsorted"), as_array(values, "searchsorted")
    if table.ndim != 1 or side not in ("left", "right"):
        raise ValueError(
            f'[searchsorted] Needs a vector and the side "left" or "right", not shape '
            f"{table.shape} and {side!r}."
        )
    with on(stream):
        return positions_in(table, values, side)


def positions_in(tables: array, values: array, side: str) -> array:
    """A binary search of each value, in the last axis of the table that it is broadcast with."""
    count, length = zeros(values.shape, uint32), tables.shape[-1]
    flat, outer = flatten(tables), tables.shape[:-1]
    starts = arange(math.prod(outer), dtype=int64).reshape(outer) * length if outer else 0
    for bit in reversed(range(length.bit_length())):
        tried = count + (1 << bit)
        probe = gather(flat, m.minimum(tried, length) - 1 + starts)
        below = _before(probe, values) if side == "left" else ~_before(values, probe)
        count = m.where((tried <= length) & below, tried, count)
    return count


def _before(a: array, b: array) -> array:
    return (a < b) | (m.isnan(b) & ~m.isnan(a))


def unique(
    a: array,
    /,
    size: int,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    fill_value: ArrayLike | None = None,
    *,
    stream: Place = None,
) -> array | tuple[array, ...]:
    """The `size` smallest distinct values, padded with `fill_value` or else with the smallest.

    The flags add the first position of each value, the value's number for each element of `a`, and
    how often each occurs. Each NaN is distinct. Nothing is evaluated, since `size` gives the shape.

    >>> values, counts = mx.unique(mx.array([7, 5, 7]), size=3, return_counts=True, fill_value=-1)
    >>> values.tolist(), counts.tolist()
    ([5, 7, -1], [1, 2, 0])
    """
    a = as_array(a, "unique")
    if size < 0 or (size and not a.size and fill_value is None):
        raise ValueError(f"[unique] Cannot make {size} values of shape {a.shape} as they are.")
    with on(stream):
        order = _order(flatten(a))
        ranked = gather(flatten(a), order)
        fresh = concatenate([full(min(a.size, 1), True), ranked[1:] != ranked[:-1]])
        numbers = (cumsum(fresh) - 1).astype(uint32)
        # One more entry takes what does not fit.
        slots = m.minimum(numbers, size)
        counts = scatter(zeros(size + 1, int32), slots, full(a.size, 1), "add")[:size]
        starts = m.where(counts > 0, cumsum(counts, inclusive=False), 0)
        values, index = (
            gather(x, starts) if a.size else zeros(size, x.dtype) for x in (ranked, order)
        )
        if fill_value is not None:
            values = m.where(counts > 0, values, array(fill_value, a.dtype).reshape(()))
        clamped = m.minimum(numbers, max(size - 1, 0))
        inverse = scatter(zeros(a.size, uint32), order, clamped, "set").reshape(a.shape)
    extras = zip(
        (index, inverse, counts), (return_index, return_inverse, return_counts), strict=True
    )
    wanted = [x for x, flag in extras if flag]
    return (values, *wanted) if wanted else values
