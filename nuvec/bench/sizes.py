"""How the rate of the main operations depends on size: odd beside round, and ten times as large."""

import math
import statistics
from collections.abc import Callable
from typing import NamedTuple

import nuvec as mx
from nuvec.bench import cases, measure
from nuvec.bench.transforms import Figure


class _Work(NamedTuple):
    """`call` takes a [rows, side] matrix, and a square one. Its work is rows × side^`power`."""

    call: Callable[[mx.array, mx.array], mx.array]
    power: int = 1
    dtype: mx.Dtype = mx.float32


def _attention(a: mx.array, square: mx.array) -> mx.array:
    q, k = (x.reshape(-1)[: 1024 * len(x)].reshape(1, 8, -1, 128) for x in (a, square))
    return mx.fast.scaled_dot_product_attention(q, k, k, scale=0.1)


_WORK = {
    "gelu": _Work(lambda a, _: cases.gelu(mx.tanh, a)),
    "add-row": _Work(lambda a, square: a + square[0]),
    "sum-rows": _Work(lambda a, _: a.sum(1)),
    "sum-columns": _Work(lambda a, _: a.sum(0)),
    "argmax": _Work(lambda a, _: a.argmax(1)),
    "softmax": _Work(lambda a, _: mx.softmax(a, 1)),
    "layer-norm": _Work(lambda a, square: mx.fast.layer_norm(a, square[0], square[1], 1e-5)),
    "transpose": _Work(lambda a, _: mx.contiguous(a.T)),
    "matmul": _Work(mx.matmul, 2),
    "matmul-bfloat16": _Work(mx.matmul, 2, mx.bfloat16),
    "attention": _Work(_attention, 1, mx.bfloat16),
}


def _side(work: _Work) -> int:
    # Matmuls take long enough at a size where the others would not leave the CPU's cache.
    matmul = work.power > 1 or work.call is _attention
    return 8192 if mx.default_device() == mx.gpu else 1024 if matmul else 4096


def _measured(work: _Work, rows: int, side: int) -> tuple[float, int]:
    """The seconds and the peak bytes."""
    a, square = (mx.random.normal((n, side), work.dtype) for n in (rows, side))
    mx.eval(a, square, work.call(a, square))
    mx.reset_peak_memory()
    rounds = [measure.times(lambda: mx.eval(work.call(a, square)), 0.1) for _ in range(3)]
    return min(map(statistics.median, rounds)), mx.get_peak_memory()


def odd() -> Figure:
    rates = {}
    for name, work in _WORK.items():
        even, uneven = (
            math.pow(n, 1 + work.power) / _measured(work, n, n)[0]
            for n in (_side(work), _side(work) + 1)
        )
        rates[name] = uneven / even
    listed = ", ".join(f"{name} {rate:.2f}" for name, rate in rates.items())
    return (
        0.8 / min(rates.values()),
        1,
        f"the rate with one more row and column (at least 0.8): {listed}",
    )


def tenfold() -> Figure:
    factors = {}
    for name, work in _WORK.items():
        small, large = (_measured(work, n * _side(work), _side(work)) for n in (1, 10))
        factors[name] = (large[0] / small[0], large[1] / small[1])
    listed = ", ".join(
        f"{name} {time:.1f} and {memory:.1f}" for name, (time, memory) in factors.items()
    )
    text = f"time and memory with ten times the rows (at most 12 times): {listed}"
    return max(map(max, factors.values())), 12, text


FIGURES = {"odd-sizes": odd, "tenfold": tenfold}
