"""The programs in nuvec, as a user would write them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import nuvec as mx
from nuvec import nn, optimizers
from nuvec.bench.programs import inputs, networks

Arrays = dict[str, mx.array]


class Work(NamedTuple):
    step: Callable[..., Arrays]  # gives its results by name
    arguments: tuple[Any, ...]
    state: list[Any] | None = None  # what else a step reads and replaces
    kept: Callable[[], Arrays] = dict  # what is checked of the state


def norm_softmax(x: mx.array, weight: mx.array, bias: mx.array) -> Work:
    def step(x: mx.array, weight: mx.array, bias: mx.array) -> Arrays:
        centered = x - x.mean(-1, keepdims=True)
        variance = (centered * centered).mean(-1, keepdims=True)
        y = centered * mx.rsqrt(variance + 1e-5) * weight + bias
        powers = mx.exp(y - y.max(-1, keepdims=True))
        return {"output": powers / powers.sum(-1, keepdims=True)}

    return Work(step, (x, weight, bias))


def _residual(norm: Any, activation: Any, weights: Arrays, x: mx.array, g: mx.array) -> Work:
    norm.update(weights)
    norm.set_dtype(x.dtype)

    def block(x: mx.array, weight: mx.array, bias: mx.array) -> mx.array:
        norm.update({"weight": weight, "bias": bias})
        return x + activation(norm(x))

    def step(x: mx.array, g: mx.array) -> Arrays:
        parameters = norm.trainable_parameters()
        (y,), (dx, dw, db) = mx.vjp(block, [x, parameters["weight"], parameters["bias"]], [g])
        norm.update(parameters)
        return {"output": y, "dx": dx, "dweight": dw, "dbias": db}

    return Work(step, (x, g), [norm.state], norm.parameters)


def batch_norm(weights: Arrays, x: mx.array, g: mx.array) -> Work:
    return _residual(nn.BatchNorm(x.shape[-1]), nn.relu, weights, x, g)


def group_norm(groups: int, weights: Arrays, x: mx.array, g: mx.array) -> Work:
    norm = nn.GroupNorm(groups, x.shape[-1], pytorch_compatible=True)
    return _residual(norm, nn.silu, weights, x, g)


def stencil(u: mx.array) -> Work:
    def step(u: mx.array) -> Arrays:
        for _ in range(inputs.STENCIL_STEPS):
            p = mx.pad(u, 1)
            around = p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]
            u = u + inputs.DIFFUSION * (around - 4 * u)
        return {"output": u}

    return Work(step, (u,))


def forces(positions: mx.array, masses: mx.array) -> Work:
    def step(positions: mx.array, masses: mx.array) -> Arrays:
        apart = positions[None] - positions[:, None]
        inverse = mx.rsqrt((apart * apart).sum(-1) + inputs.SOFTENING)
        return {"output": masses[:, None] * (apart * (masses * inverse**3)[..., None]).sum(1)}

    return Work(step, (positions, masses))


def _adamw(parameters: Any, half: bool) -> optimizers.AdamW:
    epsilon = inputs.HALF_EPSILON if half else 1e-8
    optimizer = optimizers.AdamW(inputs.RATE, eps=epsilon, bias_correction=True)
    optimizer.init(parameters)
    return optimizer


def _with_moments(parameters: dict[str, Any], state: dict[str, Any], prefix: str = "") -> Arrays:
    """Each parameter and its first moment in the optimizer's state, by dotted name."""
    found: Arrays = {}
    for key, value in parameters.items():
        if isinstance(value, dict):
            found |= _with_moments(value, state[key], f"{prefix}{key}.")
        else:
            found |= {prefix + key: value, f"{prefix}{key}.m": state[key]["m"]}
    return found


def _training(layers: dict[str, nn.Module], weights: Arrays, loss: Any, *batch: mx.array) -> Work:
    """One step of AdamW on `loss(model, *batch)`."""
    model, half = nn.Module(), any(w.dtype == mx.float16 for w in weights.values())
    for name, layer in layers.items():
        setattr(model, name, layer)
    model.load_weights(list(weights.items()))
    optimizer = _adamw(model.trainable_parameters(), half)

    def scaled(*batch: mx.array) -> mx.array:
        value = loss(model, *batch)
        return value * inputs.HALF_LOSS_SCALE if half else value

    def step(*batch: mx.array) -> Arrays:
        value, gradients = nn.value_and_grad(model, scaled)(*batch)
        optimizer.update(model, gradients)
        return {"loss": value}

    state = [model.state, optimizer.state]
    return Work(step, batch, state, lambda: _with_moments(model.parameters(), optimizer.state))


