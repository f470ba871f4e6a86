"""A BERT encoder whose outputs are averaged into one unit vector per sentence."""

import re
from pathlib import Path

from checkpoint import Settings, fill, read_weights

import nuvec as mx
from nuvec import nn

# From the checkpoints' parameter names to ours.
_RENAMED = {
    r"^bert\.": "",
    r"^embeddings\.LayerNorm": "norm",
    r"^embeddings\.(\w+)_embeddings": r"\1",
    r"^encoder\.layer": "layers",
    r"attention\.self\.": "",
    r"attention\.output\.dense": "mix",
    r"attention\.output\.LayerNorm": "attention_norm",
    r"intermediate\.dense": "expand",
    r"output\.dense": "shrink",
    r"output\.LayerNorm": "norm",
}


def _norm(config: Settings) -> nn.LayerNorm:
    return nn.LayerNorm(config.size("hidden_size"), config.get("layer_norm_eps", 1e-12))


class Layer(nn.Module):
    def __init__(self, config: Settings) -> None:
        super().__init__()
        size, inner = config.size("hidden_size"), config.size("intermediate_size")
        self.heads = config.size("num_attention_heads")
        self.query, self.key, self.value, self.mix = (nn.Linear(size, size) for _ in range(4))
        self.expand, self.shrink = nn.Linear(size, inner), nn.Linear(inner, size)
        self.attention_norm, self.norm = _norm(config), _norm(config)

    def __call__(self, x: mx.array, present: mx.array) -> mx.array:
        q, k, v = (
            mx.unflatten(f(x), 2, (self.heads, -1)).swapaxes(1, 2)
            for f in (self.query, self.key, self.value)
        )
        out = mx.fast.scaled_dot_product_attention(
            q, k, v, scale=q.shape[3] ** -0.5, mask=present[:, None, None]
        )
        x = self.attention_norm(x + self.mix(out.swapaxes(1, 2).flatten(2)))
        return self.norm(x + self.shrink(nn.gelu(self.expand(x))))


class Bert(nn.Module):
    def __init__(self, config: Settings) -> None:
        super().__init__()
        config.expect("model_type", "bert")
        config.expect("hidden_act", "gelu")
        config.expect("position_embedding_type", "absolute")
        self.word, self.position, self.token_type = (
            nn.Embedding(config.size(key), config.size("hidden_size"))
            for key in ("vocab_size", "max_position_embeddings", "type_vocab_size")
        )
        self.norm = _norm(config)
        self.layers = [Layer(config) for _ in range(config.size("num_hidden_layers"))]

    def __call__(self, tokens: mx.array, present: mx.array) -> mx.array:
        """`present` is false where a sentence is padded."""
        x = self.norm(
            self.word(tokens) + self.position.weight[: tokens.shape[1]] + self.token_type.weight[0]
        )
        for layer in self.layers:
            x = layer(x, present)
        total = mx.sum(x.astype(mx.float32) * present[..., None], 1)
        return total * mx.rsqrt(mx.sum(mx.square(total), 1, keepdims=True))


def load(folder: Path, dtype: mx.Dtype | None = None) -> Bert:
    model, weights = Bert(Settings(folder / "config.json")), {}
    for name, value in read_weights(folder).items():
        for pattern, replacement in _RENAMED.items():
            name = re.sub(pattern, replacement, name)
        if not name.startswith(("pooler.", "cls.", "embeddings.position_ids")):
            weights[name] = value
    fill(model, weights, dtype, folder)
    return model
