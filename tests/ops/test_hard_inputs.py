"""Kinds of input that array libraries have got wrong, over the operations that they reach."""

import math

import numpy as np
import pytest
import scipy.special

import nuvec as mx
from nuvec import nn
from tests import devices
from tests.helpers import FLOATS, assert_close, on_every_device, sample, values, wide

pytestmark = on_every_device


def some(options):
    """All of them; on a software GPU, which compiles slowly, only the last."""
    return list(options)[-1:] if devices.is_software() else list(options)


@pytest.mark.parametrize("name", ["sum", "max", "argmin", "cumsum"])
def test_long_walks_along_reversed_axes(name):
    a = sample((2, 2100, 12), mx.int32)
    for flipped in some(np.ndindex(2, 2, 2)):
        index = tuple(slice(None, None, 1 - 2 * flag) for flag in flipped)
        for axis in some([0, 2, 1]):
            assert_close(
                getattr(mx, name)(a[index], axis), getattr(np, name)(values(a)[index], axis)
            )


@pytest.mark.parametrize(
    "window", [np.s_[::-3], np.s_[5:0:-9], np.s_[2:6:7], np.s_[4:4], np.s_[-1:-8:-2]]
)
def test_stepped_windows_under_each_transform(window):
    def changed(a):
        a = a * 1
        a[window] += 2 * a[window]
        return a

    x, factors = sample((3, 7)), np.ones(7)
    factors[window] = 3
    assert_close(mx.compile(changed)(x[0]), wide(x)[0] * factors)
    assert_close(mx.vmap(changed)(x), wide(x) * factors)
    assert_close(mx.grad(lambda a: changed(a).sum())(x[0]), factors)
    assert_close(mx.jvp(changed, [x[0]], [x[1]])[1][0], wide(x)[1] * factors)
    assert_close(mx.vmap(lambda a: a[window])(x), wide(x)[:, window])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_constants_keep_every_bit(dtype):
    x = np.linspace(1, 2, 77, dtype=dtype)
    for constant in (1 / 3, 0.1 + 2**-20, 2.0**-24, -0.0, math.inf, math.nan):
        function = mx.compile(lambda a, c=constant: (a + a) * c)
        expected = (x + x) * np.array(constant, dtype)
        np.testing.assert_array_equal(function(mx.array(x)), expected)
        assert (
            math.isnan(constant)
            or (np.signbit(function(mx.array(x))) == np.signbit(expected)).all()
        )


def test_integer_constants_keep_every_bit():
    for dtype, constant in ((mx.int64, 1 - 2**63), (mx.uint64, 2**63 - 1), (mx.int32, 2**24 + 1)):
        assert (
            mx.compile(lambda a, c=constant: a + c)(mx.ones(2, dtype)).tolist()
            == [constant + 1] * 2
        )


@pytest.mark.parametrize("shape", [(0,), (3, 0), (0, 3), (2, 0, 3)])
def test_empty_arrays(shape):
    a, x = mx.zeros(shape), np.zeros(shape, np.float32)
    same = "cumprod cummin logcumsumexp sort argsort softmax flip"
    for axis in range(len(shape)):
        for name in same.split():
            assert values(getattr(mx, name)(a, axis=axis)).shape == shape
        for name in some(["all", "any", "prod", "sum"]):
            assert_close(getattr(mx, name)(a, axis), getattr(np, name)(x, axis))
        for name in ("max", "min", "argmax") if shape[axis] == 0 else ():
            with pytest.raises(ValueError, match=name):
                getattr(mx, name)(a, axis)
    assert_close(a @ mx.swapaxes(a, -1, max(-2, -a.ndim)), x @ x.swapaxes(-1, max(-2, -x.ndim)))
    assert_close(mx.grad(lambda a: mx.exp(mx.cumsum(a, -1)).sum())(a), x)


