"""Dense, routed and hybrid language models through mlx-lm's own classes, with random weights.

    python -m nuvec.as_mlx bench/language_models.py [MODEL ...]

On a GPU the times are held to an H100's targets, scaled by this card's bandwidth or matmul rate. On
the CPU, small models with experts are held to dense ones with as many active weights. Without
`nuvec.as_mlx` it measures MLX.
"""

import argparse
import gc
import importlib
import itertools
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import mlx.core as mx
from mlx import nn, optimizers
from mlx_lm.generate import generate_step
from mlx_lm.models.cache import make_prompt_cache
from mlx_lm.sample_utils import make_sampler
from mlx_lm.tuner.trainer import default_loss
from mlx_lm.tuner.utils import linear_to_lora_layers

Settings = dict[str, Any]

# fmt: off
DENSE: Settings = {
    "model_type": "qwen3", "num_hidden_layers": 36, "hidden_size": 4096, "intermediate_size": 12288,
    "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "vocab_size": 151_936,
    "rms_norm_eps": 1e-6, "rope_theta": 1e6, "max_position_embeddings": 40_960,
    "tie_word_embeddings": False,
}
EXPERTS = DENSE | {
    "model_type": "qwen3_moe", "num_hidden_layers": 24, "hidden_size": 2048,
    "num_key_value_heads": 4, "num_experts": 128, "num_experts_per_tok": 8,
    "moe_intermediate_size": 768, "decoder_sparse_step": 1, "mlp_only_layers": [],
    "norm_topk_prob": True,
}
HYBRID = EXPERTS | {
    "model_type": "qwen3_next", "num_hidden_layers": 12, "num_attention_heads": 16,
    "num_key_value_heads": 2, "head_dim": 256, "partial_rotary_factor": 0.25,
    "num_experts_per_tok": 10, "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512,
    "linear_num_key_heads": 16, "linear_num_value_heads": 32, "linear_key_head_dim": 128,
    "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4,
}
SMALL = {
    "num_hidden_layers": 4, "hidden_size": 512, "num_attention_heads": 8, "num_key_value_heads": 2,
    "head_dim": 64, "vocab_size": 8192, "num_experts": 32, "num_experts_per_tok": 4,
    "moe_intermediate_size": 384, "intermediate_size": 4 * 384, "linear_num_key_heads": 4,
    "linear_num_value_heads": 8,
}
# fmt: on


class Model(NamedTuple):
    settings: Settings
    bits: int | None
    targets: tuple[float, ...]  # ms on an H100, in the order of WORK
    dense: str | None = None  # on the CPU, the model that it is held to


MODELS = {
    "dense": Model(DENSE, None, (52, 5.7, 6.5, 36)),
    "dense-4bit": Model(DENSE, 4, (56, 2.6, 3.8, 42)),
    "experts": Model(EXPERTS, None, (45, 3.5, 12, 45), "dense"),
    "experts-4bit": Model(EXPERTS, 4, (50, 3.5, 8, 55), "dense-4bit"),
    "hybrid": Model(HYBRID, 4, (40, 3.5, 6)),
}
OVER_DENSE, SAMPLING_MS = 1.3, 0.15
# An H100's ms to copy 2^28 floats, and for a bfloat16 matmul of 8,192³.
H100_COPY, H100_MATMUL = 0.728, 1.63


def on_gpu() -> bool:
    return bool(mx.default_device() == mx.gpu)


def built(model: Model) -> Any:
    settings = model.settings if on_gpu() else model.settings | SMALL
    module = importlib.import_module(f"mlx_lm.models.{settings['model_type']}")
    made = module.Model(module.ModelArgs.from_dict(settings))
    made.set_dtype(mx.bfloat16)
    if model.bits:
        nn.quantize(made, 64, model.bits)
    for part in (*made.layers, made):
        mx.eval(part.parameters())
    made.eval()
    return made


def milliseconds(work: Callable[[], object], count: int = 5) -> float:
    """The median, after two runs that are not counted."""
    stamps = []
    for _ in range(count + 2):
        mx.eval(work())
        stamps.append(time.perf_counter())
    return between(stamps[1:])


def best_of_three(measure: Callable[..., float], *args: Any) -> float:
    """Much of the work is the host's, whose speed may change for seconds at a time."""
    return min(measure(*args) for _ in range(3))


def between(stamps: list[float]) -> float:
    return 1e3 * statistics.median(b - a for a, b in itertools.pairwise(stamps))


