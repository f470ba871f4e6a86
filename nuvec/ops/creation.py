"""Arrays made from nothing, or from another's shape."""

import math
from typing import Any, NamedTuple

from nuvec.core.builtin import ELEMENTWISE, ToShape
from nuvec.core.dtype import Dtype, bool_, float32, float64, int32, int64, real_dtype
from nuvec.core.primitive import Primitive
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops.common import ArrayLike, Place, Shape, as_array, as_dtype, integers, on
from nuvec.ops.math import cos, where
from nuvec.ops.primitive import apply, zero_derivative
from nuvec.ops.shape import view

_FULL = ELEMENTWISE["Full"]
_COPY = ELEMENTWISE["Copy"]


class _Range(NamedTuple):
    length: int


# Its inputs are two literals: the first element and the step.
_ARANGE = Primitive(
    "Arange",
    params=_Range,
    outputs=lambda p, first, step: ((p.length,), first.dtype),
    differentiable=zero_derivative,
    unexportable="its inputs are Python numbers",
)


def _precise(dtype: Dtype) -> Dtype:
    return float64 if real_dtype(dtype) is float64 else float32


def copy(a: array, /, *, stream: Place = None) -> array:
    """The same values in storage of their own."""
    return calls.unary(_COPY, a, stream)


def full(
    shape: Shape, vals: ArrayLike, dtype: Dtype | None = None, *, stream: Place = None
) -> array:
    """An array of that shape, filled with `vals`, which is broadcast to it.

    Without a `dtype` it has that of `vals`.

    >>> mx.full((2, 2), mx.array([7, 8])).tolist()
    [[7, 8], [7, 8]]
    """
    dims = integers(shape, "full")
    with on(stream):
        return apply(_FULL, [array(vals, dtype)], ToShape(dims))


def zeros(shape: Shape, dtype: Dtype | None = float32, *, stream: Place = None) -> array:
    """An array of zeros."""
    return full(shape, 0, dtype or float32, stream=stream)


def ones(shape: Shape, dtype: Dtype | None = float32, *, stream: Place = None) -> array:
    """An array of ones."""
    return full(shape, 1, dtype or float32, stream=stream)


def zeros_like(a: ArrayLike, /, dtype: Dtype | None = None, *, stream: Place = None) -> array:
    """Zeros with the shape of `a` and, unless given, its dtype."""
    a = as_array(a, "zeros_like")
    return full(a.shape, 0, dtype or a.dtype, stream=stream)


def ones_like(a: ArrayLike, /, dtype: Dtype | None = None, *, stream: Place = None) -> array:
    """Ones with the shape of `a` and, unless given, its dtype."""
    a = as_array(a, "ones_like")
    return full(a.shape, 1, dtype or a.dtype, stream=stream)


def full_like(
    a: ArrayLike, vals: ArrayLike, dtype: Dtype | None = None, *, stream: Place = None
) -> array:
    """`vals`, broadcast to the shape of `a`, in its dtype unless one is given."""
    a = as_array(a, "full_like")
    return full(a.shape, vals, dtype or a.dtype, stream=stream)