def test_derivatives_where_a_factor_is_zero_or_unused():
    zero = mx.zeros(2)
    for function, slope in (
        (lambda a: a**0 + a**1 + a**2 + a**2.5, 1),
        (lambda a: zero ** (a + 1.5), 0),
        (lambda a: mx.where(a > 0, math.nan, 3 * a), 3),
        (lambda a: mx.prod(a + mx.array([0.0, 0.0])), 0),
        (lambda a: mx.logaddexp(a, -math.inf), 1),
    ):
        assert mx.grad(lambda a, f=function: f(a).sum())(zero).tolist() == [slope] * 2
        assert mx.jvp(function, [zero], [zero + 1])[1][0].sum().item() == 2 * slope


def test_spreads_far_from_zero():
    x = (1e6 + 8 * np.random.default_rng(0).standard_normal((2, 6000))).astype(np.float32)
    a, exact = mx.array(x), x.astype(np.float64)
    standard = (exact - exact.mean(1, keepdims=True)) / exact.std(1, keepdims=True)
    np.testing.assert_allclose(mx.std(a, 1), exact.std(1), rtol=5e-3)
    np.testing.assert_allclose(mx.var(a.T, 0, ddof=1), exact.var(1, ddof=1), rtol=1e-2)
    np.testing.assert_allclose(mx.fast.layer_norm(a, None, None, 1e-5), standard, atol=0.05)
    np.testing.assert_allclose(nn.BatchNorm(2)(a.T).T, standard, atol=0.05)


def test_narrow_types_do_not_overflow_on_the_way():
    for dtype in some([mx.uint8, mx.int8, mx.int16, mx.int32, mx.bfloat16, mx.float16]):
        a = mx.array([120, 124] * 1024, dtype)
        assert (a.mean().item(), a.var().item(), mx.median(a).item()) == (122, 4, 122)
    for dtype in some(FLOATS[1:]):
        ones = mx.ones(8192, dtype)
        assert ones.sum().item() == mx.cumsum(ones)[-1].item() == (ones @ ones).item() == 8192
        assert mx.linalg.norm(ones[:4096] * 512).item() == 32768


def test_normalizing_large_halves():
    signs = np.resize([1.0, -1.0, -1.0, 1.0], (1, 4, 4)) * np.array([1, -1, 1, -1])[:, None]
    layers = [
        nn.BatchNorm(4),
        nn.GroupNorm(2, 4),
        nn.InstanceNorm(4),
        nn.RMSNorm(4),
        nn.LayerNorm(4),
    ]
    for layer in some(layers):
        layer.set_dtype(mx.float16)
        np.testing.assert_allclose(wide(layer(mx.array(900 * signs, mx.float16))), signs, atol=2e-3)


def test_saturation_far_out():
    x = np.array([-3e4, -200, -30, 30, 200, 3e4])
    softplus = np.logaddexp(x, 0)
    expected = {
        mx.erf: np.sign(x),
        nn.softplus: softplus,
        nn.log_sigmoid: -softplus[::-1],
        nn.mish: x * np.tanh(softplus),
        nn.elu: np.where(x > 0, x, -1),
        nn.gelu: np.maximum(x, 0),
        nn.log_softmax: x - x.max(),
        nn.silu: x * scipy.special.expit(x),
    }
    for dtype in some(FLOATS[:2]):
        for function in some(expected):
            a = mx.array(x, dtype)
            assert_close(function(a), expected[function])
            assert np.isfinite(values(mx.grad(lambda a, f=function: f(a).sum())(a))).all()
    nothing = mx.full((2, 40), -math.inf)
    assert (
        mx.logsumexp(nothing, 1).tolist()
        == mx.logcumsumexp(nothing, 1)[:, 9].tolist()
        == [-math.inf] * 2
    )


def test_rounding_to_more_places_than_a_dtype_has():
    a = mx.array([1.5, -3e38, math.inf])
    assert mx.round(a, 3).tolist() == mx.round(a, 60).tolist() == a.tolist()
    assert mx.round(a, -60).tolist() == [0, 0, math.inf]
    assert mx.round(mx.array([7]), -(2**62)).tolist() == [0]
