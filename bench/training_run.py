"""The same run of `examples/train.py`'s model in nuvec and in eager PyTorch.

    PYTHONPATH=examples python bench/training_run.py [SECONDS]

The text is the source of Python's standard library and of some installed packages. The run has as
many steps as take nuvec that long. It must reach PyTorch's validation loss to 2%, in no more
time.
"""

import itertools
import sys
import sysconfig
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import train

import nuvec as mx
from nuvec.utils import tree_flatten

WIDTH, LAYERS, CONTEXT, BATCH, RATE = 512, 8, 256, 64, 3e-4
PACKAGES = ("numpy", "scipy", "sympy", "pandas", "sklearn", "matplotlib", "transformers")


class TorchTrainer:
    def __init__(
        self, torch: Any, model: train.Transformer, rate: float, device: str, half: bool
    ) -> None:
        self.torch, self.device, self.half, self.layers = torch, device, half, len(model.blocks)
        self.weights = {
            name: torch.tensor(np.array(a), device=device, requires_grad=True)
            for name, a in tree_flatten(model.parameters())
        }
        self.optimizer = torch.optim.AdamW(self.weights.values(), rate, fused=device == "cuda")

    def loss(self, tokens: np.ndarray) -> Any:
        f, w = self.torch.nn.functional, self.weights
        batch = self.torch.from_numpy(tokens).to(self.device, non_blocking=True).long()

        def linear(x: Any, name: str) -> Any:
            return f.linear(x, w[f"{name}.weight"], w.get(f"{name}.bias"))

        def norm(x: Any, name: str) -> Any:
            return f.layer_norm(x, x.shape[-1:], w[f"{name}.weight"], w[f"{name}.bias"])

        with self.torch.autocast(self.device, self.torch.bfloat16, self.half):
            x = f.embedding(batch[:, :-1], w["byte.weight"]) + w["position.weight"]
            for block in (f"blocks.{i}." for i in range(self.layers)):
                heads = linear(norm(x, block + "attention_norm"), block + "qkv")
                q, k, v = heads.unflatten(2, (-1, train.HEAD_WIDTH)).transpose(1, 2).chunk(3, 1)
                mixed = f.scaled_dot_product_attention(q, k, v, is_causal=True)
                x = x + linear(mixed.transpose(1, 2).flatten(2), block + "mix")
                inner = f.gelu(linear(norm(x, block + "norm"), block + "expand"))
                x = x + linear(inner, block + "shrink")
            logits = linear(norm(x, "norm"), "head")
            return f.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())

    def __call__(self, batch: np.ndarray) -> Any:
        loss = self.loss(batch)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def mean_loss(self, held_out: Iterable[np.ndarray]) -> float:
        with self.torch.no_grad():
            return float(np.mean([float(self.loss(batch)) for batch in held_out]))


def main() -> int:
    import torch

    seconds = float(sys.argv[1]) if len(sys.argv) > 1 else 120
    folder = Path(sysconfig.get_path("stdlib"))
    files = sorted(path for path in folder.rglob("*.py") if "site-packages" not in path.parts)
    for package in PACKAGES:
        files += sorted(Path(sysconfig.get_path("purelib"), package).rglob("*.py"))
    texts = [path.read_bytes() for path in files]
    text, rest = b"".join(t for i, t in enumerate(texts) if i % 20), b"".join(texts[::20])
    held_out = list(itertools.islice(train.batches(rest, BATCH, CONTEXT, 1), 32))
    mx.random.seed(0)
    model = train.Transformer(WIDTH, LAYERS, CONTEXT)
    device = "cuda" if mx.default_device() == mx.gpu else "cpu"
    peer = TorchTrainer(torch, model, RATE, device, True)
    ours = train.Trainer(model, RATE, mx.bfloat16)

    results, steps = [], None
    for name, trainer in (("nuvec", ours), ("PyTorch", peer)):
        start, source = time.perf_counter(), train.batches(text, BATCH, CONTEXT, 0)
        for count, batch in enumerate(source, 1):
            loss = trainer(batch)
            if count == steps or (steps is None and time.perf_counter() - start > seconds):
                break
        steps, last, taken = count, float(loss), time.perf_counter() - start
        results.append((taken, trainer.mean_loss(held_out)))
        print(
            f"{name}: {steps} steps in {taken:.1f} s, loss {last:.4f}, validation "
            f"{results[-1][1]:.4f}"
        )
    speed, quality = (theirs / own for own, theirs in zip(*results, strict=True))
    print(
        f"{len(text):,} bytes. PyTorch's time over ours: {speed:.2f}; its validation loss: "
        f"{quality:.3f}"
    )
    return int(speed < 1 or abs(quality - 1) > 0.02)


if __name__ == "__main__":
    sys.exit(main())
