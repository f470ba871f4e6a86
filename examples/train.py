"""Train a small transformer to predict the next byte of a text file."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import checkpoint
import numpy as np
from checkpoint import progress

import nuvec as mx
from nuvec import nn, optimizers

HEAD_WIDTH = 32


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm, self.norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.mix = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width)
        self.expand, self.shrink = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def __call__(self, x: mx.array) -> mx.array:
        heads = mx.unflatten(self.qkv(self.attention_norm(x)), 2, (-1, HEAD_WIDTH)).swapaxes(1, 2)
        q, k, v = mx.split(heads, 3, 1)
        out = mx.fast.scaled_dot_product_attention(q, k, v, scale=HEAD_WIDTH**-0.5, mask="causal")
        x = x + self.mix(out.swapaxes(1, 2).flatten(2))
        return x + self.shrink(nn.gelu(self.expand(self.norm(x))))


class Transformer(nn.Module):
    def __init__(self, width: int, layers: int, context: int) -> None:
        super().__init__()
        self.byte, self.position = nn.Embedding(256, width), nn.Embedding(context, width)
        self.blocks = [Block(width) for _ in range(layers)]
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, 256)

    def __call__(self, tokens: mx.array) -> mx.array:
        x = self.byte(tokens) + self.position.weight[: tokens.shape[1]]
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x))


def batches(text: bytes, size: int, context: int, seed: int) -> Iterator[np.ndarray]:
    """Endless random windows of context + 1 bytes."""
    data, rng = np.frombuffer(text, np.uint8), np.random.default_rng(seed)
    while True:
        yield data[rng.integers(0, len(data) - context, (size, 1)) + np.arange(context + 1)].astype(
            np.int32
        )


def trainer(model: Transformer, learning_rate: float) -> Callable[[np.ndarray], mx.array]:
    """A function that takes one step on a batch, and returns the loss before it."""
    optimizer = optimizers.AdamW(learning_rate, bias_correction=True)
    state = [model.state, optimizer.state]

    def loss_of(batch: mx.array) -> mx.array:
        return nn.losses.cross_entropy(model(batch[:, :-1]), batch[:, 1:], reduction="mean")

    def update(batch: mx.array) -> mx.array:
        loss, gradients = nn.value_and_grad(model, loss_of)(batch)
        optimizer.update(model, gradients)
        return loss

    compiled = mx.compile(update, inputs=state, outputs=state)

    def step(batch: np.ndarray) -> mx.array:
        loss: mx.array = compiled(mx.array(batch))
        mx.async_eval(loss, state)
        return loss

    return step


def main() -> None:
    parser = checkpoint.parser(__doc__)
    parser.add_argument("text", type=Path, help="the file to learn from")
    sizes = {"steps": 300, "batch": 16, "context": 64, "width": 128, "layers": 2}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=checkpoint.positive, default=default, help=" ")
    parser.add_argument("--learning-rate", type=float, default=2e-3, help="for AdamW")
    parser.add_argument("--seed", type=int, default=0, help="for the weights and the batches")
    parser.add_argument(
        "--model", help="a hub name or a folder, with weights of the same sizes to start from"
    )
    parser.add_argument("--output", type=Path, help="a folder for the trained weights")
    options = parser.parse_args()
    if options.width % HEAD_WIDTH:
        parser.error(f"--width {options.width} is not a multiple of {HEAD_WIDTH}")

    with checkpoint.command(options.device):
        text = options.text.read_bytes()
        if len(text) <= options.context:
            raise ValueError(
                f"{options.text} has {len(text)} bytes; --context {options.context} needs more."
            )
        if options.output:
            options.output.mkdir(parents=True, exist_ok=True)
        mx.random.seed(options.seed % 2**64)
        model = Transformer(options.width, options.layers, options.context)
        if options.model:
            model.load_weights(checkpoint.locate(options.model) / "model.safetensors")
        progress(f"Training on {len(text):,} bytes on the {checkpoint.device_name()}")
        step, source = (
            trainer(model, options.learning_rate),
            batches(text, options.batch, options.context, options.seed % 2**64),
        )
        start = time.perf_counter()
        for number in range(1, options.steps + 1):
            loss = step(next(source))
            if number in (1, options.steps) or number % 25 == 0:
                value = float(loss)
                rate = number * options.batch * options.context / (time.perf_counter() - start)
                print(
                    f"step {number}/{options.steps}  loss {value:.4f}  {rate:,.0f} bytes/s",
                    flush=True,
                )
        if options.output:
            model.save_weights(options.output / "model.safetensors")


if __name__ == "__main__":
    main()
