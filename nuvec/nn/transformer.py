"""Attention, and the encoder and decoder of "Attention Is All You Need"."""

from collections.abc import Callable
from typing import Any

from nuvec import ops as m
from nuvec.core.dtype import Dtype, bool_, float32
from nuvec.frontend.array import array
from nuvec.nn import utils
from nuvec.nn.activations import relu
from nuvec.nn.dropout import Dropout
from nuvec.nn.layers import Linear
from nuvec.nn.module import Module
from nuvec.nn.norms import LayerNorm
from nuvec.ops.attention import scaled_dot_product_attention

Activation = Callable[[array], array]
Mask = array | str | None


class MultiHeadAttention(Module):
    """Attention between projections of queries, keys and values.

    It is called with `queries` of (batch, length, dims), `keys` and `values` of (batch, keys,
    dims), and a `mask` as for `mx.fast.scaled_dot_product_attention`: None, "causal", or an array
    that broadcasts to (batch, num_heads, length, keys). It gives (batch, length, dims). Its layers
    are the `Linear`s `query_proj`, `key_proj`, `value_proj` and `out_proj`, whose weights are
    (dims, dims) by default. Its attention weights get no dropout.

    Args:
        query_input_dims: The width of the queries, if it is not `dims`.
        key_input_dims: The same for the keys.
        value_input_dims: The width of the values, if it is not that of the keys.
        value_dims: The width of the projected values, if it is not `dims`.
        value_output_dims: The width of the result, if it is not `dims`.

    >>> attention, x = nn.MultiHeadAttention(32, num_heads=4), mx.ones((2, 5, 32))
    >>> attention(x, x, x, mask="causal").shape
    (2, 5, 32)
    >>> real = mx.arange(5) < mx.array([[5], [3]])  # the second sequence is padded
    >>> attention(x, x, x, mask=real[:, None, None, :]).shape
    (2, 5, 32)
    """

    def __init__(
        self,
        dims: int,
        num_heads: int,
        query_input_dims: int | None = None,
        key_input_dims: int | None = None,
        value_input_dims: int | None = None,
        value_dims: int | None = None,
        value_output_dims: int | None = None,
        bias: bool = False,
    ) -> None:
        super().__init__()
        if dims % num_heads:
            raise ValueError(f"[MultiHeadAttention] {dims} does not divide into {num_heads} heads.")
        self.num_heads = num_heads
        self.query_proj = Linear(query_input_dims or dims, dims, bias)
        self.key_proj = Linear(key_input_dims or dims, dims, bias)
        self.value_proj = Linear(
            value_input_dims or key_input_dims or dims, value_dims or dims, bias
        )
        self.out_proj = Linear(value_dims or dims, value_output_dims or dims, bias)

    def __call__(self, queries: array, keys: array, values: array, mask: Mask = None) -> array:
        q, k, v = (
            m.unflatten(x, -1, (self.num_heads, -1)).swapaxes(1, 2)
            for x in (self.query_proj(queries), self.key_proj(keys), self.value_proj(values))
        )
        heads = scaled_dot_product_attention(q, k, v, scale=q.shape[-1] ** -0.5, mask=mask)
        return self.out_proj(m.flatten(heads.swapaxes(1, 2), -2))

    @staticmethod
    def create_additive_causal_mask(N: int, dtype: Dtype = float32) -> array:
        """An (N, N) mask: zeros where a query sees a key, and the dtype's minimum elsewhere."""
        return (~m.tri(N, N, 0, bool_)).astype(dtype) * m.finfo(dtype).min


class _Layer(Module):
    """Numbered residual branches, of which the last is an MLP."""

    def __init__(
        self,
        dims: int,
        num_heads: int,
        mlp_dims: int | None = None,
        dropout: float = 0.0,
        activation: Activation = relu,
        norm_first: bool = True,
    ) -> None:
        super().__init__()
        if not callable(activation):
            raise TypeError(
                f"[{type(self).__name__}] The activation is a function such as nn.gelu, not "
                f"{activation!r}."
            )
        for name in self._ATTENTIONS:
            self[name] = MultiHeadAttention(dims, num_heads)
        numbers = range(1, len(self._ATTENTIONS) + 2)
        for i in numbers:
            self[f"ln{i}"] = LayerNorm(dims)
        self.linear1 = Linear(dims, mlp_dims or 4 * dims)
        self.linear2 = Linear(mlp_dims or 4 * dims, dims)
        for i in numbers:
            self[f"dropout{i}"] = Dropout(dropout)
        self.activation, self.norm_first = activation, norm_first

    def _residual(self, i: int, x: array, branch: Activation) -> array:
        norm = self[f"ln{i}"]
        return x + branch(norm(x)) if self.norm_first else norm(x + branch(x))

    def _mlp(self, i: int, x: array) -> array:
        dropout = self[f"dropout{i}"]
        return self._residual(
            i, x, lambda y: self.linear2(dropout(self.activation(self.linear1(y))))
        )