def tokens(model: Any, *shape: int) -> Any:
    return mx.random.randint(0, model.args.vocab_size, shape, key=mx.random.key(0))


def prompt(model: Any) -> float:
    given = tokens(model, 1, 2048 if on_gpu() else 512)
    return milliseconds(lambda: model(given, cache=make_prompt_cache(model)))


def token(model: Any, **options: Any) -> float:
    steps = generate_step(tokens(model, 256), model, max_tokens=48, **options)
    return between([time.perf_counter() for _ in steps][8:])


def sampling(model: Any) -> float:
    """What top-p and top-k add to a token. The two take turns, and each counts its best run."""
    sampler = make_sampler(0.7, top_p=0.9, top_k=50)
    rounds = [(token(model, sampler=sampler), token(model)) for _ in range(8)]
    sampled, greedy = map(min, zip(*rounds, strict=True))
    return float(sampled - greedy)


def batch(model: Any) -> float:
    """Greedy, and each step is awaited while the next is computed."""
    cache, latest, stamps = make_prompt_cache(model), tokens(model, 32, 16), []
    for _ in range(24):
        previous, latest = latest, model(latest, cache=cache)[:, -1:].argmax(-1)
        mx.async_eval(latest)
        mx.eval(previous)
        stamps.append(time.perf_counter())
    mx.eval(latest)
    return between(stamps[6:])


def lora(model: Any) -> float:
    """It leaves the adapters in the model."""
    keys = ["self_attn.q_proj", "self_attn.v_proj"]
    model.freeze()
    linear_to_lora_layers(model, 4, {"rank": 8, "scale": 20.0, "dropout": 0.0, "keys": keys})
    optimizer, given = optimizers.Adam(1e-5), (tokens(model, 2, 513), mx.array([[0, 513]] * 2))
    model.train()

    def step() -> object:
        optimizer.update(model, nn.value_and_grad(model, default_loss)(model, *given)[1])
        return model.trainable_parameters(), optimizer.state

    return best_of_three(milliseconds, step)


WORK = (prompt, token, batch, lora)


def slowness() -> dict[Callable[..., float], float]:
    """This card's time over an H100's, for what limits each kind of work."""
    mx.eval(x := mx.ones(2**28), a := mx.random.normal((8192, 8192), mx.bfloat16))
    copy = milliseconds(lambda: x + 1) / H100_COPY
    matmul = milliseconds(lambda: a @ a) / H100_MATMUL
    return {prompt: matmul, token: copy, batch: copy, lora: matmul}


def report(name: str, work: str, found: float, limit: float | None) -> bool:
    met = limit is None or found <= limit
    target = "" if limit is None else f"{limit:10.2f}"
    print(f"{name:14}{work:10}{found:10.2f}{target}{'' if met else '  MISSED'}", flush=True)
    return met


def against_an_h100(names: list[str]) -> list[bool]:
    factors, met = slowness(), []
    for name in names:
        model = built(MODELS[name])
        for work, target in zip(WORK, MODELS[name].targets, strict=False):
            found = work(model) if work is lora else best_of_three(work, model)
            met.append(report(name, work.__name__, found, target * factors[work]))
            if work is token and name == "dense-4bit":
                met.append(report(name, "sampling", sampling(model), SAMPLING_MS))
        del model
        gc.collect()
    return met


def against_dense_models(names: list[str]) -> list[bool]:
    """The models take turns, so that a change in the machine's load reaches all."""
    needed = {*names, *(MODELS[name].dense for name in names)}
    models, met = {name: built(model) for name, model in MODELS.items() if name in needed}, []
    for work in (prompt, token):
        rounds = [{name: work(model) for name, model in models.items()} for _ in range(3)]
        found = {name: statistics.median(times[name] for times in rounds) for name in models}
        for name in models:
            dense = MODELS[name].dense
            limit = OVER_DENSE * found[dense] if dense else None
            met.append(report(name, work.__name__, found[name], limit))
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=f"any of {', '.join(MODELS)}")
    names = parser.parse_args().names or list(MODELS)
    if unknown := set(names) - set(MODELS):
        parser.error(f"{', '.join(sorted(unknown))} is not one of: {', '.join(MODELS)}")
    # Else the first steps would be timed without the fused kernels that are still compiling.
    os.environ.setdefault("NUVEC_JIT", "wait")
    print(f"{'model':14}{'work':10}{'ms':>10}{'at most':>10}")
    return int(not all((against_an_h100 if on_gpu() else against_dense_models)(names)))


if __name__ == "__main__":
    sys.exit(main())
