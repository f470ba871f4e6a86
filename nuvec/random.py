"""Random numbers, equal to MLX's for the same key or seed."""

# fmt: off
# isort: off
from nuvec.ops.random import (
    bernoulli, categorical, gumbel, key, laplace, multivariate_normal, normal, permutation, randint,
    seed, split, state, truncated_normal, uniform,
)

__all__ = [
    "bernoulli", "categorical", "gumbel", "key", "laplace", "multivariate_normal", "normal",
    "permutation", "randint", "seed", "split", "state", "truncated_normal", "uniform",
]
# fmt: on
