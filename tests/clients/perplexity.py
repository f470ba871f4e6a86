"""Perplexities over a fixed text, on whichever library `mlx` is."""

import mlx.core as mx
import mlx_lm
from mlx import nn
from mlx_lm.models.cache import make_prompt_cache

from tests.clients import greedy


def text(path):
    """The start of a file, as four rows of tokens."""
    tokens = mlx_lm.load(greedy.MODELS["SmolLM2"])[1].encode(path.read_text())
    return mx.array(tokens[: 4 * 513]).reshape(4, -1)


def perplexity(model, tokens, step=512):
    """Each row of tokens is read through a cache, `step` at a time."""
    cache, losses = make_prompt_cache(model), []
    for t in range(0, tokens.shape[1] - 1, step):
        part = tokens[:, t : t + step + 1]
        logits = model(part[:, :-1], cache=cache).astype(mx.float32)
        losses.append(nn.losses.cross_entropy(logits, part[:, 1:]))
        mx.async_eval(losses[-1])
    return mx.exp(mx.concatenate(losses, 1).mean()).item()


def narrowed(model, bits):
    model.set_dtype(mx.bfloat16)
    if bits < 16:
        nn.quantize(model, 64, bits)
    return model


def checkpoint(bits):
    return narrowed(mlx_lm.load(greedy.MODELS["SmolLM2"])[0], bits)