class TransformerEncoderLayer(_Layer):
    """Self-attention and an MLP, each with a residual and a norm before or after it.

    It is called with `x` of (batch, length, dims) and an optional `mask` as for
    `MultiHeadAttention`, and gives the shape of `x`. Its layers are `attention`, which has no
    biases, `linear1` from `dims` to `mlp_dims`, `linear2` back, and the norms `ln1` and `ln2`.

    Args:
        mlp_dims: The width inside the MLP; by default 4 * dims.
        dropout: The share that training drops of attention's result, and of the activation's.
        activation: A function such as `nn.gelu`.
        norm_first: Whether a norm comes before each branch, or else after its residual sum.

    >>> nn.TransformerEncoderLayer(32, num_heads=4)(mx.ones((2, 5, 32))).shape
    (2, 5, 32)
    """

    _ATTENTIONS = ("attention",)

    def __call__(self, x: array, mask: Mask = None) -> array:
        x = self._residual(1, x, lambda y: self.dropout1(self.attention(y, y, y, mask)))
        return self._mlp(2, x)


class TransformerDecoderLayer(_Layer):
    """An encoder's layer, with attention to `memory` before its MLP.

    It is called with `x` of (batch, length, dims), `memory` of (batch, keys, dims), and optional
    masks `x_mask` and `memory_mask`. Its attentions are `self_attention` and `cross_attention`. The
    arguments are as for `TransformerEncoderLayer`.

    >>> x, memory = mx.ones((2, 5, 32)), mx.ones((2, 9, 32))
    >>> nn.TransformerDecoderLayer(32, num_heads=4)(x, memory, "causal", None).shape
    (2, 5, 32)
    """

    _ATTENTIONS = ("self_attention", "cross_attention")

    def __call__(
        self, x: array, memory: array, x_mask: Mask = None, memory_mask: Mask = None
    ) -> array:
        x = self._residual(1, x, lambda y: self.dropout1(self.self_attention(y, y, y, x_mask)))
        x = self._residual(
            2, x, lambda y: self.dropout2(self.cross_attention(y, memory, memory, memory_mask))
        )
        return self._mlp(3, x)


class _Stack(Module):
    def __init__(
        self,
        num_layers: int,
        dims: int,
        num_heads: int,
        mlp_dims: int | None = None,
        dropout: float = 0.0,
        activation: Activation = relu,
        norm_first: bool = True,
        checkpoint: bool = False,
    ) -> None:
        super().__init__()
        settings = dims, num_heads, mlp_dims, dropout, activation, norm_first
        self.layers = [self._LAYER(*settings) for _ in range(num_layers)]
        self.ln, self.checkpoint = LayerNorm(dims), checkpoint

    def _through(self, x: array, *others: Any) -> array:
        for layer in self.layers:
            x = (utils.checkpoint(layer) if self.checkpoint else layer)(x, *others)
        return self.ln(x)


class TransformerEncoder(_Stack):
    """A list of encoder `layers`, and a last norm `ln`.

    It has the arguments of a `TransformerEncoderLayer`, and is called as one is. With a causal mask
    it is the body of a GPT. With `checkpoint`, a gradient keeps only each layer's input.

    >>> nn.TransformerEncoder(2, dims=32, num_heads=4)(mx.ones((2, 5, 32)), "causal").shape
    (2, 5, 32)
    """

    _LAYER = TransformerEncoderLayer

    def __call__(self, x: array, mask: Mask = None) -> array:
        return self._through(x, mask)


class TransformerDecoder(_Stack):
    """A list of decoder `layers`, and a last norm `ln`.

    It has the arguments of a `TransformerDecoderLayer`, and is called as one is. With `checkpoint`,
    a gradient keeps only each layer's inputs.

    >>> x, memory = mx.ones((2, 5, 32)), mx.ones((2, 9, 32))
    >>> nn.TransformerDecoder(2, dims=32, num_heads=4)(x, memory, "causal", None).shape
    (2, 5, 32)
    """

    _LAYER = TransformerDecoderLayer

    def __call__(
        self, x: array, memory: array, x_mask: Mask = None, memory_mask: Mask = None
    ) -> array:
        return self._through(x, memory, x_mask, memory_mask)


class Transformer(Module):
    """An encoder of `src`, and a decoder of `tgt` that attends to it.

    It is called with `src` and `tgt`, both (batch, their length, dims), and optional masks
    `src_mask`, `tgt_mask` and `memory_mask`, and gives the shape of `tgt`. It has no embeddings.
    `custom_encoder` and `custom_decoder` take the place of the `TransformerEncoder` and the
    `TransformerDecoder`, which get the other arguments.

    >>> model = nn.Transformer(32, 4, num_encoder_layers=1, num_decoder_layers=1)
    >>> model(mx.ones((2, 9, 32)), mx.ones((2, 5, 32)), None, "causal", None).shape
    (2, 5, 32)
    """

    def __init__(
        self,
        dims: int = 512,
        num_heads: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        mlp_dims: int | None = None,
        dropout: float = 0.0,
        activation: Activation = relu,
        custom_encoder: Any = None,
        custom_decoder: Any = None,
        norm_first: bool = True,
        checkpoint: bool = False,
    ) -> None:
        super().__init__()
        settings = dims, num_heads, mlp_dims, dropout, activation, norm_first, checkpoint
        self.encoder, self.decoder = custom_encoder, custom_decoder
        if custom_encoder is None:
            self.encoder = TransformerEncoder(num_encoder_layers, *settings)
        if custom_decoder is None:
            self.decoder = TransformerDecoder(num_decoder_layers, *settings)

    def __call__(
        self,
        src: array,
        tgt: array,
        src_mask: Mask = None,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
    ) -> array:
        result: array = self.decoder(tgt, self.encoder(src, src_mask), tgt_mask, memory_mask)
        return result
