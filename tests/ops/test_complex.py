"""Complex functions against NumPy, which follows the C standard at infinities, NaN and zeros."""

import itertools

import numpy as np
import pytest

import nuvec as mx
from tests import devices
from tests.helpers import EPSILON, assert_close, need, on_every_device, sample, values, wide

pytestmark = on_every_device
FUNCTIONS = [
    "sqrt",
    "exp",
    "log",
    "log2",
    "log10",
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
    "abs",
]
PARTS = [0.0, 1e-30, 1e-5, 0.3, 1.0, 1.5, 25.0, 85.0, 1e12, 1e30, np.inf]
_ALL = np.array(
    [complex(*pair) for pair in itertools.product([np.nan, *PARTS, *(-x for x in PARTS)], repeat=2)]
)
# Beside NaN, C libraries treat a huge part as infinite or not, as they like.
GRID = _ALL[~(np.isnan(_ALL) & np.isin(np.fmax(abs(_ALL.real), abs(_ALL.imag)), [1e12, 1e30]))]


@pytest.mark.parametrize("dtype", [mx.complex64, mx.complex128], ids=str)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_over_the_whole_plane(name, dtype):
    need(dtype)
    if devices.is_software() and (name, dtype) != ("arccosh", mx.complex64):
        pytest.skip("A software GPU takes a sample.")
    z = mx.array(GRID, dtype)
    got = values(getattr(mx, name)(z))
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(wide(z)).astype(got.dtype)
        # Where one part is NaN, or an infinity came in, the sign of the other is open.
        signed = np.isfinite(GRID) & ~np.isnan(expected)
        for part in (np.real, np.imag):
            a, b = (np.where(signed, part(x), abs(part(x))) for x in (got, expected))
            size = np.where(np.isfinite(expected), abs(expected), abs(b))
            near = abs(a - b) <= 8 * EPSILON[dtype] * size + 1e-37
            assert (
                GRID[~((a == b) | np.isnan(a) & np.isnan(b) | near & np.isfinite(b))].tolist() == []
            )


def test_functions_near_zero_keep_their_digits():
    z = mx.array([1e-9 + 2e-9j])
    for function in (mx.log1p, mx.expm1):
        assert_close(function(z) * 1e9, [1 + 2j])


def test_complex128_arises_only_where_it_is_asked_for():
    need(mx.complex128)
    z = sample((5, 6), mx.complex128)
    assert (mx.array(wide(z)).dtype, (mx.ones(1, mx.float64) * 1j).dtype) == (mx.complex64,) * 2
    assert_close(
        z[mx.array([4, 0])] * (0.1 + 0.2j), wide(z)[[4, 0]] * (0.1 + 0.2j), 2, mx.complex128
    )
    assert_close(
        mx.where(z.real > 0, z, 0.1).sum(1), np.where(wide(z).real > 0, wide(z), 0.1).sum(1), 8
    )
    assert_close(z @ z.T, wide(z) @ wide(z).T, 32)
    assert_close(abs(z), abs(wide(z)), 2, mx.float64)
