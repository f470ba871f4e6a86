"""Every function of the standard against `array-api-strict`, on drawn arguments."""

import inspect
import itertools
import math
import operator
import warnings

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import nuvec as mx
from nuvec import array_api as xp
from tests.devices import is_software
from tests.helpers import need

strict = pytest.importorskip("array_api_strict")

SIGNED, UNSIGNED = ["int8", "int32", "int64"], ["uint8", "uint16", "uint64"]
INTEGER, FLOAT, COMPLEX = SIGNED + UNSIGNED, ["float32", "float64"], ["complex64", "complex128"]
REAL, INEXACT, BITS = INTEGER + FLOAT, FLOAT + COMPLEX, ["bool", *INTEGER]
NUMERIC, ALL = REAL + COMPLEX, ["bool", *REAL, *COMPLEX]


def by_name(*rows):
    return {name: kinds for kinds, names in rows for name in names.split()}


UNARY = by_name(
    (INEXACT, "acos acosh asin asinh atan atanh cos cosh exp expm1 log log10 log1p log2"),
    (INEXACT, "reciprocal sin sinh sqrt tan tanh"),
    (NUMERIC, "abs conj isfinite isinf isnan negative positive real round sign square"),
    (REAL, "ceil floor trunc"),
    (FLOAT, "signbit"),
    (COMPLEX, "imag"),
    (BITS, "bitwise_invert"),
    (["bool"], "logical_not"),
)
BINARY = by_name(
    (NUMERIC, "add multiply pow subtract"),
    (REAL, "floor_divide greater greater_equal less less_equal maximum minimum remainder"),
    (FLOAT, "atan2 copysign hypot logaddexp nextafter"),
    (INEXACT, "divide"),
    (ALL, "equal not_equal"),
    (BITS, "bitwise_and bitwise_or bitwise_xor"),
    (INTEGER, "bitwise_left_shift bitwise_right_shift"),
    (["bool"], "logical_and logical_or logical_xor"),
)
# Each call is drawn for each of its dtypes. x and y have one shape and an axis at least; m, s and
# p are stacks of matrices: any, well conditioned, and positive definite.
CALLS = {
    "all(x, axis=axes, keepdims=flag)": ALL,
    "any(x, axis=axes, keepdims=flag)": ALL,
    "arange(k, 9, n, dtype=dtype)": ["int8", "int64", *FLOAT],
    "argmax(m, axis=-1, keepdims=flag), xp.argmin(m)": REAL,
    "argsort(x, axis=axis, descending=flag)": REAL,
    "asarray([[n, 2], [3, 4]], dtype=dtype), xp.asarray([True]), xp.asarray(k)": NUMERIC,
    "astype(x, xp.complex64), xp.astype(x == y, dtype)": ALL,
    "broadcast_arrays(x, xp.stack([y, y]))": ALL,
    "broadcast_to(x, (n, *x.shape))": ALL,
    "can_cast(x, other), xp.can_cast(other, dtype)": ALL,
    "clip(x, 1, xp.maximum(y, 2)), xp.clip(x, max=n), xp.clip(x)": ["uint8", "int32", *FLOAT],
    "concat([x, y], axis=axis), xp.concat((x, y), axis=None)": ALL,
    "count_nonzero(x, axis=axes, keepdims=flag)": ALL,
    "cumulative_prod(x, axis=axis, include_initial=flag)": NUMERIC,
    "cumulative_sum(x, axis=axis, include_initial=flag)": NUMERIC,
    "diff(x, axis=axis, n=n, prepend=y), xp.diff(m, append=m)": NUMERIC,
    "empty((n, 0), dtype=dtype), xp.empty_like(x).shape": ALL,
    "expand_dims(x, axis=axis)": ALL,
    "eye(n, 4, k=k, dtype=dtype)": ALL,
    "finfo(x).eps, xp.finfo(dtype).smallest_normal, xp.finfo(x).bits": INEXACT,
    "flip(x, axis=axes)": ALL,
    "from_dlpack(x)": ALL,
    "full(x.shape, n, dtype=dtype), xp.full_like(x, n), xp.full(n, flag)": NUMERIC,
    "iinfo(x).max, xp.iinfo(dtype).min, xp.iinfo(x).bits": INTEGER,
    "isdtype(dtype, 'integral'), xp.isdtype(dtype, ('real floating', other))": ALL,
    "linspace(k, 7, n, dtype=dtype, endpoint=flag)": INEXACT,
    "matmul(m, m.mT), xp.matmul(v, v), xp.matmul(m[0, :, 0], m), m @ m[0, 0, :]": NUMERIC,
    "matrix_transpose(m), m[0, ...].T": ALL,
    "max(m, axis=-1, keepdims=flag), xp.min(m, axis=(0, 2))": REAL,
    "mean(x, axis=axes, keepdims=flag)": INEXACT,
    "meshgrid(v, v[:2], v[1:], indexing='xy' if flag else 'ij')": NUMERIC,
    "moveaxis(m, (0, -1), (1, 0)), xp.moveaxis(x, axis, 0)": ALL,
    "nonzero(x)": ALL,
    "ones(n, dtype=dtype), xp.ones_like(x), xp.zeros((), dtype=dtype), xp.zeros_like(x)": ALL,
    "permute_dims(m, (1, 2, 0))": ALL,
    "prod(x, axis=axes, keepdims=flag), xp.sum(x, axis=axes, keepdims=flag)": NUMERIC,
    "repeat(x, n, axis=axis), xp.repeat(v, xp.asarray([2, 0, n])), xp.repeat(x, 2)": ALL,
    "reshape(m, (-1, 2), copy=True)": ALL,
    "result_type(x, dtype, 1), xp.result_type(xp.int8, xp.uint16)": NUMERIC,
    "roll(x, k, axis=axis), xp.roll(x, k), xp.roll(m, (k, n), axis=(0, 2))": ALL,
    "searchsorted(v, x, side='left' if flag else 'right', sorter=xp.argsort(v))": REAL,
    "sort(x, axis=axis, descending=flag)": REAL,
    "squeeze(x[None, ...], 0)": ALL,
    "stack([x, y], axis=axis), xp.unstack(x, axis=axis)": ALL,
    "std(m, axis=-1, correction=0.5), xp.var(x, axis=axes, keepdims=flag)": FLOAT,
    "take(m, xp.asarray([1, -1, 0]), axis=0), xp.take(v, xp.asarray([2]))": ALL,
    "take_along_axis(x, xp.argsort(y, axis=axis), axis=axis)": REAL,
    "tensordot(m, m, axes=((0, 1), (0, 1))), xp.tensordot(v, v, axes=0)": NUMERIC,
    "tile(x, (n, 2))": ALL,
    "tril(m, k=k), xp.triu(m, k=k)": ALL,
    "unique_all(x), xp.unique_counts(x), xp.unique_inverse(x)": ALL,
    "sort(xp.unique_values(x))": REAL,
    "vecdot(m, m[0, ...], axis=-2), xp.linalg.vecdot(v, v)": NUMERIC,
    "where(x == y, x, 3), xp.where(x == x, x, y)": NUMERIC,
    "asarray(x[x == y]), m[1, ::-1, None, k:][..., 0, :], v[xp.asarray([2, 0])]": ALL,
    "linalg.cholesky(p, upper=flag), xp.linalg.eigvalsh(p), xp.linalg.eigh(p)[0]": INEXACT,
    "linalg.cross(v, xp.flip(v)), xp.linalg.outer(v, v)": ["int32", *INEXACT],
    "linalg.det(s), xp.linalg.slogdet(s), xp.linalg.inv(s), xp.linalg.solve(s, m)": INEXACT,
    "linalg.diagonal(m, offset=k), xp.linalg.trace(m, offset=k)": NUMERIC,
    "linalg.matmul(s, m), xp.linalg.matrix_transpose(m), xp.linalg.tensordot(s, p[0, ...])": FLOAT,
    "linalg.matrix_norm(s, keepdims=flag, ord=[1, 2, 'nuc', 'fro', xp.inf, -1, -2][k])": INEXACT,
    "linalg.matrix_power(s / 16, k), xp.linalg.matrix_rank(s @ m, rtol=0.01)": INEXACT,
    "linalg.pinv(s[..., :1]), xp.linalg.pinv(s, rtol=xp.asarray(0.01, dtype=xp.float32))": INEXACT,
    "abs(xp.linalg.qr(s[..., :2], mode='complete' if flag else 'reduced').R)": INEXACT,
    "linalg.svdvals(m), xp.linalg.svd(m).S, xp.linalg.svd(m, full_matrices=flag).U.shape": INEXACT,
    "linalg.vector_norm(m, axis=(0, 2), keepdims=flag, ord=[2, 1, 0, xp.inf, 3][k])": INEXACT,
    "fft.fft(m, n=n, norm=norm), xp.fft.ifft(m, axis=0, norm=norm)": COMPLEX,
    "fft.fftn(m, norm=norm), xp.fft.ifftn(m, s=(n, -1), axes=(2, 0), norm=norm)": COMPLEX,
    "fft.irfft(m, n=n + 1, norm=norm), xp.fft.irfftn(m, axes=(2, 0), norm=norm)": COMPLEX,
    "fft.hfft(m, n=n + 1, norm=norm)": COMPLEX,
    "fft.rfft(m, n=n, norm=norm), xp.fft.rfftn(m, norm=norm), xp.fft.ihfft(m, norm=norm)": FLOAT,
    "fft.fftfreq(n, d=0.5, dtype=dtype), xp.fft.rfftfreq(n, dtype=dtype)": FLOAT,
    "fft.fftshift(m, axes=(0, 2)), xp.fft.ifftshift(m)": INEXACT,
}
SPECIAL = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.0, -3.0, math.inf, -math.inf, math.nan]


