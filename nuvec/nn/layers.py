"""Linear maps, embeddings and containers."""

from collections.abc import Callable
from typing import Any

from nuvec.frontend.array import array
from nuvec.nn.init import initial_scale, initial_weights
from nuvec.nn.module import Module
from nuvec.nn.quantized import QQLinear, QuantizedEmbedding, QuantizedLinear
from nuvec.ops import addmm, einsum, random
from nuvec.ops.polymorphic import remembered


class Identity(Module):
    """Returns its input. It accepts and ignores any arguments."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def __call__(self, x: array) -> array:
        return array(x) if isinstance(x, array) else x


@remembered
def _affine(x: array, weight: array, bias: array) -> array:
    return addmm(bias, x, weight.T)


class Linear(Module):
    """x @ weight.T + bias. Both start uniform within ±1 / sqrt(input_dims).

    It maps (..., input_dims) to (..., output_dims). `weight` is (output_dims, input_dims), and
    `bias` (output_dims,).

    >>> nn.Linear(3, 5)(mx.ones((2, 7, 3))).shape
    (2, 7, 5)
    """

    def __init__(self, input_dims: int, output_dims: int, bias: bool = True) -> None:
        super().__init__()
        self.weight = initial_weights((output_dims, input_dims), input_dims, "Linear")
        if bias:
            self.bias = initial_weights((output_dims,), input_dims, "Linear")

    def _extra_repr(self) -> str:
        outputs, inputs = self.weight.shape
        return f"input_dims={inputs}, output_dims={outputs}, bias={'bias' in self}"

    def __call__(self, x: array) -> array:
        weight: array = self["weight"]
        return _affine(x, weight, self["bias"]) if "bias" in self else x @ weight.T

    def to_quantized(
        self,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
        quantize_input: bool = False,
    ) -> Module:
        """A `QuantizedLinear` like this layer or, with `quantize_input`, a `QQLinear`."""
        kind = QQLinear if quantize_input else QuantizedLinear
        return kind.from_linear(self, group_size, bits, mode)


class Bilinear(Module):
    """x2 @ weight[i] @ x1 + bias[i] for each output i.

    It is called with `x1` of (..., input1_dims) and `x2` of (..., input2_dims). `weight` is
    (output_dims, input2_dims, input1_dims), and `bias` (output_dims,).

    >>> nn.Bilinear(3, 4, 5)(mx.ones((2, 3)), mx.ones((2, 4))).shape
    (2, 5)
    """

    def __init__(
        self, input1_dims: int, input2_dims: int, output_dims: int, bias: bool = True
    ) -> None:
        super().__init__()
        self.weight = initial_weights(
            (output_dims, input2_dims, input1_dims), input1_dims, "Bilinear"
        )
        if bias:
            self.bias = initial_weights((output_dims,), input1_dims, "Bilinear")

    def _extra_repr(self) -> str:
        outputs, second, first = self.weight.shape
        sizes = f"input1_dims={first}, input2_dims={second}, output_dims={outputs}"
        return f"{sizes}, bias={'bias' in self}"

    def __call__(self, x1: array, x2: array) -> array:
        y = einsum("...i,oji,...j->...o", x1, self.weight, x2)
        return y + self.bias if "bias" in self else y


class Embedding(Module):
    """A table of vectors, looked up by integer.

    It maps integers of any shape (...) to (..., dims). `weight` is (num_embeddings, dims), and
    starts normal with the variance 1 / dims.

    >>> nn.Embedding(100, 8)(mx.array([[5, 0, 99]])).shape
    (1, 3, 8)
    """

    def __init__(self, num_embeddings: int, dims: int) -> None:
        super().__init__()
        self.weight = random.normal((num_embeddings, dims), scale=initial_scale(dims, "Embedding"))

    def _extra_repr(self) -> str:
        return ", ".join(map(str, self.weight.shape))

    def __call__(self, x: array) -> array:
        return self.weight[x]

    def as_linear(self, x: array) -> array:
        """The scores of `x` against every vector, for an output layer tied to this table.

        >>> nn.Embedding(100, 8).as_linear(mx.ones((2, 8))).shape
        (2, 100)
        """
        return x @ self.weight.T

    def to_quantized(
        self,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
        quantize_input: bool = False,
    ) -> Module:
        """A `QuantizedEmbedding` like this table."""
        if quantize_input:
            raise ValueError("[Embedding] Its input is integers, which cannot be quantized.")
        return QuantizedEmbedding.from_embedding(self, group_size, bits, mode)


class Sequential(Module):
    """Calls its `layers` in turn, each on the result of the one before.

    A layer may be any function of one argument.

    >>> model = nn.Sequential(lambda x: x.flatten(1), nn.Linear(12, 5), nn.ReLU())
    >>> model(mx.ones((2, 3, 4))).shape
    (2, 5)
    """

    def __init__(self, *modules: Callable[[Any], Any]) -> None:
        super().__init__()
        if any(isinstance(module, (list, tuple)) for module in modules):
            raise TypeError("[Sequential] Each layer is an argument: write Sequential(*layers).")
        self.layers = list(modules)

    def __call__(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x if self.layers else Identity()(x)
