"""Decoding at 4 bits against bfloat16, with mlx-lm's Llama and random weights.

    python -m nuvec.as_mlx bench/quantized.py

On a GPU the model has the shape of Llama-8B, and on the CPU that of SmolLM2-135M. 4 bits must be at
least 1.5 times as fast.
"""

import itertools
import statistics
import sys
import time
from typing import Any

import mlx.core as mx
from mlx import nn
from mlx_lm.generate import generate_step
from mlx_lm.models import llama

SIZES = (
    "num_hidden_layers hidden_size intermediate_size num_attention_heads num_key_value_heads "
    "vocab_size"
)
LARGE, SMALL = (32, 4096, 14336, 32, 8, 128256), (30, 576, 1536, 9, 3, 49152)


def built(bits: int | None) -> Any:
    gpu = mx.default_device() == mx.gpu
    sizes = dict(zip(SIZES.split(), LARGE if gpu else SMALL, strict=True))
    model = llama.Model(
        llama.ModelArgs("llama", **sizes, rms_norm_eps=1e-5, tie_word_embeddings=not gpu)
    )
    model.set_dtype(mx.bfloat16)
    if bits:
        nn.quantize(model, bits=bits)
    mx.eval(model.parameters())
    return model


def seconds_per_token(model: Any) -> float:
    stamps = [time.perf_counter() for _ in generate_step(mx.arange(128), model, max_tokens=64)]
    return statistics.median(b - a for a, b in itertools.pairwise(stamps))


def main() -> int:
    models = [built(None), built(4)]
    rounds = [list(map(seconds_per_token, models)) for _ in range(6)]
    plain, packed = map(statistics.median, zip(*rounds[1:], strict=True))
    print(
        f"bfloat16 {1e3 * plain:.2f} ms, 4 bits {1e3 * packed:.2f} ms, ratio {plain / packed:.2f}"
    )
    return int(plain < 1.5 * packed)


if __name__ == "__main__":
    sys.exit(main())
