import math
import operator

import numpy as np
import pytest
import scipy.special

import nuvec as mx
from nuvec.base.elementwise import OPS
from tests import devices
from tests.helpers import (
    FLOATS,
    LAYOUTS,
    assert_close,
    assert_same_bits,
    laid_out,
    need,
    on_every_device,
    sample,
    values,
    wide,
)

pytestmark = on_every_device

UNARY = {
    **{
        name: getattr(np, name)
        for name in [
            "negative",
            "abs",
            "sign",
            "square",
            "floor",
            "ceil",
            "trunc",
            "round",
            "sqrt",
            "exp",
            "expm1",
            "log",
            "log2",
            "log10",
            "log1p",
            "sin",
            "cos",
            "tan",
            "sinh",
            "cosh",
            "tanh",
            "arcsin",
            "arccos",
            "arctan",
            "arcsinh",
            "arccosh",
            "arctanh",
            "conjugate",
        ]
    },
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": scipy.special.expit,
    "erf": scipy.special.erf,
    "erfinv": scipy.special.erfinv,
}
FLOAT_BINARY = [
    "add",
    "subtract",
    "multiply",
    "divide",
    "remainder",
    "power",
    "maximum",
    "minimum",
    "logaddexp",
    "arctan2",
]
COMPARISONS = [
    "equal",
    "not_equal",
    "less",
    "less_equal",
    "greater",
    "greater_equal",
    "logical_and",
    "logical_or",
]
INTEGER_BINARY = [
    "add",
    "subtract",
    "multiply",
    "maximum",
    "minimum",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
]
EDGES = [
    0.0,
    -0.0,
    1,
    -1,
    0.5,
    -2.5,
    1e-4,
    1e-20,
    20,
    -20,
    88,
    -100,
    1e4,
    3e7,
    math.inf,
    -math.inf,
    math.nan,
]


def together(functions, *operands):
    """Each function of the operands, evaluated as few kernels, which is quicker on a GPU."""
    shared = mx.copy(operands[0])
    results = {name: getattr(mx, name)(shared, *operands[1:]) for name in functions}
    mx.eval(results)
    return results.items()


def rounded(expected, dtype):
    """What overflows the dtype is infinite."""
    return np.where(abs(expected) > mx.finfo(dtype).max, np.copysign(np.inf, expected), expected)


def test_every_operation_of_the_table_is_tested_here():
    others = [
        "copy",
        "full",
        "astype",
        "where",
        "floor_divide",
        "left_shift",
        "right_shift",
        "logical_not",
        "bitwise_invert",
        "imag",
    ]
    assert {op.function for op in OPS.values()} == {
        *UNARY,
        *("lgamma", "digamma", "erfc", "log_ndtr", "i0e", "i1e"),  # in test_statistics.py
        *("silu", "gelu", "gelu_approx", "gelu_fast_approx"),  # in nn/test_precision.py
        "gelu_slope",
        *FLOAT_BINARY,
        *COMPARISONS,
        *INTEGER_BINARY,
        *others,
    }


@pytest.mark.parametrize("dtype", [*FLOATS, mx.float64], ids=str)
@np.errstate(all="ignore")
def test_functions_of_one_float(dtype):
    need(dtype)
    spread = np.random.default_rng(1).uniform(-1, 1, 500) * np.repeat([0.01, 1, 1, 4, 30], 100)
    x = mx.array(np.concatenate([EDGES, spread]), dtype)
    for name, got in together(UNARY, x):
        expected = rounded(
            np.nan_to_num(np.sign(wide(x))) if name == "sign" else UNARY[name](wide(x)), dtype
        )
        assert got.dtype is dtype
        np.testing.assert_allclose(
            wide(got),
            expected,
            rtol=5 * mx.finfo(dtype).eps,
            atol=1e-7 if dtype is mx.float16 else 1e-37,
            err_msg=name,
        )


@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16, mx.float64], ids=str)
@np.errstate(all="ignore")
def test_functions_of_two_floats(dtype):
    need(dtype)
    x, y = (mx.array(grid.ravel(), dtype) for grid in np.meshgrid(EDGES, EDGES))
    for name, got in together(FLOAT_BINARY + COMPARISONS, x, y):
        expected = getattr(np, name)(wide(x), wide(y))
        assert_close(got, rounded(expected, dtype) if name in FLOAT_BINARY else expected, 8)


