"""Running combinations along an axis, or along the flattened array.

Each starts from the end if `reverse`, and leaves out a place's own element unless `inclusive`.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from nuvec.core.dtype import Dtype, at_least_float, bool_, int32
from nuvec.core.primitive import Primitive
from nuvec.frontend.array import array
from nuvec.ops import math as m
from nuvec.ops.common import ArrayLike, Place, as_array, on, one_axis
from nuvec.ops.creation import full_like
from nuvec.ops.dtypes import iinfo
from nuvec.ops.polymorphic import polymorphic
from nuvec.ops.primitive import Operation, Type, apply, require
from nuvec.ops.reduce import widened
from nuvec.ops.shape import along, concatenate, flatten, stack
from nuvec.ops.views import Axis, along_next_axis


def _by_pairs(combine: Callable[..., array], p: Axis, a: array) -> array:
    """A scan as a tree of element-wise operations, whose derivatives hold at zeros too."""
    axis, length = p.axis, a.shape[p.axis]
    if length < 2:
        return a

    def part(x: array, *bounds: int | None) -> array:
        return x[along(axis, slice(*bounds))]

    odd = _by_pairs(combine, p, combine(part(a, 0, -1, 2), part(a, 1, None, 2)))
    later = combine(part(odd, (length - 1) // 2), part(a, 2, None, 2))
    even = concatenate([part(a, 1), later], axis)
    woven = flatten(stack([part(even, length // 2), odd], axis + 1), axis, axis + 1)
    return concatenate([woven, part(even, length // 2, None)], axis)


def _scanned(kinds: str, p: Axis, a: array) -> Type:
    require(0 <= p.axis < a.ndim and a.itemsize >= 4 and a.dtype.kind in kinds)
    return a.shape, a.dtype


def _sum_vjp(op: Operation, g: array) -> list[array]:
    return [cumsum(g, op.params.axis, reverse=True)]


def _define(name: str, combine: str, kinds: str = "uifc", vjp: Any = None) -> Primitive:
    return Primitive(
        name,
        params=Axis,
        outputs=functools.partial(_scanned, kinds),
        vjp=vjp,
        batch=along_next_axis,
        composed=functools.partial(_by_pairs, getattr(m, combine)),
    )


SCANS = {
    "sum": _define("CumSum", "add", vjp=_sum_vjp),
    "prod": _define("CumProd", "multiply"),
    "max": _define("CumMax", "maximum"),
    "min": _define("CumMin", "minimum"),
    "logsum": _define("LogCumSumExp", "logaddexp", "fc"),
}


def _identity(op: str, dtype: Dtype) -> complex:
    if op in ("sum", "prod") or dtype is bool_:
        return op in ("prod", "min")
    if dtype.kind in "ui":
        return iinfo(dtype).max if op == "min" else iinfo(dtype).min
    bound = math.inf if op == "min" else -math.inf
    return complex(bound, bound) if dtype.kind == "c" and op != "logsum" else bound


def _scan(op: str, a: array, axis: int | None, reverse: bool, inclusive: bool) -> array:
    a = flatten(a) if axis is None else a
    axis = one_axis(axis or 0, a.ndim, SCANS[op].name.lower())
    order = along(axis, slice(None, None, -1 if reverse else 1))
    x = a[order]
    x = x if x.itemsize >= 4 else widened(x) if x.dtype.kind == "f" else x.astype(int32)
    x = apply(SCANS[op], [x], Axis(axis))
    if not inclusive:
        start = full_like(x[along(axis, slice(1))], _identity(op, a.dtype))
        x = concatenate([start, x[along(axis, slice(-1))]], axis)
    return x[order].astype(a.dtype)


@polymorphic
def cumsum(
    a: ArrayLike,
    /,
    axis: int | None = None,
    *,
    reverse: bool = False,
    inclusive: bool = True,
    dtype: Dtype | None = None,
    stream: Place = None,
) -> array:
    """Running sums, of the elements as `dtype` if that is given. Booleans give int32.

    Without an axis the array is flattened. With `reverse` the sums start at the end, and without
    `inclusive` each leaves out its own element.

    >>> a = mx.array([1, 2, 3])
    >>> mx.cumsum(a).tolist(), mx.cumsum(a, inclusive=False).tolist()
    ([1, 3, 6], [0, 1, 3])
    >>> mx.cumsum(a, reverse=True).tolist()
    [6, 5, 3]
    """
    with on(stream):
        a = array(as_array(a, "cumsum"), dtype)
        return _scan("sum", a.astype(int32) if a.dtype is bool_ else a, axis, reverse, inclusive)


@polymorphic
def cumprod(
    a: ArrayLike,
    /,
    axis: int | None = None,
    *,
    reverse: bool = False,
    inclusive: bool = True,
    dtype: Dtype | None = None,
    stream: Place = None,
) -> array:
    """Running products, of the elements as `dtype` if that is given.

    The other arguments are as for `cumsum`.
    """
    with on(stream):
        return _scan("prod", array(as_array(a, "cumprod"), dtype), axis, reverse, inclusive)


@polymorphic
def cummax(
    a: ArrayLike,
    /,
    axis: int | None = None,
    *,
    reverse: bool = False,
    inclusive: bool = True,
    stream: Place = None,
) -> array:
    """Running maxima, with the arguments of `cumsum`. From a NaN on they are NaN."""
    with on(stream):
        return _scan("max", as_array(a, "cummax"), axis, reverse, inclusive)


@polymorphic
def cummin(
    a: ArrayLike,
    /,
    axis: int | None = None,
    *,
    reverse: bool = False,
    inclusive: bool = True,
    stream: Place = None,
) -> array:
    """Running minima, with the arguments of `cumsum`. From a NaN on they are NaN."""
    with on(stream):
        return _scan("min", as_array(a, "cummin"), axis, reverse, inclusive)


@polymorphic
def logcumsumexp(
    a: ArrayLike,
    /,
    axis: int | None = None,
    *,
    reverse: bool = False,
    inclusive: bool = True,
    stream: Place = None,
) -> array:
    """log(cumsum(exp(a))), without overflow, and with the arguments of `cumsum`."""
    a = as_array(a, "logcumsumexp")
    with on(stream):
        return _scan("logsum", a.astype(at_least_float(a.dtype)), axis, reverse, inclusive)


@polymorphic
def diff(a: array, /, n: int = 1, axis: int = -1, *, stream: Place = None) -> array:
    """Each element minus the one before it along an axis, `n` times over.

    >>> mx.diff(mx.array([1, 4, 9, 16]))
    array([3, 5, 7], dtype=int32)
    """
    a = as_array(a, "diff")
    axis = one_axis(axis, a.ndim, "diff")
    if n < 0:
        raise ValueError(f"[diff] The order, {n}, is negative.")
    with on(stream):
        for _ in range(min(n, a.shape[axis])):
            a = a[along(axis, slice(1, None))] - a[along(axis, slice(-1))]
        return array(a)
