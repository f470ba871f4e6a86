"""The table of element-wise operations. The build, both back ends and autodiff all read it.

An expression is in the shader dialect, which is also C++; `scalar`, `special`, `statistics` and
`complex` in `shaders/` define what it calls. Its operands are `a`, `b` and `c`, of type `T`, and
`U` is the type in which `T` wraps around. Half-precision values are computed as floats.

A derivative maps `g` (a tangent or a cotangent: the Jacobian is diagonal) through one operand. It
receives the namespace of operations, `g`, the output and the operands. None stands for zero.

This module imports nothing from nuvec, because `setup.py` loads it before nuvec is built.
"""

import math
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

Derivative = Callable[..., Any] | None

# Kinds of dtype: b(ool), u(nsigned), i(nteger), f(loat), c(omplex).
INTEGER, REAL, ANY = "bui", "buif", "buifc"

# Beyond this size the gate of an activation is exactly 0 or 1, even in float64.
SATURATED = 1000

# The C++ type that holds a value of each dtype during a computation.
VALUE_TYPES = {
    "bool": "bool",
    "uint8": "uchar",
    "uint16": "ushort",
    "uint32": "uint",
    "uint64": "ulong",
    "int8": "schar",
    "int16": "short",
    "int32": "int",
    "int64": "long",
    "float16": "float",
    "bfloat16": "float",
    "float32": "float",
    "float64": "double",
    "complex64": "Complex",
    "complex128": "WideComplex",
}
# The C++ type of an element in memory.
STORED_TYPES = {**VALUE_TYPES, "float16": "Float16", "bfloat16": "BFloat16"}


class Op(NamedTuple):
    """One element-wise operation."""

    name: str
    function: str  # its name in the public namespace, in errors and in kernel names
    # "same": operands go to their common type; "float": that, and integers to float32;
    # "test": the common type, with a bool result; "logical": to bool; "given": by its builder.
    promotion: str
    expressions: dict[str, str]  # by the kinds of operand dtype that each covers
    derivatives: tuple[Derivative, ...]  # one per operand
    vector: bool = False  # whether the float32 expression also takes whole CPU vectors

    @property
    def arity(self) -> int:
        return len(self.derivatives)

    def expression(self, kind: str) -> str | None:
        """The expression for operands of `kind`, or None where the operation is undefined."""
        return next((text for kinds, text in self.expressions.items() if kind in kinds), None)


def _same(m: Any, g: Any, *_: Any) -> Any:
    return g


def _minus(m: Any, g: Any, *_: Any) -> Any:
    return -g


def _library(
    name: str, call: str, derivative: Derivative, vector: bool = False, kinds: str = "fc"
) -> Op:
    return Op(name, name.lower(), "float", {kinds: f"{call}(a)"}, (derivative,), vector)


def _statistical(name: str, function: str, call: str, derivative: Derivative) -> Op:
    return Op(name, function, "float", {"f": f"statistics::{call}(a)"}, (derivative,), True)


def _constant(x: float) -> str:
    """With all its bits in float64, though Metal has no such literals."""
    (high,) = struct.unpack("f", struct.pack("f", x))
    return f"(T({high}f) + {_constant(x - high)})" if x != high else f"T({high}f)"


def _gated(name: str, function: str, gate: str, kinds: str = "fc") -> Op:
    """An activation a * gate(a), with its derivative in `ops/slopes.py`."""

    def derivative(m: Any, g: Any, out: Any, a: Any) -> Any:
        return g * getattr(m.slopes, f"of_{function}")(a)

    # An infinite factor would make NaN of a closed gate.
    factor = f"pick(a < T(-{SATURATED}.0f), T(-{SATURATED}.0f), a)"
    return Op(name, function, "float", {kinds: f"{factor} * {gate}"}, (derivative,), True)


def _rounding(name: str, call: str) -> Op:
    return Op(name, name.lower(), "same", {INTEGER: "a", "f": f"{call}(a)"}, (None,), True)


def _flat(name: str, function: str, promotion: str, kinds: str, expression: str) -> Op:
    return Op(name, function, promotion, {kinds: expression}, (None, None))


def _power_base(m: Any, g: Any, out: Any, a: Any, b: Any) -> Any:
    return g * b * a ** m.where(b == 0, 1, b - 1)


def _power_exponent(m: Any, g: Any, out: Any, a: Any, b: Any) -> Any:
    return g * out * m.log(m.where(a == 0, 1, a))


def _share(m: Any, a: Any, b: Any) -> Any:
    # Equal infinities have no difference.
    return m.sigmoid(m.where((a == b) & m.isinf(a), 0, a - b))


