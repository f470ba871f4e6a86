"""Drawn operations, dtypes, layouts and extreme values, against NumPy."""

import accuracy
import hypothesis
import numpy as np
from hypothesis import strategies as st

import nuvec as mx
from nuvec.core.dtype import BY_NAME
from tests import devices
from tests.helpers import EPSILON, on_every_device, values, wide

pytestmark = on_every_device
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32"]
DTYPES = ["bool", *INTEGERS, *FLOATS]
# Around the widths of vectors, SIMD groups, threadgroups and the interpreter's tiles.
EDGES = [n + step for n in (4, 8, 16, 32, 64, 256, 512, 1024) for step in (-1, 0, 1)]


def _remainder(a, b):
    """MLX defines 7 % 0 as 7."""
    return np.where(b == 0, a, np.remainder(a, b)) if a.dtype.kind in "ui" else np.remainder(a, b)


def _from_numpy(names):
    return {name: getattr(np, name) for name in names.split()}


# Each of these has one right answer, so the results must be equal.
ARITHMETIC = _from_numpy("add subtract multiply divide maximum minimum") | {"remainder": _remainder}
TESTS = _from_numpy("equal not_equal less less_equal greater_equal logical_and logical_or")
BITWISE = _from_numpy("bitwise_and bitwise_or bitwise_xor left_shift right_shift floor_divide")
UNARY = _from_numpy("abs negative sign square floor ceil round isnan isinf logical_not")
ALONG = _from_numpy("max min argmax argmin any all sort") | {
    "argsort": lambda x, axis: np.argsort(x, axis, "stable"),
    "cummax": np.maximum.accumulate,
    "cummin": np.minimum.accumulate,
    "flip": np.flip,
}


def held(x, dtype):
    """`x` rounded to a dtype, in NumPy: bfloat16 as float32."""
    if dtype != "bfloat16":
        return np.asarray(x).astype(dtype)
    x = np.asarray(x, np.float32)
    bits = x.view(np.uint32).astype(np.uint64)
    rounded = ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).astype(np.uint32)
    return np.where(np.isnan(x), x, np.asarray(rounded).view(np.float32))


def extremes(dtype):
    if dtype == "bool":
        return [False, True]
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        return [limits.min, limits.min + 1, limits.max, limits.max - 1, 0, 1]
    largest = float(np.finfo(dtype).max) if dtype != "bfloat16" else 255 * 2.0**120
    least = 2.0 ** {"float16": -24, "bfloat16": -133, "float32": -149}[dtype]
    return [np.nan, np.inf, -np.inf, -0.0, largest, -largest, least, 1024 * least]


@st.composite
def shapes(draw):
    lengths = draw(st.lists(st.integers(0, 3), max_size=2))
    if draw(st.integers(0, 7)):
        lengths.insert(draw(st.integers(0, len(lengths))), draw(st.sampled_from(EDGES)))
    return tuple(lengths)


@st.composite
def views(draw, shape, dtype, extreme=True):
    """The same view in nuvec and in NumPy: broadcast, stepped, shifted and transposed."""
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, -1, 2, 0])) for _ in shape]
    skipped = draw(st.integers(0, 1))
    room = [n * abs(step) + skipped if step else 1 for n, step in zip(shape, steps, strict=True)]
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    data = np.asarray(rng.integers(-40, 40, [room[i] for i in order]))
    data = held(data / 4 if dtype in FLOATS else data > 0 if dtype == "bool" else data, dtype)
    most = 3 * bool(data.size and extreme)
    for value in draw(st.lists(st.sampled_from(extremes(dtype)), max_size=most)):
        data.flat[rng.integers(data.size)] = value
    back = np.argsort(order).tolist()
    shifted = tuple(slice(skipped * bool(step), None) for step in steps)
    stepped = tuple(slice(None, None, step or 1) for step in steps)
    ours = mx.array(data, BY_NAME[dtype]).transpose(back)[shifted][stepped]
    return mx.broadcast_to(ours, shape), np.broadcast_to(
        data.transpose(back)[shifted][stepped], shape
    )


def drawn(*dtypes):
    """Makes a test of a function of `draw`, a shape and a dtype."""

    def decorate(case):
        def test():
            # Most examples cost a GPU a compilation.
            count = 3 if devices.is_software() else 40 if mx.default_device() == mx.gpu else 100
            count *= 3 if devices.EVERY_CASE else 1
            settings = hypothesis.settings(
                max_examples=count,
                derandomize=True,
                database=None,
                deadline=None,
                suppress_health_check=list(hypothesis.HealthCheck),
            )

            @hypothesis.seed(case.__name__)
            @hypothesis.given(shapes(), st.sampled_from(dtypes), st.data())
            def run(shape, dtype, data):
                with np.errstate(all="ignore"):
                    case(data.draw, shape, dtype)

            settings(run)()

        return test

    return decorate


def one_of(draw, functions):
    name = draw(st.sampled_from(sorted(functions)))
    return getattr(mx, name), functions[name]


def axis_of(draw, shape):
    hypothesis.assume(shape)
    return draw(st.integers(0, len(shape) - 1))


def assert_equal(got, expected):
    assert got.shape == expected.shape
    np.testing.assert_array_equal(values(got), held(expected, got.dtype.name))


def assert_near(got, expected, size):
    """Within a rounding to its dtype, after a float32 sum of terms that add up to `size`."""
    assert got.shape == expected.shape
    bound = EPSILON[got.dtype] * abs(expected) + 1e-6 * size + 1e-7
    assert (abs(wide(got) - expected) <= bound).all()