def graph_network(weights: Arrays, *graph: mx.array) -> Work:
    def loss(model: Any, x: mx.array, labels: mx.array, *edges: mx.array) -> mx.array:
        sources, targets, shares = edges
        for layer in (model.first, model.second):
            h = layer(x)
            x = nn.relu(h.at[targets].add(h[sources] * shares[:, None]))
        return nn.losses.cross_entropy(model.head(x).astype(mx.float32), labels, reduction="mean")

    classes, width = weights["head.weight"].shape
    layers: dict[str, nn.Module] = {
        "first": nn.Linear(width, width),
        "second": nn.Linear(width, width),
        "head": nn.Linear(width, classes),
    }
    return _training(layers, weights, loss, *graph)


def embedding(weights: Arrays, ids: mx.array, clicks: mx.array) -> Work:
    def loss(model: Any, ids: mx.array, clicks: mx.array) -> mx.array:
        logits = model.head(nn.relu(model.hidden(model.table(ids).flatten(1))))
        return nn.losses.binary_cross_entropy(logits[:, 0].astype(mx.float32), clicks)

    (rows, width), (hidden, features) = (weights[f"{n}.weight"].shape for n in ("table", "hidden"))
    layers = {
        "table": nn.Embedding(rows, width),
        "hidden": nn.Linear(features, hidden),
        "head": nn.Linear(hidden, 1),
    }
    return _training(layers, weights, loss, ids, clicks)


def clipped_adamw(parameters: Arrays, gradients: Arrays) -> Work:
    optimizer = _adamw(parameters, any(p.dtype == mx.float16 for p in parameters.values()))

    def step(gradients: Arrays) -> Arrays:
        clipped, norm = optimizers.clip_grad_norm(gradients, inputs.MAX_NORM)
        parameters.update(optimizer.apply_gradients(clipped, parameters))
        return {"norm": norm}

    state = [parameters, optimizer.state]
    return Work(step, (gradients,), state, lambda: _with_moments(parameters, optimizer.state))


def gaussian_process(logs: Arrays, x: mx.array, y: mx.array) -> Work:
    def likelihood(logs: Arrays, x: mx.array, y: mx.array) -> mx.array:
        scaled, (signal, noise) = x / mx.exp(logs["lengths"]), mx.exp(logs["variances"])
        squares = (scaled * scaled).sum(1)
        distances = squares[:, None] + squares - 2 * scaled @ scaled.T
        factor = mx.linalg.cholesky(signal * mx.exp(-0.5 * distances) + noise * mx.eye(len(x)))
        white = mx.linalg.solve_triangular(factor, y[:, None])
        return -0.5 * (white * white).sum() - mx.log(mx.diagonal(factor)).sum()

    def step(logs: Arrays, x: mx.array, y: mx.array) -> Arrays:
        value, gradients = mx.value_and_grad(likelihood)(logs, x, y)
        return {"likelihood": value, **gradients}

    return Work(step, (logs, x, y))


def small_solves(a: mx.array, b: mx.array) -> Work:
    return Work(lambda a, b: {"output": mx.linalg.solve(a, b)}, (a, b))


def top_k(scores: mx.array, k: int) -> Work:
    return Work(lambda scores: {"output": mx.topk(scores, k)[:, ::-1]}, (scores,))


def neural_ode(weights: Arrays, start: mx.array, end: mx.array, steps: int) -> Work:
    def loss(w: Arrays, start: mx.array, end: mx.array) -> mx.array:
        def slope(y: mx.array) -> mx.array:
            h = mx.tanh(y @ w["first.weight"].T + w["first.bias"])
            h = mx.tanh(h @ w["second.weight"].T + w["second.bias"])
            return h @ w["head.weight"].T + w["head.bias"]

        def runge_kutta(y: mx.array, _: None) -> tuple[mx.array, None]:
            dt = inputs.DURATION / steps
            k1 = slope(y)
            k2 = slope(y + dt / 2 * k1)
            k3 = slope(y + dt / 2 * k2)
            k4 = slope(y + dt * k3)
            return y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4), None

        return mx.mean((mx.scan(runge_kutta, start, length=steps)[0] - end) ** 2)

    def step(weights: Arrays, start: mx.array, end: mx.array) -> Arrays:
        value, gradients = mx.value_and_grad(loss)(weights, start, end)
        return {"loss": value, **gradients}

    return Work(step, (weights, start, end))


