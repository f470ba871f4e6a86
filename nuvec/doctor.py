"""`python -m nuvec.doctor`: what nuvec finds on this machine, and whether it computes correctly."""

import functools
import importlib.metadata
import platform
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import nuvec as mx
from nuvec.core import device

__all__: list[str] = []

_ROWS = np.array([3, 1, 3])


def _attention(a: mx.array, queries: int) -> mx.array:
    keys = a[None, None]
    return mx.fast.scaled_dot_product_attention(
        keys[:, :, :queries], keys, keys, scale=0.3, mask="causal"
    )


def _quantized(a: mx.array, rows: int) -> mx.array:
    words, scales, biases = mx.quantize(mx.tile(a, 16))
    return mx.quantized_matmul(mx.tile(a[:rows], 16) / 64, words, scales, biases)


# One case per family of kernels, each a function of a float32 matrix.
_FAMILIES: dict[str, Callable[[mx.array], mx.array]] = {
    "element-wise": lambda a: mx.where(a > 0, mx.erf(a), mx.exp(a) * mx.sin(a)).T + a[:, 0],
    "saturation": lambda a: mx.tanh(100 * a) + mx.sigmoid(200 * a),
    "half precision": lambda a: a.astype(mx.float16) + a.astype(mx.bfloat16),
    "64-bit integers": lambda a: (a.astype(mx.int64) << 40).max(0) // 7 % 1000,
    "row reduction": lambda a: a.sum(1),
    "column reduction": lambda a: a.argmax(0),
    "split reduction": lambda a: mx.tile(a, (40, 1)).max(),
    "running sum": lambda a: mx.cumsum(a, 1),
    "running maximum": lambda a: mx.cummax(mx.tile(a.flatten(), 20)),
    "sort": lambda a: mx.sort(a, 0),
    "long sort": lambda a: mx.argsort(mx.tile(a.flatten(), 8)),
    "convolution": lambda a: mx.conv1d(a[None], a[:18].reshape(6, 3, 12), padding=1),
    "Fourier transform": lambda a: mx.fft.fft2(a, (17, 12), norm="ortho").real,
    "quantized product": lambda a: _quantized(a, 1),
    "unpacking": lambda a: _quantized(a, 20),
    "long softmax": lambda a: 500 * mx.softmax(a.flatten()),
    "atomic additions": lambda a: mx.zeros(4, mx.int32).at[_ROWS].add(1),
    "matrix product": lambda a: a @ a.T,
    "matrix-vector": lambda a: a[:1] @ a.T @ a / 100,
    "gather": lambda a: a[_ROWS],
    "scatter": lambda a: a.at[_ROWS].add(1),
    "range": lambda a: mx.arange(a.size),
    "random": lambda a: mx.random.uniform(shape=a.shape, key=mx.random.key(0)),
    "softmax": lambda a: mx.softmax(a, -1),
    "norms": lambda a: mx.fast.layer_norm(a, a[0], a[1], 1e-5) + mx.fast.rms_norm(a, None, 1e-5),
    "rotary embedding": lambda a: mx.fast.rope(
        a[None], 8, traditional=False, base=9.0, scale=1.0, offset=1
    ),
    "attention": lambda a: _attention(a, len(a)),
    "attention, decoding": lambda a: _attention(a, 1),
}


def _sample(rows: int = 70) -> np.ndarray:
    return np.random.default_rng(0).uniform(-2, 2, (rows, 12)).astype(np.float32)


def _on(place: Any, case: Callable[[mx.array], mx.array]) -> np.ndarray:
    with mx.stream(place):
        return np.array(case(mx.array(_sample())))


def _chain(x: Any) -> Any:
    return (x * x + x) * x - x


def _problem(
    place: Any,
    case: Callable[[mx.array], mx.array],
    expected: Callable[[], np.ndarray],
    tolerance: float,
) -> str | None:
    try:
        found, wanted = _on(place, case).astype(np.float64), expected()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    worst = np.max(abs(found - wanted) / np.maximum(1, abs(wanted)))
    return None if worst <= tolerance else f"the result is off by {worst:.2g}"


def _checks(gpu: mx.Device | None) -> Iterator[tuple[str, str | None]]:
    """The name of each check, and what went wrong in it."""
    x = _sample()
    yield "CPU: matrix product", _problem(mx.cpu, lambda a: a @ a.T, lambda: x @ x.T, 1e-5)
    yield (
        "CPU: functions",
        _problem(mx.cpu, lambda a: mx.exp(a).sum(1), lambda: np.exp(x).sum(1), 1e-5),
    )
    for name, place in (("CPU", mx.cpu), ("GPU", gpu))[: 1 + (gpu is not None)]:
        yield f"{name}: fusion keeps every bit", _problem(place, _chain, lambda: _chain(x), 0)
    for name, case in _FAMILIES.items() if gpu else ():
        yield f"GPU: {name}", _problem(gpu, case, functools.partial(_on, mx.cpu, case), 2e-5)


def _describe(title: str, facts: dict[str, Any]) -> None:
    print(f"{title}:", *(f"{name}: {value}" for name, value in facts.items()), sep="\n  ")


def _main(gpu: mx.Device | None) -> int:
    versions = {name: importlib.metadata.version(name) for name in ("numpy", "scipy")}
    _describe(
        "Software",
        {
            "nuvec": mx.__version__,
            "python": platform.python_version(),
            **versions,
            "system": platform.platform(),
        },
    )
    _describe("CPU", mx.device_info(mx.cpu))
    try:
        backend = device.backend(gpu)
        backend.driver.kernels.always_wait = True
        _describe("GPU", backend.info() | backend.driver.libraries())
    except RuntimeError as error:
        print(f"GPU: none. {error}")
        gpu = None
    failures = 0
    print("Checks:")
    for name, problem in _checks(gpu):
        print(f"  {name}: {'ok' if problem is None else f'FAILED: {problem}'}", flush=True)
        failures += problem is not None
    if gpu and (busy := getattr(backend.driver, "busy_seconds", None)):
        print(f"The GPU's clock counted {1e3 * busy():.1f} ms of work.")
    print(
        f"{failures} checks failed. Please put all of this output in a bug report."
        if failures
        else "All checks passed."
    )
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(_main(mx.Device(mx.gpu)))
