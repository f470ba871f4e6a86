"""A Llama-family language model, with the parameter names of its Hugging Face checkpoints."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from checkpoint import Settings, fill, read_weights

import nuvec as mx
from nuvec import nn


class Place(NamedTuple):
    """Where a token stands. These are arrays, so that one trace serves many tokens."""

    position: mx.array
    rows: mx.array  # its row for each head, in a cache that is seen as a table
    seen: mx.array  # of the leading positions

    @staticmethod
    def at(position: int, heads: int, capacity: int) -> "Place":
        # Each new length of the mask is traced, so that grows in steps.
        unit = max(256, 2 ** position.bit_length() // 8)
        seen = np.arange(min((position // unit + 1) * unit, capacity)) <= position
        rows = np.arange(heads) * capacity + position
        return Place(mx.array([position]), mx.array(rows, mx.int64), mx.array(seen))


class Cache(NamedTuple):
    """One layer's keys and values, in room that the prompt reserves and later tokens fill."""

    arrays: list[mx.array]
    capacity: int
    place: Place | None = None  # None for the prompt

    def attend(self, q: mx.array, *new: mx.array) -> mx.array:
        """Store the new keys and values, and attend to all so far."""
        scale = q.shape[3] ** -0.5
        if self.place is None:
            rest = [(0, 0), (0, 0), (0, self.capacity - q.shape[2]), (0, 0)]
            self.arrays[:] = [mx.pad(a, rest) for a in new]
            return mx.fast.scaled_dot_product_attention(q, *new, scale=scale, mask="causal")
        _, rows, seen = self.place
        for i, a in enumerate(new):
            table = self.arrays[i].flatten(0, 2).at[rows].set(a.flatten(0, 2))
            self.arrays[i] = table.reshape(self.arrays[i].shape)
        keys, values = (a[:, :, : len(seen)] for a in self.arrays)
        return mx.fast.scaled_dot_product_attention(q, keys, values, scale=scale, mask=seen)


def _periods(config: Settings, width: int) -> mx.array:
    """The number of positions in which each pair of features turns by one radian."""
    scaling = config.get("rope_parameters") or config.get("rope_scaling") or {}
    kind = scaling.get("rope_type", scaling.get("type", "default"))
    base = scaling.get("rope_theta", config.get("rope_theta", 10000.0))
    periods = [base ** (i / width) for i in range(0, width, 2)]
    try:
        if kind == "linear":
            periods = [period * scaling["factor"] for period in periods]
        elif kind == "llama3":
            # Slow pairs are slowed by the factor, fast ones are kept, and those between are
            # blended.
            low, high = scaling["low_freq_factor"], scaling["high_freq_factor"]
            turns = [
                scaling["original_max_position_embeddings"] / (2 * math.pi * p) for p in periods
            ]
            kept = [min(max((n - low) / (high - low), 0), 1) for n in turns]
            periods = [
                p / (k + (1 - k) / scaling["factor"]) for p, k in zip(periods, kept, strict=True)
            ]
        elif kind != "default":
            raise ValueError(f"{config.path}: this example has no rotary scaling called {kind!r}.")
    except KeyError as error:
        raise ValueError(f"{config.path}: its rotary scaling lacks {error}.") from None
    return mx.array(periods)