def lstm(weights: Arrays, x: mx.array, targets: mx.array) -> Work:
    def loss(model: Any, x: mx.array, targets: mx.array) -> mx.array:
        return mx.mean((model.lstm(x)[0] - targets).astype(mx.float32) ** 2)

    return _training({"lstm": nn.LSTM(x.shape[-1], x.shape[-1])}, weights, loss, x, targets)


def hmc(x: mx.array, labels: mx.array, leaps: int, *chains: mx.array) -> Work:
    dt = inputs.LEAP / len(x) ** 0.5

    def energy(w: mx.array) -> mx.array:
        logits = x @ w
        return mx.sum(mx.logaddexp(0, logits) - labels * logits) + mx.sum(w * w) / 2

    def leap(state: tuple[mx.array, mx.array], _: None) -> tuple[Any, None]:
        w, p = state
        w = w + dt / 2 * p
        p = p - dt * mx.grad(energy)(w)
        return (w + dt / 2 * p, p), None

    def draw(w: mx.array, given: tuple[mx.array, mx.array]) -> tuple[mx.array, Any]:
        p, uniform = given
        (new, q), _ = mx.scan(leap, (w, p), length=leaps)
        accepted = mx.log(uniform) < energy(w) - energy(new) + mx.sum(p * p - q * q) / 2
        w = mx.where(accepted, new, w)
        return w, (w, accepted)

    def step(*chains: mx.array) -> Arrays:
        draws, accepted = mx.vmap(lambda w, *given: mx.scan(draw, w, given)[1])(*chains)
        return {"mean": draws.mean((0, 1)), "std": draws.std((0, 1)), "accepted": accepted.mean()}

    return Work(step, chains)


