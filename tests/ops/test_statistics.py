"""The special functions of statistics against SciPy, and its distributions against their laws."""

import accuracy
import numpy as np
import pytest
import scipy.special
import scipy.stats

import nuvec as mx
from nuvec import random
from tests import devices
from tests.helpers import (
    assert_close,
    assert_same_bits,
    launches,
    need,
    on_every_device,
    resident,
    values,
    wide,
)

FUNCTIONS = ["lgamma", "digamma", "erfc", "log_ndtr", "i0e", "i1e"]
SIZES = np.concatenate([np.arange(1, 240) / 8 + 0.01, 10.0 ** np.arange(-9, 7) * 1.37])
POINTS = np.concatenate([SIZES, -SIZES[SIZES < 1e4]]).astype(np.float32).astype(float)
KEY = random.key(3)
SLOPES = {
    "lgamma": scipy.special.digamma,
    "digamma": lambda x: scipy.special.zeta(2, x),
    "erfc": lambda x: -2 / np.sqrt(np.pi) * np.exp(-x * x),
    "log_ndtr": lambda x: np.sqrt(2 / np.pi) / scipy.special.erfcx(-x / np.sqrt(2)),
    "i0e": lambda x: scipy.special.i1e(x) - np.sign(x) * scipy.special.i0e(x),
    "i1e": lambda x: scipy.special.i0e(x) - scipy.special.i1e(x) * (np.sign(x) + 1 / x),
}


def draws():
    return 2000 if devices.is_software() else 50_000


@on_every_device
@pytest.mark.parametrize("dtype", [mx.float32, mx.float64], ids=str)
def test_values_at_poles_zeros_and_in_the_tails(dtype):
    need(dtype)
    x = np.concatenate([POINTS, [0, 1, 2, -1, -7, -1e9, np.inf, np.nan]])
    for name, got in [(name, getattr(mx, name)(mx.array(x, dtype))) for name in FUNCTIONS]:
        expected = accuracy.UNARY[name](x)
        assert_close(got, expected, 32)
        # Where no terms cancel, small results keep their digits.
        small = (np.abs(expected) > 1e-37) & (x > 0) & np.isfinite(expected)
        tolerance = 1e-6 if dtype is mx.float32 else 1e-12
        np.testing.assert_allclose(wide(got)[small], expected[small], tolerance, err_msg=name)


