"""Subscripts in all their forms, and the operations whose shape depends on values.

Those evaluate their input, and so raise under `compile` and `vmap`.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nuvec.core.dtype import Dtype, bool_, float32, int32, int64, uint32
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops import math as m
from nuvec.ops import reduce
from nuvec.ops.common import ArrayLike, Place, as_array, is_foreign_array, on
from nuvec.ops.creation import arange, full, zeros
from nuvec.ops.dtypes import finfo
from nuvec.ops.indexing import COMBINE, Selection, fitted, gather, scatter
from nuvec.ops.reduce import is_16_bit_float, widened
from nuvec.ops.scan import cumsum
from nuvec.ops.shape import flatten, stack


def known(value: array, operation: str) -> Any:
    """The value of a 0-d array on which a shape depends."""
    try:
        return value.item()
    except ValueError as error:
        raise ValueError(f"[{operation}] The result's shape depends on values. {error}") from None


def _ranks(mask: array) -> array:
    """For each element of the flattened mask, how many up to it are true."""
    return cumsum(mask, dtype=int32 if mask.size < 2**31 else int64)


def _places(mask: array, operation: str) -> tuple[array, ...]:
    ranks = _ranks(mask)
    count = known(ranks[-1], operation) if mask.size else 0
    # Places that are false go to one more entry. Additions are a GPU's quickest scatter.
    positions = m.where(flatten(mask), arange(mask.size, dtype=ranks.dtype), 0)
    flat = scatter(zeros(count + 1, ranks.dtype), ranks, positions, "add")[1:]
    found = (flat // max(math.prod(mask.shape[i + 1 :]), 1) % n for i, n in enumerate(mask.shape))
    return tuple(x.astype(uint32 if max(mask.shape) <= 2**32 else int64) for x in found)


def nonzero(a: array, /, *, stream: Place = None) -> tuple[array, ...]:
    """For each axis, the uint32 positions of the non-zero elements, in row-major order.

    It evaluates `a`, so it raises inside `compile` and `vmap`.

    >>> mx.nonzero(mx.array([[0, 5], [6, 0]]))
    (array([0, 1], dtype=uint32), array([1, 0], dtype=uint32))
    """
    a = as_array(a, "nonzero")
    if a.ndim == 0:
        raise ValueError("[nonzero] A 0-d array has no positions.")
    with on(stream):
        return _places(a.astype(bool_), "nonzero")


def argwhere(a: array, /, *, stream: Place = None) -> array:
    """The positions of the non-zero elements, one per row.

    It evaluates `a`, so it raises inside `compile` and `vmap`.

    >>> mx.argwhere(mx.array([[0, 5], [0, 6]])).tolist()
    [[0, 1], [1, 1]]
    """
    a = as_array(a, "argwhere")
    with on(stream):
        return stack(_places(a.astype(bool_)[None], "argwhere"), 1)[:, 1:]


def bincount(
    x: array, /, weights: array | None = None, minlength: int = 0, *, stream: Place = None
) -> array:
    """How often each number from 0 on occurs in `x`, as int32; or the sum of its `weights`.

    The result has at least `minlength` elements. It evaluates `x`, so it raises inside `compile`
    and `vmap`; there, use `zeros(n).at[x].add(1)`.

    >>> mx.bincount(mx.array([0, 2, 2]))
    array([1, 0, 2], dtype=int32)
    """
    x = as_array(x, "bincount")
    terms = full(x.shape, 1, stream=stream) if weights is None else as_array(weights, "bincount")
    if x.ndim != 1 or x.dtype.kind not in "bui" or terms.shape != x.shape or minlength < 0:
        raise ValueError(
            f"[bincount] Needs a vector of integers, as many weights and no negative minlength; "
            f"got {x.dtype.name} {x.shape}, {terms.shape} and {minlength}."
        )
    with on(stream):
        least, most = (known(f(x), "bincount") if x.size else -1 for f in (reduce.min, reduce.max))
        if x.size and least < 0:
            raise ValueError(f"[bincount] Cannot count the negative number {least}.")
        inexact = terms.dtype.kind in "fc"
        wide = reduce.widened(terms) if inexact else reduce.sum(terms[None], 0)
        sums = scatter(zeros(max(most + 1, minlength), wide.dtype), x.astype(int64), wide, "add")
        return sums.astype(terms.dtype) if inexact else sums


def _as_mask(item: Any) -> array | None:
    if isinstance(item, list) and item and not isinstance(item[0], array):
        item = np.asarray(item)
    if isinstance(item, array):
        return item if item.dtype is bool_ else None
    is_mask = isinstance(item, (bool, np.bool_, np.ndarray)) and np.asarray(item).dtype == bool
    return array(item) if is_mask else None


def _without_masks(a: array, items: Sequence[Any]) -> tuple[array, list[Any]]:
    """The index with positions for each mask, and `a` with an axis for each mask that has none."""
    # A tensor of one element would pass for an integer, and lose its axis.
    items = [array(item) if is_foreign_array(item) else item for item in items]
    masks = [_as_mask(item) for item in items]
    if all(mask is None for mask in masks):
        return a, list(items)
    spans = [
        item is not None and item is not Ellipsis if mask is None else mask.ndim
        for item, mask in zip(items, masks, strict=True)
    ]
    axis, spare, plain = 0, a.ndim - sum(spans), []
    for item, mask, span in zip(items, masks, spans, strict=True):
        if mask is None:
            plain.append(item)
            axis += spare if item is Ellipsis else span
            continue
        if mask.ndim == 0:
            a, mask = a.reshape(*a.shape[:axis], 1, *a.shape[axis:]), mask[None]
        if mask.shape != a.shape[axis : axis + mask.ndim]:
            raise ValueError(
                f"[index] A mask of shape {mask.shape} does not fit shape {a.shape} at axis {axis}."
            )
        plain += _places(mask, "index")
        axis += mask.ndim
    return a, plain


def getitem(a: array, items: Sequence[Any]) -> array:
    rows = items[0] if len(items) == 1 else None
    if type(rows) is array and rows.dtype in (int32, uint32, int64) and a.ndim:
        return gather(a, rows)  # as an embedding does for each token
    return Selection(*_without_masks(a, items)).get()


def setitem(a: array, items: Sequence[Any], value: array, mode: str = "set") -> array:
    if len(items) == 1 and (mask := _as_mask(items[0])) is not None:
        return _masked(a, mask, value, mode)
    target, items = _without_masks(a, items)
    selection, result = Selection(target, items), array(target)
    result[selection.window] = selection.updated_view(value, mode)
    return result.reshape(a.shape)


def _masked(a: array, mask: array, value: array, mode: str) -> array:
    """An update through a lone mask, whose shape needs no values. Surplus rows are ignored."""
    if mask.shape != a.shape[: mask.ndim]:
        raise ValueError(f"[setitem] A mask of shape {mask.shape} does not fit shape {a.shape}.")
    rest = a.shape[mask.ndim :]
    if value.ndim != len(rest) + 1 or len(value) == 1:
        value = fitted(value, rest)
    else:
        ranks = _ranks(mask)
        if mask.size and not calls.is_traced(mask) and ranks[-1].item() > len(value):
            raise ValueError(
                f"[setitem] The mask picks {ranks[-1].item()} places, but there are only "
                f"{len(value)} values."
            )
        if not len(value):
            return array(a)
        value = gather(fitted(value, (len(value), *rest)), m.maximum(ranks - 1, 0)).reshape(a.shape)
    mask = mask.reshape(mask.shape + (1,) * len(rest))
    return m.where(mask, value if mode == "set" else COMBINE[mode](a, value), a)


class ArrayAt:
    """`a.at[index]`: updates that return a new array, and in which repeated indices all count.

    The index is anything that `a[index]` takes. With `a[index] += v`, a repeated index counts once.

    >>> mx.zeros(3).at[mx.array([0, 0, 2])].add(1)
    array([2, 0, 1], dtype=float32)
    """

    def __init__(self, a: array, items: tuple[Any, ...] | None = None) -> None:
        self._array, self._items = array(a), items

    def __getitem__(self, index: Any) -> "ArrayAt":
        return ArrayAt(self._array, index if isinstance(index, tuple) else (index,))

    def _update(self, value: ArrayLike, mode: str) -> array:
        if self._items is None:
            raise ValueError("[at] Give an index first, as in a.at[0].add(1).")
        a, dtype = self._array, self._dtype(value)
        return setitem(a.astype(dtype), self._items, array(value, dtype), mode).astype(a.dtype)

    def _dtype(self, value: ArrayLike) -> Dtype:
        """That of the array, unless it has 16 bits and a Python number is beyond their range."""
        dtype = self._array.dtype
        if is_16_bit_float(self._array) and isinstance(value, (int, float)):
            limits = finfo(dtype)
            if 0 < abs(value) < limits.smallest_normal or limits.max < abs(value) < math.inf:
                return float32
        return dtype

    def set(self, value: ArrayLike) -> array:
        """The array with those places set to `value`."""
        return self._update(value, "set")

    def add(self, value: ArrayLike) -> array:
        """The array with `value` added at those places."""
        return self._update(value, "add")

    def subtract(self, value: ArrayLike) -> array:
        """The array with `value` subtracted at those places."""
        if isinstance(value, (int, float)) and self._array.dtype.kind == "f":
            return self._update(-value, "add")
        return self._update(0 - array(value, self._array.dtype), "add")

    def multiply(self, value: ArrayLike) -> array:
        """The array with those places multiplied by `value`."""
        return self._update(value, "multiply")

    def divide(self, value: ArrayLike) -> array:
        """The array with those places multiplied by the reciprocal of `value`."""
        if self._array.dtype.kind not in "fc":
            raise ValueError(f"[at] Cannot divide places of a {self._array.dtype.name} array.")
        # In 16 bits the reciprocal would be rounded, or overflow.
        dtype, wide = self._array.dtype, widened(self._array)
        divisor = array(value, self._dtype(value)).astype(wide.dtype)
        return ArrayAt(wide, self._items).multiply(1 / divisor).astype(dtype)

    def maximum(self, value: ArrayLike) -> array:
        """The array with those places raised to at least `value`."""
        return self._update(value, "maximum")

    def minimum(self, value: ArrayLike) -> array:
        """The array with those places lowered to at most `value`."""
        return self._update(value, "minimum")
