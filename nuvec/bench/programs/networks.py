"""The vision networks, as descriptions from which each library builds its own layers."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nuvec.bench.samples import noise

GROUPS = 32  # of a group norm


class Layer(NamedTuple):
    kind: str
    inputs: int = 0
    outputs: int = 0
    window: int = 1
    stride: int = 1
    groups: int = 1
    bias: bool = False
    gain: float = 1  # of its first weights


class Branches(NamedTuple):
    """Two networks over one input."""

    join: str  # "add" or "concatenate"
    left: Sequence[Any]
    right: Sequence[Any] = ()


Network = Sequence[Layer | Branches]


def layers(network: Network) -> Iterator[Layer]:
    for part in network:
        yield from [part] if isinstance(part, Layer) else layers([*part.left, *part.right])


def forward(network: Network, built: Sequence[Any], joins: Mapping[str, Any], x: Any) -> Any:
    """`built` has a library's callable for each of the `layers`."""

    def through(parts: Network, first: int, x: Any) -> tuple[int, Any]:
        for part in parts:
            if isinstance(part, Layer):
                first, x = first + 1, built[first](x)
            else:
                first, left = through(part.left, first, x)
                first, right = through(part.right, first, x)
                x = joins[part.join](left, right)
        return first, x

    return through(network, 0, x)[1]


def weights(network: Network) -> dict[str, np.ndarray]:
    """By "layers.number.name", in nuvec's layout."""
    found = {}
    for i, layer in enumerate(layers(network)):
        if layer.kind.endswith("norm"):
            found[f"layers.{i}.weight"] = layer.gain * (1 + noise(layer.inputs, seed=i) / 10)
            found[f"layers.{i}.bias"] = layer.gain * noise(layer.inputs, seed=i + 1) / 10
        elif layer.outputs:
            taps = (layer.window,) * 2 * (layer.kind == "conv")
            shape = (layer.outputs, *taps, layer.inputs // layer.groups)
            found[f"layers.{i}.weight"] = noise(*shape, seed=i) / math.sqrt(math.prod(shape[1:]))
            if layer.bias:
                found[f"layers.{i}.bias"] = noise(layer.outputs, seed=i + 1) / 10
    return found


def _normalized(
    inputs: int, outputs: int, window: int = 1, stride: int = 1, groups: int = 1, gain: float = 1
) -> list[Layer]:
    return [
        Layer("conv", inputs, outputs, window, stride, groups),
        Layer("batch norm", outputs, gain=gain),
    ]


def _head(channels: int, classes: int) -> list[Layer]:
    return [Layer("mean"), Layer("linear", channels, classes, bias=True)]


def multiple(channels: float, unit: int) -> int:
    return unit * max(1, round(channels / unit))


def resnet(width: int, classes: int) -> Network:
    """ResNet-50, at a width of 64."""
    channels, relu = (width := multiple(width, 8)), Layer("relu")
    network: list[Any] = [*_normalized(3, width, 7, 2), relu, Layer("max pool")]
    for stage, blocks in enumerate((3, 4, 6, 3)):
        for block in range(blocks):
            inner, stride = width << stage, 2 if stage and not block else 1
            path = [
                *_normalized(channels, inner),
                relu,
                *_normalized(inner, inner, 3, stride),
                relu,
            ]
            path += _normalized(inner, 4 * inner, gain=0.1)
            shortcut = [] if block else _normalized(channels, 4 * inner, 1, stride)
            network, channels = [*network, Branches("add", path, shortcut), relu], 4 * inner
    return network + _head(channels, classes)


def mobilenet(width: int, classes: int) -> Network:
    """MobileNetV2, at a width of 32."""
    channels, relu = multiple(width, 8), Layer("relu6")
    network: list[Any] = [*_normalized(3, channels, 3, 2), relu]
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for stage, (usual, blocks, stride) in enumerate(stages):
        for block in range(blocks):
            inner, outputs = channels * (6 if stage else 1), multiple(usual * width / 32, 8)
            path = [*_normalized(channels, inner), relu] if stage else []
            path += [*_normalized(inner, inner, 3, 1 if block else stride, inner), relu]
            path += _normalized(inner, outputs, gain=0.1 if block else 1)
            network, channels = network + ([Branches("add", path)] if block else path), outputs
    last = multiple(40 * width, 8)
    return [*network, *_normalized(channels, last), relu, *_head(last, classes)]


def unet(width: int) -> Network:
    """The convolutions of a diffusion U-Net, over three resolutions."""

    def conv(inputs: int, outputs: int, window: int = 3, stride: int = 1) -> Layer:
        return Layer("conv", inputs, outputs, window, stride, bias=True)

    def activated(inputs: int, outputs: int) -> list[Layer]:
        return [Layer("group norm", inputs), Layer("silu"), conv(inputs, outputs)]

    def block(inputs: int, outputs: int) -> Branches:
        shortcut = [conv(inputs, outputs, 1)] * (inputs != outputs)
        return Branches("add", activated(inputs, outputs) + activated(outputs, outputs), shortcut)

    def level(inputs: int, outputs: int, below: int) -> list[Any]:
        if not below:
            return [block(inputs, outputs), block(outputs, outputs)]
        inner = [conv(outputs, outputs, 3, 2), *level(outputs, 2 * outputs, below - 1)]
        skip = Branches("concatenate", [*inner, Layer("upsample")])
        return [block(inputs, outputs), skip, block(3 * outputs, outputs)]

    width = multiple(width, GROUPS)
    return [conv(4, width), *level(width, width, 2), *activated(width, 4)]


Makers = Mapping[str, Callable[[Layer], Any]]  # by a layer's kind