@pytest.mark.parametrize("dtype, tolerance", [(mx.float32, 4e-6), (mx.float64, 1e-13)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives_hold_in_the_tails(name, dtype, tolerance, on_the_cpu):
    got = mx.grad(lambda x: getattr(mx, name)(x).sum())(mx.array(POINTS, dtype))
    np.testing.assert_allclose(wide(got), SLOPES[name](POINTS), tolerance, tolerance)


def test_derivatives_at_zero_and_far_out_are_finite(on_the_cpu):
    assert mx.grad(mx.i1e)(mx.array(0.0)).item() == 0.5
    curvature = mx.vmap(mx.grad(mx.grad(mx.log_ndtr)))(mx.array([-1e10, 0, 1e10]))
    assert_close(curvature, [-1, -2 / np.pi, 0])


@on_every_device
@pytest.mark.many_kernels
def test_special_functions_fuse():
    x = resident(40, mx.bfloat16)
    assert launches(mx.lgamma(x) + mx.log_ndtr(x)) == 1


def assert_follows(drawn, law):
    assert scipy.stats.kstest(wide(drawn), law.cdf).pvalue > 1e-4


@on_every_device
def test_gamma_follows_its_law_for_small_and_large_shapes():
    shapes = [0.2, 0.99, 1, 2.5, 40, 1e6]
    for a, drawn in zip(
        shapes, random.gamma(mx.array(shapes), (draws(), 6), key=KEY).T, strict=True
    ):
        assert_follows(drawn, scipy.stats.gamma(a))


@pytest.mark.parametrize("dtype", [mx.float32, mx.float64], ids=str)
def test_the_distributions_built_on_gamma_follow_their_laws(dtype, on_the_cpu):
    shape = (draws(),)
    assert_follows(random.exponential(shape, dtype, 3.0, KEY), scipy.stats.expon(scale=3))
    for a, b in ((0.1, 2), (5, 5), (3e4, 1e4)):
        assert_follows(random.beta(a, b, shape, dtype, KEY), scipy.stats.beta(a, b))
    shares = random.dirichlet(mx.array([0.5, 2, 7]), shape, dtype, KEY)
    assert_close(shares.sum(-1), np.ones(shape), dtype=dtype)
    for a, share in zip([0.5, 2, 7], shares.T, strict=True):
        assert_follows(share, scipy.stats.beta(a, 9.5 - a))


@pytest.mark.parametrize("dtype", [mx.float32, mx.float16, mx.bfloat16], ids=str)
def test_tiny_concentrations_stay_inside_the_support(dtype, on_the_cpu):
    drawn = wide(random.beta(1e-4, 3e-4, (20_000,), dtype, KEY))
    assert ((drawn > 0) & (drawn < 1)).all() and drawn.mean() == pytest.approx(0.25, abs=0.015)
    assert mx.grad(lambda a: random.gamma(a, key=KEY))(mx.array(1e-40)).item() == 0
    assert (wide(random.gamma(1e-4, (99,), dtype, KEY)) > 0).all()
    assert_close(random.dirichlet(mx.full((99, 5), 1e-5), None, dtype, KEY).sum(-1), np.ones(99))


@on_every_device
def test_poisson_follows_its_law():
    rates = [0.02, 1, 9.9, 10, 37.5, 4000, 1.5e9]
    drawn = random.poisson(mx.array([*rates, 0]), (draws(), 8), key=KEY)
    assert drawn.dtype is mx.int32 and not values(drawn)[:, -1].any()
    spread = np.random.default_rng(0).random(draws())
    for rate, counts in zip(rates, values(drawn).T, strict=False):
        law = scipy.stats.poisson(rate)
        uniform = law.cdf(counts - 1) + spread * law.pmf(counts)
        assert scipy.stats.kstest(uniform, "uniform").pvalue > 1e-4
    assert (values(drawn)[:, -2] % 2).mean() == pytest.approx(0.5, abs=0.05)


@on_every_device
def test_a_parameter_outside_its_domain_gives_nan_or_an_error():
    bad = mx.array([0, -1, -0.5, mx.nan, mx.inf, 2])
    assert np.isnan(values(random.gamma(bad, key=KEY))).tolist() == [True] * 5 + [False]
    for rate in (-1, mx.nan, mx.inf, 3e9):
        with pytest.raises(ValueError, match=r"poisson\] The rate"):
            random.poisson(rate)
        with pytest.raises(ValueError, match=r"poisson\] A rate is not.*test_statistics.py"):
            mx.eval(random.poisson(mx.array([1, rate], mx.float32), key=KEY))


def test_invalid_parameters_of_the_other_distributions(on_the_cpu):
    drawn = random.beta(1, -1), random.dirichlet(mx.arange(2)), random.exponential(scale=-1)
    assert all(np.isnan(values(x)).all() for x in drawn)
    for call in (
        lambda: random.gamma(mx.ones(3), (4,)),
        lambda: random.gamma(1j),
        lambda: random.beta(1, 1, dtype=mx.int32),
        lambda: random.dirichlet(1.0),
        lambda: random.poisson(1000, dtype=mx.uint8),
        lambda: random.poisson(1, key=mx.zeros(2)),
    ):
        with pytest.raises(ValueError, match=r"^\["):
            call()
    assert random.gamma(mx.ones((0, 2))).tolist() == random.poisson(1, (0,)).tolist() == []


@pytest.mark.parametrize("dtype, tolerance", [(mx.float32, 2e-4), (mx.float64, 1e-7)])
def test_the_derivative_of_a_gamma_draw_is_that_of_its_quantile(dtype, tolerance, on_the_cpu):
    a = np.tile([1, 1.5, 4, 30, 900, 1100, 3e4], (300, 1))

    def drawn(a):
        return random.gamma(a, None, dtype, KEY)

    def slopes(a):
        return mx.grad(lambda a: drawn(a).sum())(a)

    given, step = mx.array(a, dtype), 1e-4 * np.sqrt(a)
    share = scipy.special.gammainc(a, wide(drawn(given)))
    up, down = (scipy.special.gammaincinv(a + sign * step, share) for sign in (1, -1))
    np.testing.assert_allclose(wide(slopes(given)), (up - down) / (2 * step), tolerance)
    (forward,), (curvature,) = mx.jvp(slopes, [given], [mx.ones_like(given)])
    assert_close(mx.jvp(drawn, [given], [mx.ones_like(given)])[1][0], wide(forward))
    up, here, down = (scipy.special.gammaincinv(a + i * 30 * step, share) for i in (1, 0, -1))
    np.testing.assert_allclose(wide(curvature), (up - 2 * here + down) / (30 * step) ** 2, 0, 2e-4)


def test_gradients_of_means_are_unbiased(on_the_cpu):
    def means(p):
        shape = (50_000,)
        return mx.stack([
            random.gamma(p[0], shape, key=KEY).mean(),
            random.beta(p[0], p[1], shape, key=KEY).mean(),
            random.dirichlet(p, shape, key=KEY)[:, 1].mean(),
            random.exponential(shape, scale=p[1], key=KEY).mean(),
        ])  # fmt: skip

    found = [mx.grad(lambda p, i=i: means(p)[i])(mx.array([0.5, 1.5])).tolist() for i in range(4)]
    np.testing.assert_allclose(found, [[1, 0], [0.375, -0.125], [-0.375, 0.125], [0, 1]], 0.02)


@on_every_device
@pytest.mark.parametrize("draw", [random.gamma, random.poisson])
@pytest.mark.many_kernels
def test_keys_decide_the_draws_under_vmap_and_compile(draw):
    keys, parameters = random.split(KEY, 3), mx.array([0.5, 3, 50, 700])
    alone = mx.stack([draw(parameters, key=key) for key in keys])
    assert_same_bits(mx.compile(mx.vmap(lambda key: draw(parameters, key=key)))(keys), alone)
    assert len({tuple(row) for row in alone.tolist()}) == 3
    with mx.stream(mx.cpu):
        assert_close(alone[0], wide(draw(parameters, key=keys[0])), 64)
    assert draw(parameters).tolist() != draw(parameters).tolist()
