"""What is measured: each workload's inputs, the result that NumPy expects, and the targets.

A contender has one method per `kind`. It takes the inputs, and returns two functions: one that does
the work and waits for it, and one that gives the result to check.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nuvec.bench.operations import OPERATIONS
from nuvec.bench.samples import CHECKED, noise

CHAIN_LENGTH = 1000
PROMPT, DECODED = 128, 32
RATE = 0.05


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
        return [
            square,
            shared,
            shared,
            square,
            *[(self.inner, self.size)] * 2,
            (self.size, self.inner),
        ]


# The shapes of SmolLM2-135M and of Llama-3.2-1B.
MODELS = {"cpu": Llama(30, 576, 1536, 9, 3, 49152), "gpu": Llama(16, 2048, 8192, 32, 8, 128256)}


def chain(x: Any) -> Any:
    y = x
    for _ in range(CHAIN_LENGTH // 2):
        y = y * 0.5 + x
    return y


def gelu(tanh: Callable[[Any], Any], x: Any) -> Any:
    return 0.5 * x * (1 + tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


Case = tuple[tuple[Any, ...], np.ndarray]


def _chain(device: str) -> Case:
    return (noise(16),), chain(noise(16))


def _gelu(device: str) -> Case:
    x = noise(2**24 if device == "cpu" else 2**28)
    return (x,), gelu(np.tanh, x[:CHECKED].astype(np.float64))


def _sum(axis: int) -> Callable[[str], Case]:
    def case(device: str) -> Case:
        x = noise(*[8192 if device == "cpu" else 16384] * 2)
        return (x, axis), (x[:CHECKED] if axis else x[:, :CHECKED]).sum(axis, np.float64)

    return case


def _matmul(dtype: str) -> Callable[[str], Case]:
    def case(device: str) -> Case:
        a, b = (noise(*[2048 if device == "cpu" else 8192] * 2, seed=seed) for seed in (1, 2))
        return (a, b, dtype), a[0].astype(np.float64) @ b[:, :CHECKED]

    return case


def _training(device: str) -> Case:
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
    return (layers, x, y), (-RATE * x.T @ g).ravel()[:CHECKED]


def mlp_loss(relu: Callable[[Any], Any], layers: Any, x: Any, y: Any) -> Any:
    for i, (weight, bias) in enumerate(layers):
        x = (relu(x) if i else x) @ weight + bias
    return ((x - y) ** 2).mean()


def descended(layers: Any, gradients: Any) -> Any:
    return [
        [w - RATE * g for w, g in zip(*pair, strict=True)]
        for pair in zip(layers, gradients, strict=True)
    ]


def _decode(device: str) -> Case:
    """Each layer gets its own copy of the same matrices.

    The first position's logits are checked.
    """
    model = MODELS[device]
    table = noise(model.vocabulary, model.size)
    layer = [
        noise(*shape, seed=i + 1) / (2 * math.sqrt(shape[1]))
        for i, shape in enumerate(model.matrices)
    ]
    _, _, v, o, gate, up, down = layer

    def norm(x: np.ndarray) -> np.ndarray:
        return np.asarray(x / np.sqrt(np.mean(x * x) + 1e-5))

    x = table[0]
    for _ in range(model.layers):
        x = (
            x
            + o
            @ np.repeat(
                (v @ norm(x)).reshape(model.key_heads, -1), model.heads // model.key_heads, 0
            ).ravel()
        )
        opened = gate @ norm(x)
        x = x + down @ (opened / (1 + np.exp(-opened)) * (up @ norm(x)))
    return (model, table, layer), table[:CHECKED] @ norm(x)


def _lists(device: str) -> Case:
    return (noise(1000, 1000),), noise(1000, 1000)[0]


class Target(NamedTuple):
    """The fastest of those peers' time, over ours, must reach the ratio; and MLX's, `over_mlx`."""

    ratio: float
    peers: tuple[str, ...]
    over_mlx: float | None = None


class Workload(NamedTuple):
    kind: str
    case: Callable[[str], Case]
    tolerance: float  # of the error's norm over the result's
    cpu: Target | None
    gpu: Target | None
    repeats: int = 1  # how many times one run does the work that is reported


_TORCH, _ALL = ("torch",), ("mlx", "torch", "jax", "numpy")


def _operation(name: str, cpu: Target | None, gpu: float, tolerance: float = 1e-4) -> Workload:
    def case(device: str) -> Case:
        inputs = OPERATIONS[name].inputs(device == "gpu")
        return (name, *inputs), OPERATIONS[name].expected(*inputs).ravel()[:CHECKED]

    return Workload("operation", case, tolerance, cpu, Target(gpu, _TORCH))


_ARRAY_API = "sort sort-rows cumsum cumsum-rows take scatter-add scatter-add-flat conv2d fft"
WORKLOADS = {
    "chain": Workload("chain", _chain, 1e-5, Target(1.0, ("mlx", "torch")), Target(3.0, _TORCH)),
    "gelu": Workload("gelu", _gelu, 1e-5, Target(0.9, ("torch", "jax")), Target(0.9, _TORCH)),
    "sum-rows": Workload("total", _sum(1), 1e-4, Target(0.9, _ALL), Target(1.0, _TORCH)),
    "sum-columns": Workload("total", _sum(0), 1e-4, Target(0.9, _ALL), Target(1.0, _TORCH)),
    "matmul": Workload(
        "matmul", _matmul("float32"), 1e-5, Target(0.9, ("numpy",)), Target(0.95, _TORCH)
    ),
    "matmul-bfloat16": Workload("matmul", _matmul("bfloat16"), 1e-2, None, Target(0.95, _TORCH)),
    "training": Workload(
        "training", _training, 1e-2, Target(1.0, ("mlx", "torch", "jax")), Target(1.0, _TORCH)
    ),
    "decode": Workload("decode", _decode, 5e-2, Target(1.2, _TORCH), Target(2.0, _TORCH), DECODED),
    **{name: _operation(name, Target(0.7, _TORCH, 1.0), 0.7) for name in _ARRAY_API.split()},
    "normal": _operation("normal", Target(0.7, _TORCH, 1.0), 0.7, 1e-2),
    "argmax": _operation("argmax", None, 1.1),
    "softmax": _operation("softmax", None, 1.1),
    "squares": _operation("squares", None, 1.0),
    "add-transposed": _operation("add-transposed", None, 1.0),
    "attention": _operation("attention", None, 0.55, 2e-2),
    "from-list": Workload("from_list", _lists, 0, Target(0.8, ("numpy",)), None),
    "to-list": Workload("to_list", _lists, 0, Target(0.8, ("numpy",)), None),
}