def _convolution(p: networks.Layer) -> nn.Module:
    return nn.Conv2d(p.inputs, p.outputs, p.window, p.stride, p.window // 2, 1, p.groups, p.bias)


_LAYERS: networks.Makers = {
    "conv": _convolution,
    "linear": lambda p: nn.Linear(p.inputs, p.outputs),
    "batch norm": lambda p: nn.BatchNorm(p.inputs),
    "group norm": lambda p: nn.GroupNorm(networks.GROUPS, p.inputs, pytorch_compatible=True),
    "relu": lambda p: nn.ReLU(),
    "relu6": lambda p: nn.ReLU6(),
    "silu": lambda p: nn.SiLU(),
    "max pool": lambda p: nn.MaxPool2d(3, 2, 1),
    "upsample": lambda p: nn.Upsample(2),
    "mean": lambda p: lambda x: x.mean((1, 2)),
}
_JOINS = {"add": mx.add, "concatenate": lambda a, b: mx.concatenate([a, b], -1)}


def _network(network: networks.Network, weights: Arrays, dtype: mx.Dtype) -> tuple[Any, Any]:
    """A module with the layers, and the forward pass."""
    model = nn.Module()
    model.layers = [_LAYERS[layer.kind](layer) for layer in networks.layers(network)]
    model.load_weights(list(weights.items()), strict=False)
    model.set_dtype(dtype)
    return model, lambda x: networks.forward(network, model.layers, _JOINS, x)


def resnet_training(network: networks.Network, weights: Arrays, *batch: mx.array) -> Work:
    """The first and the last layer's gradients are checked, by their moments."""
    (model, forward), half = (
        _network(network, weights, batch[0].dtype),
        batch[0].dtype == mx.float16,
    )
    optimizer = _adamw(model.trainable_parameters(), half)

    def loss(images: mx.array, labels: mx.array) -> mx.array:
        value = nn.losses.cross_entropy(
            forward(images).astype(mx.float32), labels, reduction="mean"
        )
        return value * inputs.HALF_LOSS_SCALE if half else value

    def step(*batch: mx.array) -> Arrays:
        value, gradients = nn.value_and_grad(model, loss)(*batch)
        optimizer.update(model, gradients)
        return {"loss": value}

    def kept() -> Arrays:
        return {f"moment {i}": optimizer.state["layers"][i]["weight"]["m"] for i in (0, -1)}

    return Work(step, batch, [model.state, optimizer.state], kept)


def resnet_inference(network: networks.Network, weights: Arrays, images: mx.array) -> Work:
    model, forward = _network(network, weights, images.dtype)
    model.eval()
    return Work(lambda images: {"output": forward(images)}, (images,), [model.state])


mobilenet_training, unet = resnet_training, resnet_inference


class _Block(nn.Module):
    def __init__(self, width: int, heads: int, norm_first: bool) -> None:
        super().__init__()
        self.attention, self.norm_first = nn.MultiHeadAttention(width, heads, bias=True), norm_first
        self.ln1, self.ln2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def __call__(self, x: mx.array, mask: mx.array | None = None) -> mx.array:
        h = self.ln1(x) if self.norm_first else x
        x = x + self.attention(h, h, h, mask)
        h = self.ln2(x) if self.norm_first else (x := self.ln1(x))
        x = x + self.down(nn.gelu(self.up(h)))
        return x if self.norm_first else self.ln2(x)


def _encoder(
    blocks: list[_Block], own: dict[str, Any], weights: Arrays, encode: Any, *batch: mx.array
) -> Work:
    """It learns the labels, which end the batch, from what `encode` makes of the rest."""

    def loss(model: Any, *batch: mx.array) -> mx.array:
        logits = model.head(encode(model, *batch[:-1]))
        return nn.losses.cross_entropy(logits.astype(mx.float32), batch[-1], reduction="mean")

    (classes, width), length = weights["head.weight"].shape, len(weights["positions.weight"])
    layers = own | {f"block{i}": block for i, block in enumerate(blocks)}
    layers |= {"norm": nn.LayerNorm(width), "head": nn.Linear(width, classes)}
    work = _training(layers | {"positions": nn.Embedding(length, width)}, weights, loss, *batch)
    return work._replace(kept=lambda: {n: work.kept()[n] for n in inputs.CHECKED_MOMENTS})


def vit_training(layers: int, heads: int, weights: Arrays, *batch: mx.array) -> Work:
    def encode(model: Any, images: mx.array) -> mx.array:
        count, patches = len(images), images.shape[1] // inputs.PATCH
        cut = images.reshape(count, patches, inputs.PATCH, patches, -1).swapaxes(2, 3)
        x = model.patches(cut.reshape(count, patches**2, -1))
        x = mx.concatenate([mx.broadcast_to(model.token.weight, (count, 1, width)), x], 1)
        x = x + model.positions.weight
        for block in blocks:
            x = block(x)
        return model.norm(x[:, 0])

    width, pixels = weights["patches.weight"].shape
    blocks = [_Block(width, heads, norm_first=True) for _ in range(layers)]
    own = {"patches": nn.Linear(pixels, width), "token": nn.Embedding(1, width)}
    return _encoder(blocks, own, weights, encode, *batch)


def bert_training(layers: int, heads: int, weights: Arrays, *batch: mx.array) -> Work:
    def encode(model: Any, ids: mx.array, lengths: mx.array) -> mx.array:
        x = model.norm(model.words(ids) + model.positions.weight)
        mask = mx.arange(ids.shape[1]) < lengths[:, None, None, None]
        for block in blocks:
            x = block(x, mask)
        return x[:, 0]

    words, width = weights["words.weight"].shape
    blocks = [_Block(width, heads, norm_first=False) for _ in range(layers)]
    return _encoder(blocks, {"words": nn.Embedding(words, width)}, weights, encode, *batch)


def experts(matrices: mx.array, rows: mx.array, chosen: mx.array) -> Work:
    def step(matrices: mx.array, rows: mx.array, chosen: mx.array) -> Arrays:
        out = mx.gather_mm(rows[:, None], matrices.mT, rhs_indices=chosen, sorted_indices=True)
        return {"output": out}

    return Work(step, (matrices, rows, chosen))
