"""Element-wise functions: nuvec's own where the standard agrees, and composed where it does not."""

import math

from nuvec import ops
from nuvec.array_api._array import Function, Scalar, lifted
from nuvec.array_api._dtypes import converted, promoted
from nuvec.core.dtype import BY_NAME, at_least_float
from nuvec.frontend.array import array
from nuvec.ops.common import named


def _unary(source: Function, name: str) -> Function:
    def function(x: array, /) -> array:
        return source(*promoted(x))

    return lifted(named(function, name, f"As `nuvec.{source.__name__}`."))


def _binary(source: Function, name: str) -> Function:
    def function(x1: array | Scalar, x2: array | Scalar, /) -> array:
        return source(*promoted(x1, x2))

    return lifted(named(function, name, f"As `nuvec.{source.__name__}`."))


abs = _unary(ops.abs, "abs")
acos = _unary(ops.arccos, "acos")
acosh = _unary(ops.arccosh, "acosh")
asin = _unary(ops.arcsin, "asin")
asinh = _unary(ops.arcsinh, "asinh")
atan = _unary(ops.arctan, "atan")
atanh = _unary(ops.arctanh, "atanh")
bitwise_invert = _unary(ops.bitwise_invert, "bitwise_invert")
ceil = _unary(ops.ceil, "ceil")
conj = _unary(ops.conj, "conj")
cos = _unary(ops.cos, "cos")
cosh = _unary(ops.cosh, "cosh")
exp = _unary(ops.exp, "exp")
expm1 = _unary(ops.expm1, "expm1")
floor = _unary(ops.floor, "floor")
imag = _unary(ops.imag, "imag")
isfinite = _unary(ops.isfinite, "isfinite")
isinf = _unary(ops.isinf, "isinf")
isnan = _unary(ops.isnan, "isnan")
log = _unary(ops.log, "log")
log10 = _unary(ops.log10, "log10")
log1p = _unary(ops.log1p, "log1p")
log2 = _unary(ops.log2, "log2")
logical_not = _unary(ops.logical_not, "logical_not")
negative = _unary(ops.negative, "negative")
positive = _unary(ops.positive, "positive")
real = _unary(ops.real, "real")
reciprocal = _unary(ops.reciprocal, "reciprocal")
round = _unary(ops.round, "round")
sin = _unary(ops.sin, "sin")
sinh = _unary(ops.sinh, "sinh")
sqrt = _unary(ops.sqrt, "sqrt")
square = _unary(ops.square, "square")
tan = _unary(ops.tan, "tan")
tanh = _unary(ops.tanh, "tanh")
trunc = _unary(ops.trunc, "trunc")

add = _binary(ops.add, "add")
atan2 = _binary(ops.arctan2, "atan2")
bitwise_and = _binary(ops.bitwise_and, "bitwise_and")
bitwise_left_shift = _binary(ops.left_shift, "bitwise_left_shift")
bitwise_or = _binary(ops.bitwise_or, "bitwise_or")
bitwise_right_shift = _binary(ops.right_shift, "bitwise_right_shift")
bitwise_xor = _binary(ops.bitwise_xor, "bitwise_xor")
divide = _binary(ops.divide, "divide")
equal = _binary(ops.equal, "equal")
greater = _binary(ops.greater, "greater")
greater_equal = _binary(ops.greater_equal, "greater_equal")
less = _binary(ops.less, "less")
less_equal = _binary(ops.less_equal, "less_equal")
logaddexp = _binary(ops.logaddexp, "logaddexp")
logical_and = _binary(ops.logical_and, "logical_and")
logical_or = _binary(ops.logical_or, "logical_or")
logical_xor = _binary(ops.logical_xor, "logical_xor")
maximum = _binary(ops.maximum, "maximum")
minimum = _binary(ops.minimum, "minimum")
multiply = _binary(ops.multiply, "multiply")
not_equal = _binary(ops.not_equal, "not_equal")
pow = _binary(ops.power, "pow")
remainder = _binary(ops.remainder, "remainder")
subtract = _binary(ops.subtract, "subtract")


def _floats(*operands: array | Scalar) -> list[array]:
    found = promoted(*operands)
    if found[0].dtype.kind == "c":
        raise TypeError(f"[array_api] Expected real numbers, not {found[0].dtype.name}.")
    return [x.astype(at_least_float(x.dtype)) for x in found]


def _bits(x: array) -> array:
    return ops.view(ops.stop_gradient(x), BY_NAME[f"int{8 * x.itemsize}"])


def _with_sign(size: array, sign: array) -> array:
    return ops.where(_bits(sign) < 0, -ops.abs(size), ops.abs(size))


@lifted
def signbit(x: array, /) -> array:
    """Whether the sign bit is set, as it is in -0."""
    return _bits(*_floats(x)) < 0


@lifted
def copysign(x1: array | Scalar, x2: array | Scalar, /) -> array:
    """The size of `x1` with the sign of `x2`."""
    return _with_sign(*_floats(x1, x2))


@lifted
def sign(x: array, /) -> array:
    """-1, 0 or 1, and NaN for NaN. A complex number gives x / |x|."""
    if x.dtype.kind not in "fc":
        return ops.sign(x)
    return ops.where(ops.isnan(x), x * math.nan, ops.sign(x))


@lifted
def hypot(x1: array | Scalar, x2: array | Scalar, /) -> array:
    """sqrt(x1² + x2²), without overflow in between."""
    a, b = map(ops.abs, _floats(x1, x2))
    large = ops.maximum(a, b)
    ratio = ops.minimum(a, b) / ops.where(large == 0, 1, large)
    return ops.where(ops.isinf(a) | ops.isinf(b), math.inf, large * ops.sqrt(1 + ratio * ratio))


@lifted
def nextafter(x1: array | Scalar, x2: array | Scalar, /) -> array:
    """The float next to `x1` in the direction of `x2`."""
    a, b = _floats(x1, x2)
    start = _bits(ops.where(a == 0, _with_sign(a, b), a))
    outwards = (a == 0) | ((a < b) == (a > 0))
    moved = ops.view(ops.where(outwards, start + 1, start - 1), a.dtype)
    return ops.where(ops.isnan(a) | ops.isnan(b), math.nan, ops.where(a == b, b, moved))


@lifted
def floor_divide(x1: array | Scalar, x2: array | Scalar, /) -> array:
    """The exact quotient rounded down, as Python's `//` gives it."""
    a, b = promoted(x1, x2)
    if a.dtype.kind != "f":
        return ops.floor_divide(a, b)
    rest = _with_sign(ops.abs(a) % ops.abs(b), a)
    nearly = (a - rest) / b - ((rest != 0) & ((rest < 0) != (b < 0)))
    whole = ops.floor(nearly)
    whole = whole + (nearly - whole > 0.5)
    return ops.where(b == 0, a / b, ops.where(whole == 0, _with_sign(whole, a / b), whole))


@lifted
def clip(
    x: array, /, min: array | Scalar | None = None, max: array | Scalar | None = None
) -> array:
    """`x` kept between the bounds that are given, in its own dtype."""
    for bound, keep in ((min, ops.maximum), (max, ops.minimum)):
        if isinstance(bound, int) and x.dtype.kind in "iu":
            limits = ops.iinfo(x.dtype)
            bound = sorted((limits.min, bound, limits.max))[1]
        if bound is not None:
            x = keep(x, bound if isinstance(bound, array) else converted(bound, x.dtype)).astype(
                x.dtype
            )
    return x
