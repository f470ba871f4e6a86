"""The programs of `nuvec.bench.programs` in PyTorch, as a user would write them.

Each takes a `Setting` and its inputs. It gives a step, and a function for what is checked of its
state.

Results are detached: an autograd graph that lives on ties its leaves to a stream, and then the
step cannot be captured as a CUDA graph.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional

from nuvec.bench.programs import inputs, networks

Tensors = dict[str, Any]
Work = tuple[Callable[[], Tensors], Callable[[], Tensors]]


class Setting(NamedTuple):
    compiled: bool
    half: bool  # whether to train with the settings for float16

    def prepare(self, function: Callable[..., Any], fullgraph: bool = True) -> Callable[..., Any]:
        if not self.compiled:
            return function
        return torch.compile(function, dynamic=False, fullgraph=fullgraph)


def norm_softmax(setting: Setting, x: Any, weight: Any, bias: Any) -> Work:
    def step(x: Any, weight: Any, bias: Any) -> Tensors:
        centered = x - x.mean(-1, keepdim=True)
        variance = (centered * centered).mean(-1, keepdim=True)
        y = centered * torch.rsqrt(variance + 1e-5) * weight + bias
        powers = torch.exp(y - y.amax(-1, keepdim=True))
        return {"output": powers / powers.sum(-1, keepdim=True)}

    return partial(setting.prepare(step), x, weight, bias), dict


def _residual(setting: Setting, norm: Any, activation: Any, weights: Tensors, *xg: Any) -> Work:
    """In the channels-last format, which is nuvec's layout."""
    x, g = (a.permute(0, 3, 1, 2) for a in xg)
    norm.to(x).load_state_dict(weights, strict=False)
    leaves = x.requires_grad_(), norm.weight, norm.bias
    block = setting.prepare(lambda x: x + activation(norm(x)))

    def step() -> Tensors:
        y = block(x)
        dx, dw, db = torch.autograd.grad(y, leaves, g)
        y, dx = (a.detach().permute(0, 2, 3, 1) for a in (y, dx))
        return {"output": y, "dx": dx, "dweight": dw, "dbias": db}

    return step, lambda: {n: a for n, a in norm.state_dict().items() if a.is_floating_point()}


def batch_norm(setting: Setting, weights: Tensors, x: Any, g: Any) -> Work:
    return _residual(setting, nn.BatchNorm2d(x.shape[-1]), functional.relu, weights, x, g)


def group_norm(setting: Setting, groups: int, weights: Tensors, x: Any, g: Any) -> Work:
    return _residual(setting, nn.GroupNorm(groups, x.shape[-1]), functional.silu, weights, x, g)


def stencil(setting: Setting, u: Any) -> Work:
    def step(u: Any) -> Tensors:
        for _ in range(inputs.STENCIL_STEPS):
            p = functional.pad(u, (1, 1, 1, 1))
            around = p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]
            u = u + inputs.DIFFUSION * (around - 4 * u)
        return {"output": u}

    return partial(setting.prepare(step), u), dict


def forces(setting: Setting, positions: Any, masses: Any) -> Work:
    def step(positions: Any, masses: Any) -> Tensors:
        apart = positions[None] - positions[:, None]
        inverse = torch.rsqrt((apart * apart).sum(-1) + inputs.SOFTENING)
        return {"output": masses[:, None] * (apart * (masses * inverse**3)[..., None]).sum(1)}

    return partial(setting.prepare(step), positions, masses), dict


def _adamw(setting: Setting, parameters: Tensors, fused: bool) -> tuple[Any, Callable[[], Tensors]]:
    """The optimizer, and a function for the parameters with their first moments."""
    optimizer = torch.optim.AdamW(
        parameters.values(),
        inputs.RATE,
        eps=inputs.HALF_EPSILON if setting.half else 1e-8,
        fused=fused or None,
        capturable=all(p.is_cuda for p in parameters.values()),
    )
    return (
        optimizer,
        lambda: (
            parameters
            | {f"{name}.m": optimizer.state[p]["exp_avg"] for name, p in parameters.items()}
        ),
    )


def _training(setting: Setting, layers: Tensors, weights: Tensors, loss: Any, *batch: Any) -> Work:
    """One step of fused AdamW on `loss(model, *batch)`."""
    model, loss = nn.ModuleDict(layers), setting.prepare(loss)
    model.load_state_dict(weights, assign=True)
    optimizer, kept = _adamw(setting, dict(model.named_parameters()), fused=True)

    def step() -> Tensors:
        optimizer.zero_grad()
        value = loss(model, *batch)
        value = value * inputs.HALF_LOSS_SCALE if setting.half else value
        value.backward()
        optimizer.step()
        return {"loss": value.detach()}

    return step, kept


def graph_network(setting: Setting, weights: Tensors, *graph: Any) -> Work:
    def loss(model: Any, x: Any, labels: Any, sources: Any, targets: Any, shares: Any) -> Any:
        for layer in (model.first, model.second):
            h = layer(x)
            messages = h.index_select(0, sources) * shares[:, None]
            x = functional.relu(h.index_add(0, targets, messages))
        return functional.cross_entropy(model.head(x).float(), labels)

    classes, width = weights["head.weight"].shape
    with torch.device("meta"):
        layers = {
            "first": nn.Linear(width, width),
            "second": nn.Linear(width, width),
            "head": nn.Linear(width, classes),
        }
    return _training(setting, layers, weights, loss, *graph)


