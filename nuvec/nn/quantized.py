"""Layers whose weights are packed by `quantize`, and the conversion of a model to them."""

from collections.abc import Callable
from typing import Any, Self

from nuvec import ops as m
from nuvec.base.trees import tree_map_with_path
from nuvec.frontend.array import array
from nuvec.nn.init import initial_scale, initial_weights
from nuvec.nn.module import Module
from nuvec.ops import random
from nuvec.ops.quantized import format_of


class Packed(Module):
    """A matrix as `weight`, `scales` and, in the affine mode, `biases`."""

    def __init__(self, group_size: int | None, bits: int | None, mode: str) -> None:
        super().__init__()
        found = format_of(group_size, bits, mode, type(self).__name__)
        self.group_size, self.bits, self.mode = found.group, found.bits, mode

    @property
    def _format(self) -> dict[str, Any]:
        return {"group_size": self.group_size, "bits": self.bits, "mode": self.mode}

    def _pack(self, matrix: array) -> None:
        self.weight, self.scales, *rest = m.quantize(matrix, **self._format)
        self.biases = rest[0] if rest else None

    def _times(self, x: array) -> array:
        words, scales, biases = self["weight"], self["scales"], self.get("biases")
        return m.quantized_matmul(
            x, words, scales, biases, True, self.group_size, self.bits, self.mode
        )

    def _described(self, *sizes: str) -> str:
        return ", ".join([*sizes, *(f"{name}={value}" for name, value in self._format.items())])


class QuantizedLinear(Packed):
    """`Linear` on packed weights. It starts frozen, and gradients pass through to its input.

    It maps (..., input_dims) to (..., output_dims). `group_size`, `bits` and `mode` are those of
    `mx.quantize`. `weight` is (output_dims, input_dims * bits / 32) in uint32, and `scales` and
    `biases` are (output_dims, input_dims / group_size).

    >>> layer = nn.QuantizedLinear.from_linear(nn.Linear(128, 10), group_size=64, bits=4)
    >>> layer.weight.shape, layer.scales.shape, layer(mx.ones((3, 128))).shape
    ((10, 16), (10, 2), (3, 10))
    """

    def __init__(
        self,
        input_dims: int,
        output_dims: int,
        bias: bool = True,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
    ) -> None:
        super().__init__(group_size, bits, mode)
        self._pack(initial_weights((output_dims, input_dims), input_dims, "Linear"))
        if bias:
            self.bias = m.zeros(output_dims)
        self.freeze()

    def _extra_repr(self) -> str:
        outputs, words = self.weight.shape
        sizes = f"input_dims={words * 32 // self.bits}, output_dims={outputs}"
        return self._described(sizes, f"bias={'bias' in self}")

    def __call__(self, x: array) -> array:
        y = self._times(x)
        return y + self["bias"] if "bias" in self else y

    @classmethod
    def from_linear(
        cls,
        linear_layer: Module,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
    ) -> Self:
        """The layer that approximates a `Linear`. The format is as for `mx.quantize`."""
        outputs, inputs = linear_layer.weight.shape
        layer = cls(inputs, outputs, False, group_size, bits, mode)
        layer._pack(linear_layer.weight)
        if "bias" in linear_layer:
            layer.bias = linear_layer.bias
        return layer


class QuantizedEmbedding(Packed):
    """`Embedding` on a packed table. It starts frozen.

    It maps integers of any shape (...) to (..., dims). Its rows are packed as those of
    `QuantizedLinear`.

    >>> nn.QuantizedEmbedding(100, 64)(mx.array([5, 7])).shape
    (2, 64)
    """

    def __init__(
        self,
        num_embeddings: int,
        dims: int,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
    ) -> None:
        super().__init__(group_size, bits, mode)
        self.num_embeddings, self.dims = num_embeddings, dims
        self._pack(random.normal((num_embeddings, dims), scale=initial_scale(dims, "Embedding")))
        self.freeze()

    def _extra_repr(self) -> str:
        return self._described(f"{self.num_embeddings}, {self.dims}")

    def __call__(self, x: array) -> array:
        rows = [self[name][x] for name in ("weight", "scales", "biases") if name in self]
        return m.dequantize(*rows, **self._format)

    def as_linear(self, x: array) -> array:
        """The scores of `x` against every vector, for an output layer tied to this table."""
        return self._times(x)

    @classmethod
    def from_embedding(
        cls,
        embedding_layer: Module,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
    ) -> Self:
        """The layer that approximates an `Embedding`."""
        count, dims = embedding_layer.weight.shape
        layer = cls(count, dims, group_size, bits, mode)
        layer._pack(embedding_layer.weight)
        return layer


