"""Random numbers, equal to MLX's for the same key or seed."""

from nuvec.ops.random import (
    bernoulli,
    categorical,
    gumbel,
    key,
    normal,
    randint,
    seed,
    split,
    state,
    truncated_normal,
    uniform,
)

__all__ = [
    "bernoulli",
    "categorical",
    "gumbel",
    "key",
    "normal",
    "randint",
    "seed",
    "split",
    "state",
    "truncated_normal",
    "uniform",
]
