"""Reductions, and the operations along an axis that are built on them.

Half-precision values are combined in float32 and rounded once.
"""

import builtins
import functools
import math
from collections.abc import Callable
from typing import Any, ParamSpec

from nuvec.core.dtype import (
    Dtype,
    at_least_float,
    bfloat16,
    bool_,
    float16,
    float32,
    int32,
    promote,
    real_dtype,
    uint32,
)
from nuvec.core.primitive import Primitive
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.lowering.operands import Strategy
from nuvec.ops import math as m
from nuvec.ops.common import ArrayLike, Axes, Dims, Place, as_array, on, one_axis, some_axes
from nuvec.ops.creation import full
from nuvec.ops.polymorphic import polymorphic, remembered
from nuvec.ops.primitive import Operation, Type, apply, over_leading_axes, require
from nuvec.ops.reduction import REDUCTIONS, Reduce, reduced_shape
from nuvec.ops.shape import flatten, squeeze, stop_gradient, swapaxes

P = ParamSpec("P")
_16_BIT_FLOATS = (float16, bfloat16)
_IDENTITIES = {"sum": 0, "prod": 1, "all": True, "any": False}


def reduced(
    name: str,
    op: str,
    a: array,
    axis: Axes,
    keepdims: bool,
    stream: Place,
    strategy: Strategy = None,
) -> array:
    axes = some_axes(axis, a.ndim, name)
    length = math.prod([a.shape[i] for i in axes])
    finds = op.startswith("arg")
    if length > 1:
        return apply(REDUCTIONS[op], [a], Reduce(axes, bool(keepdims), strategy), stream)
    shape = reduced_shape(a.shape, axes, keepdims)
    if length == 0:
        if name not in _IDENTITIES:
            raise ValueError(f"[{name}] Cannot reduce an axis of length 0 in shape {a.shape}.")
        return full(shape, _IDENTITIES[name], a.dtype, stream=stream)
    return full(shape, 0, uint32, stream=stream) if finds else a.reshape(shape, stream=stream)


def summed(a: ArrayLike, name: str, stream: Place) -> array:
    """`a` in the dtype of its sum: integers have at least 32 bits."""
    a = as_array(a, name)
    if a.itemsize >= 4 or a.dtype.kind == "f":
        return a
    return a.astype(uint32 if a.dtype.kind == "u" else int32, stream)


def widened(a: array) -> array:
    """`a` as floats of at least 32 bits."""
    return a.astype(promote(a.dtype, float32))


def is_16_bit_float(value: object) -> bool:
    return isinstance(value, array) and value.dtype in _16_BIT_FLOATS


def in_float32(function: Callable[P, array]) -> Callable[P, array]:
    """`function` as one step: given 16-bit floats, it computes in float32 and rounds once."""

    def wide(value: Any) -> Any:
        return value.astype(float32) if is_16_bit_float(value) else value

    @remembered
    @functools.wraps(function)
    def step(*args: P.args, **kwargs: P.kwargs) -> array:
        given = (*args, *kwargs.values())
        if not builtins.any(map(is_16_bit_float, given)):
            return function(*args, **kwargs)
        result = function(*map(wide, args), **{name: wide(v) for name, v in kwargs.items()})
        return result.astype(
            functools.reduce(promote, [a.dtype for a in given if isinstance(a, array)])
        )

    return step


def root_of(total: array, order: float = 2) -> array:
    """The root of a sum of powers. At 0, where it has no derivative, its gradient is 0."""
    if not calls.is_traced(total) or order < 0:
        return m.sqrt(total) if order == 2 else total ** (1 / order)
    safe = m.where(total == 0, 1, total)
    return m.where(total == 0, 0, m.sqrt(safe) if order == 2 else safe ** (1 / order))


@polymorphic
def sum(
    a: ArrayLike, /, axis: Axes = None, keepdims: bool = False, *, stream: Place = None
) -> array:
    """The sum over the axes, or over all.

    Booleans and integers of fewer than 32 bits are summed in 32. The result of 16-bit floats is
    rounded once.

    >>> a = mx.array([[1, 2], [3, 4]])
    >>> mx.sum(a).item(), mx.sum(a, axis=0).tolist(), mx.sum(a, 1, keepdims=True).tolist()
    (10, [4, 6], [[3], [7]])
    """
    return reduced("sum", "sum", summed(a, "sum", stream), axis, keepdims, stream)


@polymorphic
def prod(
    a: ArrayLike, /, axis: Axes = None, keepdims: bool = False, *, stream: Place = None
) -> array:
    """The product over the axes, or over all."""
    return reduced("prod", "prod", summed(a, "prod", stream), axis, keepdims, stream)


