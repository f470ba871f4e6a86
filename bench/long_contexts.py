"""Decoding over a long KV cache, plain and quantized.

    python -m nuvec.as_mlx bench/long_contexts.py

On a GPU the cache has 32,768 tokens of Qwen3-8B, and on the CPU 8,192 of a small model. Attention
must read it at 0.85 of a copy's bandwidth, and with `--kv-bits` a token must be no slower.
"""

import os
import sys
import time
from collections.abc import Callable
from typing import Any

import mlx.core as mx
from language_models import MODELS, best_of_three, between, built, on_gpu, tokens
from mlx_lm.generate import generate_step
from mlx_lm.models.cache import make_prompt_cache

SHARE_OF_LIMIT = 0.85


def filled_cache(model: Any) -> list[Any]:
    cache, length = make_prompt_cache(model), 32_768 if on_gpu() else 8192
    shape = (1, model.args.num_key_value_heads, length, model.args.head_dim)
    for layer in cache:
        mx.eval(layer.update_and_fetch(*(mx.random.normal(shape, mx.bfloat16) for _ in "kv")))
    return cache


def pipelined(work: Callable[[], Any]) -> float:
    """The ms of a run, when the next is queued before it is awaited, as tokens are."""
    stamps, running = [], work()
    for _ in range(12):
        mx.async_eval(running, following := work())
        mx.eval(running)
        running = following
        stamps.append(time.perf_counter())
    mx.eval(running)
    return between(stamps[3:])


def share_of_limit(model: Any) -> float:
    """Each layer's query is the result of the one before, so that the layers cannot overlap."""
    pairs = [(layer.keys, layer.values) for layer in filled_cache(model)]

    def attend() -> Any:
        q = mx.ones((1, model.args.num_attention_heads, 1, model.args.head_dim), mx.bfloat16)
        for keys, values in pairs:
            q = mx.fast.scaled_dot_product_attention(q, keys, values, scale=0.1)
        return q

    mx.eval(x := mx.ones(2**28 if on_gpu() else 2**25))
    limit = 2 * x.nbytes / pipelined(lambda: x + 1)
    return float(sum(a.nbytes for pair in pairs for a in pair) / pipelined(attend) / limit)


def token(model: Any, bits: int | None) -> float:
    options = {"prompt_cache": filled_cache(model), "kv_bits": bits, "quantized_kv_start": 0}
    steps = generate_step(tokens(model, 1), model, max_tokens=32, **options)
    return between([time.perf_counter() for _ in steps][8:])


def main() -> int:
    # Else the tokens would be timed without the fused kernels that are still compiling.
    os.environ.setdefault("NUVEC_JIT", "wait")
    model = built(MODELS["dense"])
    share, plain = share_of_limit(model), best_of_three(token, model, None)
    print(f"attention reads the cache at {share:.2f} of a copy's bandwidth", flush=True)
    met = [share >= SHARE_OF_LIMIT or not on_gpu()]
    for bits in (8, 4):
        found = best_of_three(token, model, bits)
        print(f"a token: {found:.2f} ms with {bits} bits, {plain:.2f} without", flush=True)
        met.append(found <= plain)
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
