"""Linear maps, embeddings and containers."""

import math
from collections.abc import Callable
from typing import Any

from nuvec.frontend.array import array
from nuvec.nn.module import Module
from nuvec.ops import fast, random


def _scale(dims: int, layer: str) -> float:
    """The size of a layer's initial weights."""
    if dims <= 0:
        raise ValueError(f"[{layer}] The number of dimensions, {dims}, is not positive.")
    return math.sqrt(1 / dims)


class Identity(Module):
    """Returns its input. It accepts and ignores any arguments."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def __call__(self, x: array) -> array:
        return x


class Linear(Module):
    """x @ weight.T + bias. Both start uniform within ±1 / sqrt(input_dims)."""

    def __init__(self, input_dims: int, output_dims: int, bias: bool = True) -> None:
        super().__init__()
        bound = _scale(input_dims, "Linear")
        self.weight = random.uniform(-bound, bound, (output_dims, input_dims))
        if bias:
            self.bias = random.uniform(-bound, bound, (output_dims,))

    def _extra_repr(self) -> str:
        outputs, inputs = self.weight.shape
        return f"input_dims={inputs}, output_dims={outputs}, bias={'bias' in self}"

    def __call__(self, x: array) -> array:
        y: array = x @ self["weight"].T
        return y + self["bias"] if "bias" in self else y


class Embedding(Module):
    """A table of vectors, looked up by integer."""

    def __init__(self, num_embeddings: int, dims: int) -> None:
        super().__init__()
        self.weight = random.normal((num_embeddings, dims), scale=_scale(dims, "Embedding"))

    def _extra_repr(self) -> str:
        return ", ".join(map(str, self.weight.shape))

    def __call__(self, x: array) -> array:
        return self.weight[x]

    def as_linear(self, x: array) -> array:
        """The scores of `x` against every vector, for an output layer tied to this table."""
        return x @ self.weight.T


class RoPE(Module):
    """Rotary position embedding; see `fast.rope`."""

    def __init__(
        self, dims: int, traditional: bool = False, base: float = 10000, scale: float = 1.0
    ) -> None:
        super().__init__()
        self.dims, self.traditional, self.base, self.scale = dims, traditional, base, scale

    def _extra_repr(self) -> str:
        return f"{self.dims}, traditional={self.traditional}"

    def __call__(self, x: array, offset: int | array = 0) -> array:
        return fast.rope(
            x,
            self.dims,
            traditional=self.traditional,
            base=self.base,
            scale=self.scale,
            offset=offset,
        )


class Dropout(Module):
    """In training, zeroes each element with probability `p` and scales the rest by 1 / (1 - p)."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        if not 0 <= p < 1:
            raise ValueError(f"[Dropout] The probability {p} is not in [0, 1).")
        self._keep = 1 - p

    def _extra_repr(self) -> str:
        return f"p={1 - self._keep:g}"

    def __call__(self, x: array) -> array:
        if self._keep == 1 or not self.training:
            return x
        return random.bernoulli(self._keep, x.shape) * x * (1 / self._keep)


class Sequential(Module):
    """Calls its `layers` in turn, each on the result of the one before."""

    def __init__(self, *modules: Callable[[Any], Any]) -> None:
        super().__init__()
        self.layers = list(modules)

    def __call__(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x
