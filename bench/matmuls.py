"""The matmuls of real models in bfloat16 beside PyTorch's, and a 4-bit one beside our own.

The shapes are the projections of GPT-2, BERT-base, ViT-B and Llama-3-8B, and their two gradients.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

import nuvec as mx

# Inputs, outputs and rows. A prompt or a batch that is only decoded has no gradients.
TRAINED = [
    (768, 2304, 8192), (768, 3072, 8192), (3072, 768, 4096), (768, 768, 6304), (768, 50257, 1024),
    (4096, 4096, 2048), (4096, 1024, 4096), (4096, 14336, 1024), (14336, 4096, 512),
]  # fmt: skip
DECODED = [
    *((4096, 14336, rows) for rows in (1, 8, 48, 256)),
    *((14336, 4096, rows) for rows in (1, 16, 96)),
    *((4096, 4096, rows) for rows in (4, 32, 128)),
    *((768, 3072, 197), (768, 2304, 512), (768, 50257, 1)),
]


def shapes(shrink: int) -> Iterator[tuple[int, int, int, str]]:
    """m, n, k, and which operands are transposed."""
    for inputs, outputs, rows in TRAINED:
        rows //= shrink
        yield from ((rows, outputs, inputs, "nt"), (rows, inputs, outputs, "nn"))
        yield outputs, inputs, rows, "tn"
    yield from ((rows, outputs, inputs, "nt") for inputs, outputs, rows in DECODED)


def seconds(work: Callable[[], Any], finish: Callable[[list[Any]], Any], calls: int) -> float:
    """The least of rounds of that many calls. They outlast the other library's spinning threads."""

    def one_round() -> float:
        start = time.perf_counter()
        finish([work() for _ in range(calls)])
        return (time.perf_counter() - start) / calls

    end, rounds = time.perf_counter() + 0.1, [one_round()]
    while len(rounds) < 4 or time.perf_counter() < end:
        rounds.append(one_round())
    return min(rounds[1:])


def operands(draw: Callable[..., Any], m: int, n: int, k: int, order: str) -> list[Any]:
    sides = zip(((m, k), (k, n)), order, strict=True)
    return [draw(shape[::-1]).T if how == "t" else draw(shape) for shape, how in sides]


def ours(shape: tuple[int, int]) -> mx.array:
    mx.eval(a := mx.random.normal(shape).astype(mx.bfloat16))
    return a


def ratio(m: int, n: int, k: int, order: str, on_gpu: bool) -> float:
    def theirs(shape: tuple[int, int]) -> Any:
        return torch.randn(shape, device="cuda" if on_gpu else "cpu").bfloat16()

    (a, b), (x, y) = (operands(draw, m, n, k, order) for draw in (ours, theirs))
    calls = 20 if on_gpu else 1
    own = seconds(lambda: a @ b, mx.eval, calls)
    peer = seconds(lambda: x @ y, lambda _: on_gpu and torch.cuda.synchronize(), calls)
    print(f"{m:6} {n:6} {k:6} {order}  {own * 1e3:9.3f} {peer * 1e3:9.3f} {peer / own:6.2f}")
    return peer / own


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shrink", type=int, default=1, help="divides the rows that are trained")
    shrink, on_gpu = parser.parse_args().shrink, mx.default_device().type == mx.gpu
    print(f"{mx.device_info()['device_name']}\n     m      n      k     nuvec, ms   PyTorch  ratio")
    ratios = [ratio(*shape, on_gpu) for shape in shapes(shrink)]
    mean = statistics.geometric_mean(ratios)
    print(f"Over {len(ratios)} shapes: geometric mean {mean:.2f}, worst {min(ratios):.2f}")
    x, w, calls = ours((2048 // shrink, 4096)), ours((14336, 4096)), 20 if on_gpu else 1
    words, scales, biases = mx.quantize(w)
    dense = seconds(lambda: x @ w.T, mx.eval, calls)
    quantized = seconds(lambda: mx.quantized_matmul(x, words, scales, biases), mx.eval, calls)
    print(f"4 bits, {len(x)} rows: {dense / quantized:.2f} of our bfloat16")


if __name__ == "__main__":
    main()