def embedding(setting: Setting, weights: Tensors, ids: Any, clicks: Any) -> Work:
    def loss(model: Any, ids: Any, clicks: Any) -> Any:
        logits = model.head(functional.relu(model.hidden(model.table(ids).flatten(1))))
        return functional.binary_cross_entropy_with_logits(logits[:, 0].float(), clicks.float())

    hidden, features = weights["hidden.weight"].shape
    with torch.device("meta"):
        layers = {
            "table": nn.Embedding(*weights["table.weight"].shape),
            "hidden": nn.Linear(features, hidden),
            "head": nn.Linear(hidden, 1),
        }
    return _training(setting, layers, weights, loss, ids, clicks)


def clipped_adamw(setting: Setting, weights: Tensors, gradients: Tensors) -> Work:
    """Eagerly the optimizer is the fused one. Compiled, it is left to the compiler to fuse."""
    parameters = {name: nn.Parameter(weight) for name, weight in weights.items()}
    for name, parameter in parameters.items():
        parameter.grad = gradients[name]
    optimizer, kept = _adamw(setting, parameters, fused=not setting.compiled)
    listed = list(parameters.values())

    def step() -> Tensors:
        norm = nn.utils.clip_grad_norm_(listed, inputs.MAX_NORM)
        optimizer.step()
        return {"norm": norm}

    # An optimizer's step is always a graph of its own.
    return setting.prepare(step, fullgraph=False), kept


def gaussian_process(setting: Setting, logs: Tensors, x: Any, y: Any) -> Work:
    """Here and below, the form that does not wait for the device to check for a failure."""

    def likelihood(logs: Tensors, x: Any, y: Any) -> Any:
        scaled, (signal, noise) = x / logs["lengths"].exp(), logs["variances"].exp()
        squares = (scaled * scaled).sum(1)
        distances = squares[:, None] + squares - 2 * scaled @ scaled.T
        kernel = signal * torch.exp(-0.5 * distances) + noise * torch.eye(len(x), device=x.device)
        factor = torch.linalg.cholesky_ex(kernel).L
        white = torch.linalg.solve_triangular(factor, y[:, None], upper=False)
        return -0.5 * (white * white).sum() - factor.diagonal().log().sum()

    leaves, prepared = [log.requires_grad_() for log in logs.values()], setting.prepare(likelihood)

    def step() -> Tensors:
        value = prepared(logs, x, y)
        gradients = torch.autograd.grad(value, leaves)
        return {"likelihood": value.detach(), **dict(zip(logs, gradients, strict=True))}

    return step, dict


def small_solves(setting: Setting, a: Any, b: Any) -> Work:
    def step(a: Any, b: Any) -> Tensors:
        return {"output": torch.linalg.solve_ex(a, b).result}

    return partial(setting.prepare(step), a, b), dict


def top_k(setting: Setting, scores: Any, k: int) -> Work:
    return partial(setting.prepare(lambda scores: {"output": scores.topk(k).values}), scores), dict


