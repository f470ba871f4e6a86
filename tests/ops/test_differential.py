"""Drawn operations, dtypes, layouts and extreme values, against NumPy."""

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

import nuvec as mx
from tests import devices
from tests.helpers import on_every_device, values

pytestmark = on_every_device
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = [*INTEGERS, "float16", "float32"]
# Around the widths of vectors, SIMD groups, threadgroups and the interpreter's tiles.
EDGES = [n + step for n in (4, 8, 16, 32, 64, 256, 512, 1024) for step in (-1, 0, 1)]


def _remainder(a, b):
    return np.where(b == 0, a, np.remainder(a, b)) if a.dtype.kind in "ui" else np.remainder(a, b)


# Each has one right answer, so the results must be equal. MLX defines 7 % 0 as 7.
EXACT = {
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "maximum", "minimum")},
    **{name: getattr(np, name) for name in ("equal", "less", "greater_equal", "logical_and")},
    "remainder": _remainder,
}
UNARY = ["abs", "negative", "square", "floor", "ceil", "isnan", "isinf"]
ALONG = ["max", "min", "argmax", "argmin", "sort", "any", "all", "sum", "cumsum"]


def extremes(dtype):
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        return [limits.min, limits.min + 1, limits.max, limits.max - 1, 0, 1]
    f = np.finfo(dtype)
    return [np.nan, np.inf, -np.inf, -0.0, f.max, f.min, f.tiny]


@st.composite
def shapes(draw):
    lengths = draw(st.lists(st.integers(0, 3), max_size=2))
    if draw(st.integers(0, 7)):
        lengths.insert(draw(st.integers(0, len(lengths))), draw(st.sampled_from(EDGES)))
    return tuple(lengths)


@st.composite
def views(draw, shape, dtype):
    """The same view in nuvec and in NumPy: broadcast, stepped, shifted and transposed."""
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, -1, 2, 0])) for _ in shape]
    skipped = draw(st.integers(0, 1))
    room = [n * abs(step) + skipped if step else 1 for n, step in zip(shape, steps, strict=True)]
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    data = np.asarray(rng.integers(-40, 40, [room[i] for i in order]))
    data = np.asarray(data if dtype in INTEGERS else data / 4).astype(dtype)
    for value in draw(st.lists(st.sampled_from(extremes(dtype)), max_size=3 * bool(data.size))):
        data.flat[rng.integers(data.size)] = value
    back = np.argsort(order).tolist()
    shifted = tuple(slice(skipped * bool(step), None) for step in steps)
    stepped = tuple(slice(None, None, step or 1) for step in steps)
    ours = mx.array(data).transpose(back)[shifted][stepped]
    return mx.broadcast_to(ours, shape), np.broadcast_to(
        data.transpose(back)[shifted][stepped], shape
    )


def check(case):
    @hypothesis.settings(
        max_examples=3 if devices.is_software() else 300,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(shapes(), st.sampled_from(DTYPES), st.data())
    def drawn(shape, dtype, data):
        with np.errstate(all="ignore"):
            got, expected = case(data.draw, shape, dtype)
        assert got.shape == expected.shape
        np.testing.assert_array_equal(values(got), expected)

    drawn()


def test_binary_operations():
    def case(draw, shape, dtype):
        (a, x), (b, y) = (
            draw(views(shape, dtype)),
            draw(views(shape[draw(st.integers(0, 1)) :], dtype)),
        )
        name = draw(st.sampled_from(sorted(EXACT)))
        return getattr(mx, name)(a, b), EXACT[name](x, y)

    check(case)


def test_unary_operations():
    def case(draw, shape, dtype):
        (a, x), name = draw(views(shape, dtype)), draw(st.sampled_from(UNARY))
        whole = dtype in INTEGERS and name in ("floor", "ceil")
        return getattr(mx, name)(a), x if whole else getattr(np, name)(x)

    check(case)


@pytest.mark.parametrize("names", [ALONG[:4], ALONG[4:]], ids=["extremes", "others"])
def test_operations_along_an_axis(names):
    def case(draw, shape, dtype):
        hypothesis.assume(shape)
        axis, name = draw(st.integers(0, len(shape) - 1)), draw(st.sampled_from(names))
        # A sum of floats depends on its order, and an empty axis has no extreme.
        hypothesis.assume(shape[axis] or name not in ALONG[:4])
        a, x = draw(views(shape, "int32" if "sum" in name and dtype not in INTEGERS else dtype))
        got = getattr(mx, name)(a, axis=axis)
        return got, getattr(np, name)(x, axis=axis).astype(values(got).dtype)

    check(case)