class QQLinear(Packed):
    """A linear map that quantizes its input too. Its weight is packed only outside training.

    It maps (..., input_dims) to (..., output_dims) by `mx.qqmm`, and has no bias. The mode is
    "nvfp4" or "mxfp8".

    >>> layer = nn.QQLinear(64, 10)
    >>> layer.weight.shape, layer.eval().weight.shape
    ((10, 64), (10, 8))
    """

    def __init__(
        self,
        input_dims: int,
        output_dims: int,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "nvfp4",
    ) -> None:
        if mode not in ("nvfp4", "mxfp8"):
            raise ValueError(f'[QQLinear] The mode is "nvfp4" or "mxfp8", not {mode!r}.')
        super().__init__(group_size, bits, mode)
        self.weight = initial_weights((output_dims, input_dims), input_dims, "Linear")

    def _extra_repr(self) -> str:
        outputs, width = self.weight.shape
        inputs = width * 32 // self.bits if "scales" in self else width
        return self._described(f"input_dims={inputs}, output_dims={outputs}")

    def quantize(self) -> None:
        """Pack the weight."""
        if "scales" not in self:
            self._pack(self.weight)

    def dequantize(self) -> None:
        """Unpack the weight."""
        if "scales" in self:
            self.weight = m.dequantize(self.weight, self.pop("scales"), **self._format)

    def _set_training_mode(self, mode: bool) -> None:
        super()._set_training_mode(mode)
        (self.dequantize if mode else self.quantize)()

    def __call__(self, x: array) -> array:
        return m.qqmm(x, self["weight"], self.get("scales"), **self._format)

    @classmethod
    def from_linear(
        cls,
        linear_layer: Module,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "nvfp4",
    ) -> Self:
        """The layer that approximates a `Linear` without a bias."""
        if "bias" in linear_layer:
            raise NotImplementedError("[QQLinear] It cannot take the place of a layer with a bias.")
        outputs, inputs = linear_layer.weight.shape
        layer = cls(inputs, outputs, group_size, bits, mode)
        layer.weight = linear_layer.weight
        return layer.train(linear_layer.training)


def quantize(
    model: Module,
    group_size: int | None = None,
    bits: int | None = None,
    *,
    mode: str = "affine",
    quantize_input: bool = False,
    class_predicate: Callable[[str, Module], bool | dict[str, Any]] | None = None,
) -> None:
    """Replace each leaf module that has `to_quantized` by what that gives.

    `class_predicate(path, module)` chooses instead, and may give a dict of arguments for it.

    `Linear` and `Embedding` have it, if `group_size` divides their width. `group_size`, `bits` and
    `mode` are those of `mx.quantize`. With `quantize_input`, a `Linear` becomes a `QQLinear`. To
    load weights that were saved after this, quantize the new model in the same way first.

    >>> model = nn.Sequential(nn.Linear(64, 10), nn.Linear(10, 2))
    >>> nn.quantize(model, bits=8, class_predicate=lambda path, layer: path == "layers.0")
    >>> [type(layer).__name__ for layer in model.layers]
    ['QuantizedLinear', 'Linear']
    """
    common = {"group_size": group_size, "bits": bits, "mode": mode}
    common |= {"quantize_input": True} if quantize_input else {}

    def replaced(path: str, module: Module) -> Any:
        able = hasattr(module, "to_quantized")
        chosen = class_predicate(path, module) if class_predicate else able
        if chosen and not able:
            raise ValueError(
                f"[quantize] The {type(module).__name__} at {path!r} has no such form."
            )
        if not chosen:
            return module
        return module.to_quantized(**(chosen if isinstance(chosen, dict) else common))

    model.update_modules(
        tree_map_with_path(replaced, model.leaf_modules(), is_leaf=Module.is_module)
    )
