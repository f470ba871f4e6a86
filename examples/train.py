"""Train a small transformer to predict the next byte of a text file.

Under mpirun each process takes a batch of its own, and they average their gradients.
"""

import argparse
import codecs
import itertools
import time
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import checkpoint
import numpy as np
import resume
from checkpoint import progress

import nuvec as mx
from nuvec import nn, optimizers
from nuvec.utils import tree_map

HEAD_WIDTH = 32
VALIDATION_BATCHES = 8
# Its gradient computes the intermediate values again, which is quicker than storing them.
gelu = mx.checkpoint(nn.gelu)


def normed(norm: nn.LayerNorm, x: mx.array) -> mx.array:
    """The sum of the blocks stays in float32, and each reads it in the dtype of its weights."""
    return norm(x.astype(norm.weight.dtype))


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm, self.norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.mix = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width)
        self.expand, self.shrink = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def __call__(self, x: mx.array) -> mx.array:
        heads = mx.unflatten(
            self.qkv(normed(self.attention_norm, x)), 2, (-1, HEAD_WIDTH)
        ).swapaxes(1, 2)
        q, k, v = mx.split(heads, 3, 1)
        out = mx.fast.scaled_dot_product_attention(q, k, v, scale=HEAD_WIDTH**-0.5, mask="causal")
        x = x + self.mix(out.swapaxes(1, 2).flatten(2))
        return x + self.shrink(gelu(self.expand(normed(self.norm, x))))


class Transformer(nn.Module):
    def __init__(self, width: int, layers: int, context: int) -> None:
        super().__init__()
        self.byte, self.position = nn.Embedding(256, width), nn.Embedding(context, width)
        self.blocks = [Block(width) for _ in range(layers)]
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, 256)

    def __call__(self, tokens: mx.array) -> mx.array:
        x = self.byte(tokens).astype(mx.float32) + self.position.weight[: tokens.shape[1]]
        for block in self.blocks:
            x = block(x)
        return self.head(normed(self.norm, x))


def batches(text: bytes, size: int, context: int, seed: int, skip: int = 0) -> Iterator[np.ndarray]:
    """Endless random windows of context + 1 bytes, without the first `skip` batches."""
    windows = np.lib.stride_tricks.sliding_window_view(np.frombuffer(text, np.uint8), context + 1)
    rng = np.random.default_rng(seed)
    for number in itertools.count():
        starts = rng.integers(0, len(windows), size)
        if number >= skip:
            yield windows[starts].astype(np.int32)


class Trainer:
    """Steps of AdamW on float32 weights, computed in `dtype` over `accumulate` parts of a batch."""

    def __init__(
        self,
        model: Transformer,
        learning_rate: float,
        dtype: mx.Dtype = mx.float32,
        accumulate: int = 1,
        group: mx.distributed.Group | None = None,
    ) -> None:
        self.model, self.dtype, self.accumulate, self.group = model, dtype, accumulate, group
        self.optimizer = optimizers.AdamW(learning_rate, bias_correction=True)
        self.optimizer.init(model.parameters())
        self.state = {"model": model.state, "optimizer": self.optimizer.state}
        self._step = mx.compile(self._update, inputs=self.state, outputs=self.state)

    def loss(self, weights: dict[str, mx.array], batch: mx.array) -> mx.array:
        kept = self.model.parameters()
        self.model.update(tree_map(lambda a: a.astype(self.dtype), weights))
        logits = self.model(batch[:, :-1])
        self.model.update(kept)
        return mx.fast.cross_entropy(logits, batch[:, 1:]).mean()

    def _update(self, batch: mx.array) -> mx.array:
        total = None
        for part in mx.split(batch, self.accumulate):
            found = mx.value_and_grad(self.loss)(self.model.parameters(), part)
            total = tree_map(mx.add, total, found) if total else found
            # A view ends the fusion of the sums, which would keep every part's gradients.
            if self.accumulate > 1:
                total = tree_map(mx.stop_gradient, total)
        if self.accumulate > 1:
            total = tree_map(lambda a: a / self.accumulate, total)
        loss: mx.array
        loss, gradients = nn.average_gradients(total, self.group)
        self.optimizer.update(self.model, gradients)
        return loss

    def __call__(self, batch: np.ndarray) -> mx.array:
        """Start a step, and give the loss before it.

        It does not wait, so the next batch is drawn and uploaded while this step runs.
        """
        loss: mx.array = self._step(mx.array(batch))
        mx.async_eval(loss, self.state)
        return loss

    def mean_loss(self, held_out: Iterable[np.ndarray]) -> float:
        weights = self.model.parameters()
        return float(mx.stack([self.loss(weights, mx.array(batch)) for batch in held_out]).mean())


