"""Element-wise operations. All of them broadcast their operands, and all of them fuse."""

import math
from typing import Protocol

from nuvec.base.elementwise import OPS
from nuvec.core.builtin import ELEMENTWISE, ToShape
from nuvec.core.dtype import Dtype, at_least_float, bool_, float32, promote, real_dtype, uint8
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops.common import ArrayLike, Place, as_array, named, on
from nuvec.ops.dtypes import finfo
from nuvec.ops.primitive import apply


class Unary(Protocol):
    def __call__(self, a: ArrayLike, /, *, stream: Place = None) -> array: ...


class Binary(Protocol):
    def __call__(self, a: ArrayLike, b: ArrayLike, stream: Place = None) -> array: ...


def _unary(name: str, doc: str) -> Unary:
    primitive = ELEMENTWISE[name]

    def function(a: ArrayLike, /, *, stream: Place = None) -> array:
        return calls.unary(primitive, a, stream)

    named(function, OPS[name].function, doc)
    return function


def _binary(name: str, doc: str) -> Binary:
    primitive = ELEMENTWISE[name]

    def function(a: ArrayLike, b: ArrayLike, stream: Place = None) -> array:
        return calls.binary(primitive, a, b, stream)

    named(function, OPS[name].function, doc)
    return function


add = _binary("Add", "a + b.")
subtract = _binary("Subtract", "a - b.")
multiply = _binary("Multiply", "a * b.")
divide = _binary("Divide", "a / b. Integers give float32.")
floor_divide = _binary("FloorDivide", "a / b rounded down. An integer divided by 0 gives 0.")
remainder = _binary("Remainder", "What `floor_divide` leaves over. It has the sign of b.")
power = _binary("Power", "a to the power b.")
maximum = _binary("Maximum", "The larger of a and b, or NaN if either is.")
minimum = _binary("Minimum", "The smaller of a and b, or NaN if either is.")
logaddexp = _binary("LogAddExp", "log(exp(a) + exp(b)), without overflow.")
arctan2 = _binary("ArcTan2", "The angle of the point (x, y) = (b, a).")
equal = _binary("Equal", "a == b.")
not_equal = _binary("NotEqual", "a != b.")
less = _binary("Less", "a < b.")
less_equal = _binary("LessEqual", "a <= b.")
greater = _binary("Greater", "a > b.")
greater_equal = _binary("GreaterEqual", "a >= b.")
logical_and = _binary("LogicalAnd", "Whether both a and b are non-zero.")
logical_or = _binary("LogicalOr", "Whether a or b is non-zero.")
bitwise_and = _binary("BitwiseAnd", "a & b.")
bitwise_or = _binary("BitwiseOr", "a | b.")
bitwise_xor = _binary("BitwiseXor", "a ^ b.")

logical_not = _unary("LogicalNot", "Whether a is zero.")
sign = _unary("Sign", "-1, 0 or 1, and 0 for NaN. A complex number gives a / |a|.")
square = _unary("Square", "a * a.")
floor = _unary("Floor", "a rounded down.")
ceil = _unary("Ceil", "a rounded up.")
trunc = _unary("Trunc", "a rounded towards zero.")
sqrt = _unary("Sqrt", "The square root.")
rsqrt = _unary("Rsqrt", "1 / sqrt(a).")
exp = _unary("Exp", "e to the power a.")
expm1 = _unary("Expm1", "exp(a) - 1, accurate near 0.")
log = _unary("Log", "The natural logarithm.")
log2 = _unary("Log2", "The logarithm to base 2.")
log10 = _unary("Log10", "The logarithm to base 10.")
log1p = _unary("Log1p", "log(1 + a), accurate near 0.")
sigmoid = _unary("Sigmoid", "1 / (1 + exp(-a)).")
erf = _unary("Erf", "The error function.")
erfinv = _unary("ErfInv", "The inverse of the error function.")
erfc = _unary("Erfc", "1 - erf(a), accurate where that is small.")
lgamma = _unary("LogGamma", "The logarithm of the gamma function's absolute value; inf at a pole.")
digamma = _unary("Digamma", "The derivative of `lgamma`: -inf at 0, and NaN at the other poles.")
log_ndtr = _unary("LogNdtr", "log P(X ≤ a) for a standard normal X, accurate in both tails.")
i0e = _unary("BesselI0e", "exp(-|a|) times the modified Bessel function of order 0, I₀(a).")
i1e = _unary("BesselI1e", "exp(-|a|) times the modified Bessel function of order 1, I₁(a).")
sin = _unary("Sin", "The sine of an angle in radians.")
cos = _unary("Cos", "The cosine of an angle in radians.")
tan = _unary("Tan", "The tangent of an angle in radians.")
sinh = _unary("Sinh", "The hyperbolic sine.")
cosh = _unary("Cosh", "The hyperbolic cosine.")
tanh = _unary("Tanh", "The hyperbolic tangent.")
arcsin = _unary("ArcSin", "The inverse sine.")
arccos = _unary("ArcCos", "The inverse cosine.")
arctan = _unary("ArcTan", "The inverse tangent.")
arcsinh = _unary("ArcSinh", "The inverse hyperbolic sine.")
arccosh = _unary("ArcCosh", "The inverse hyperbolic cosine.")
arctanh = _unary("ArcTanh", "The inverse hyperbolic tangent.")


