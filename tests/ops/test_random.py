import numpy as np
import pytest
import scipy.stats

import nuvec as mx
from tests.helpers import assert_same_bits, extra_peak, on_every_device, values

pytestmark = on_every_device


@pytest.mark.parametrize(
    "draw, distribution",
    [
        (lambda key: mx.random.uniform(-1, 3, (4000,), key=key), scipy.stats.uniform(-1, 4)),
        (lambda key: mx.random.normal((4000,), loc=1, scale=2, key=key), scipy.stats.norm(1, 2)),
        (lambda key: mx.random.gumbel((4000,), key=key), scipy.stats.gumbel_r()),
        (
            lambda key: mx.random.truncated_normal(-1, 2, (4000,), key=key),
            scipy.stats.truncnorm(-1, 2),
        ),
    ],
)
def test_distributions(draw, distribution):
    assert scipy.stats.kstest(values(draw(mx.random.key(1))), distribution.cdf).pvalue > 0.01


@pytest.mark.parametrize("rows", [1, 2])
def test_categorical_never_draws_an_impossible_category(rows):
    shares = np.array([0, 0.1, 0, 0.6, 0.3, 0])
    logits = mx.log(mx.array(np.tile(shares, (rows, 1))))
    counts = np.bincount(
        values(mx.random.categorical(logits, num_samples=2000, key=mx.random.key(2))).ravel(),
        minlength=6,
    )
    assert not counts[shares == 0].any()
    assert (
        scipy.stats.chisquare(counts[shares > 0], counts.sum() * shares[shares > 0]).pvalue > 0.01
    )


def test_integers_stay_below_a_bound_that_float32_rounds():
    drawn = values(mx.random.randint(2**30 + 1, 2**30 + 100, (500,), key=mx.random.key(0)))
    assert 2**30 + 1 <= drawn.min() < drawn.max() < 2**30 + 100


def test_a_bad_key_raises():
    with pytest.raises(ValueError, match="uint32"):
        mx.random.normal(key=mx.array([1, 2]))


def test_normal_numbers_have_the_same_bits_with_and_without_a_scale(device):
    key = mx.random.key(3)
    assert_same_bits(
        mx.random.normal((9001,), key=key), mx.random.normal((9001,), scale=1, key=key)
    )


@pytest.mark.parametrize(
    "low, dtype", [(10**9, mx.int32), (-(2**63), mx.int64), (2**64 - 10, mx.uint64)]
)
def test_a_narrow_range_of_large_integers_gives_each(low, dtype):
    drawn = mx.random.randint(low, low + 10, (500,), dtype, mx.random.key(0))
    assert set(drawn.tolist()) == set(range(low, low + 10))


@pytest.mark.parametrize("high", [3 << 29, 3 << 50, mx.array(3 << 29)])
def test_a_wide_range_of_integers_is_even_in_its_high_and_low_digits(high):
    drawn = np.array(mx.random.randint(0, high, (3000,), mx.int64, mx.random.key(0)))
    for digits in (drawn // (int(high) // 3), drawn % 3, drawn % 6 // 2):
        assert abs(np.bincount(digits) - [1000] * 3).max() < 100
    assert 0.45 < (drawn % 2).mean() < 0.55


@pytest.mark.parametrize(
    "low, high, dtype", [(1, 2, mx.bfloat16), (-9, -8, mx.float16), (1e6, 1e6 + 1, mx.float32)]
)
def test_uniform_numbers_stay_below_the_upper_bound(low, high, dtype):
    drawn = mx.random.uniform(low, high, (3000,), dtype, mx.random.key(0))
    assert drawn.min().item() == low and drawn.max().item() < high


@pytest.mark.parametrize("lower, upper", [(3, 3.5), (6, np.inf), (-9, -8)])
def test_truncated_normal_numbers_far_from_zero(lower, upper):
    drawn = mx.random.truncated_normal(lower, upper, (2000,), key=mx.random.key(0))
    assert (
        scipy.stats.kstest(np.array(drawn), scipy.stats.truncnorm(lower, upper).cdf).pvalue > 0.01
    )


def test_a_range_that_is_wider_than_the_largest_number():
    drawn = mx.random.uniform(-6e4, 6e4, (500,), mx.float16, mx.random.key(0))
    assert -6e4 <= drawn.min().item() < -5e4 and 5e4 < drawn.max().item() < 6e4


def test_many_draws_from_several_distributions_take_memory_for_the_draws_alone(on_the_cpu):
    shares = np.zeros((2, 3000))
    shares[0, [5, 2999]], shares[1, [0, 7]] = (0.25, 0.75), (0.5, 0.5)
    drawn = mx.random.categorical(mx.log(mx.array(shares.T)), 0, num_samples=4000)
    assert extra_peak(lambda: mx.eval(drawn)) < 2 << 20
    found = [np.bincount(row, minlength=3000) / 4000 for row in np.array(drawn)]
    np.testing.assert_allclose(found, shares, atol=0.04)
    assert not np.any(np.array(found)[shares == 0])


def test_a_range_of_nearly_64_bits_is_even():
    """From 64 random bits, a multiple of 3 would be twice as likely as its neighbours."""
    drawn = np.array(mx.random.randint(0, 3 * 2**62, (30_000,), mx.uint64, mx.random.key(0)))
    assert np.abs(np.bincount((drawn % 3).astype(int)) - 10_000).max() < 400