@drawn(*DTYPES)
def test_operations_on_two_dtypes(draw, shape, dtype):
    other = draw(st.sampled_from([dtype, dtype, *DTYPES]))
    (a, x), (b, y) = draw(views(shape, dtype)), draw(views(shape[draw(st.integers(0, 1)) :], other))
    ours, theirs = one_of(draw, ARITHMETIC | TESTS)
    # The recorded cases hold MLX's table of promotions.
    common = (mx.divide if ours is mx.divide else mx.add)(a, b).dtype.name
    hypothesis.assume(common != "bool" or ours not in (mx.subtract, mx.remainder))
    operands = (x, y) if "logical" in theirs.__name__ else (held(x, common), held(y, common))
    assert_equal(ours(a, b), theirs(*operands))


@drawn(*INTEGERS)
def test_operations_on_bits(draw, shape, dtype):
    (a, x), (b, y) = draw(views(shape, dtype)), draw(views(shape, dtype))
    ours, theirs = one_of(draw, BITWISE)
    assert_equal(ours(a, b), theirs(x, y))


@drawn(*INTEGERS, *FLOATS)
def test_exact_functions(draw, shape, dtype):
    (a, x), (ours, theirs) = draw(views(shape, dtype)), one_of(draw, UNARY)
    whole = dtype in INTEGERS and ours in (mx.floor, mx.ceil)
    # MLX's sign of NaN is 0.
    assert_equal(ours(a), x if whole else theirs(np.nan_to_num(x) if ours is mx.sign else x))


@drawn(*FLOATS)
def test_rounded_functions(draw, shape, dtype):
    (a, x), (ours, theirs) = draw(views(shape, dtype)), one_of(draw, accuracy.UNARY)
    got, exact = values(ours(a)), np.asarray(theirs(x.astype(np.float64)))
    if dtype == "bfloat16":
        np.testing.assert_allclose(got, held(exact, dtype), 2.0**-7, 2.0**-133)
    else:
        # The accuracy table has these above 5.
        is_rough = ours in (mx.lgamma, mx.digamma, mx.erfc, mx.log_ndtr)
        most = 0.501 if dtype != "float32" else 6 if is_rough else 5
        assert accuracy.ulps(ours.__name__, got, exact, x.astype(np.float64)) <= most


@drawn(*DTYPES)
def test_casts_and_selections(draw, shape, dtype):
    (a, x), (keep, kept) = draw(views(shape, dtype)), draw(views(shape[1:], "bool"))
    # NumPy leaves a float undefined as an integer that cannot hold it.
    target = draw(st.sampled_from(["bool", *FLOATS] if dtype in FLOATS else DTYPES))
    assert_equal(mx.where(keep, a, a * 0).astype(BY_NAME[target]), np.where(kept, x, x * 0))


@drawn(*DTYPES)
def test_order_along_an_axis(draw, shape, dtype):
    axis, (ours, theirs) = axis_of(draw, shape), one_of(draw, ALONG)
    hypothesis.assume(shape[axis] or ours not in (mx.max, mx.min, mx.argmax, mx.argmin))
    a, x = draw(views(shape, dtype))
    assert_equal(ours(a, axis=axis), theirs(x, axis=axis))


@drawn("bool", *INTEGERS)
def test_integer_totals_wrap(draw, shape, dtype):
    axis, (ours, theirs) = (
        axis_of(draw, shape),
        one_of(draw, _from_numpy("sum prod cumsum cumprod")),
    )
    a, x = draw(views(shape, dtype))
    assert_equal(ours(a, axis=axis), theirs(x, axis=axis))


@drawn(*FLOATS)
def test_float_totals(draw, shape, dtype):
    axis, (ours, theirs) = axis_of(draw, shape), one_of(draw, _from_numpy("sum mean cumsum var"))
    hypothesis.assume(shape[axis])
    a, x = draw(views(shape, dtype, extreme=False))
    x = x.astype(np.float64)
    assert_near(ours(a, axis=axis), theirs(x, axis=axis), abs(x).sum(axis).max(initial=0))


@drawn(*FLOATS)
def test_softmax(draw, shape, dtype):
    axis, (a, x) = axis_of(draw, shape), draw(views(shape, dtype, extreme=False))
    weights = np.exp(x.astype(np.float64))
    assert_near(mx.softmax(a, axis), weights / weights.sum(axis, keepdims=True), 1)


@drawn(*FLOATS)
def test_products(draw, shape, dtype):
    hypothesis.assume(shape)
    columns = draw(st.sampled_from([0, 1, 3, *EDGES[:15]]))
    (a, x), (b, y) = (draw(views(s, dtype, False)) for s in (shape, (shape[-1], columns)))
    x, y = x.astype(np.float64) / 64, y.astype(np.float64)
    assert_near((a / 64) @ b, x @ y, abs(x) @ abs(y))


@drawn(*DTYPES)
def test_moves_along_an_axis(draw, shape, dtype):
    axis, (a, x) = axis_of(draw, shape), draw(views(shape, dtype))
    (b, y), length = draw(views(shape, dtype)), shape[axis]
    assert_equal(mx.concatenate([a, b], axis), np.concatenate([x, y], axis))
    places = np.random.default_rng(0).permutation(length)[: draw(st.integers(0, 50))] - length // 2
    before, changed = (slice(None),) * axis, x.copy()
    assert_equal(mx.take(a, mx.array(places), axis), x.take(places, axis))
    changed[(*before, places)] = y[(*before, slice(len(places)))]
    a[(*before, mx.array(places))] = b[(*before, slice(len(places)))]
    assert_equal(a, changed)