@polymorphic
def max(
    a: ArrayLike, /, axis: Axes = None, keepdims: bool = False, *, stream: Place = None
) -> array:
    """The largest element over the axes, or NaN if there is one."""
    return reduced("max", "max", as_array(a, "max"), axis, keepdims, stream)


@polymorphic
def min(
    a: ArrayLike, /, axis: Axes = None, keepdims: bool = False, *, stream: Place = None
) -> array:
    """The smallest element over the axes, or NaN if there is one."""
    return reduced("min", "min", as_array(a, "min"), axis, keepdims, stream)


@polymorphic
def all(
    a: ArrayLike, /, axis: Axes = None, keepdims: bool = False, *, stream: Place = None
) -> array:
    """Whether every element over the axes is non-zero."""
    return reduced("all", "min", as_array(a, "all").astype(bool_, stream), axis, keepdims, stream)


@polymorphic
def any(
    a: ArrayLike, /, axis: Axes = None, keepdims: bool = False, *, stream: Place = None
) -> array:
    """Whether some element over the axes is non-zero."""
    return reduced("any", "max", as_array(a, "any").astype(bool_, stream), axis, keepdims, stream)


def _find(name: str, a: ArrayLike, axis: int | None, keepdims: bool, stream: Place) -> array:
    a = as_array(a, name)
    if axis is not None:
        return reduced(name, name, a, one_axis(axis, a.ndim, name), keepdims, stream)
    found = reduced(name, name, flatten(a, stream=stream), 0, False, stream)
    return found.reshape((1,) * a.ndim * keepdims, stream=stream)


@polymorphic
def argmax(
    a: ArrayLike, /, axis: int | None = None, keepdims: bool = False, *, stream: Place = None
) -> array:
    """The position of the first largest element, or of the first NaN, as uint32.

    Without an axis it is a position in the flattened array.

    >>> mx.argmax(mx.array([[1, 9, 9], [8, 2, 3]]), axis=1)
    array([1, 0], dtype=uint32)
    """
    return _find("argmax", a, axis, keepdims, stream)


@polymorphic
def argmin(
    a: ArrayLike, /, axis: int | None = None, keepdims: bool = False, *, stream: Place = None
) -> array:
    """The position of the first smallest element, or of the first NaN, as uint32.

    Without an axis it is a position in the flattened array.
    """
    return _find("argmin", a, axis, keepdims, stream)


def _counted(a: array, axis: Axes, name: str) -> tuple[Dims, int]:
    axes = some_axes(axis, a.ndim, name)
    return axes, math.prod([a.shape[i] for i in axes])


@polymorphic
def mean(
    a: ArrayLike, /, axis: Axes = None, keepdims: bool = False, *, stream: Place = None
) -> array:
    """The average over the axes. Integers give float32."""
    a = as_array(a, "mean")
    axes, count = _counted(a, axis, "mean")
    with on(stream):
        return (sum(widened(a), axes, keepdims) / count).astype(at_least_float(a.dtype))


def _variance(
    a: array, axis: Axes, keepdims: bool, ddof: float, correction: float | None, name: str
) -> tuple[array, Dtype]:
    if correction is not None and ddof:
        raise ValueError(f"[{name}] Give either ddof or correction, not both.")
    ddof = correction or ddof
    axes, count = _counted(a, axis, name)
    wide, degrees = widened(a), builtins.max(count - ddof, 0)
    centre = mean(wide, axes, True)
    if a.dtype.kind == "c":
        deviation = wide - centre
        squares = m.square(m.real(deviation)) + m.square(m.imag(deviation))
        return sum(squares, axes, keepdims) / degrees, real_dtype(a.dtype)
    # This holds for any fixed centre. The second term is 0, and is there for higher derivatives:
    # through a centre that is not fixed, the gradient would take one more pass to add up zeros.
    fixed = stop_gradient(centre)
    total = sum(m.square(wide - fixed), axes, True) - count * m.square(centre - fixed)
    return (total if keepdims else squeeze(total, axes)) / degrees, at_least_float(a.dtype)


@polymorphic
def var(
    a: ArrayLike,
    /,
    axis: Axes = None,
    keepdims: bool = False,
    ddof: int = 0,
    *,
    correction: float | None = None,
    stream: Place = None,
) -> array:
    """The variance: the squared deviations from the mean, over their number minus `ddof`.

    `correction` is another name for `ddof`.

    >>> mx.var(mx.array([1.0, 3.0])).item(), mx.var(mx.array([1.0, 3.0]), ddof=1).item()
    (1.0, 2.0)
    """
    with on(stream):
        variance, dtype = _variance(as_array(a, "var"), axis, keepdims, ddof, correction, "var")
        return variance.astype(dtype)


