import re

import hmc
import numpy as np
from sklearn.linear_model import LogisticRegression

import nuvec as mx
from tests.helpers import run_python


def test_the_draws_have_the_moments_of_a_correlated_normal(on_the_cpu):
    mean, covariance = np.array([1.0, -2.0]), np.array([[2.0, 1.2], [1.2, 1.0]])
    center, precision = mx.array(mean), mx.array(np.linalg.inv(covariance))
    draws, chances = hmc.sample(
        lambda w: (w - center) @ precision @ (w - center) / 2, 2, 32, 300, mx.random.key(0)
    )
    pooled = np.array(draws).reshape(-1, 2)
    np.testing.assert_allclose(pooled.mean(0), mean, atol=0.08)
    np.testing.assert_allclose(np.cov(pooled.T), covariance, rtol=0.08)
    assert 0.7 < chances.mean() < 0.9 and hmc.r_hat(draws).max() < 1.05
    assert hmc.r_hat(draws.at[:16].add(3)).min() > 1.2


def test_the_command_finds_a_posterior_around_the_most_probable_weights():
    done = run_python("examples/hmc.py", "--chains=4", "--draws=200", "--device=cpu")
    *rows, last = done.stdout.splitlines()[1:]
    mean, std, r_hat = np.array([row.split()[-3:] for row in rows], float).T
    _, fitted, tested = hmc.biopsies()
    peer = LogisticRegression(fit_intercept=False).fit(*map(np.array, fitted))
    assert (abs(mean - peer.coef_[0]) < 0.6 * std).all() and r_hat.max() < 1.1
    right, count = map(int, re.search(r"(\d+) of (\d+)", last).groups())
    assert right / count > peer.score(*map(np.array, tested)) - 0.02