def read_bytes(path: Path) -> bytes:
    """A text in UTF-8 without a byte order mark. A file that has no such mark is taken as it is."""
    data = path.read_bytes()
    marked = data.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return checkpoint.read_text(path).encode() if marked else data


def _options() -> argparse.Namespace:
    parser = checkpoint.parser(__doc__)
    parser.add_argument("text", type=Path, help="the file to learn from")
    for name, default, meaning in (
        ("batch", 16, "windows at a time, in each process"),
        ("accumulate", 1, "batches to a step"),
        ("context", 64, "bytes to a window"),
        ("width", 128, "features"),
        ("layers", 2, "blocks"),
    ):
        parser.add_argument(f"--{name}", type=checkpoint.positive, default=default, help=meaning)
    parser.add_argument(
        "--dtype", choices=["float32", "bfloat16"], default="float32", help="to compute in"
    )
    parser.add_argument("--validation", type=float, default=0.05, help="the share to hold out")
    parser.add_argument("--learning-rate", type=float, default=2e-3, help="for AdamW")
    parser.add_argument("--seed", type=int, default=0, help="for the weights and the batches")
    parser.add_argument(
        "--model", help="a hub name or a folder, with weights of the same sizes to start from"
    )
    resume.add_options(parser, steps=300, report=25)
    options = resume.parse(parser)
    if options.width % HEAD_WIDTH:
        parser.error(f"--width {options.width} is not a multiple of {HEAD_WIDTH}")
    if not 0 <= options.validation < 1:
        parser.error(f"--validation {options.validation} is not from 0 to below 1")
    return options


def train(options: argparse.Namespace) -> None:
    text, context, seed = read_bytes(options.text), options.context, options.seed % 2**64
    if len(text) <= context:
        raise ValueError(f"{options.text} has {len(text)} bytes; --context {context} needs more.")
    cut, held_out = len(text) - int(len(text) * options.validation), []
    if min(cut, len(text) - cut) > context:
        drawn = batches(text[cut:], 16, context, seed)
        text, held_out = text[:cut], list(itertools.islice(drawn, VALIDATION_BATCHES))
    group = mx.distributed.init()
    size = options.batch * options.accumulate * group.size()

    mx.random.seed(seed)
    model = Transformer(options.width, options.layers, context)
    if options.model:
        model.load_weights(checkpoint.locate(options.model) / "model.safetensors")
    step = Trainer(
        model, options.learning_rate, checkpoint.DTYPES[options.dtype], options.accumulate
    )
    same = {name: getattr(options, name) for name in ("context", "dtype", "learning_rate", "seed")}
    run = resume.Run(
        options, lambda: step.state, same | {"text": zlib.crc32(text), "windows": size}
    )
    progress(f"Training on {len(text):,} bytes on the {checkpoint.device_name()}")

    source, start = batches(text, size, context, seed, run.done), time.perf_counter()
    for count, number in enumerate(run.steps(), 1):
        loss = step(np.split(next(source), group.size())[group.rank()])
        if run.reports(number) and checkpoint.is_first_rank():
            line = f"step {number}/{options.steps}  loss {float(loss):.6f}"
            line += f"  {count * size * context / (time.perf_counter() - start):,.0f} bytes/s"
            print(
                line + (f"  validation {step.mean_loss(held_out):.4f}" if held_out else ""),
                flush=True,
            )
    if options.output and checkpoint.is_first_rank():
        model.save_weights(options.output / "model.safetensors")


if __name__ == "__main__":
    given = _options()
    with checkpoint.command(given.device):
        train(given)
