"""The workloads in JAX, under `jit`."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from nuvec.bench import workloads
from nuvec.bench.contender import Pair


class contender:
    def __init__(self, device: str) -> None:
        jax.config.update("jax_platforms", "cpu" if device == "cpu" else "cuda")
        self.version = jax.__version__

    def _pair(self, work: Callable[[Any], Any], values: np.ndarray) -> Pair:
        x, compiled = jax.device_put(values), jax.jit(work)
        return lambda: compiled(x).block_until_ready(), lambda: np.array(
            compiled(x)[: workloads.CHECKED]
        )

    def gelu(self, values: np.ndarray) -> Pair:
        return self._pair(lambda x: workloads.gelu(jax.numpy.tanh, x), values)

    def total(self, values: np.ndarray, axis: int) -> Pair:
        return self._pair(lambda x: x.sum(axis), values)