def arange(
    start: float = 0,
    stop: float | None = None,
    step: float | None = None,
    dtype: Dtype | None = None,
    *,
    stream: Place = None,
) -> array:
    """Values from `start` up to but without `stop`. A single bound is the stop.

    Integers give int32, and floats float32.

    >>> mx.arange(3), mx.arange(1, 2, 0.5)
    (array([0, 1, 2], dtype=int32), array([1, 1.5], dtype=float32))
    """
    if isinstance(step, Dtype):
        step, dtype = None, step
    given = (*((0, start) if stop is None else (start, stop)), 1 if step is None else step)
    bounds: list[Any] = [x.item() if hasattr(x, "item") else x for x in given]
    if not all(isinstance(x, (int, float)) for x in bounds):
        raise TypeError(f"[arange] Start, stop and step must be real numbers, not {given}.")
    first, last, stride = bounds
    if stride == 0 or not (math.isfinite(first) and math.isfinite(last)) or math.isnan(stride):
        raise ValueError(f"[arange] Cannot count from {first} to {last} in steps of {stride}.")
    whole = all(isinstance(x, int) for x in bounds)
    if dtype is None:
        dtype = float32 if not whole else int32 if max(abs(first), abs(last)) < 2**31 else int64
    if as_dtype(dtype, "arange") is bool_:
        raise ValueError("[arange] Not defined for bool.")
    if math.isinf(stride):
        count, stride = int((last - first) * stride > 0), 0
    else:
        count = max(0, -((first - last) // stride) if whole else math.ceil((last - first) / stride))
    if dtype.kind in "ui":
        working = int64 if dtype.size == 8 else int32
        half = 1 << (8 * working.size - 1)
        first, stride = ((int(x) + half) % (2 * half) - half for x in (first, stride))
    else:
        working = _precise(dtype)
    inputs = [calls.literal(first, working), calls.literal(stride, working)]
    counted = apply(_ARANGE, inputs, _Range(count), stream)
    if dtype.kind == "u" and dtype.size == working.size:
        return view(counted, dtype, stream)
    return counted.astype(dtype, stream)


def linspace(
    start: float,
    stop: float,
    num: int = 50,
    endpoint: bool = True,
    dtype: Dtype | None = float32,
    stream: Place = None,
) -> array:
    """`num` evenly spaced values from `start` to `stop`.

    Without `endpoint` the values end one step before `stop`.

    >>> mx.linspace(0, 1, 5)
    array([0, 0.25, 0.5, 0.75, 1], dtype=float32)
    """
    if num < 0:
        raise ValueError(f"[linspace] The number of values, {num}, is negative.")
    with on(stream):
        share = arange(num, dtype=_precise(dtype or float32)) / max(num - endpoint, 1)
        return ((1 - share) * start + share * stop).astype(dtype or float32)


def _diagonals(n: int, m: int, operation: str) -> array:
    """For each place of an n × m matrix, the number of its diagonal."""
    if n < 0 or m < 0:
        raise ValueError(f"[{operation}] The shape {(n, m)} has a negative length.")
    return arange(m) - arange(n)[:, None]


def eye(
    n: int, m: int | None = None, k: int = 0, dtype: Dtype | None = float32, *, stream: Place = None
) -> array:
    """An n × m matrix with ones on diagonal `k` and zeros elsewhere.

    `m` defaults to `n`, and a positive `k` is above the main diagonal.

    >>> mx.eye(2, 3, k=1).tolist()
    [[0.0, 1.0, 0.0], [0.0, 0.0, 1.0]]
    """
    with on(stream):
        return (_diagonals(n, n if m is None else m, "eye") == k).astype(dtype or float32)


def identity(n: int, dtype: Dtype | None = float32, *, stream: Place = None) -> array:
    """The n × n identity matrix."""
    return eye(n, dtype=dtype, stream=stream)


def tri(
    n: int, m: int | None = None, k: int = 0, dtype: Dtype | None = float32, *, stream: Place = None
) -> array:
    """An n × m matrix with ones on and below diagonal `k`.

    >>> mx.tri(2, dtype=mx.bool_).tolist()
    [[True, False], [True, True]]
    """
    with on(stream):
        return (_diagonals(n, n if m is None else m, "tri") <= k).astype(dtype or float32)


def _triangle(x: array, k: int, side: int, operation: str, stream: Place) -> array:
    x = as_array(x, operation)
    if x.ndim < 2:
        raise ValueError(f"[{operation}] Needs matrices, but the shape is {x.shape}.")
    with on(stream):
        return where((_diagonals(x.shape[-2], x.shape[-1], operation) - k) * side >= 0, x, False)


def tril(x: array, k: int = 0, *, stream: Place = None) -> array:
    """`x` with zeros above diagonal `k` of its last two axes.

    >>> mx.tril(mx.array([[1, 2], [3, 4]])).tolist()
    [[1, 0], [3, 4]]
    """
    return _triangle(x, k, -1, "tril", stream)


def triu(x: array, k: int = 0, *, stream: Place = None) -> array:
    """`x` with zeros below diagonal `k` of its last two axes.

    >>> mx.triu(mx.array([[1, 2], [3, 4]]), k=1).tolist()
    [[0, 2], [0, 0]]
    """
    return _triangle(x, k, 1, "triu", stream)


def _window(length: int, weights: tuple[float, ...], stream: Place) -> array:
    """A sum of cosines over `length` points or, without weights, a triangle."""
    if length <= 1:
        return ones(max(length, 0), stream=stream)
    with on(stream):
        place = linspace(-1, 1, length)
        terms = [weight * cos(math.pi * i * place) for i, weight in enumerate(weights)]
        return sum(terms[1:], terms[0]) if terms else 1 - abs(place)


def bartlett(M: int, *, stream: Place = None) -> array:
    """The symmetric triangular window of `M` points."""
    return _window(M, (), stream)


def blackman(M: int, *, stream: Place = None) -> array:
    """The symmetric Blackman window of `M` points."""
    return _window(M, (0.42, 0.5, 0.08), stream)


def hamming(M: int, *, stream: Place = None) -> array:
    """The symmetric Hamming window of `M` points."""
    return _window(M, (0.54, 0.46), stream)


def hanning(M: int, *, stream: Place = None) -> array:
    """The symmetric Hann window of `M` points."""
    return _window(M, (0.5, 0.5), stream)
