"""The workloads in JAX, under `jit`."""

import functools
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

    def training(self, start: list[list[np.ndarray]], *batch: np.ndarray) -> Pair:
        gradient = jax.grad(functools.partial(workloads.mlp_loss, jax.nn.relu))
        step = jax.jit(lambda layers, x, y: workloads.descended(layers, gradient(layers, x, y)))
        given = jax.device_put((start, *batch))
        return lambda: jax.block_until_ready(step(*given)), lambda: np.array(
            step(*given)[0][0] - start[0][0]
        ).ravel()[: workloads.CHECKED]

    def total(self, values: np.ndarray, axis: int) -> Pair:
        return self._pair(lambda x: x.sum(axis), values)
