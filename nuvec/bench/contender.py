"""The workloads in MLX's API.

Only training uses `compile`. They run on nuvec, and on MLX as a peer.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from nuvec.bench import workloads
from nuvec.bench.operations import OPERATIONS
from nuvec.bench.samples import CHECKED
from nuvec.bench.workloads import DECODED, PROMPT, Llama

Pair = tuple[Callable[[], Any], Callable[[], Any]]


class Decoder:
    """A Llama with tied embeddings and room for `capacity` positions."""

    def __init__(
        self, mx: Any, model: Llama, table: Any, layers: list[list[Any]], capacity: int
    ) -> None:
        self.mx, self.model, self.table, self.layers = mx, model, table, layers
        self.gain = mx.ones(model.size, table.dtype)
        shape = (1, model.key_heads, capacity, model.width)
        self.cache = [[mx.zeros(shape, table.dtype) for _ in "kv"] for _ in layers]

    def logits(self, tokens: Any, start: int) -> Any:
        mx, width, length = self.mx, self.model.width, tokens.shape[1]
        x, end = self.table[tokens], start + length
        for (wq, wk, wv, wo, gate, up, down), (keys, values) in zip(
            self.layers, self.cache, strict=True
        ):
            h = mx.fast.rms_norm(x, self.gain, 1e-5)
            q, k, v = [
                (h @ w.T).reshape(1, length, -1, width).transpose(0, 2, 1, 3) for w in (wq, wk, wv)
            ]
            q, k = [
                mx.fast.rope(a, width, traditional=False, base=1e4, scale=1.0, offset=start)
                for a in (q, k)
            ]
            keys[:, :, start:end], values[:, :, start:end] = k, v
            out = mx.fast.scaled_dot_product_attention(
                q, keys[:, :, :end], values[:, :, :end], scale=width**-0.5, mask="causal"
            )
            x = x + out.transpose(0, 2, 1, 3).reshape(1, length, -1) @ wo.T
            h = mx.fast.rms_norm(x, self.gain, 1e-5)
            opened = h @ gate.T
            x = x + (opened * mx.sigmoid(opened) * (h @ up.T)) @ down.T
        return mx.fast.rms_norm(x, self.gain, 1e-5) @ self.table.T

    def decode(self, start: int, count: int) -> None:
        """Greedy decoding, which reads each token while the next is computed."""
        token = self.mx.array([[1]])
        for position in range(start, start + count):
            previous, token = token, self.mx.argmax(self.logits(token, position), -1)
            self.mx.async_eval(token)
            previous.item()
        token.item()


class Contender:
    def __init__(self, mx: Any, device: str) -> None:
        self.mx, self.version = mx, mx.__version__
        mx.set_default_device(getattr(mx, device))

    def _pair(self, work: Callable[[], Any]) -> Pair:
        return lambda: self.mx.eval(work()), lambda: self._head(work())

    def _head(self, result: Any) -> np.ndarray:
        return np.array(result.reshape(-1)[:CHECKED].astype(self.mx.float32))

    def _arrays(self, dtype: str, *values: np.ndarray) -> list[Any]:
        arrays = [self.mx.array(x).astype(getattr(self.mx, dtype)) for x in values]
        self.mx.eval(arrays)
        return arrays

    def chain(self, values: np.ndarray) -> Pair:
        x = self.mx.array(values)
        return self._pair(lambda: workloads.chain(x))

    def gelu(self, values: np.ndarray) -> Pair:
        x = self.mx.array(values)
        return self._pair(lambda: workloads.gelu(self.mx.tanh, x))

    def total(self, values: np.ndarray, axis: int) -> Pair:
        x = self.mx.array(values)
        return self._pair(lambda: x.sum(axis))

    def matmul(self, left: np.ndarray, right: np.ndarray, dtype: str) -> Pair:
        a, b = self._arrays(dtype, left, right)
        return self._pair(lambda: a @ b)

    def operation(self, name: str, *values: Any) -> Pair:
        mx, (_, _, call, dtype) = self.mx, OPERATIONS[name]
        inputs = [mx.array(x) if isinstance(x, np.ndarray) else x for x in values]
        inputs = inputs if dtype == "float32" else self._arrays(dtype, *values)

        def checked() -> np.ndarray:
            result = call(mx, *inputs)
            result = result[0] if isinstance(result, list) else result
            return self._head(result[: 10**6].std() if name == "normal" else result)

        return lambda: mx.eval(call(mx, *inputs)), checked

    def from_list(self, values: np.ndarray) -> Pair:
        rows = values.tolist()
        return self._pair(lambda: self.mx.array(rows))

    def to_list(self, values: np.ndarray) -> Pair:
        x = self.mx.array(values)
        return x.tolist, lambda: np.array(x.tolist()[0])

    def training(self, start: list[list[np.ndarray]], *batch: np.ndarray) -> Pair:
        mx, (x, y) = self.mx, self._arrays("float32", *batch)
        gradient = mx.grad(functools.partial(workloads.mlp_loss, lambda a: mx.maximum(a, 0)))
        step = mx.compile(lambda layers, x, y: workloads.descended(layers, gradient(layers, x, y)))
        layers = [self._arrays("float32", *layer) for layer in start]
        return lambda: mx.eval(step(layers, x, y)), lambda: self._head(
            step(layers, x, y)[0][0] - layers[0][0]
        )

    def decode(self, model: Llama, table: np.ndarray, layer: list[np.ndarray]) -> Pair:
        layers = [self._arrays("bfloat16", *layer) for _ in range(model.layers)]
        decoder = Decoder(
            self.mx, model, self._arrays("bfloat16", table)[0], layers, PROMPT + DECODED
        )
        first = self._head(decoder.logits(self.mx.arange(PROMPT)[None], 0))
        return lambda: decoder.decode(PROMPT, DECODED), lambda: first