@pytest.fixture(autouse=True)
def edition():
    with strict.ArrayAPIStrictFlags(api_version="2024.12"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def drawn(count):
    unchecked = [HealthCheck.function_scoped_fixture, HealthCheck.too_slow]
    return settings(
        max_examples=count,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=unchecked,
    )


def name_of(dtype):
    return next((n for n in [*ALL, "int16", "uint32"] if dtype == getattr(strict, n)), None)


def assert_agree(got, expected, relative=1, absolute=0):
    if isinstance(expected, (list, tuple)):
        assert isinstance(got, list) == isinstance(expected, list)
        assert getattr(got, "_fields", None) == getattr(expected, "_fields", None)
        for pair in zip(got, expected, strict=True):
            assert_agree(*pair, relative, absolute)
    elif hasattr(expected, "__array_namespace__"):
        assert isinstance(got, xp.Array)
        a, b = np.asarray(got), np.from_dlpack(expected)
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        if a.dtype.kind in "fc":
            eps, tiny = np.finfo(a.dtype).eps, np.finfo(a.dtype).tiny
            np.testing.assert_allclose(a, b, rtol=relative * eps, atol=absolute * eps + tiny)
        else:
            np.testing.assert_array_equal(a, b)
    else:
        assert got == expected if not isinstance(got, mx.Dtype) else got.name == name_of(expected)


def compare(function, *inputs, **tolerances):
    got, expected = (
        function(space, *(space.asarray(x) if isinstance(x, np.ndarray) else x for x in inputs))
        for space in (xp, strict)
    )
    assert_agree(got, expected, **tolerances)
    return got, expected


def elements(dtype, name):
    if dtype in COMPLEX:
        part = st.floats(-8, 8, width=16)
        return st.builds(complex, part, part).filter(lambda z: z or name in UNARY)
    if dtype in FLOAT:
        return st.floats(width=32, allow_subnormal=False) | st.floats(-4, 4, width=16)
    if name == "remainder":  # That of an integer and zero is left open.
        return arrays.from_dtype(np.dtype(dtype)).filter(bool)
    if "shift" in name or name == "pow":
        return st.integers(0, 7)
    return arrays.from_dtype(np.dtype(dtype))


def public(space):
    later = {"isin", "broadcast_shapes", "Device", "ArrayAPIStrictFlags", "__version__"}
    return [name for name in space.__all__ if "strict" not in name and name not in later]


def test_the_names_and_signatures_are_the_standards():
    def parameters(function):
        # The strict library marks "not given" with a value of its own where the standard has None.
        return [
            (p.name, p.kind, None if "UNDEF" in repr(p.default) else p.default)
            for p in inspect.signature(function).parameters.values()
        ]

    for ours, theirs in ((xp, strict), (xp.linalg, strict.linalg), (xp.fft, strict.fft)):
        assert set(ours.__all__) - {"Array"} == set(public(theirs))
        for name in public(theirs):
            if inspect.isfunction(getattr(theirs, name)):
                assert parameters(getattr(ours, name)) == parameters(getattr(theirs, name)), name
    members = [n for n in vars(type(strict.ones(1))) if n[0] != "_" or n.endswith("__")]
    assert [n for n in members if not hasattr(xp.Array, n)] in ([], ["__buffer__"])


def test_every_function_is_compared():
    text = " ".join(f"xp.{call}" for call in CALLS)
    spaces = {"xp": strict, "xp.linalg": strict.linalg, "xp.fft": strict.fft}
    assert [
        name
        for prefix, space in spaces.items()
        for name in public(space)
        if inspect.isfunction(getattr(space, name)) and name[0] != "_"
        if f"{prefix}.{name}(" not in text and name not in UNARY | BINARY
    ] == []


@pytest.mark.parametrize("name", UNARY)
@drawn(20)
@given(data=st.data())
def test_a_function_of_one_array(name, data):
    dtype = data.draw(st.sampled_from(UNARY[name]))
    shape = arrays.array_shapes(min_dims=0, min_side=0, max_side=4)
    x = data.draw(arrays.arrays(dtype, shape, elements=elements(dtype, name)))
    if dtype in COMPLEX and name == "reciprocal":
        x = np.where(x == 0, 1, x).astype(dtype)
    slack = 8 * (dtype in COMPLEX)
    compare(lambda space, x: getattr(space, name)(x), x, relative=4 + slack, absolute=slack)


@pytest.mark.parametrize("name", BINARY)
@drawn(25)
@given(data=st.data())
def test_a_function_of_two_arrays_or_an_array_and_a_scalar(name, data):
    first = data.draw(st.sampled_from(BINARY[name]))
    mixes = next(g for g in (["bool"], ["uint64"], INTEGER[:-1], INEXACT) if first in g)
    second = data.draw(st.sampled_from([d for d in mixes if d in BINARY[name]]))
    shapes = data.draw(arrays.mutually_broadcastable_shapes(num_shapes=2, max_dims=2, min_side=0))
    pair = list(zip((first, second), shapes.input_shapes, strict=True))
    if any(dtype in COMPLEX for dtype, _ in pair):
        tame = st.integers(1, 8).map(lambda n: n / 2)
        choices = [elements(d, name) if d in COMPLEX else tame for d, _ in pair]
    else:
        choices = [elements(d, name) for d, _ in pair]
    x, y = (data.draw(arrays.arrays(*p, elements=e)) for p, e in zip(pair, choices, strict=True))
    slack = {"pow": 200, "logaddexp": 2}.get(name, 0)
    tolerances = {"relative": 4 + slack, "absolute": slack}
    scalar = True if first == "bool" else 3 if first in INTEGER else 0.1
    for operands in ((x, y), (x, scalar), (scalar, x)):
        compare(lambda space, *both: getattr(space, name)(*both), *operands, **tolerances)


@pytest.mark.parametrize("call", CALLS)
@drawn(8)
@given(data=st.data())
def test_any_other_function(call, data):
    dtype = data.draw(st.sampled_from(CALLS[call]))
    small = st.integers(-3 * (dtype not in ["bool", *UNSIGNED]), 3)
    shape = data.draw(arrays.array_shapes(max_dims=3, min_side=0, max_side=3))

    def some(shape):
        real, imaginary = data.draw(arrays.arrays(np.int8, (2, *shape), elements=small))
        return (real + 1j * imaginary if dtype in COMPLEX else real).astype(dtype)

    x, y, v, m = some(shape), some(shape), some((3,)), some((2, 3, data.draw(st.integers(1, 4))))
    s = (some((2, 3, 3)) + 16 * np.eye(3)).astype(dtype)
    axis = st.integers(-len(shape), len(shape) - 1)
    options = {
        "axis": data.draw(axis),
        "axes": data.draw(st.none() | axis | arrays.valid_tuple_axes(len(shape))),
        "flag": data.draw(st.booleans()),
        "k": data.draw(st.integers(-m.shape[-1] + 1, m.shape[-1] - 1)),
        "n": data.draw(st.integers(1, 3)),
        "norm": data.draw(st.sampled_from(["backward", "ortho", "forward"])),
    }
    other = data.draw(st.sampled_from(ALL))

    def run(space, *inputs):
        dtypes = {"dtype": getattr(space, dtype), "other": getattr(space, other)}
        names = dict(zip("xyvmsp", inputs, strict=True))
        return eval(f"xp.{call}", {"xp": space, **options, **dtypes, **names})

    compare(run, x, y, v, m, s, s @ s.conj().swapaxes(1, 2), relative=64, absolute=256)


def assert_signed_alike(got, expected):
    a, b = np.asarray(got), np.from_dlpack(expected)
    if a.dtype.kind == "f":
        np.testing.assert_array_equal(np.signbit(a) & (a == 0), np.signbit(b) & (b == 0))


@pytest.mark.parametrize("dtype", FLOAT)
@pytest.mark.many_kernels
def test_the_special_cases_of_real_numbers(dtype, device):
    need(getattr(mx, dtype))
    if is_software() and dtype == "float64":
        pytest.skip("The software GPUs run a sample.")
    x = np.array(SPECIAL, dtype)
    for name, kinds in (UNARY | BINARY).items():
        if dtype in kinds:
            operands = [x] if name in UNARY else [x[:, None], x]
            call = operator.attrgetter(name)
            pair = compare(lambda space, *xs, call=call: call(space)(*xs), *operands, relative=4)
            # The standard leaves the sign of these zeros open.
            if name not in ("maximum", "minimum", "sign"):
                assert_signed_alike(*pair)


@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize(
    "name",
    [
        "abs",
        "acos",
        "acosh",
        "asinh",
        "atanh",
        "cosh",
        "exp",
        "expm1",
        "isinf",
        "isnan",
        "log",
        "log1p",
        "sinh",
        "sqrt",
        "tanh",
    ],
)
def test_the_special_cases_of_complex_numbers(name, dtype):
    z = np.array([complex(*pair) for pair in itertools.product(SPECIAL, SPECIAL)], dtype)
    got = np.asarray(getattr(xp, name)(xp.asarray(z)))
    # NumPy's expm1 and log1p miss cases that the standard takes from exp and log.
    if name == "expm1":
        expected = np.exp(z) - 1
    elif name == "log1p":
        shifted = z.copy()
        shifted.real += 1
        expected = np.log(shifted)
    else:
        expected = np.from_dlpack(getattr(strict, name)(strict.asarray(z)))
    # Where the other part is NaN or has no limit, the standard leaves signs open.
    is_open = ~np.isfinite(z.imag) | np.isnan(z.real)
    for part in (np.real, np.imag):
        a, b = (np.where(is_open, abs(part(x)), part(x)).astype(float) for x in (got, expected))
        np.testing.assert_allclose(a, b, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", ["sum", "prod", "max", "min", "mean", "var", "std", "sort"])
def test_nan_and_infinities_in_reductions(name):
    for row in itertools.product([1.0, -0.0, math.inf, -math.inf, math.nan], repeat=2):
        compare(lambda space, x: getattr(space, name)(x), np.array(row, np.float32))


def test_sets_keep_each_nan_and_merge_the_zeros():
    x = np.array([math.nan, 0.0, 2, math.nan, -0.0], np.float32)
    compare(lambda space, x: space.unique_counts(x), x)


@pytest.mark.parametrize(
    "name",
    [
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "matmul",
        "and",
        "or",
        "xor",
        "lshift",
        "rshift",
        "eq",
        "ne",
        "lt",
        "le",
        "gt",
        "ge",
    ],
)
def test_an_operator_in_each_of_its_forms(name):
    x = np.array([[5, 2], [1, 7]], "float32" if name == "truediv" else "int16")

    def forms(space, x, y):
        apply, scalar = getattr(operator, f"__{name}__"), y if name == "matmul" else 3
        changed = alias = space.asarray(x, copy=True)
        changed = getattr(operator, f"__i{name}__", apply)(changed, y)
        return apply(x, y), apply(x, scalar), apply(scalar, x), changed, alias, x, -x, +x, abs(-x)

    compare(forms, x, x.T.copy())


def test_assignment():
    def assigned(space, x):
        x = space.asarray(x, copy=True)
        x[0, 1:] = 9
        x[x > 8] = space.asarray(-1, dtype=x.dtype)
        x[..., ::2] += 5
        return x

    compare(assigned, np.arange(12).reshape(3, 4))
