"""Random numbers, equal to MLX's for the same key or seed where MLX has the distribution."""

# fmt: off
# isort: off
from nuvec.ops.distributions import beta, dirichlet, exponential, gamma, poisson
from nuvec.ops.random import (
    bernoulli, categorical, gumbel, key, laplace, multivariate_normal, normal, permutation, randint,
    seed, split, state, truncated_normal, uniform,
)

__all__ = [
    "bernoulli", "beta", "categorical", "dirichlet", "exponential", "gamma", "gumbel", "key",
    "laplace", "multivariate_normal", "normal", "permutation", "poisson", "randint", "seed",
    "split", "state", "truncated_normal", "uniform",
]
# fmt: on