def _convolution(p: networks.Layer) -> Any:
    return nn.Conv2d(p.inputs, p.outputs, p.window, p.stride, p.window // 2, 1, p.groups, p.bias)


_LAYERS: networks.Makers = {
    "conv": _convolution,
    "linear": lambda p: nn.Linear(p.inputs, p.outputs),
    "batch norm": lambda p: nn.BatchNorm2d(p.inputs),
    "group norm": lambda p: nn.GroupNorm(networks.GROUPS, p.inputs),
    "relu": lambda p: nn.ReLU(inplace=True),
    "relu6": lambda p: nn.ReLU6(inplace=True),
    "silu": lambda p: nn.SiLU(),
    "max pool": lambda p: nn.MaxPool2d(3, 2, 1),
    "upsample": lambda p: nn.Upsample(scale_factor=2),
    "mean": lambda p: nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
}
_JOINS = {"add": torch.add, "concatenate": lambda a, b: torch.cat([a, b], 1)}


def _network(network: networks.Network, weights: Tensors, images: Any) -> tuple[Any, Any]:
    """A module with the layers, and the forward pass, in the channels-last format."""
    built = [_LAYERS[layer.kind](layer) for layer in networks.layers(network)]
    model = nn.ModuleDict({"layers": nn.ModuleList(built)}).to(images)
    weights = {name: a.permute(0, 3, 1, 2) if a.ndim == 4 else a for name, a in weights.items()}
    model.load_state_dict(weights, strict=False, assign=True)
    return model, lambda x: networks.forward(network, built, _JOINS, x.permute(0, 3, 1, 2))


def resnet_training(
    setting: Setting, network: Any, weights: Tensors, images: Any, labels: Any
) -> Work:
    model, forward = _network(network, weights, images)
    loss = setting.prepare(lambda x, y: functional.cross_entropy(forward(x).float(), y))
    optimizer, _ = _adamw(setting, dict(model.named_parameters()), fused=True)

    def step() -> Tensors:
        optimizer.zero_grad()
        value = loss(images, labels) * (inputs.HALF_LOSS_SCALE if setting.half else 1)
        value.backward()
        optimizer.step()
        return {"loss": value.detach()}

    def kept() -> Tensors:
        return {
            f"moment {i}": optimizer.state[model.layers[i].weight]["exp_avg"].movedim(1, -1)
            for i in (0, -1)
        }

    return step, kept


def resnet_inference(setting: Setting, network: Any, weights: Tensors, images: Any) -> Work:
    model, forward = _network(network, weights, images)
    model.eval().requires_grad_(False)
    return partial(setting.prepare(lambda x: {"output": forward(x).movedim(1, -1)}), images), dict


mobilenet_training, unet = resnet_training, resnet_inference


class _Block(nn.Module):
    def __init__(self, width: int, heads: int, norm_first: bool) -> None:
        super().__init__()
        names = (f"{name}_proj" for name in ("query", "key", "value", "out"))
        self.attention = nn.ModuleDict({name: nn.Linear(width, width) for name in names})
        self.ln1, self.ln2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.heads, self.norm_first = heads, norm_first

    def forward(self, x: Any, mask: Any = None) -> Any:
        h, (*projections, out) = self.ln1(x) if self.norm_first else x, self.attention.values()
        q, k, v = (p(h).unflatten(2, (self.heads, -1)).transpose(1, 2) for p in projections)
        mixed = functional.scaled_dot_product_attention(q, k, v, mask)
        x = x + out(mixed.transpose(1, 2).flatten(2))
        h = self.ln2(x) if self.norm_first else (x := self.ln1(x))
        x = x + self.down(functional.gelu(self.up(h)))
        return x if self.norm_first else self.ln2(x)


def _encoder(
    setting: Setting, blocks: list[Any], own: Tensors, weights: Tensors, encode: Any, *batch: Any
) -> Work:
    def loss(model: Any, *batch: Any) -> Any:
        return functional.cross_entropy(model.head(encode(model, *batch[:-1])).float(), batch[-1])

    (classes, width), length = weights["head.weight"].shape, len(weights["positions.weight"])
    layers = own | {f"block{i}": block for i, block in enumerate(blocks)}
    layers |= {"norm": nn.LayerNorm(width), "head": nn.Linear(width, classes)}
    layers["positions"] = nn.Embedding(length, width)
    step, kept = _training(setting, layers, weights, loss, *batch)
    return step, lambda: {name: kept()[name] for name in inputs.CHECKED_MOMENTS}


def vit_training(setting: Setting, layers: int, heads: int, weights: Tensors, *batch: Any) -> Work:
    def encode(model: Any, images: Any) -> Any:
        count, patches = len(images), images.shape[1] // inputs.PATCH
        cut = images.reshape(count, patches, inputs.PATCH, patches, -1).transpose(2, 3)
        x = model.patches(cut.reshape(count, patches**2, -1))
        x = torch.cat([model.token.weight.expand(count, 1, -1), x], 1) + model.positions.weight
        for block in blocks:
            x = block(x)
        return model.norm(x[:, 0])

    width, pixels = weights["patches.weight"].shape
    with torch.device("meta"):
        blocks = [_Block(width, heads, norm_first=True) for _ in range(layers)]
        own = {"patches": nn.Linear(pixels, width), "token": nn.Embedding(1, width)}
    return _encoder(setting, blocks, own, weights, encode, *batch)


def bert_training(setting: Setting, layers: int, heads: int, weights: Tensors, *batch: Any) -> Work:
    def encode(model: Any, ids: Any, lengths: Any) -> Any:
        x = model.norm(model.words(ids) + model.positions.weight)
        mask = torch.arange(ids.shape[1], device=ids.device) < lengths[:, None, None, None]
        for block in blocks:
            x = block(x, mask)
        return x[:, 0]

    words, width = weights["words.weight"].shape
    with torch.device("meta"):
        blocks = [_Block(width, heads, norm_first=False) for _ in range(layers)]
        own = {"words": nn.Embedding(words, width)}
    return _encoder(setting, blocks, own, weights, encode, *batch)


def experts(setting: Setting, matrices: Any, rows: Any, chosen: Any) -> Work:
    """The grouped GEMM where PyTorch has one, and otherwise a loop. It is given the counts."""
    counts = torch.bincount(chosen, minlength=len(matrices))
    ends, sizes = counts.cumsum(0).int(), counts.tolist()
    aligned = matrices.shape[1] % 8 == matrices.shape[2] % 8 == 0

    def step(matrices: Any, rows: Any) -> Tensors:
        if rows.is_cuda and rows.dtype == torch.bfloat16 and aligned:
            return {"output": torch._grouped_mm(rows, matrices.mT, ends)}
        pairs = zip(rows.split(sizes), matrices, strict=True)
        return {"output": torch.cat([some @ matrix.T for some, matrix in pairs])}

    return partial(setting.prepare(step), matrices, rows), dict