def conjugate(a: ArrayLike, stream: Place = None) -> array:
    """a with its imaginary part negated."""
    return calls.unary(ELEMENTWISE["Conjugate"], a, stream)


conj = conjugate


def _shift(name: str, a: ArrayLike, b: ArrayLike, stream: Place) -> array:
    if isinstance(a, array) and a.dtype is bool_ and getattr(b, "dtype", None) is bool_:
        a = a.astype(uint8, stream)
    return calls.binary(ELEMENTWISE[name], a, b, stream)


def left_shift(a: ArrayLike, b: ArrayLike, stream: Place = None) -> array:
    """a << b. A count outside the dtype's width shifts every bit out."""
    return _shift("LeftShift", a, b, stream)


def right_shift(a: ArrayLike, b: ArrayLike, stream: Place = None) -> array:
    """a >> b, keeping the sign. A count outside the dtype's width shifts every bit out."""
    return _shift("RightShift", a, b, stream)


def logical_xor(a: ArrayLike, b: ArrayLike, /, *, stream: Place = None) -> array:
    """Whether exactly one of a and b is non-zero."""
    return not_equal(logical_not(a, stream=stream), logical_not(b, stream=stream), stream)


def bitwise_invert(a: ArrayLike, stream: Place = None) -> array:
    """~a."""
    return calls.unary(ELEMENTWISE["BitwiseInvert"], a, stream)


def astype(a: ArrayLike, dtype: Dtype, /, *, stream: Place = None) -> array:
    """The values converted to `dtype`. A float saturates an integer dtype."""
    return as_array(a, "astype").astype(dtype, stream)


def positive(a: ArrayLike, /, *, stream: Place = None) -> array:
    """+a."""
    return +as_array(a, "positive")


def negative(a: ArrayLike, /, *, stream: Place = None) -> array:
    """-a."""
    with on(stream):
        return -as_array(a, "negative")


def abs(a: ArrayLike, /, *, stream: Place = None) -> array:
    """The absolute value. That of a complex number is real."""
    with on(stream):
        return as_array(a, "abs").__abs__()


def real(a: ArrayLike, /, *, stream: Place = None) -> array:
    """The real part."""
    a = as_array(a, "real")
    return a.astype(real_dtype(a.dtype), stream)


def imag(a: ArrayLike, /, *, stream: Place = None) -> array:
    """The imaginary part, which is zero for a real array."""
    a = as_array(a, "imag")
    if a.dtype.kind == "c":
        return real(calls.unary(ELEMENTWISE["Imag"], a, stream), stream=stream)
    return apply(ELEMENTWISE["Full"], [array(0, a.dtype)], ToShape(a.shape), stream)


def reciprocal(a: ArrayLike, /, *, stream: Place = None) -> array:
    """1 / a."""
    return divide(1, a, stream)


def degrees(a: ArrayLike, /, *, stream: Place = None) -> array:
    """An angle in radians, converted to degrees."""
    return multiply(a, 180 / math.pi, stream)


def radians(a: ArrayLike, /, *, stream: Place = None) -> array:
    """An angle in degrees, converted to radians."""
    return multiply(a, math.pi / 180, stream)


