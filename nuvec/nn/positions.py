"""Ways to tell attention where a token is."""

import math

from nuvec import ops as m
from nuvec.core.dtype import Dtype, float32
from nuvec.frontend.array import array
from nuvec.nn.module import Module
from nuvec.ops.rotary import rope


class RoPE(Module):
    """Rotary position embedding, with the arguments of `mx.fast.rope`. It has no parameters.

    It is called with queries or keys of (batch, ..., length, width), and the `offset` of their
    first position, such as the length of a KV cache.

    >>> nn.RoPE(2)(mx.array([[[1.0, 0.0]]]), offset=1).round(3)  # cos(1) and sin(1)
    array([[[0.54, 0.841]]], dtype=float32)
    """

    def __init__(
        self, dims: int, traditional: bool = False, base: float = 10000, scale: float = 1.0
    ) -> None:
        super().__init__()
        self.dims, self.traditional, self.base, self.scale = dims, traditional, base, scale

    def _extra_repr(self) -> str:
        return f"{self.dims}, traditional={self.traditional}"

    def __call__(self, x: array, offset: int | array = 0) -> array:
        return rope(
            x,
            self.dims,
            traditional=self.traditional,
            base=self.base,
            scale=self.scale,
            offset=offset,
        )


class SinusoidalPositionalEncoding(Module):
    """The sines and then the cosines of positions, at frequencies that fall geometrically.

    It maps positions of any shape (...) to (..., dims), and has no parameters. The frequencies go
    from `max_freq` to `min_freq`, in radians or with `full_turns` in turns. `scale` multiplies the
    result, and defaults to sqrt(2 / dims). `cos_first` exchanges the two halves.

    >>> nn.SinusoidalPositionalEncoding(4, scale=1.0)(mx.array([0]))
    array([[0, 0, 1, 1]], dtype=float32)
    """

    def __init__(
        self,
        dims: int,
        min_freq: float = 0.0001,
        max_freq: float = 1,
        scale: float | None = None,
        cos_first: bool = False,
        full_turns: bool = False,
    ) -> None:
        super().__init__()
        if dims < 2 or dims % 2:
            raise ValueError(
                f"[SinusoidalPositionalEncoding] dims={dims} is not even and positive."
            )
        exponents = m.linspace(math.log(max_freq), math.log(min_freq), dims // 2)
        self._sigmas = m.exp(exponents) * (2 * math.pi if full_turns else 1)
        self.scale, self.cos_first = math.sqrt(2 / dims) if scale is None else scale, cos_first

    def __call__(self, x: array) -> array:
        angles = x[..., None] * self._sigmas
        waves = [m.sin(angles), m.cos(angles)]
        return m.concatenate(waves[::-1] if self.cos_first else waves, -1) * self.scale


class ALiBi(Module):
    """Lowers attention scores in proportion to distance, with a slope for each head.

    It is called with scores of (batch, heads, queries, keys), the `offset` of the first query, and
    a `mask` to add as well. It has no parameters.

    >>> nn.ALiBi()(mx.zeros((1, 8, 1, 3)), offset=2)[0, 0]
    array([[-1, -0.5, 0]], dtype=float32)
    """

    @staticmethod
    def create_alibi_slope(num_heads: int, dtype: Dtype = float32) -> array:
        """The slopes, shaped (heads, 1, 1). Heads beyond a power of two lie between the others."""
        even = 1 << num_heads.bit_length() - 1
        steps = [*range(1, even + 1), *(i + 0.5 for i in range(num_heads - even))]
        return array([2 ** (-8 * step / even) for step in steps], dtype)[:, None, None]

    @staticmethod
    def create_alibi_matrix(
        q_sequence_length: int,
        k_sequence_length: int,
        num_heads: int,
        offset: int = 0,
        dtype: Dtype = float32,
    ) -> array:
        """What is added to the scores of the queries from `offset` to `q_sequence_length`."""
        distance = m.abs(m.arange(offset, q_sequence_length)[:, None] - m.arange(k_sequence_length))
        return (-distance * ALiBi.create_alibi_slope(num_heads, dtype))[None]

    def __call__(
        self, attention_scores: array, offset: int = 0, mask: array | None = None
    ) -> array:
        _, heads, queries, keys = attention_scores.shape
        bias = self.create_alibi_matrix(
            queries + offset, keys, heads, offset, attention_scores.dtype
        )
        return attention_scores + (bias if mask is None else bias + mask)
