"""What the transforms themselves cost. Each function gives a figure, its limit and a sentence."""

import functools
import time
import timeit
from collections.abc import Callable
from typing import Any

import nuvec as mx

Figure = tuple[float, float, str]


def compiled_call() -> Figure:
    """The worse of two cached calls, with 2 and with 200 arrays, over 5 µs + 0.3 µs an array."""
    function, shares, texts = mx.compile(lambda arrays: [a + 1 for a in arrays]), [], []
    for count in (1, 100):
        arrays = [mx.array([1.0, 2.0]) for _ in range(count)]
        call = functools.partial(function, arrays)
        micros = min(timeit.repeat(call, number=1000, repeat=9)) * 1e3
        shares.append(micros / (5 + 0.3 * 2 * count))
        texts.append(f"{micros:.1f} µs with {2 * count} arrays")
    return max(shares), 1, f"{', '.join(texts)} in and out (at most 5 + 0.3 each)"


def scaling() -> Figure:
    """The time to trace and differentiate 10^5 nodes, over that for 10^4."""

    def seconds(nodes: int) -> float:
        def function(x: mx.array) -> mx.array:
            for _ in range(nodes // 2):
                x = mx.sin(x) * x
            return x

        start = time.perf_counter()
        mx.compile(mx.grad(function))(mx.array(1.0))
        return time.perf_counter() - start

    small, large = (min(seconds(nodes) for _ in range(3)) for nodes in (10**4, 10**5))
    return (
        large / small,
        20,
        f"{small:.2f} s for 10^4 nodes, {large:.2f} s for 10^5 (at most 20 times)",
    )


def checkpointing() -> Figure:
    """The peak memory of a gradient through 32 residual layers, with `checkpoint` over without."""
    weights = [
        [mx.random.normal(shape) / 64 for shape in ((256, 1024), (1024, 256))] for _ in range(32)
    ]
    batch = mx.random.normal((2048, 256))
    mx.eval(weights, batch)

    def peak(wrap: Callable[[Any], Any]) -> int:
        def loss(layers: Any) -> mx.array:
            x = batch
            for layer in layers:
                x = wrap(lambda x, up, down: x + mx.tanh(x @ up) @ down)(x, *layer)
            return x.square().mean()

        mx.reset_peak_memory()
        mx.eval(mx.grad(loss)(weights))
        return mx.get_peak_memory()

    plain, small = peak(lambda f: f), peak(mx.checkpoint)
    return (
        small / plain,
        0.5,
        f"{small / 1e6:.0f} MB in place of {plain / 1e6:.0f} MB (at most half)",
    )


FIGURES = {"compiled-call": compiled_call, "tracing": scaling, "checkpoint": checkpointing}