def _over_squares(m: Any, a: Any, b: Any) -> Any:
    """a / (a² + b²), scaled so that no square leaves the range. It is 0 at the origin."""
    size = m.stop_gradient(m.maximum(m.abs(a), m.abs(b)))
    flat = (size == 0) | m.isinf(size)
    a, b, size = m.where(flat, 0, a), m.where(flat, 1, b), m.where(flat, 1, size)
    return a / size / (m.square(a / size) + m.square(b / size)) / size


# fmt: off
_TABLE = [
    Op("Copy", "copy", "given", {ANY: "a"}, (_same,)),
    Op("Full", "full", "given", {ANY: "a"}, (_same,)),
    Op("AsType", "astype", "given", {ANY: "convert<R>(a)"}, (_same,)),
    Op("Select", "where", "given", {ANY: "a ? b : c"}, (
        None,
        lambda m, g, out, a, b, c: m.where(a, g, 0),
        lambda m, g, out, a, b, c: m.where(a, 0, g))),

    Op("Add", "add", "same", {ANY: "T(U(a) + U(b))"}, (_same, _same)),
    Op("Subtract", "subtract", "same", {ANY: "T(U(a) - U(b))"}, (_same, _minus)),
    Op("Multiply", "multiply", "same", {ANY: "T(U(a) * U(b))"}, (
        lambda m, g, out, a, b: g * b,
        lambda m, g, out, a, b: g * a)),
    Op("Divide", "divide", "float", {"fc": "a / b"}, (
        lambda m, g, out, a, b: g / b,
        lambda m, g, out, a, b: -(g * out) / b)),
    Op("FloorDivide", "floor_divide", "same",
       {INTEGER: "floor_quotient(a, b)", "f": "float_quotient(a, b)"}, (None, None)),
    Op("Remainder", "remainder", "same",
       {INTEGER: "floor_remainder(a, b)", "f": "float_remainder(a, b)"},
       (_same, lambda m, g, out, a, b: -g * m.floor_divide(a, b))),
    Op("Power", "power", "same", {INTEGER: "integer_power(a, b)", "fc": "precise::pow(a, b)"},
       (_power_base, _power_exponent)),
    Op("Maximum", "maximum", "same", {ANY: "larger(a, b)"}, (
        lambda m, g, out, a, b: m.where(a > b, g, 0),
        lambda m, g, out, a, b: m.where(a > b, 0, g))),
    Op("Minimum", "minimum", "same", {ANY: "smaller(a, b)"}, (
        lambda m, g, out, a, b: m.where(a < b, g, 0),
        lambda m, g, out, a, b: m.where(a < b, 0, g))),
    Op("LogAddExp", "logaddexp", "float", {"fc": "log_add_exp(a, b)"}, (
        lambda m, g, out, a, b: g * _share(m, a, b),
        lambda m, g, out, a, b: g * _share(m, b, a)), True),
    Op("ArcTan2", "arctan2", "float", {"f": "precise::atan2(a, b)"}, (
        lambda m, g, out, a, b: g * _over_squares(m, b, a),
        lambda m, g, out, a, b: -g * _over_squares(m, a, b))),

    _flat("Equal", "equal", "test", ANY, "a == b"),
    _flat("NotEqual", "not_equal", "test", ANY, "!(a == b)"),
    _flat("Less", "less", "test", ANY, "a < b"),
    _flat("LessEqual", "less_equal", "test", ANY, "a <= b"),
    _flat("Greater", "greater", "test", ANY, "b < a"),
    _flat("GreaterEqual", "greater_equal", "test", ANY, "b <= a"),
    _flat("LogicalAnd", "logical_and", "logical", "b", "T(a & b)"),
    _flat("LogicalOr", "logical_or", "logical", "b", "T(a | b)"),
    _flat("BitwiseAnd", "bitwise_and", "same", INTEGER, "T(a & b)"),
    _flat("BitwiseOr", "bitwise_or", "same", INTEGER, "T(a | b)"),
    _flat("BitwiseXor", "bitwise_xor", "same", INTEGER, "T(a ^ b)"),
    _flat("LeftShift", "left_shift", "same", "ui", "shifted_left(a, b)"),
    _flat("RightShift", "right_shift", "same", "ui", "shifted_right(a, b)"),
    Op("LogicalNot", "logical_not", "logical", {"b": "!a"}, (None,)),
    Op("BitwiseInvert", "bitwise_invert", "same", {"b": "!a", "ui": "T(~a)"}, (None,)),

    Op("Negative", "negative", "same", {"ui": "T(U(0) - U(a))", "fc": "-a"}, (_minus,)),
    # The complex forms of Abs and Imag put their result in the real part, for a cast to take.
    Op("Abs", "abs", "same", {"bu": "a", "i": "T(a < 0 ? U(0) - U(a) : U(a))", "fc": "fabs(a)"},
       (lambda m, g, out, a: g * m.sign(a),)),
    Op("Imag", "imag", "same", {"c": "T(a.im)"}, (None,)),
    Op("Conjugate", "conjugate", "same", {REAL: "a", "c": "T(a.re, -a.im)"}, (_same,)),
    Op("Sign", "sign", "same",
       {"bu": "T(a != 0)", "if": "a > T(0) ? T(1) : a < T(0) ? T(-1) : T(0)",
        "c": "direction(a)"}, (None,)),
    Op("Square", "square", "same", {ANY: "T(U(a) * U(a))"}, (lambda m, g, out, a: g * (a + a),)),
    _rounding("Floor", "floor"),
    _rounding("Ceil", "ceil"),
    _rounding("Trunc", "trunc"),
    _rounding("Round", "rint"),

    _library("Sqrt", "precise::sqrt", lambda m, g, out, a: g / (out + out), True),
    _library("Rsqrt", "T(1) / precise::sqrt",
             lambda m, g, out, a: g * (-0.5 * out / a), True),
    _library("Exp", "precise::exp", lambda m, g, out, a: g * out, True),
    _library("Expm1", "exp_minus_one", lambda m, g, out, a: g * m.exp(a), True),
    _library("Log", "precise::log", lambda m, g, out, a: g / a, True),
    _library("Log2", "precise::log2", lambda m, g, out, a: g / (a * math.log(2)), True),
    _library("Log10", "precise::log10", lambda m, g, out, a: g / (a * math.log(10)), True),
    _library("Log1p", "log_one_plus", lambda m, g, out, a: g / (1 + a), True),
    _library("Sigmoid", "logistic", lambda m, g, out, a: g * (out * (1 - out)), True),
    _gated("Silu", "silu", "logistic(a)"),
    _gated("Gelu", "gelu", "normal_cdf(a)", "f"),
    Op("GeluSlope", "gelu_slope", "float", {"f": "gelu_slope(a)"},
       (lambda m, g, out, a: g * m.slopes.of_gelu_slope(a),), True),
    _gated("GeluApprox", "gelu_approx",
           f"T(0.5f) * (T(1.0f) + precise::tanh({_constant(math.sqrt(2 / math.pi))} * "
           f"(a + {_constant(0.044715)} * a * a * a)))"),
    _gated("GeluFastApprox", "gelu_fast_approx", f"logistic({_constant(1.702)} * a)"),
    _library("Erf", "error_function",
             lambda m, g, out, a: g * (2 / math.sqrt(math.pi) * m.exp(-a * a)), True, "f"),
    _library("ErfInv", "inverse_error_function",
             lambda m, g, out, a: g * (math.sqrt(math.pi) / 2 * m.exp(out * out)), True, "f"),
    _statistical("Erfc", "erfc", "erfc",
                 lambda m, g, out, a: g * (-2 / math.sqrt(math.pi) * m.exp(-a * a))),
    _statistical("LogGamma", "lgamma", "log_gamma", lambda m, g, out, a: g * m.digamma(a)),
    _statistical("Digamma", "digamma", "digamma", lambda m, g, out, a: g * m.slopes.trigamma(a)),
    _statistical("LogNdtr", "log_ndtr", "log_ndtr",
                 lambda m, g, out, a: g * m.slopes.of_log_ndtr(out, a)),
    _statistical("BesselI0e", "i0e", "i0e", lambda m, g, out, a: g * (m.i1e(a) - m.sign(a) * out)),
    _statistical("BesselI1e", "i1e", "i1e", lambda m, g, out, a: g * m.slopes.of_i1e(out, a)),
    _library("Sin", "precise::sin", lambda m, g, out, a: g * m.cos(a), True),
    _library("Cos", "precise::cos", lambda m, g, out, a: -g * m.sin(a), True),
    _library("Tan", "precise::tan", lambda m, g, out, a: g * (1 + out * out)),
    _library("Sinh", "precise::sinh", lambda m, g, out, a: g * m.cosh(a)),
    _library("Cosh", "precise::cosh", lambda m, g, out, a: g * m.sinh(a)),
    _library("Tanh", "precise::tanh", lambda m, g, out, a: g * (1 - out * out), True),
    _library("ArcSin", "precise::asin", lambda m, g, out, a: g * m.rsqrt(1 - a * a)),
    _library("ArcCos", "precise::acos", lambda m, g, out, a: -g * m.rsqrt(1 - a * a)),
    _library("ArcTan", "precise::atan", lambda m, g, out, a: g / (1 + a * a)),
    _library("ArcSinh", "precise::asinh", lambda m, g, out, a: g * m.rsqrt(a * a + 1)),
    _library("ArcCosh", "precise::acosh", lambda m, g, out, a: g * m.rsqrt(a - 1) * m.rsqrt(a + 1)),
    _library("ArcTanh", "precise::atanh", lambda m, g, out, a: g / (1 - a * a)),
]
# fmt: on

OPS = {op.name: op for op in _TABLE}
# Operations that move elements without reading their value.
MOVES = ("Copy", "Full")
