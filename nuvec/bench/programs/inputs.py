"""From a program's sizes to its inputs, and the settings that both libraries share.

Inputs are NumPy arrays, dicts of them by a parameter's name, numbers, or a network's layers.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from nuvec.bench.programs import networks
from nuvec.bench.samples import noise

Weights = dict[str, np.ndarray]

STENCIL_STEPS, DIFFUSION = 20, 0.2
SOFTENING = 0.1  # added to each squared distance
DURATION = 2.0  # of the ODE's solution
LEAP = 1.0  # the leapfrog's step times the root of the rows, by which the posterior narrows


CHOSEN = 8  # experts for each token
PATCH = 16  # the side of a ViT's patch
# Of an encoder's state. A key's bias has no gradient but rounding, which Adam would magnify.
CHECKED_MOMENTS = ("block0.attention.value_proj.weight.m", "block0.ln1.weight.m", "head.weight.m")
RATE, MAX_NORM = 1e-3, 1.0
# In float16 the usual epsilon is zero, and a mean's gradients underflow. Adam ignores the scale.
HALF_EPSILON, HALF_LOSS_SCALE = 1e-4, 256


def _linear(name: str, inputs: int, outputs: int, seed: int) -> Weights:
    weight = noise(outputs, inputs, seed=seed) / math.sqrt(inputs)
    return {f"{name}.weight": weight, f"{name}.bias": noise(outputs, seed=seed + 1) / 10}


def _affine(size: int) -> Weights:
    return {"weight": 1 + noise(size, seed=1) / 10, "bias": noise(size, seed=2) / 10}


def norm_softmax(rows: int, columns: int) -> tuple[Any, ...]:
    return noise(rows, columns), *_affine(columns).values()


def batch_norm(batch: int, height: int, width: int, channels: int) -> tuple[Any, ...]:
    """The layer's weights, its input, and the cotangent of its output."""
    shape = (batch, height, width, channels)
    return _affine(channels), noise(*shape), noise(*shape, seed=3)


def group_norm(batch: int, height: int, width: int, groups: int, members: int) -> tuple[Any, ...]:
    return groups, *batch_norm(batch, height, width, groups * members)


def stencil(rows: int, columns: int) -> tuple[Any, ...]:
    return (noise(rows, columns),)


def forces(bodies: int) -> tuple[Any, ...]:
    return noise(bodies, 3), np.random.default_rng(1).uniform(0.5, 1.5, bodies).astype(np.float32)


def graph_network(nodes: int, edges: int, width: int, classes: int) -> tuple[Any, ...]:
    """Weights, features, labels, the edges' ends in no order, and each edge's share of a mean."""
    random = np.random.default_rng(0)
    sources, targets = random.integers(0, nodes, (2, edges), np.int32)
    shares = (1 / np.bincount(targets)[targets]).astype(np.float32)
    weights = _linear("first", width, width, 1) | _linear("second", width, width, 3)
    weights |= _linear("head", width, classes, 5)
    labels = random.integers(0, classes, nodes, np.int32)
    return weights, noise(nodes, width), labels, sources, targets, shares


def embedding(rows: int, width: int, batch: int, fields: int, hidden: int) -> tuple[Any, ...]:
    """Weights, ids, and whether each example was clicked. Ids past the table wrap around."""
    random = np.random.default_rng(0)
    ids = ((random.zipf(1.2, (batch, fields)) - 1) % rows).astype(np.int32)
    weights = {"table.weight": noise(rows, width) / math.sqrt(width)}
    weights |= _linear("hidden", fields * width, hidden, 1) | _linear("head", hidden, 1, 3)
    return weights, ids, (random.random(batch) < 0.25).astype(np.float32)


def resnet50(width: int, classes: int) -> Iterator[tuple[int, ...]]:
    """The shapes of its 161 parameters."""

    def normalized(inputs: int, outputs: int, window: int) -> list[tuple[int, ...]]:
        return [(outputs, window, window, inputs), (outputs,), (outputs,)]

    yield from normalized(3, width, 7)
    channels = width
    for stage, blocks in enumerate((3, 4, 6, 3)):
        inner = width << stage
        yield from normalized(channels, 4 * inner, 1)  # the shortcut
        for _ in range(blocks):
            yield from normalized(channels, inner, 1) + normalized(inner, inner, 3)
            channels = 4 * inner
            yield from normalized(inner, channels, 1)
    yield from [(classes, channels), (classes,)]


def clipped_adamw(width: int, classes: int) -> tuple[Any, ...]:
    """Parameters, and gradients that are large enough to be clipped."""
    shapes = list(resnet50(width, classes))
    ends = np.cumsum([math.prod(shape) for shape in shapes])

    def drawn(seed: int) -> Weights:
        parts = np.split(noise(ends[-1], seed=seed) / 20, ends[:-1])
        return {f"p{i}": part.reshape(shapes[i]) for i, part in enumerate(parts)}

    return drawn(0), drawn(1)


def gaussian_process(points: int, features: int) -> tuple[Any, ...]:
    """The logarithms of its hyperparameters, the points, and what was observed at them."""
    x = noise(points, features)
    logs = {"lengths": 1 + noise(features, seed=1) / 5, "variances": np.log([1, 0.1], dtype="f")}
    return logs, x, np.sin(x.sum(1) / 2) + noise(points, seed=2) / 10


