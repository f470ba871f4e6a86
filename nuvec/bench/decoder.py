"""A Llama in MLX's API, for the workloads of `llama.py`."""

from collections.abc import Callable
from typing import Any

from nuvec.bench.llama import GROUP, Llama


class Decoder:
    """It has tied embeddings, and room for `capacity` positions of `batch` sequences."""

    def __init__(
        self,
        mx: Any,
        model: Llama,
        table: Any,
        layers: list[list[Any]],
        capacity: int,
        batch: int = 1,
    ) -> None:
        self.mx, self.model, self.table, self.layers = mx, model, table, layers
        self.batch, self.gain, self.head = batch, mx.ones(model.size, table.dtype), table
        self.linear: Callable[[Any, Any], Any] = lambda x, w: x @ w.T
        self.places = mx.arange(capacity)
        shape = (batch, model.key_heads, capacity, model.width)
        self.cache = [[mx.ones(shape, table.dtype) for _ in "kv"] for _ in layers]
        self.step = self._step

    def quantize(self) -> None:
        mx = self.mx
        self.linear = lambda x, w: mx.quantized_matmul(x, *w, group_size=GROUP, bits=4)
        self.head = mx.quantize(self.head, GROUP, 4)
        for layer in self.layers:
            layer[:] = [mx.quantize(w, GROUP, 4) for w in layer]
            mx.eval(layer, self.head)

    def compile(self) -> None:
        """From now on the position is an array, so that one trace serves every step."""
        compiled = self.mx.compile(self._step, inputs=self.cache, outputs=self.cache)
        self.step = lambda tokens, position: compiled(tokens, self.mx.array([position]))

    def _attend(self, q: Any, k: Any, v: Any, cache: list[Any], start: Any) -> Any:
        mx, scale = self.mx, self.model.width**-0.5
        if isinstance(start, int):
            (keys, values), end = cache, start + q.shape[2]
            keys[:, :, start:end], values[:, :, start:end] = k, v
            return mx.fast.scaled_dot_product_attention(
                q, keys[:, :, :end], values[:, :, :end], scale=scale, mask="causal"
            )
        cache[:] = [mx.slice_update(*pair, start, [2]) for pair in zip(cache, (k, v), strict=True)]
        seen = self.places <= start
        return mx.fast.scaled_dot_product_attention(q, *cache, scale=scale, mask=seen)

    def logits(self, tokens: Any, start: Any) -> Any:
        """Those of each sequence's last position."""
        mx, linear, width = self.mx, self.linear, self.model.width
        x, shape = self.table[tokens], tokens.shape
        for (wq, wk, wv, wo, gate, up, down), cache in zip(self.layers, self.cache, strict=True):
            h = mx.fast.rms_norm(x, self.gain, 1e-5)
            q, k, v = [
                linear(h, w).reshape(*shape, -1, width).transpose(0, 2, 1, 3) for w in (wq, wk, wv)
            ]
            q, k = [
                mx.fast.rope(a, width, traditional=False, base=1e4, scale=1.0, offset=start)
                for a in (q, k)
            ]
            out = self._attend(q, k, v, cache, start)
            x = x + linear(out.transpose(0, 2, 1, 3).reshape(*shape, -1), wo)
            h = mx.fast.rms_norm(x, self.gain, 1e-5)
            opened = linear(h, gate)
            x = x + linear(opened * mx.sigmoid(opened) * linear(h, up), down)
        return linear(mx.fast.rms_norm(x[:, -1:], self.gain, 1e-5), self.head)

    def _step(self, tokens: Any, position: Any) -> tuple[Any, Any]:
        logits = self.logits(tokens, position)
        return self.mx.argmax(logits, -1), logits

    def tokens(self, start: int, end: int) -> Any:
        counted = self.mx.arange(start, end) + self.mx.arange(self.batch)[:, None]
        return counted.astype(self.mx.uint32)

    def decode(self, start: int, count: int) -> None:
        """Greedy decoding, which reads each token while the next is computed."""
        tokens = self.tokens(start, start + 1)
        for position in range(start, start + count):
            previous, tokens = tokens, self.step(tokens, position)[0]
            self.mx.async_eval(tokens)
            previous.tolist()
        tokens.tolist()
