import numpy as np
import pytest
import scipy.stats

import nuvec as mx
from tests.helpers import assert_same_bits, on_every_device, values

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
