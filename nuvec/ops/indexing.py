"""Indexing by arrays. Every form comes down to gathering or scattering the rows of a table."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from nuvec import ops
from nuvec.core.dtype import int32, int64, uint64
from nuvec.core.primitive import Kind, Primitive
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.frontend.calls import known_bound
from nuvec.ops import math as m
from nuvec.ops.common import Place, as_array, inverse, joint_shape, on, one_axis
from nuvec.ops.creation import arange
from nuvec.ops.polymorphic import remembered
from nuvec.ops.primitive import Batch, Operation, Type, apply, require
from nuvec.ops.shape import along, broadcast_to, flatten

COMBINE = {"add": m.add, "multiply": m.multiply, "maximum": m.maximum, "minimum": m.minimum}


class Rows(NamedTuple):
    folded: bool  # whether `fold` made their numbers
    axes: int = 1  # those that the rows are counted over, which need not merge in memory


class Update(NamedTuple):
    mode: Literal["set", "add", "multiply", "maximum", "minimum"]
    folded: bool


@remembered
def gather(table: array, rows: array, folded: bool = False) -> array:
    return apply(GATHER, [table, rows], Rows(folded))


def scatter(table: array, rows: array, updates: array, mode: Any, folded: bool = False) -> array:
    """`table` with `updates` set into its rows, or combined with them as `mode` says."""
    return apply(SCATTER, [table, rows, updates], Update(mode, folded))


def _rows_type(table: array, rows: array, axes: int = 1) -> Type:
    require(0 < axes <= table.ndim and rows.dtype.kind in "ui" and rows.itemsize >= 4)
    return rows.shape + table.shape[axes:], table.dtype


def _gathered(p: Rows, table: array, rows: array) -> Type:
    if rows.size and 0 in table.shape[: p.axes]:
        raise ValueError("[gather] Cannot take elements from an axis of length 0.")
    return _rows_type(table, rows, p.axes)


def _scattered(p: Update, table: array, rows: array, updates: array) -> Type:
    require(_rows_type(table, rows) == (updates.shape, updates.dtype))
    return table.shape, table.dtype


def _gather_vjp(op: Operation, g: array) -> list[array | None]:
    table, rows = op.inputs
    zeros = ops.zeros_like(flatten(table, 0, op.params.axes - 1))
    return [scatter(zeros, rows, g, "add", op.params.folded).reshape(table.shape), None]


def _scatter_vjp(op: Operation, g: array) -> list[array | None]:
    (table, rows, updates), out, (mode, folded) = op.inputs, op.out, op.params

    def read(source: array) -> array:
        return gather(source, rows, folded)

    def write(target: array, values: array, how: str) -> array:
        return scatter(target, rows, values, how, folded)

    if mode == "add":
        return [g, None, read(g)]
    if mode == "set":
        # Of the updates to one row, only the last shows in the result.
        order = ops.arange(rows.size, dtype=int64).reshape(rows.shape)
        last = read(write(ops.zeros(len(table), int64), order, "maximum")) == order
        last = last.reshape(rows.shape + (1,) * (table.ndim - 1))
        return [write(g, ops.zeros_like(updates), "set"), None, m.where(last, read(g), 0)]
    if mode == "multiply":
        # An update's partners are the row's other factors, which a zero keeps a quotient from
        # giving.
        zero = updates == 0
        factors = m.where(zero, 1, updates)
        zeros = read(write(ops.zeros(table.shape, int64), zero.astype(int64), "add"))
        others = m.where(zeros == zero, read(write(g * table, factors, mode)) / factors, 0)
        return [write(g, updates, mode), None, others]
    kept, chosen = table == out, updates == read(out)
    share = g / write(kept.astype(g.dtype), chosen.astype(g.dtype), "add")
    return [m.where(kept, share, 0), None, m.where(chosen, read(share), 0)]


def _rows_of_all(rows: array, length: int, folded: bool) -> array:
    """The rows of each example's table, as folded rows of all the tables in one."""
    example = arange(len(rows), dtype=int64).reshape(len(rows), *[1] * (rows.ndim - 1))
    if not folded:
        return fold([example, rows], [len(rows), length], trusted=[0])
    return example * length + m.where(rows < length, rows, rows + (len(rows) - 1) * length)