def round(a: ArrayLike, /, decimals: int = 0, stream: Place = None) -> array:
    """a rounded to that many decimal places. A tie goes to the even neighbour."""
    a = as_array(a, "round")
    nearest = ELEMENTWISE["Round"]
    with on(stream):
        if a.dtype.kind == "c":
            return round(real(a), decimals) + 1j * round(imag(a), decimals).astype(a.dtype)
        if a.dtype.kind == "f":
            if decimals == 0:
                return calls.unary(nearest, a)
            wide, scale = a.astype(promote(a.dtype, float32)), 10.0**decimals
            rounded = calls.unary(nearest, wide * scale) / scale
            # Where the scaled value overflows, the number has no such digits.
            kept = a if decimals > 0 else a * isinf(a)
            return where(isfinite(rounded), rounded.astype(a.dtype), kept)
        if decimals >= 0:
            return array(a)
        unit = 10 ** min(-decimals, 20)  # more than any integer holds
        if a.dtype is bool_ or unit >= 2 ** (8 * a.itemsize - (a.dtype.kind == "i")):
            return a ^ a
        below, rest = a // unit, a % unit
        return (below + ((rest > unit // 2) | ((rest == unit // 2) & (below % 2 == 1)))) * unit


def divmod(a: ArrayLike, b: ArrayLike, stream: Place = None) -> list[array]:
    """The quotient rounded down, and the remainder."""
    return [floor_divide(a, b, stream), remainder(a, b, stream)]


def where(condition: ArrayLike, x: ArrayLike, y: ArrayLike, /, *, stream: Place = None) -> array:
    """x where the condition is non-zero, and y elsewhere.

    Both sides are computed.

    >>> x = mx.array([-1.0, 2.0])
    >>> mx.where(x > 0, x, 0)
    array([0, 2], dtype=float32)
    """
    return calls.select(as_array(condition, "where"), x, y, stream)


def clip(
    a: ArrayLike, /, a_min: ArrayLike | None, a_max: ArrayLike | None, *, stream: Place = None
) -> array:
    """a kept between two bounds. One of them may be None.

    >>> mx.clip(mx.array([-5, 1, 5]), 0, None)
    array([0, 1, 5], dtype=int32)
    """
    if a_min is None and a_max is None:
        raise ValueError("[clip] At least one of a_min and a_max must be given.")
    a = as_array(a, "clip")
    a = a if a_min is None else maximum(a, a_min, stream)
    return a if a_max is None else minimum(a, a_max, stream)


def isnan(a: ArrayLike, stream: Place = None) -> array:
    """Whether each element is NaN."""
    a = as_array(a, "isnan")
    return not_equal(a, a, stream)


def isposinf(a: ArrayLike, stream: Place = None) -> array:
    """Whether each element is positive infinity."""
    return equal(a, math.inf, stream)


def isneginf(a: ArrayLike, stream: Place = None) -> array:
    """Whether each element is negative infinity."""
    return equal(a, -math.inf, stream)


def isinf(a: ArrayLike, stream: Place = None) -> array:
    """Whether each element is infinite."""
    a = as_array(a, "isinf")
    with on(stream):
        return isinf(real(a)) | isinf(imag(a)) if a.dtype.kind == "c" else abs(a) == math.inf


def isfinite(a: ArrayLike, stream: Place = None) -> array:
    """Whether each element is neither infinite nor NaN."""
    with on(stream):
        return ~(isinf(a) | isnan(a))


def isclose(
    a: ArrayLike,
    b: ArrayLike,
    /,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    *,
    equal_nan: bool = False,
    stream: Place = None,
) -> array:
    """Whether |a - b| <= atol + rtol * |b|. An infinity is close only to itself."""
    a, b = as_array(a, "isclose"), as_array(b, "isclose")
    with on(stream):
        dtype = at_least_float(promote(a.dtype, b.dtype))
        x, y = (value.astype(promote(dtype, float32)) for value in (a, b))
        close = (a == b) | ((abs(x - y) <= atol + rtol * abs(y)) & isfinite(x) & isfinite(y))
        return close | (isnan(a) & isnan(b)) if equal_nan else close


def nan_to_num(
    a: ArrayLike,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
    *,
    stream: Place = None,
) -> array:
    """a with NaN and the infinities replaced; the latter by the dtype's limits unless given.

    >>> mx.nan_to_num(mx.array([mx.nan, mx.inf, 1.0]), posinf=9.0)
    array([0, 9, 1], dtype=float32)
    """
    a = as_array(a, "nan_to_num")
    if a.dtype.kind not in "fc":
        return array(a)
    limits = finfo(a.dtype)
    with on(stream):
        if a.dtype.kind == "c":
            re, im = (nan_to_num(part(a), nan, posinf, neginf) for part in (real, imag))
            return re + 1j * im.astype(a.dtype)
        high = where(isposinf(a), limits.max if posinf is None else posinf, a)
        return where(
            isnan(a), nan, where(isneginf(a), limits.min if neginf is None else neginf, high)
        )
