"""Greedy tokens of published models in float32, on whichever library `mlx` is."""

import mlx.core as mx
import mlx_lm

MODELS = {"SmolLM2": "HuggingFaceTB/SmolLM2-135M-Instruct", "GPT-2": "openai-community/gpt2"}
PROMPT, COUNT = "The capital of France is", 24


def load(name):
    model, tokenizer = mlx_lm.load(MODELS[name])
    model.set_dtype(mx.float32)
    return model, tokenizer


def tokens(name, loaded=None, prompt=PROMPT, **options):
    steps = mlx_lm.stream_generate(*(loaded or load(name)), prompt, max_tokens=COUNT, **options)
    return [step.token for step in steps]