@pytest.mark.parametrize(
    "dtype",
    [mx.int8, mx.uint8, mx.int16, mx.uint16, mx.int32, mx.uint32, mx.int64, mx.uint64],
    ids=str,
)
@np.errstate(all="ignore")
def test_integers_wrap_and_never_trap(dtype):
    limits = np.iinfo(dtype.name)
    edges = [n for n in (limits.min, limits.max, 0, 1, -1, 2, -7, 7, 63, 100) if n >= limits.min]
    a, b = (grid.ravel() for grid in np.meshgrid(*[np.array(edges, dtype.name)] * 2))
    names = [
        *INTEGER_BINARY,
        *COMPARISONS,
        "floor_divide",
        "remainder",
        "left_shift",
        "right_shift",
    ]
    for name, got in together(names, mx.array(a), mx.array(b)):
        expected = getattr(np, name)(a, b)
        assert_close(got, np.where(b == 0, a, expected) if name == "remainder" else expected)
    for name, got in together(
        ["negative", "abs", "sign", "square", "floor", "logical_not", "bitwise_invert"], mx.array(a)
    ):
        assert_close(got, a if name == "floor" else getattr(np, name.removeprefix("bitwise_"))(a))


def test_integer_powers():
    assert mx.power(mx.array([2, -3, 0, 2, -1, 1]), mx.array([10, 3, 0, -1, -3, -2])).tolist() == [
        1024,
        -27,
        1,
        0,
        -1,
        1,
    ]


