"""A training step of GPT-2-small: random weights, what NumPy expects, and the step in MLX's API.

Each block gets its own copy of the same arrays. The loss weighs each token. For the check only the
first few count, so that NumPy can find some of the gradient by differences.
"""

import importlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nuvec.bench.samples import Case, Cost, causal_attention, noise

BLOCKS, SIZE, HEADS, VOCABULARY, CONTEXT = 12, 768, 12, 50257, 1024
RATE, MOMENTUM = 1e-4, 0.9
TRIAL_TOKENS, TRIAL_FEATURES = 4, 16


class Setup(NamedTuple):
    outer: list[np.ndarray]  # the tables of tokens and of positions, and the last norm
    block: list[np.ndarray]  # a weight and a bias for: norm, qkv, mix, norm, expand, shrink
    tokens: np.ndarray
    dtype: str

    def shares(self, trial: bool) -> np.ndarray:
        """The weight of each token in the loss."""
        shares = np.full(self.tokens[:, 1:].shape, 0 if trial else 1, np.float32)
        shares[0, :TRIAL_TOKENS] = 1
        return np.asarray(shares / shares.sum())


def _loss(setup: Setup, x: np.ndarray) -> np.ndarray:
    """For each of a batch of embedded sequences."""

    def norm(x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
        scaled = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return np.asarray(scaled * weight + bias)

    def linear(x: np.ndarray, weight: np.ndarray, bias: Any = 0) -> np.ndarray:
        return np.asarray(np.tensordot(x, weight, (-1, 1)) + bias)

    w = setup.block
    for _ in range(BLOCKS):
        heads = linear(norm(x, *w[0:2]), *w[2:4]).reshape(*x.shape[:2], 3, HEADS, -1)
        mixed = causal_attention(*heads.transpose(2, 0, 3, 1, 4))
        x = x + linear(mixed.swapaxes(1, 2).reshape(x.shape), *w[4:6])
        h = linear(norm(x, *w[6:8]), *w[8:10])
        x = x + linear(0.5 * h * (1 + np.tanh(0.7978845608 * (h + 0.044715 * h**3))), *w[10:12])
    logits = linear(norm(x, *setup.outer[2:]), setup.outer[0])
    chosen = logits[:, range(TRIAL_TOKENS), setup.tokens[0, 1 : TRIAL_TOKENS + 1]]
    return np.asarray((np.log(np.exp(logits).sum(-1)) - chosen).mean(-1))


def case(device: str) -> Case:
    """What is checked is the gradient of the first position's first features."""
    batch, length, dtype = (1, 256, "float32") if device == "cpu" else (16, CONTEXT, "bfloat16")
    norm = [np.ones(SIZE, np.float32), np.zeros(SIZE, np.float32)]
    qkv, mix, expand, shrink = (
        [noise(rows * SIZE, columns * SIZE, seed=i) / 100, noise(rows * SIZE, seed=i + 4) / 100]
        for i, (rows, columns) in enumerate([(3, 1), (1, 1), (4, 1), (1, 4)], 2)
    )
    setup = Setup(
        [noise(VOCABULARY, SIZE) / 50, noise(CONTEXT, SIZE, seed=1) / 2, *norm],
        [*norm, *qkv, *mix, *norm, *expand, *shrink],
        np.random.default_rng(0).integers(0, VOCABULARY, (batch, length + 1), np.int32),
        dtype,
    )
    x = setup.outer[0][setup.tokens[0, :TRIAL_TOKENS]] + setup.outer[1][:TRIAL_TOKENS]
    steps = np.zeros((TRIAL_FEATURES, *x.shape))
    steps[:, 0] = 1e-4 * np.eye(TRIAL_FEATURES, SIZE)
    above, below = np.split(_loss(setup, x + np.concatenate([steps, -steps])), 2)
    per_token = 6 * SIZE * (BLOCKS * (12 * SIZE + length) + VOCABULARY)
    return Case((setup,), (above - below) / 2e-4, Cost(0, batch * length * per_token, dtype))


def companion(mx: Any, name: str) -> Any:
    """The `nn` or `optimizers` that belongs to `mx`."""
    return importlib.import_module(f"{mx.__name__.removesuffix('.core')}.{name}")


def trainer(mx: Any, parameters: dict[str, Any]) -> tuple[Callable[..., Any], Any]:
    """The compiled step over tokens and their shares, which updates `parameters`; its optimizer."""
    nn = companion(mx, "nn")
    optimizer = companion(mx, "optimizers").AdamW(RATE, bias_correction=True)

    def loss(parameters: dict[str, Any], tokens: Any, shares: Any) -> Any:
        table, positions, *last = parameters["outer"]
        x = table[tokens[:, :-1]] + positions[: shares.shape[1]]
        for w in parameters["blocks"]:
            heads = mx.addmm(w[3], mx.fast.layer_norm(x, *w[0:2], 1e-5), w[2].T)
            q, k, v = (
                a.reshape(*shares.shape, HEADS, -1).swapaxes(1, 2) for a in heads.split(3, -1)
            )
            mixed = mx.fast.scaled_dot_product_attention(
                q, k, v, scale=1 / math.sqrt(SIZE // HEADS), mask="causal"
            )
            x = x + mx.addmm(w[5], mixed.swapaxes(1, 2).reshape(x.shape), w[4].T)
            h = nn.gelu_approx(mx.addmm(w[9], mx.fast.layer_norm(x, *w[6:8], 1e-5), w[8].T))
            x = x + mx.addmm(w[11], h, w[10].T)
        logits = mx.fast.layer_norm(x, *last, 1e-5) @ table.T
        return (nn.losses.cross_entropy(logits.astype(mx.float32), tokens[:, 1:]) * shares).sum()

    def step(tokens: Any, shares: Any) -> Any:
        value, gradients = mx.value_and_grad(loss)(parameters, tokens, shares)
        parameters.update(optimizer.apply_gradients(gradients, parameters))
        return value

    optimizer.init(parameters)
    state = [parameters, optimizer.state]
    return mx.compile(step, inputs=state, outputs=state), optimizer