def small_solves(systems: int, unknowns: int) -> tuple[Any, ...]:
    """Well-conditioned matrices whose rows are in no order, and a right-hand side for each."""
    order = noise(systems, unknowns, seed=1).argsort(1)
    dominant = 2 * unknowns * np.eye(unknowns, dtype=np.float32)[order]
    return noise(systems, unknowns, unknowns) + dominant, noise(systems, unknowns, 1, seed=2)


def top_k(rows: int, columns: int, kept: int) -> tuple[Any, ...]:
    return noise(rows, columns), kept


def neural_ode(steps: int, batch: int, width: int) -> tuple[Any, ...]:
    """The vector field's weights, where the points start and should end, and the steps between."""
    weights = _linear("first", 2, width, 1) | _linear("second", width, width, 3)
    return weights | _linear("head", width, 2, 5), noise(batch, 2), noise(batch, 2, seed=7), steps


def lstm(batch: int, steps: int, width: int) -> tuple[Any, ...]:
    """Weights, sequences, and the hidden states that they should give."""
    given, kept = (noise(4 * width, width, seed=seed) / math.sqrt(width) for seed in (1, 2))
    weights = {"lstm.Wx": given, "lstm.Wh": kept, "lstm.bias": noise(4 * width, seed=3) / 10}
    return weights, noise(batch, steps, width), noise(batch, steps, width, seed=4) / 4


def hmc(rows: int, features: int, chains: int, draws: int, leaps: int) -> tuple[Any, ...]:
    """Features, labels and leaps per draw; then each chain's start, momenta and uniform numbers.

    The libraries' generators differ, so the numbers are drawn here.
    """
    random, x = np.random.default_rng(0), noise(rows, features)
    labels = x @ noise(features, seed=1) / math.sqrt(features) > random.logistic(size=rows)
    starts, momenta = noise(chains, features, seed=2) / 10, noise(chains, draws, features, seed=3)
    uniforms = random.uniform(1e-6, 1, (chains, draws)).astype(np.float32)
    return x, labels.astype(np.float32), leaps, starts, momenta, uniforms


def _classifying(network: networks.Network, batch: int, side: int, classes: int) -> tuple[Any, ...]:
    labels = np.random.default_rng(0).integers(0, classes, batch, np.int32)
    return network, networks.weights(network), noise(batch, side, side, 3), labels


def resnet_training(batch: int, side: int, width: int, classes: int) -> tuple[Any, ...]:
    """The network, its weights, images and their labels."""
    return _classifying(networks.resnet(width, classes), batch, side, classes)


def mobilenet_training(batch: int, side: int, width: int, classes: int) -> tuple[Any, ...]:
    return _classifying(networks.mobilenet(width, classes), batch, side, classes)


def resnet_inference(batch: int, side: int, width: int, classes: int) -> tuple[Any, ...]:
    return resnet_training(batch, side, width, classes)[:-1]


def unet(batch: int, side: int, width: int) -> tuple[Any, ...]:
    """It halves the images twice."""
    network, side = networks.unet(width), side // 4 * 4
    return network, networks.weights(network), noise(batch, side, side, 4)


def _encoder(layers: int, width: int, classes: int) -> Weights:
    """Its blocks, one more norm, and the head."""
    norms, weights = ["norm"], _linear("head", width, classes, 0)
    for i in range(layers):
        norms += [f"block{i}.ln1", f"block{i}.ln2"]
        sides = {f"attention.{name}_proj": (1, 1) for name in ("query", "key", "value", "out")}
        for j, (name, (a, b)) in enumerate((sides | {"up": (1, 4), "down": (4, 1)}).items(), 1):
            weights |= _linear(f"block{i}.{name}", a * width, b * width, 12 * i + 2 * j)
    return weights | {f"{norm}.{name}": a for norm in norms for name, a in _affine(width).items()}


def _width(heads: int, head_size: int) -> int:
    return heads * networks.multiple(head_size, 8)


def vit_training(
    batch: int, patches: int, classes: int, layers: int, heads: int, head_size: int
) -> tuple[Any, ...]:
    """The numbers of layers and heads, weights, images of patches × patches, and their labels."""
    width, side = _width(heads, head_size), patches * PATCH
    weights = _encoder(layers, width, classes) | _linear("patches", 3 * PATCH**2, width, 1)
    weights["token.weight"] = noise(1, width, seed=2) / 10
    weights["positions.weight"] = noise(patches**2 + 1, width, seed=3) / 10
    labels = np.random.default_rng(0).integers(0, classes, batch, np.int32)
    return layers, heads, weights, noise(batch, side, side, 3), labels


def bert_training(
    batch: int, length: int, words: int, layers: int, heads: int, head_size: int
) -> tuple[Any, ...]:
    """The same with texts, their lengths, and one of two labels each. At most half is padding."""
    random, width = np.random.default_rng(0), _width(heads, head_size)
    weights = _encoder(layers, width, 2) | {"words.weight": noise(words, width, seed=2) / 10}
    weights["positions.weight"] = noise(length, width, seed=3) / 10
    ids = random.integers(0, words, (batch, length), np.int32)
    lengths = random.integers(length // 2, length + 1, batch, np.int32)
    return layers, heads, weights, ids, lengths, random.integers(0, 2, batch, np.int32)


def experts(tokens: int, experts: int, width: int, hidden: int) -> tuple[Any, ...]:
    """Each expert's matrix, a row for each choice of a token, and the choices in order."""
    chosen = np.sort(np.random.default_rng(0).integers(0, experts, tokens * CHOSEN, np.int32))
    return (
        noise(experts, hidden, width) / math.sqrt(width),
        noise(len(chosen), width, seed=1),
        chosen,
    )
