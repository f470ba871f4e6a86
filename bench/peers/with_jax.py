"""The workloads in JAX, under `jit`."""

import functools
import os
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from nuvec.bench import cases
from nuvec.bench.programs.table import Case
from nuvec.bench.samples import CHECKED, Pair, sampled

_PROGRAMS = runpy.run_path(str(Path(__file__).with_name("jax_programs.py")))
_OPERATIONS: dict[str, Callable[[Any], Any]] = {
    "copy": lambda x: -x,
    "argmax": lambda x: x.argmax(1),
    "softmax": jax.nn.softmax,
    "squares": lambda a: ((a - 0.5) * (a - 0.5)).sum(1),
    "add-transposed": lambda a: a + a.T,
}


def _head(result: Any) -> np.ndarray:
    return np.array(result.ravel()[:CHECKED].astype("float32"))


class contender:
    def __init__(self, device: str) -> None:
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the GPU is shared with the others
        jax.config.update("jax_platforms", "cpu" if device == "cpu" else "cuda")
        jax.config.update("jax_default_matmul_precision", "highest")
        self.version, self.memory = jax.__version__, None

    def _pair(self, work: Callable[..., Any], *values: np.ndarray, dtype: str = "float32") -> Pair:
        run = functools.partial(jax.jit(work), *(jax.device_put(x).astype(dtype) for x in values))
        return lambda: run().block_until_ready(), lambda: _head(run())

    def chain(self, values: np.ndarray) -> Pair:
        return self._pair(cases.chain, values)

    def gelu(self, values: np.ndarray) -> Pair:
        return self._pair(lambda x: cases.gelu(jax.numpy.tanh, x), values)

    def adam(self, start: np.ndarray, slope: np.ndarray) -> Pair:
        update, g = jax.jit(cases.adam, donate_argnums=(0, 2, 3)), jax.device_put(slope)
        state, steps = [jax.numpy.array(x) for x in (start, 0 * start, 0 * start)], [0]

        def step(gradient: Any = g) -> Any:
            steps[0] += 1
            state[:] = jax.block_until_ready(update(state[0], gradient, *state[1:], steps[0]))
            return state[0]

        step(jax.device_put(start))
        return step, lambda: _head(step())

    def total(self, values: np.ndarray, axis: int) -> Pair:
        return self._pair(lambda x: x.sum(axis), values)

    def operation(self, name: str, values: np.ndarray) -> Pair:
        return self._pair(_OPERATIONS[name], values)

    def matmul(self, left: np.ndarray, right: np.ndarray, dtype: str) -> Pair:
        return self._pair(lambda a, b: a @ b, left, right, dtype=dtype)

    def attention(self, qkv: list[np.ndarray], dtype: str) -> Pair:
        work = jax.jit(functools.partial(jax.nn.dot_product_attention, is_causal=True))
        given = [jax.device_put(a.swapaxes(1, 2)).astype(dtype) for a in qkv]
        return lambda: work(*given).block_until_ready(), lambda: _head(work(*given)[0, ::-1, 0])

    def training(self, start: list[list[np.ndarray]], *batch: np.ndarray) -> Pair:
        gradient = jax.grad(functools.partial(cases.mlp_loss, jax.nn.relu))
        step = jax.jit(lambda layers, x, y: cases.descended(layers, gradient(layers, x, y)))
        given = jax.device_put((start, *batch))
        return (
            lambda: jax.block_until_ready(step(*given)),
            lambda: _head(step(*given)[0][0] - start[0][0]),
        )

    def program(self, case: Case, compiled: bool = True, wide: bool = False) -> dict[str, Pair]:
        """These programs are always compiled, and in float32."""
        function, state, arguments = _PROGRAMS[case.function](*case.inputs(jax.device_put))
        step = jax.jit(function)

        def run() -> Any:
            nonlocal state
            state, results = jax.block_until_ready(step(state, *arguments))
            return results

        def results() -> dict[str, np.ndarray]:
            return {name: np.array(a).ravel()[sampled(a.size)] for name, a in run().items()}

        return {"jit": (run, results)}
