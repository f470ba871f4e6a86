"""Reductions, running totals and differences."""

import math

from nuvec import ops
from nuvec.array_api._array import Function, lifted
from nuvec.array_api._manipulation import only_axis
from nuvec.core.dtype import Dtype, int64, uint64
from nuvec.frontend.array import array
from nuvec.ops.common import Axes, named, some_axes

_WIDENED = {"b": int64, "i": int64, "u": uint64}


def totalled(total: Function, x: array, dtype: Dtype | None, *args: object) -> array:
    """A sum or product in `dtype`. By default integers have 64 bits."""
    dtype = dtype or _WIDENED.get(x.dtype.kind, x.dtype)
    return total(x.astype(dtype), *args).astype(dtype)


@lifted
def sum(
    x: array, /, *, axis: Axes = None, dtype: Dtype | None = None, keepdims: bool = False
) -> array:
    """The sum. Integers are summed in 64 bits unless `dtype` is given."""
    return totalled(ops.sum, x, dtype, axis, keepdims)


@lifted
def prod(
    x: array, /, *, axis: Axes = None, dtype: Dtype | None = None, keepdims: bool = False
) -> array:
    """The product. Integers are multiplied in 64 bits unless `dtype` is given."""
    return totalled(ops.prod, x, dtype, axis, keepdims)


def _running(scan: Function, x: array, axis: int, dtype: Dtype | None, first: int | None) -> array:
    totals = totalled(scan, x, dtype, axis)
    if first is None:
        return totals
    shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    return ops.concatenate([ops.full(shape, first, totals.dtype), totals], axis)


@lifted
def cumulative_sum(
    x: array,
    /,
    *,
    axis: int | None = None,
    dtype: Dtype | None = None,
    include_initial: bool = False,
) -> array:
    """The running sums along an axis, after a 0 if `include_initial`."""
    axis = only_axis(x, axis, "cumulative_sum")
    return _running(ops.cumsum, x, axis, dtype, 0 if include_initial else None)


@lifted
def cumulative_prod(
    x: array,
    /,
    *,
    axis: int | None = None,
    dtype: Dtype | None = None,
    include_initial: bool = False,
) -> array:
    """The running products along an axis, after a 1 if `include_initial`."""
    axis = only_axis(x, axis, "cumulative_prod")
    return _running(ops.cumprod, x, axis, dtype, 1 if include_initial else None)


def _reduction(source: Function) -> Function:
    def function(x: array, /, *, axis: Axes = None, keepdims: bool = False) -> array:
        return source(x, axis, keepdims)

    return lifted(named(function, source.__name__, f"As `nuvec.{source.__name__}`."))


all, any, max, mean, min = map(_reduction, (ops.all, ops.any, ops.max, ops.mean, ops.min))


def _variance(x: array, axis: Axes, correction: float, keepdims: bool) -> array:
    count = math.prod(x.shape[i] for i in some_axes(axis, x.ndim, "var"))
    scale = count / (count - correction) if count > correction else math.nan
    return ops.var(x, axis, keepdims) * scale


@lifted
def var(
    x: array, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False
) -> array:
    """The summed squared deviations over the count less `correction`, or NaN if none is left."""
    return _variance(x, axis, correction, keepdims)


@lifted
def std(
    x: array, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False
) -> array:
    """The square root of `var`."""
    return ops.sqrt(_variance(x, axis, correction, keepdims))


@lifted
def diff(
    x: array,
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: array | None = None,
    append: array | None = None,
) -> array:
    """The `n`th differences along an axis, of `x` between the arrays to prepend and append."""
    whole = ops.concatenate([part for part in (prepend, x, append) if part is not None], axis)
    return ops.diff(whole, n, axis)