def _gather_batch(b: Batch) -> Any:
    (table, rows), folded = b.inputs, b.params.folded
    if not b.flags[0]:
        return b.apply(b.inputs)
    table = flatten(table, 1, b.params.axes)
    if not b.flags[1]:
        return ops.moveaxis(gather(ops.swapaxes(table, 0, 1), rows, folded), rows.ndim, 0)
    return gather(flatten(table, 0, 1), _rows_of_all(rows, table.shape[1], folded), True)


def _scatter_batch(b: Batch) -> array:
    table, rows, updates = b.spread()
    rows = _rows_of_all(rows, table.shape[1], b.params.folded)
    return scatter(flatten(table, 0, 1), rows, updates, b.params.mode, True).reshape(table.shape)


GATHER = Primitive(
    "Gather",
    Kind.GATHER,
    Rows,
    fallible=True,
    outputs=_gathered,
    vjp=_gather_vjp,
    batch=_gather_batch,
)
SCATTER = Primitive(
    "Scatter",
    Kind.SCATTER,
    Update,
    fallible=True,
    outputs=_scattered,
    vjp=_scatter_vjp,
    batch=_scatter_batch,
)


def positions_of(value: Any, operation: str) -> array:
    if isinstance(value, (list, tuple, range)):
        value = array(list(value))
        value = value if value.size else value.astype(int32)
    positions = as_array(value, operation)
    if positions.dtype.kind not in "ui":
        raise ValueError(f"[{operation}] Indices must be integers, not {positions.dtype.name}.")
    return positions if positions.itemsize >= 4 else positions.astype(int32)


def fold(indices: Sequence[array], lengths: Sequence[int], trusted: Sequence[int] = ()) -> array:
    """One row number from an index per axis, each clamped to its axis.

    Where one was out of range the table's length is added, so that the kernel can report it.
    """
    joint_shape([index.shape for index in indices], "index")
    terms, checks = [], []
    for axis, (index, length) in enumerate(zip(indices, lengths, strict=True)):
        position = (m.minimum(index, length) if index.dtype is uint64 else index).astype(int64)
        if axis not in trusted:
            checks += [position >= -length, position < length]
            position = m.clip(m.where(position < 0, position + length, position), 0, length - 1)
        step = math.prod(lengths[axis + 1 :])
        terms.append(position if step == 1 else position * step)
    row = functools.reduce(operator.add, terms)
    if not checks:
        return row
    return m.where(functools.reduce(operator.and_, checks), row, row + math.prod(lengths))


def fitted(value: array, shape: tuple[int, ...]) -> array:
    """`value` broadcast to `shape`, without its surplus leading axes of length 1."""
    extra = value.ndim - len(shape)
    if extra > 0 and math.prod(value.shape[:extra]) == 1:
        value = value.reshape(value.shape[extra:])
    return calls.broadcast(value, shape, "setitem")


def _item(item: Any) -> Any:
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if isinstance(item, (array, np.ndarray, list, tuple, range)):
        return positions_of(item, "index")
    if isinstance(item, (bool, np.bool_)) or not hasattr(item, "__index__"):
        raise ValueError(f"[index] Cannot index with a {type(item).__name__}.")
    return operator.index(item)


