"""The values that workloads start from, and what a workload's case consists of."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

CHECKED = 1000  # how many leading values of a result are compared

# A function that does the work and waits for it, and one that gives the result to check.
Pair = tuple[Callable[[], Any], Callable[[], Any]]


class Cost(NamedTuple):
    """The least that any library must do: bytes to move, and operations of matmuls."""

    nbytes: float = 0
    flops: float = 0
    dtype: str = "float32"


class Case(NamedTuple):
    inputs: tuple[Any, ...]
    expected: np.ndarray  # from NumPy
    cost: Cost = Cost()


def noise(*shape: int, seed: int = 0) -> np.ndarray:
    """Standard normal values.

    They repeat with a prime period, which is quicker than drawing all.
    """
    count = min(math.prod(shape), 1_000_003)
    return np.resize(np.random.default_rng(seed).standard_normal(count, np.float32), shape)


def sampled(size: int) -> np.ndarray:
    """Which of a flattened result's values are compared: the leading ones, and others anywhere."""
    anywhere = np.random.default_rng(0).integers(0, size, 4 * CHECKED * (size > CHECKED))
    return np.concatenate([np.arange(min(size, CHECKED)), anywhere])


def softmax(x: np.ndarray) -> np.ndarray:
    weights = np.exp(x - x.max(-1, keepdims=True))
    return np.asarray(weights / weights.sum(-1, keepdims=True))


def causal_attention(q: np.ndarray, k: np.ndarray, v: np.ndarray) -> np.ndarray:
    scores = q @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5
    return np.asarray(softmax(np.where(np.tri(q.shape[-2], dtype=bool), scores, -np.inf)) @ v)
