"""The workloads in PyTorch: inference mode, TF32 off. GELU and training are compiled."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from nuvec.bench import workloads
from nuvec.bench.contender import Pair
from nuvec.bench.workloads import CHECKED, DECODED, PROMPT, Llama


class contender:
    def __init__(self, device: str) -> None:
        self.version = torch.__version__
        self.device = "cpu" if device == "cpu" else "cuda" if torch.cuda.is_available() else "mps"
        torch.set_float32_matmul_precision("highest")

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
