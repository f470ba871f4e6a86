"""Low-rank adapters (LoRA) on the attention of a Llama."""

from pathlib import Path

from llama import Llama

import nuvec as mx
from nuvec import nn
from nuvec.utils import tree_flatten

FILE = "adapter.safetensors"
ADAPTED = ("q_proj", "v_proj", "o_proj")


class Adapted(nn.Module):
    """A frozen layer plus a product of two thin float32 matrices, which starts at zero."""

    def __init__(self, base: nn.Module, rank: int) -> None:
        super().__init__()
        outputs, inputs = base.weight.shape
        inputs = inputs * 32 // base.bits if isinstance(base, nn.QuantizedLinear) else inputs
        self.base = base
        self.down = mx.random.normal((inputs, rank), scale=inputs**-0.5)
        self.up = mx.zeros((rank, outputs))

    def __call__(self, x: mx.array) -> mx.array:
        y: mx.array = self.base(x)
        return y + (x @ self.down @ self.up).astype(y.dtype)


def attach(model: Llama, rank: int) -> None:
    """Freeze the model, and give it adapters to train."""
    model.freeze()
    for layer in model.layers:
        for name in ADAPTED:
            layer.self_attn[name] = Adapted(layer.self_attn[name], rank)


def save(model: Llama, folder: Path) -> None:
    mx.save_safetensors(folder / FILE, dict(tree_flatten(model.trainable_parameters())))


def load(model: Llama, folder: Path) -> None:
    saved = mx.load(folder / FILE)
    first = saved.get("layers.0.self_attn.q_proj.up")
    if first is None or first.ndim != 2:
        raise ValueError(f"{folder / FILE} holds no adapters.")
    attach(model, len(first))
    trained = dict(tree_flatten(model.trainable_parameters()))
    model.load_weights(
        {k: a for k, a in tree_flatten(model.parameters()) if k not in trained} | saved
    )