class Attention(nn.Module):
    def __init__(self, config: Settings) -> None:
        super().__init__()
        size, heads = config.size("hidden_size"), config.size("num_attention_heads")
        self.width = config.size("head_dim", size // heads)
        shared, bias = (
            config.size("num_key_value_heads", heads) * self.width,
            config.get("attention_bias", False),
        )
        self.q_proj = nn.Linear(size, heads * self.width, bias)
        self.k_proj = nn.Linear(size, shared, bias)
        self.v_proj = nn.Linear(size, shared, bias)
        self.o_proj = nn.Linear(heads * self.width, size, bias)
        self._periods = _periods(config, self.width)

    def __call__(self, x: mx.array, cache: Cache | None) -> mx.array:
        batch, length, _ = x.shape
        q, k, v = [
            project(x).reshape(batch, length, -1, self.width).transpose(0, 2, 1, 3)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        ]
        q, k = [
            mx.fast.rope(
                a,
                self.width,
                traditional=False,
                base=None,
                scale=1.0,
                offset=cache.place.position if cache and cache.place else 0,
                freqs=self._periods,
            )
            for a in (q, k)
        ]
        out = (cache or Cache([], length)).attend(q, k, v)
        return self.o_proj(out.transpose(0, 2, 1, 3).reshape(batch, length, -1))


class FeedForward(nn.Module):
    def __init__(self, config: Settings) -> None:
        super().__init__()
        size, inner, bias = (
            config.size("hidden_size"),
            config.size("intermediate_size"),
            config.get("mlp_bias", False),
        )
        self.gate_proj = nn.Linear(size, inner, bias)
        self.up_proj = nn.Linear(size, inner, bias)
        self.down_proj = nn.Linear(inner, size, bias)

    def __call__(self, x: mx.array) -> mx.array:
        return self.down_proj(nn.silu(self.gate_proj(x)) * self.up_proj(x))


def _norm(config: Settings) -> nn.RMSNorm:
    return nn.RMSNorm(config.size("hidden_size"), config.get("rms_norm_eps", 1e-6))


class Layer(nn.Module):
    def __init__(self, config: Settings) -> None:
        super().__init__()
        self.input_layernorm, self.self_attn = _norm(config), Attention(config)
        self.post_attention_layernorm, self.mlp = _norm(config), FeedForward(config)

    def __call__(self, x: mx.array, cache: Cache | None) -> mx.array:
        x = x + self.self_attn(self.input_layernorm(x), cache)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(nn.Module):
    def __init__(self, config: Settings) -> None:
        super().__init__()
        config.expect("model_type", "llama")
        config.expect("hidden_act", "silu")
        self.vocabulary, size = config.size("vocab_size"), config.size("hidden_size")
        self.embed_tokens = nn.Embedding(self.vocabulary, size)
        self.layers = [Layer(config) for _ in range(config.size("num_hidden_layers"))]
        self.norm = _norm(config)
        if not config.get("tie_word_embeddings", False):
            self.lm_head = nn.Linear(size, self.vocabulary, bias=False)

    def __call__(
        self, tokens: mx.array, cache: Sequence[Cache] | None = None, only_last: bool = False
    ) -> mx.array:
        """The logits that follow each of the tokens, which have shape (batch, length)."""
        x = self.embed_tokens(tokens)
        for number, layer in enumerate(self.layers):
            x = layer(x, cache[number] if cache else None)
        x = self.norm(x[:, -1:] if only_last else x)
        return self.lm_head(x) if "lm_head" in self else self.embed_tokens.as_linear(x)


def load(folder: Path, dtype: mx.Dtype | None = None, bits: int | None = None) -> Llama:
    """The model in a folder, in `dtype` or else as it was saved, and quantized to `bits`."""
    model = Llama(Settings(folder / "config.json"))
    weights = {
        name.removeprefix("model."): a
        for name, a in read_weights(folder).items()
        if not name.endswith(".inv_freq")
    }
    if "lm_head" not in model:
        weights.pop("lm_head.weight", None)
    fill(model, weights, dtype, folder, evaluate=not bits)
    if bits:
        nn.quantize(model, bits=bits)
        mx.eval(model.parameters())
    return model


def shard(model: Llama, group: mx.distributed.Group) -> None:
    """Keep this process's share of each layer's heads and inner features."""
    for layer in model.layers:
        if len(layer.self_attn.k_proj.weight) % (layer.self_attn.width * group.size()):
            raise ValueError(f"{group.size()} processes cannot share this model's key heads.")
        for part, last in ((layer.self_attn, "o_proj"), (layer.mlp, "down_proj")):
            for name, linear in part.children().items():
                way = "sharded-to-all" if name == last else "all-to-sharded"
                part[name] = nn.distributed.shard_linear(linear, way, group=group)
    mx.eval(model.parameters())


def sample(
    model: Llama, prompt: Sequence[int], count: int, temperature: float = 0.0
) -> Iterator[int]:
    """The next `count` tokens. Each step is queued while the device computes the one before."""
    if not prompt or max(prompt) >= model.vocabulary:
        raise ValueError(
            "The prompt must have at least one token, and all below the model's "
            f"{model.vocabulary}."
        )
    capacity, state = len(prompt) + count, [list[mx.array]() for _ in model.layers]

    def logits(tokens: mx.array, place: Place | None = None) -> mx.array:
        return model(tokens, [Cache(arrays, capacity, place) for arrays in state], only_last=True)

    def choose(scores: mx.array) -> mx.array:
        token = (
            mx.random.categorical(scores.astype(mx.float32) / temperature)
            if temperature
            else mx.argmax(scores, -1)
        )
        mx.async_eval(token, state)
        return token

    token, step = choose(logits(mx.array([prompt]))), mx.compile(logits, state, state)
    for position in range(len(prompt), capacity - 1):
        place = Place.at(position, state[0][0].shape[1], capacity)
        previous, token = token, choose(step(token, place))
        yield int(previous)
    if count:
        yield int(token)
