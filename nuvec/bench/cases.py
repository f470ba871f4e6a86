"""The inputs, the result that NumPy expects and the least cost of the smaller workloads."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nuvec.bench.operations import OPERATIONS
from nuvec.bench.samples import CHECKED, Case, Cost, causal_attention, noise

CHAIN_LENGTH = 1000
RATE, BETAS, EPSILON = 0.05, (0.9, 0.999), 1e-8


def chain(x: Any) -> Any:
    y = x
    for _ in range(CHAIN_LENGTH // 2):
        y = y * 0.5 + x
    return y


def gelu(tanh: Callable[[Any], Any], x: Any) -> Any:
    return 0.5 * x * (1 + tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def mlp_loss(relu: Callable[[Any], Any], layers: Any, x: Any, y: Any) -> Any:
    for i, (weight, bias) in enumerate(layers):
        x = (relu(x) if i else x) @ weight + bias
    return ((x - y) ** 2).mean()


def descended(layers: Any, gradients: Any) -> Any:
    return [
        [w - RATE * g for w, g in zip(*pair, strict=True)]
        for pair in zip(layers, gradients, strict=True)
    ]


def adam(p: Any, g: Any, m: Any, v: Any, step: Any) -> tuple[Any, Any, Any]:
    m, v = BETAS[0] * m + (1 - BETAS[0]) * g, BETAS[1] * v + (1 - BETAS[1]) * g * g
    root = (v / (1 - BETAS[1] ** step)) ** 0.5
    return p - RATE / (1 - BETAS[0] ** step) * m / (root + EPSILON), m, v


def chain_case(device: str) -> Case:
    return Case((noise(16),), chain(noise(16)))


def gelu_case(device: str) -> Case:
    x = noise(2**24 if device == "cpu" else 2**28)
    return Case((x,), gelu(np.tanh, x[:CHECKED].astype(np.float64)), Cost(2 * x.nbytes))


def adam_case(device: str) -> Case:
    """The parameter is checked after two steps, the first with itself as the gradient."""
    p, g = (noise(2**24 if device == "cpu" else 2**26, seed=seed) for seed in (0, 1))
    start = p[:CHECKED].astype(np.float64)
    first, m, v = adam(start, start, 0, 0, 1)
    return Case((p, g), adam(first, g[:CHECKED], m, v, 2)[0], Cost(7 * p.nbytes))


def sum_case(axis: int, device: str) -> Case:
    x = noise(*[8192 if device == "cpu" else 16384] * 2)
    expected = (x[:CHECKED] if axis else x[:, :CHECKED]).sum(axis, np.float64)
    return Case((x, axis), expected, Cost(x.nbytes))


def matmul_case(dtype: str, device: str) -> Case:
    a, b = (noise(*[2048 if device == "cpu" else 8192] * 2, seed=seed) for seed in (1, 2))
    expected = a[0].astype(np.float64) @ b[:, :CHECKED]
    return Case((a, b, dtype), expected, Cost(0, 2 * len(a) ** 3, dtype))


def attention_case(device: str) -> Case:
    """The last queries of the first head are checked."""
    shape = (1, 16, 2048, 64) if device == "cpu" else (4, 32, 4096, 128)
    dtype, qkv = (
        "float32" if device == "cpu" else "bfloat16",
        [noise(*shape, seed=i) for i in range(3)],
    )
    expected = causal_attention(*(a[0, 0] for a in qkv))[::-1].ravel()[:CHECKED]
    return Case((qkv, dtype), expected, Cost(0, 2 * qkv[0].size * shape[2], dtype))


def training_case(device: str) -> Case:
    """A 4-layer MLP with ReLU and a squared error.

    The first layer's first step of SGD is checked.
    """
    x, y = noise(256, 512), noise(256, 512, seed=1)
    layers = [[noise(512, 512, seed=2 + i) / 16, noise(512, seed=6 + i) / 16] for i in range(4)]
    states = [x.astype(np.float64)]
    for weight, bias in layers:
        states.append((np.maximum(states[-1], 0) if len(states) > 1 else x) @ weight + bias)
    g = 2 * (states[-1] - y) / y.size
    for i in (3, 2, 1):
        g = g @ layers[i][0].T * (states[i] > 0)
    return Case((layers, x, y), (-RATE * x.T @ g).ravel()[:CHECKED], Cost(0, 22 * x.size * 512))


def operation_case(name: str, device: str) -> Case:
    make, expect, _, passes = OPERATIONS[name]
    inputs = make(device == "gpu")
    cost = Cost(passes and passes * inputs[0].nbytes)
    return Case((name, *inputs), expect(*inputs).ravel()[:CHECKED], cost)


def list_case(device: str) -> Case:
    return Case((noise(1000, 1000),), noise(1000, 1000)[0])
