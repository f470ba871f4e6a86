"""The workloads in PyTorch: inference mode, TF32 off. What has several steps is compiled."""

import functools
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from nuvec.bench import workloads
from nuvec.bench.contender import Pair
from nuvec.bench.operations import OPERATIONS
from nuvec.bench.samples import CHECKED
from nuvec.bench.workloads import DECODED, PROMPT, Llama


def _convolution(x: Any, w: Any, g: Any) -> Any:
    """The layer and both gradients. The result is that of the weights, in MLX's order of axes."""
    functional.conv2d(x, w, padding=1)
    options = ([1, 1], [1, 1], [1, 1], False, [0, 0], 1, [True, True, False])
    return torch.ops.aten.convolution_backward(g, x, w, None, *options)[1].permute(0, 2, 3, 1)


_OPERATIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("sort", "sort-rows"), lambda x: x.sort().values),
    **dict.fromkeys(("cumsum", "cumsum-rows"), lambda x: x.cumsum(-1)),
    "take": lambda table, i: table.index_select(0, i),
    "scatter-add": lambda table, i, terms: table.index_add(0, i, terms),
    "scatter-add-flat": lambda table, i, terms: table.scatter_add(0, i, terms),
    "conv2d": _convolution,
    "fft": lambda z: torch.fft.fft(z).real,
    "normal": torch.randn,
    "argmax": lambda x: x.argmax(1),
    "softmax": lambda x: x.softmax(1),
    "squares": lambda a: ((a - 0.5) * (a - 0.5)).sum(1),
    "add-transposed": lambda a: a + a.T,
    "attention": lambda *qkv: functional.scaled_dot_product_attention(*qkv, is_causal=True),
}


class contender:
    def __init__(self, device: str) -> None:
        self.version = torch.__version__
        self.device = "cpu" if device == "cpu" else "cuda" if torch.cuda.is_available() else "mps"
        torch.set_float32_matmul_precision("highest")
        torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True

    def _tensor(self, values: np.ndarray, dtype: str = "float32") -> Any:
        return torch.from_numpy(values).to(self.device, getattr(torch, dtype), copy=True)

    def _pair(self, work: Callable[[], Any], checked: Callable[[], Any] | None = None) -> Pair:
        wait, work = getattr(torch, self.device).synchronize, torch.inference_mode()(work)
        return lambda: (
            work(),
            wait(),
        ), lambda: (checked or work)().ravel()[:CHECKED].float().cpu().numpy()

    def chain(self, values: np.ndarray) -> Pair:
        x = self._tensor(values)
        return self._pair(lambda: workloads.chain(x))

    def gelu(self, values: np.ndarray) -> Pair:
        x, compiled = self._tensor(values), torch.compile(workloads.gelu)
        return self._pair(lambda: compiled(torch.tanh, x))

    def total(self, values: np.ndarray, axis: int) -> Pair:
        x = self._tensor(values)
        return self._pair(lambda: x.sum(axis))

    def matmul(self, left: np.ndarray, right: np.ndarray, dtype: str) -> Pair:
        a, b = self._tensor(left, dtype), self._tensor(right, dtype)
        return self._pair(lambda: a @ b)

    def operation(self, name: str, *values: Any) -> Pair:
        call, types = (
            _OPERATIONS[name],
            {"f": OPERATIONS[name].dtype, "c": "complex64", "i": "int64"},
        )
        if name == "normal":
            draw = functools.partial(call, *values, device=self.device)
            return self._pair(draw, lambda: draw()[: 10**6].std())
        inputs = [self._tensor(x, types[x.dtype.kind]) for x in values]
        call = torch.compile(call) if name in ("squares", "add-transposed") else call
        if name != "conv2d":
            return self._pair(lambda: call(*inputs))
        # The faster of the two layouts that PyTorch has.
        last = [x.permute(0, 3, 1, 2) for x in inputs]
        pairs = [
            self._pair(functools.partial(call, *given))
            for given in (last, [x.contiguous() for x in last])
        ]
        return min(pairs, key=lambda pair: min(timeit.repeat(pair[0], number=1, repeat=6)))

    def training(self, start: list[list[np.ndarray]], *batch: np.ndarray) -> Pair:
        # As a pure function the whole step is one graph, with the backward pass and the update.
        gradient = torch.func.grad(lambda *given: workloads.mlp_loss(torch.relu, *given))
        step = torch.compile(
            lambda layers, x, y: workloads.descended(layers, gradient(layers, x, y)), fullgraph=True
        )
        layers, (x, y) = (
            [list(map(self._tensor, layer)) for layer in start],
            map(self._tensor, batch),
        )
        wait = getattr(torch, self.device).synchronize
        change = (step(layers, x, y)[0][0] - layers[0][0]).ravel()[:CHECKED].cpu().numpy()
        return lambda: (step(layers, x, y), wait()), lambda: change

    def decode(self, model: Llama, embeddings: np.ndarray, layer: list[np.ndarray]) -> Pair:
        table, width = self._tensor(embeddings, "bfloat16"), model.width
        layers = [[self._tensor(w, "bfloat16") for w in layer] for _ in range(model.layers)]
        cache = table.new_zeros(model.layers, 2, 1, model.key_heads, PROMPT + DECODED, width)
        gain, pairs = table.new_ones(model.size), [tuple(pair) for pair in cache]
        angles = np.outer(np.arange(PROMPT + DECODED), 1e4 ** -(np.arange(0, width, 2) / width))
        cosines = self._tensor(np.hstack([np.cos(angles)] * 2), "bfloat16")
        sines = self._tensor(np.hstack([-np.sin(angles), np.sin(angles)]), "bfloat16")

        def logits(tokens: Any, start: int) -> Any:
            x, length = table[tokens], tokens.shape[1]
            end = start + length
            cos, sin = cosines[start:end], sines[start:end]
            for (wq, wk, wv, wo, gate, up, down), (keys, values) in zip(layers, pairs, strict=True):
                h = functional.rms_norm(x, gain.shape, gain, 1e-5)
                q, k, v = [
                    functional.linear(h, w).view(1, length, -1, width).transpose(1, 2)
                    for w in (wq, wk, wv)
                ]
                q, k = [torch.addcmul(a * cos, a.roll(width // 2, -1), sin) for a in (q, k)]
                keys[:, :, start:end], values[:, :, start:end] = k, v
                out = functional.scaled_dot_product_attention(
                    q, keys[:, :, :end], values[:, :, :end], is_causal=length > 1, enable_gqa=True
                )
                x = x + functional.linear(out.transpose(1, 2).reshape(1, length, -1), wo)
                h = functional.rms_norm(x, gain.shape, gain, 1e-5)
                x = x + functional.linear(
                    functional.silu(functional.linear(h, gate)) * functional.linear(h, up), down
                )
            return functional.linear(functional.rms_norm(x, gain.shape, gain, 1e-5), table)

        def decode() -> None:
            token = torch.ones(1, 1, dtype=torch.long, device=self.device)
            for position in range(PROMPT, PROMPT + DECODED):
                token = logits(token, position).argmax(-1)

        first = logits(torch.arange(PROMPT, device=self.device)[None], 0)
        return self._pair(decode, lambda: first)
