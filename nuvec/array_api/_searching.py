"""Searching, sorting and sets. Positions and counts are int64."""

from typing import Any, NamedTuple

from nuvec import ops
from nuvec.array_api._array import Scalar, lifted
from nuvec.array_api._dtypes import promoted
from nuvec.core.dtype import int64
from nuvec.frontend.array import array
from nuvec.ops.common import Axes


class UniqueAll(NamedTuple):
    values: Any
    indices: Any
    inverse_indices: Any
    counts: Any


class UniqueCounts(NamedTuple):
    values: Any
    counts: Any


class UniqueInverse(NamedTuple):
    values: Any
    inverse_indices: Any


@lifted
def argmax(x: array, /, *, axis: int | None = None, keepdims: bool = False) -> array:
    """The first position of the largest element."""
    return ops.argmax(x, axis, keepdims).astype(int64)


@lifted
def argmin(x: array, /, *, axis: int | None = None, keepdims: bool = False) -> array:
    """The first position of the smallest element."""
    return ops.argmin(x, axis, keepdims).astype(int64)


@lifted
def count_nonzero(x: array, /, *, axis: Axes = None, keepdims: bool = False) -> array:
    """How many elements are not zero."""
    return ops.sum((x != 0).astype(int64), axis, keepdims)


@lifted
def nonzero(x: array, /) -> tuple[array, ...]:
    """For each axis, the positions of the elements that are not zero. This evaluates `x`."""
    if not x.ndim:
        raise ValueError("[nonzero] The array must have an axis.")
    return tuple(places.astype(int64) for places in ops.nonzero(x))


@lifted
def searchsorted(
    x1: array, x2: array, /, *, side: str = "left", sorter: array | None = None
) -> array:
    """Where each of `x2` would go in `x1`, which is ascending or is made so by `sorter`."""
    table, wanted = promoted(x1 if sorter is None else x1[sorter], x2)
    return ops.searchsorted(table, wanted, side).astype(int64)


@lifted
def where(condition: array, x1: array | Scalar, x2: array | Scalar, /) -> array:
    """`x1` where the condition holds, and `x2` elsewhere."""
    return ops.where(condition, *promoted(x1, x2))


@lifted
def argsort(x: array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> array:
    """The positions that sort `x` along an axis. The sort is always stable."""
    if not descending:
        return ops.argsort(x, axis).astype(int64)
    backwards = ops.flip(ops.argsort(ops.flip(x, axis), axis), axis)
    return x.shape[axis] - 1 - backwards.astype(int64)


@lifted
def sort(x: array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> array:
    """`x` sorted along an axis. The sort is always stable."""
    return ops.flip(ops.sort(ops.flip(x, axis), axis), axis) if descending else ops.sort(x, axis)


def _unique(x: array) -> UniqueAll:
    values, first, inverse, counts = ops.unique(x, x.size, True, True, True)
    size = int(ops.sum(counts > 0))
    return UniqueAll(
        values[:size], *(a.astype(int64) for a in (first[:size], inverse, counts[:size]))
    )


@lifted
def unique_all(x: array, /) -> UniqueAll:
    """The distinct values in order, their first positions, each element's value, and counts."""
    return _unique(x)


@lifted
def unique_counts(x: array, /) -> UniqueCounts:
    """The distinct values in order, and how often each occurs."""
    found = _unique(x)
    return UniqueCounts(found.values, found.counts)


@lifted
def unique_inverse(x: array, /) -> UniqueInverse:
    """The distinct values in order, and the position among them of each element."""
    found = _unique(x)
    return UniqueInverse(found.values, found.inverse_indices)


@lifted
def unique_values(x: array, /) -> array:
    """The distinct values in order. Each NaN is distinct."""
    return _unique(x).values
