"""The Llama and GPT-2 of the workloads, in PyTorch.

`prepare` is `torch.compile`, or leaves a function as it is. It is given one layer at a time, which
takes a fraction of the time to compile. So that no fusion is lost at the seams, a layer leaves its
last addition to the next.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from nuvec.bench import gpt, llama

Prepare = Callable[[Callable[..., Any]], Callable[..., Any]]
Convert = Callable[[np.ndarray, str], Any]


def _llama_layer(x: Any, rest: Any, gain: Any, w: list[Any], cache: Any, where: Any) -> Any:
    (keys, values), (places, cos, sin, seen) = cache, where
    x, width, end = x + rest, cos.shape[-1], keys.shape[2]
    h = functional.rms_norm(x, gain.shape, gain, 1e-5)
    q, k, v = [functional.linear(h, m).unflatten(2, (-1, width)).transpose(1, 2) for m in w[:3]]
    q, k = [torch.addcmul(a * cos, a.roll(width // 2, -1), sin) for a in (q, k)]
    if isinstance(places, slice):
        keys[:, :, places], values[:, :, places], end = k, v, places.stop
    else:
        keys.index_copy_(2, places, k), values.index_copy_(2, places, v)
    out = functional.scaled_dot_product_attention(
        q, keys[:, :, :end], values[:, :, :end], seen, is_causal=x.shape[1] > 1, enable_gqa=True
    )
    x = x + functional.linear(out.transpose(1, 2).flatten(2), w[3])
    h = functional.rms_norm(x, gain.shape, gain, 1e-5)
    gated = functional.silu(functional.linear(h, w[4])) * functional.linear(h, w[5])
    return x, functional.linear(gated, w[6])


def _llama_head(x: Any, rest: Any, gain: Any, table: Any) -> tuple[Any, Any]:
    last = functional.rms_norm(x[:, -1:] + rest[:, -1:], gain.shape, gain, 1e-5)
    logits = functional.linear(last, table)
    return logits.argmax(-1), logits


class Llama:
    def __init__(self, weights: llama.Weights, convert: Convert, capacity: int, batch: int) -> None:
        model, self.table = weights.model, convert(weights.table, "bfloat16")
        first = [convert(w, "bfloat16") for w in weights.layer]
        self.layers = [[w.clone() for w in first] for _ in range(model.layers)]
        shape = (batch, model.key_heads, capacity, model.width)
        self.cache = [[self.table.new_ones(shape) for _ in "kv"] for _ in self.layers]
        self.gain, angles = self.table.new_ones(model.size), llama.angles(model, capacity)
        self.cos = convert(np.hstack([np.cos(angles)] * 2), "bfloat16")
        self.sin = convert(np.hstack([-np.sin(angles), np.sin(angles)]), "bfloat16")
        self.places = convert(np.arange(capacity), "int64")
        self.sequences = convert(np.arange(batch)[:, None], "int64")

    def tokens(self, start: int, end: int) -> Any:
        return self.places[start:end] + self.sequences

    def _embed(self, tokens: Any, places: Any) -> tuple[Any, Any, Any]:
        x = self.table[tokens]
        seen = None if isinstance(places, slice) else (self.places <= places)[None, None, None]
        return x, torch.zeros_like(x), (places, self.cos[places], self.sin[places], seen)

    def step(self, prepare: Prepare) -> Callable[[Any, Any], tuple[Any, Any]]:
        """From tokens and their places, as a slice or a tensor, to the next tokens and logits."""
        embed, layer, head = prepare(self._embed), prepare(_llama_layer), prepare(_llama_head)

        def run(tokens: Any, places: Any) -> tuple[Any, Any]:
            x, rest, where = embed(tokens, places)
            for w, cache in zip(self.layers, self.cache, strict=True):
                x, rest = layer(x, rest, self.gain, w, cache, where)
            found: tuple[Any, Any] = head(x, rest, self.gain, self.table)
            return found

        return run


def _gpt_block(x: Any, rest: Any, bias: Any, w: list[Any]) -> tuple[Any, Any]:
    x = x + (rest + bias)
    heads = functional.linear(functional.layer_norm(x, w[0].shape, *w[0:2]), *w[2:4])
    q, k, v = (a.unflatten(2, (gpt.HEADS, -1)).transpose(1, 2) for a in heads.chunk(3, 2))
    mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    x = x + functional.linear(mixed.transpose(1, 2).flatten(2), *w[4:6])
    h = functional.linear(functional.layer_norm(x, w[6].shape, *w[6:8]), *w[8:10])
    return x, functional.linear(functional.gelu(h, approximate="tanh"), w[10])


def _gpt_loss(x: Any, rest: Any, bias: Any, outer: list[Any], targets: Any, shares: Any) -> Any:
    x = functional.layer_norm(x + (rest + bias), outer[2].shape, *outer[2:])
    logits = functional.linear(x, outer[0]).flatten(0, 1).float()
    losses = functional.cross_entropy(logits, targets.flatten(), reduction="none")
    return (losses * shares.flatten()).sum()


class Trainer:
    def __init__(self, setup: gpt.Setup, convert: Convert, prepare: Prepare) -> None:
        self.outer, *self.blocks = (
            [convert(a, setup.dtype).requires_grad_() for a in part]
            for part in (setup.outer, *[setup.block] * gpt.BLOCKS)
        )
        self.tokens = convert(setup.tokens, "int64")
        self.block, self.loss = prepare(_gpt_block), prepare(_gpt_loss)
        self.optimizer = torch.optim.AdamW(
            [a for part in (self.outer, *self.blocks) for a in part],
            gpt.RATE,
            fused=True,
            capturable=self.tokens.is_cuda,
        )

    def step(self, shares: Any) -> None:
        self.optimizer.zero_grad()
        x = functional.embedding(self.tokens[:, :-1], self.outer[0])
        rest = self.outer[1][: x.shape[1]].expand_as(x).contiguous()
        bias = torch.zeros_like(self.outer[2], requires_grad=True)
        for w in self.blocks:
            (x, rest), bias = self.block(x, rest, bias, w[:11]), w[11]
        self.loss(x, rest, bias, self.outer, self.tokens[:, 1:], shares).backward()
        self.optimizer.step()