@polymorphic
def std(
    a: ArrayLike,
    /,
    axis: Axes = None,
    keepdims: bool = False,
    ddof: int = 0,
    *,
    correction: float | None = None,
    stream: Place = None,
) -> array:
    """The square root of `var`."""
    with on(stream):
        variance, dtype = _variance(as_array(a, "std"), axis, keepdims, ddof, correction, "std")
        return root_of(variance).astype(dtype)


def shifted_total(a: array, axes: Dims, keepdims: bool = True) -> tuple[array, array]:
    """A shift that keeps exp(a - shift) in range, and the sum of those."""
    largest = stop_gradient(reduced("logsumexp", "max", a, axes, True, None))
    shift = widened(m.where(m.isfinite(largest), largest, 0))
    return shift, sum(m.exp(widened(a) - shift), axes, keepdims)


@polymorphic
def logsumexp(
    a: ArrayLike, /, axis: Axes = None, keepdims: bool = False, *, stream: Place = None
) -> array:
    """log(sum(exp(a))), without overflow.

    >>> mx.logsumexp(mx.array([1000.0, 0.0])).item()
    1000.0
    """
    a = as_array(a, "logsumexp")
    axes = some_axes(axis, a.ndim, "logsumexp")
    with on(stream):
        shift, total = shifted_total(a, axes, keepdims)
        if calls.is_traced(total):
            # Terms that are all -inf have no share in the result, and so the gradient 0.
            logarithm = m.where(total == 0, -math.inf, m.log(m.where(total == 0, 1, total)))
        else:
            logarithm = m.log(total)
        return (logarithm + shift.reshape(total.shape)).astype(at_least_float(a.dtype))


def _normalized_exp(a: array, axes: Axes) -> array:
    weights = m.exp(widened(a) - stop_gradient(max(a, axes, True)))
    return (weights / sum(weights, axes, True)).astype(a.dtype)


def _softmax_type(p: Any, a: array) -> Type:
    require(a.ndim and a.dtype.kind in "fc")
    return a.shape, a.dtype


def _softmax_vjp(op: Operation, g: array) -> list[array]:
    weighted = widened(g) * op.out
    return [weighted - op.out * sum(weighted, -1, True)]


SOFTMAX = Primitive(
    "Softmax",
    outputs=_softmax_type,
    vjp=_softmax_vjp,
    batch=over_leading_axes,
    composed=lambda p, a: _normalized_exp(a, -1),
)


@polymorphic
def softmax(
    a: ArrayLike, /, axis: Axes = None, *, precise: bool = False, stream: Place = None
) -> array:
    """exp(a), scaled to sum to 1 over the axes. It is always `precise`: computed in float32.

    Without an axis all elements together sum to 1; `nn.softmax` defaults to the last axis.

    >>> mx.softmax(mx.zeros((2, 2)), axis=-1).tolist()
    [[0.5, 0.5], [0.5, 0.5]]
    """
    a = as_array(a, "softmax")
    axes = some_axes(axis, a.ndim, "softmax")
    with on(stream):
        a = a.astype(at_least_float(a.dtype))
        if a.size == 0:
            return array(a)
        if len(axes) != 1:
            return _normalized_exp(a, axes)
        return swapaxes(apply(SOFTMAX, [swapaxes(a, axes[0], -1)]), axes[0], -1)


def minmax(
    a: ArrayLike, /, axis: Axes = None, keepdims: bool = False, *, stream: Place = None
) -> tuple[array, array]:
    """`min` and `max` over the axes."""
    return min(a, axis, keepdims, stream=stream), max(a, axis, keepdims, stream=stream)


@polymorphic
def count_nonzero(
    a: ArrayLike, /, *, axis: Axes = None, keepdims: bool = False, stream: Place = None
) -> array:
    """How many elements over the axes are non-zero, as int32."""
    return sum(as_array(a, "count_nonzero").astype(bool_, stream), axis, keepdims, stream=stream)


def allclose(
    a: ArrayLike,
    b: ArrayLike,
    /,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    *,
    equal_nan: bool = False,
    stream: Place = None,
) -> array:
    """Whether `isclose` holds everywhere, as a 0-d array."""
    with on(stream):
        return all(m.isclose(a, b, rtol, atol, equal_nan=equal_nan))


def array_equal(a: ArrayLike, b: ArrayLike, equal_nan: bool = False, stream: Place = None) -> array:
    """Whether the shapes and all values are equal, as a 0-d array."""
    a, b = as_array(a, "array_equal"), as_array(b, "array_equal")
    if a.shape != b.shape:
        return array(False)
    with on(stream):
        return all((a == b) | (m.isnan(a) & m.isnan(b)) if equal_nan else a == b)