def test_floor_division_of_floats_rounds_down():
    assert (mx.array([7.5, -7.5, 1.0]) // mx.array([2.0, 2.0, -4.0])).tolist() == [3, -4, -1]


def test_complex_arithmetic():
    x, y = sample(40, mx.complex64), sample(40, mx.complex64, 1)
    for name, got in together(
        ["add", "subtract", "multiply", "divide", "power", "equal", "less"], x, y
    ):
        assert_close(got, getattr(np, name)(wide(x), wide(y)), 64)
    for name, got in together(
        ["negative", "abs", "square", "sqrt", "exp", "log", "conjugate", "real", "imag"], x
    ):
        assert_close(got, getattr(np, name)(wide(x)), 8)


@pytest.mark.parametrize(
    "source",
    [mx.bool_, mx.int8, mx.uint32, mx.int64, mx.float16, mx.bfloat16, mx.float32, mx.complex64],
    ids=str,
)
def test_casts_between_all_dtypes(source):
    targets = [
        mx.bool_,
        mx.uint8,
        mx.uint16,
        mx.uint32,
        mx.uint64,
        mx.int8,
        mx.int16,
        mx.int32,
        mx.int64,
        *FLOATS,
        mx.complex64,
    ]
    a = mx.copy(mx.array([0, 1, 1, 100] if source is not mx.bool_ else [0, 1, 1, 1], source))
    results = [a.astype(target) for target in targets]
    mx.eval(results)
    for got, target in zip(results, targets, strict=True):
        assert got.dtype is target
        assert got.tolist() == [0, 1, 1, 1 if mx.bool_ in (source, target) else 100]


def test_casts_of_floats_truncate_and_saturate():
    x = mx.array([1.9, -1.9, 1e20, -1e20, math.nan])
    assert x.astype(mx.int32).tolist() == [1, -1, 2**31 - 1, -(2**31), 0]
    assert mx.array(x.tolist(), mx.int32).tolist() == [1, -1, 2**31 - 1, -(2**31), 0]
    assert x.astype(mx.uint64).tolist() == [1, 0, 2**64 - 1, 0, 0]


@np.errstate(all="ignore")
def test_half_precision_rounds_to_nearest_even():
    bits = np.random.default_rng(0).integers(0, 2**32, 3000, np.uint32)
    bits[::3] &= 0xFFFFF000
    bits[1::3] &= 0xFFFF8000
    x = bits.view(np.float32)
    np.testing.assert_array_equal(values(mx.array(x).astype(mx.float16)), x.astype(np.float16))
    exponents = np.maximum(np.frexp(x.astype(np.float64))[1], -125) - 8
    nearest = np.ldexp(np.rint(np.ldexp(x.astype(np.float64), -exponents)), exponents)
    np.testing.assert_array_equal(
        values(mx.array(x).astype(mx.bfloat16)), nearest.astype(np.float32)
    )
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    np.testing.assert_array_equal(
        values(mx.array(every).astype(mx.float32)), every.astype(np.float32)
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "shape, dtype", [((1031,), mx.float32), ((5, 3, 8), mx.float16), ((7, 5), mx.uint8)], ids=str
)
def test_operands_of_any_layout(shape, dtype, layout):
    a, b = laid_out(shape, layout, dtype), sample(shape[-1:], dtype, 1)
    assert_close(
        mx.where(a > b, a + b, 3),
        np.where(values(a) > values(b), values(a) + values(b), 3),
        1,
        dtype,
    )


@pytest.mark.parametrize("dtype", [mx.uint8, mx.float16, mx.float32, mx.int64], ids=str)
@pytest.mark.parametrize("shape", [(2, 67, 259), (128, 136)], ids=str)
def test_long_ragged_rows_beside_transposed_ones(shape, dtype):
    if devices.is_software() and dtype.kind != "f":
        pytest.skip("A software GPU takes a sample.")
    a, row = sample(shape, dtype), sample(shape[-1], dtype, 1)
    turned = [
        sample((*shape[:-2], *shape[:-3:-1]), dtype, seed).swapaxes(-1, -2) for seed in (2, 3)
    ]
    x, r, t, u = map(values, (a, row, *turned))
    assert_close(a * row + a[..., :1], x * r + x[..., :1], 0)
    assert_close(a + turned[0] * turned[1][..., ::-1], x + t * u[..., ::-1], 0)


def test_large_arrays_are_shared_out_without_gaps():
    a = sample((3, 70001))
    assert_close(a * a[:, :1] + 1, values(a) * values(a)[:, :1] + np.float32(1), 0)


@pytest.mark.parametrize("op", [operator.add, operator.sub, operator.mul, operator.truediv])
@pytest.mark.parametrize("same", [lambda: 3.0, lambda: mx.array([3.0]), lambda: mx.ones(1) + 2])
def test_an_operand_that_is_the_same_everywhere_on_either_side(op, same):
    a, three = sample((1301,)), np.float32(3)
    assert_close(op(a, same()), op(values(a), three), 0)
    assert_close(op(same(), a), op(three, values(a)), 0)


def test_composite_functions():
    x = mx.array([1.25, -math.inf, math.nan, 2.75, math.inf])
    assert mx.isfinite(x).tolist() == [True, False, False, True, False]
    assert mx.nan_to_num(x, 9, 7, -7).tolist() == [1.25, -7, 9, 2.75, 7]
    assert mx.isclose(x, x + 1e-6).tolist() == [True, True, False, True, True]
    assert_close(mx.clip(x, 0, 2), np.clip(values(x), 0, 2))
    assert_close(mx.round(x, 1), np.round(values(x), 1))
    assert mx.round(mx.array([15, 25, -15, 26]), -1).tolist() == [20, 20, -20, 30]


@pytest.mark.parametrize(
    "misuse, message",
    [
        (lambda: mx.ones((2, 3)) + mx.ones(4), r"\[add\] Shapes \(2, 3\) and \(4,\)"),
        (lambda: mx.ones(2) & mx.ones(2), r"\[bitwise_and\].*float32"),
        (lambda: mx.ones(2, mx.uint8) + 300, "300 does not fit in uint8"),
        (lambda: mx.ones(2) + "1", r"\[add\].*str"),
        (lambda: mx.clip(mx.ones(2), None, None), "clip"),
    ],
)
def test_misuse_raises_at_the_call(misuse, message):
    with pytest.raises(ValueError, match=message):
        misuse()


def test_float_floor_division_goes_with_the_remainder():
    a, b = np.array([[2, 1, 6, -1, 0, 7], [-np.inf, 0.1, 0.3, 0.1, -2, 0]], np.float32)
    with np.errstate(all="ignore"):
        assert_same_bits(mx.array(a) // mx.array(b), mx.array(a // b))