class Selection:
    """An index in two steps: a window of slices and integers, then rows of that window."""

    def __init__(self, a: array, given: Sequence[Any], trusted: Sequence[int] = ()) -> None:
        items = [_item(item) for item in given]
        self.window = tuple(slice(None) if isinstance(i, array) else i for i in items)
        self.view = a[self.window]
        spanned = a.ndim - sum(i is not None and i is not Ellipsis for i in items)
        self.axes: list[int] = []
        axis = 0
        for item in items:
            if isinstance(item, array):
                self.axes.append(axis)
            axis += spanned if item is Ellipsis else type(item) is not int
        if not self.axes:
            return
        indices = [item for item in items if isinstance(item, array)]
        lengths = [self.view.shape[axis] for axis in self.axes]
        self.folded = len(indices) > 1
        self.rows = fold(indices, lengths, trusted) if self.folded else indices[0]
        self.order = self.axes + [i for i in range(self.view.ndim) if i not in self.axes]
        self.moved = self.view.transpose(self.order)
        # As in NumPy: the indices' axes stay in place if the arrays and integers are neighbours.
        places = [n for n, item in enumerate(items) if isinstance(item, (array, int))]
        before = self.axes[0] if places[-1] - places[0] < len(places) else 0
        count, ndim = self.rows.ndim, self.rows.ndim + self.view.ndim - len(self.axes)
        self.placement = [
            *range(count, count + before),
            *range(count),
            *range(count + before, ndim),
        ]

    def get(self) -> array:
        if not self.axes:
            return self.view
        found = apply(GATHER, [self.moved, self.rows], Rows(self.folded, len(self.axes)))
        return found.transpose(self.placement)

    def updated_view(self, value: array, mode: str) -> array:
        if not self.axes:
            return (
                value if mode == "set" else COMBINE[mode](self.view, fitted(value, self.view.shape))
            )
        table = flatten(self.moved, 0, len(self.axes) - 1) if self.folded else self.moved
        gathered = self.rows.shape + table.shape[1:]
        updates = fitted(value, tuple(gathered[axis] for axis in self.placement))
        updates = updates.transpose(inverse(self.placement))
        table = scatter(table, self.rows, updates, mode, self.folded)
        return table.reshape(self.moved.shape).transpose(inverse(self.order))


def take(
    a: array, /, indices: int | array, axis: int | None = None, *, stream: Place = None
) -> array:
    """The elements at `indices` along an axis, or of the flattened array.

    The axes of `indices` take the place of that axis. Negative indices count from the end.

    >>> mx.take(mx.array([[1, 2, 3], [4, 5, 6]]), mx.array([2, 0]), axis=1).tolist()
    [[3, 1], [6, 4]]
    """
    with on(stream):
        a = flatten(a) if axis is None else as_array(a, "take")
        index: Any = indices if isinstance(indices, int) else positions_of(indices, "take")
        return a[along(one_axis(axis or 0, a.ndim, "take"), index)]


def _along_axis(
    a: array, indices: array, axis: int, bound: int | None, operation: str
) -> Selection:
    axis, indices = one_axis(axis, a.ndim, operation), positions_of(indices, operation)
    if indices.ndim != a.ndim:
        raise ValueError(
            f"[{operation}] Indices of shape {indices.shape} need as many axes as shape {a.shape}."
        )
    others = [i for i in range(a.ndim) if i != axis]
    joint_shape([[x.shape[i] for i in others] for x in (a, indices)], operation)
    items = [
        indices if i == axis else 0 if n == 1 else arange(n).reshape(n, *[1] * (a.ndim - 1 - i))
        for i, n in enumerate(a.shape)
    ]
    in_range = bound is not None and bound <= a.shape[axis]
    arrays = [item for item in items if isinstance(item, array)]
    return Selection(a, items, [i for i, x in enumerate(arrays) if in_range or x is not indices])


@remembered
def _taken_along(
    a: array, indices: array, axis: int | None, bound: int | None, stream: Place
) -> array:
    with on(stream):
        a = flatten(a) if axis is None else as_array(a, "take_along_axis")
        return _along_axis(a, indices, axis or 0, bound, "take_along_axis").get()


def take_along_axis(
    a: array, /, indices: array, axis: int | None = -1, *, stream: Place = None
) -> array:
    """For each position on the other axes, the elements at `indices` along `axis`.

    `indices` has as many axes as `a`, and the others broadcast.

    >>> mx.take_along_axis(mx.array([[1, 2, 3], [4, 5, 6]]), mx.array([[2], [0]]), 1).tolist()
    [[3], [4]]
    """
    return _taken_along(a, indices, axis, known_bound(indices), stream)


def put_along_axis(
    a: array, /, indices: array, values: array, axis: int | None = None, *, stream: Place = None
) -> array:
    """`a` with `values` set at the places that `take_along_axis` would read.

    >>> mx.put_along_axis(mx.zeros((2, 2)), mx.array([[1], [0]]), mx.array(7), axis=1).tolist()
    [[0.0, 7.0], [7.0, 0.0]]
    """
    a = as_array(a, "put_along_axis")
    with on(stream):
        selection = _along_axis(
            flatten(a) if axis is None else a,
            indices,
            axis or 0,
            known_bound(indices),
            "put_along_axis",
        )
        spread = broadcast_to(array(values, a.dtype), selection.rows.shape)
        return selection.updated_view(spread, "set").reshape(a.shape)
