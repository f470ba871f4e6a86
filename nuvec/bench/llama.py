"""The Llama workloads: shapes, random weights, and the logits that NumPy expects.

Each layer gets its own copy of the same matrices. Sequence b of a batch counts up from token b.
"""

import math
from typing import NamedTuple

import numpy as np

from nuvec.bench.samples import CHECKED, Case, Cost, causal_attention, noise

PROMPT, DECODED, LONG_PROMPT = 128, 32, 512
CAPACITY = PROMPT + DECODED
TRIAL = 4  # the position at which a decoding step is checked
GROUP = 64


class Llama(NamedTuple):
    layers: int
    size: int
    inner: int
    heads: int
    key_heads: int
    vocabulary: int

    @property
    def width(self) -> int:
        return self.size // self.heads

    @property
    def matrices(self) -> list[tuple[int, int]]:
        """A layer's q, k, v, o, gate, up and down."""
        square, shared = (self.size, self.size), (self.key_heads * self.width, self.size)
        wide = (self.inner, self.size)
        return [square, shared, shared, square, wide, wide, (self.size, self.inner)]

    @property
    def inner_weights(self) -> int:
        return self.layers * sum(map(math.prod, self.matrices))

    @property
    def weights(self) -> int:
        return self.inner_weights + self.vocabulary * self.size


class Weights(NamedTuple):
    model: Llama
    table: np.ndarray
    layer: list[np.ndarray]


# The shapes of SmolLM2-135M, Llama-3.2-1B and Llama-3.1-8B, with tied embeddings.
MODELS = {"cpu": Llama(30, 576, 1536, 9, 3, 49152), "gpu": Llama(16, 2048, 8192, 32, 8, 128256)}
QUANTIZED_MODELS = {"cpu": MODELS["cpu"], "gpu": Llama(32, 4096, 14336, 32, 8, 128256)}


def _matrix(shape: tuple[int, int], seed: int, scale: float, coarse: bool) -> np.ndarray:
    if not coarse:
        return noise(*shape, seed=seed) * np.float32(scale)
    # Sixteen levels, with both ends in every group, so that 4 bits lose nothing.
    step = 2.0 ** round(math.log2(scale / 3))
    values = np.resize(np.clip(np.rint(3 * noise(1_000_003, seed=seed)), -7, 7) * step, shape)
    values[:, ::GROUP], values[:, 1::GROUP] = -8 * step, 7 * step
    return values


def _weights(model: Llama, coarse: bool = False) -> Weights:
    layer = [
        _matrix(shape, i + 1, 0.5 / math.sqrt(shape[1]), coarse)
        for i, shape in enumerate(model.matrices)
    ]
    return Weights(model, _matrix((model.vocabulary, model.size), 0, 1, coarse), layer)


def angles(model: Llama, length: int) -> np.ndarray:
    return np.outer(np.arange(length), 1e4 ** -(np.arange(0, model.width, 2) / model.width))


def _last_logits(weights: Weights, length: int) -> np.ndarray:
    model, table, (wq, wk, wv, wo, gate, up, down) = weights
    cos, sin = (f(angles(model, length)).astype(np.float32) for f in (np.cos, np.sin))

    def norm(x: np.ndarray) -> np.ndarray:
        return np.asarray(x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-5))

    def heads(x: np.ndarray) -> np.ndarray:
        return x.reshape(length, model.key_heads, -1, model.width).transpose(1, 2, 0, 3)

    def rotated(x: np.ndarray) -> np.ndarray:
        a, b = np.split(x, 2, -1)
        return np.concatenate([a * cos - b * sin, a * sin + b * cos], -1)

    x = table[:length]
    for _ in range(model.layers):
        q, k, v = (heads(norm(x) @ w.T) for w in (wq, wk, wv))
        mixed = causal_attention(rotated(q), rotated(k), v)
        x = x + mixed.transpose(2, 0, 1, 3).reshape(length, -1) @ wo.T
        opened = norm(x) @ gate.T
        x = x + (opened / (1 + np.exp(-opened)) * (norm(x) @ up.T)) @ down.T
    return np.asarray(table[:CHECKED] @ norm(x[-1]))


def decoding(device: str, batch: int = 1, compiled: bool = False, bits: int | None = None) -> Case:
    """With `bits`, which is 4 or 16, the model is the one that is quantized."""
    weights = _weights((QUANTIZED_MODELS if bits else MODELS)[device], bool(bits))
    count = weights.model.weights
    nbytes = count * (0.5 + 4 / GROUP if bits == 4 else 2)
    cost = Cost(nbytes, 2 * count * batch * (batch > 1), "bfloat16")
    return Case((weights, batch, compiled, bits == 4), _last_logits(weights, TRIAL + 1), cost)


def prompt(device: str) -> Case:
    weights = _weights(MODELS[device])
    cost = Cost(0, 2 * weights.model.inner_weights * LONG_PROMPT, "bfloat16")
    return Case((weights,), _last_logits(weights, LONG_PROMPT), cost)
