"""Workloads of one operation: its inputs by device, its leading results in NumPy, and its call."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nuvec.bench.samples import CHECKED, noise, softmax


class Operation(NamedTuple):
    inputs: Callable[[bool], tuple[Any, ...]]  # given whether it is for a GPU
    expected: Callable[..., np.ndarray]
    # Of a library with MLX's API, and the inputs. Of a list, the first is checked.
    call: Callable[..., Any]
    passes: int = 0  # where memory is the limit: how often the first input's bytes must move


def _distinct(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _places(limit: int, count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, limit, count, np.int32)


def _square(gpu: bool) -> tuple[np.ndarray]:
    return (noise(*[16384 if gpu else 4096] * 2),)


def _embedding(gpu: bool) -> tuple[np.ndarray, np.ndarray]:
    return noise(50257, 768), _places(50257, 2**17 if gpu else 2**14)


def _added(table: np.ndarray, places: np.ndarray, terms: np.ndarray) -> np.ndarray:
    head = table[:CHECKED].astype(np.float64)
    np.add.at(head, places[places < CHECKED], terms[places < CHECKED])
    return head


def _resnet_layer(gpu: bool) -> tuple[np.ndarray, ...]:
    x, g = (noise(64 if gpu else 8, 56, 56, 64, seed=seed) for seed in (0, 1))
    return x, noise(64, 3, 3, 64, seed=2) / 24, g


def _weights_gradient(x: np.ndarray, w: np.ndarray, g: np.ndarray) -> np.ndarray:
    padded, rows = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), g[..., :2].reshape(-1, 2).T
    taps = [rows @ padded[:, i : i + 56, j : j + 56].reshape(-1, 64) for i, j in np.ndindex(3, 3)]
    return np.stack(taps, 1)


def _convolution(mx: Any, x: Any, w: Any, g: Any) -> list[Any]:
    (out,), (gx, gw) = mx.vjp(lambda x, w: mx.conv2d(x, w, padding=1), [x, w], [g])
    return [gw, gx, out]


OPERATIONS = {
    "copy": Operation(
        lambda gpu: (noise(2**28 if gpu else 2**26),), lambda x: -x[:CHECKED], lambda mx, x: -x, 2
    ),
    "sort": Operation(
        lambda gpu: (_distinct(2**24 if gpu else 2**21),), np.sort, lambda mx, x: mx.sort(x)
    ),
    "sort-rows": Operation(
        lambda gpu: (_distinct(16384 if gpu else 1024, 1024),),
        lambda x: np.sort(x[0]),
        lambda mx, x: mx.sort(x),
    ),
    "cumsum": Operation(
        lambda gpu: (noise(2**28 if gpu else 2**24),),
        lambda x: x[:CHECKED].cumsum(),
        lambda mx, x: mx.cumsum(x),
        2,
    ),
    "cumsum-rows": Operation(_square, lambda x: x[0].cumsum(), lambda mx, x: mx.cumsum(x, 1), 2),
    "take": Operation(
        _embedding, lambda table, i: table[i[:2]], lambda mx, table, i: mx.take(table, i, 0)
    ),
    "scatter-add": Operation(
        lambda gpu: (*_embedding(gpu), noise(2**17 if gpu else 2**14, 768, seed=1)),
        _added,
        lambda mx, table, i, terms: table.at[i].add(terms),
    ),
    "scatter-add-flat": Operation(
        lambda gpu: (
            noise(2**20),
            _places(2**20, 2**24 if gpu else 2**22),
            noise(2**24 if gpu else 2**22),
        ),
        _added,
        lambda mx, table, i, terms: table.at[i].add(terms),
    ),
    "conv2d": Operation(_resnet_layer, _weights_gradient, _convolution),
    "fft": Operation(
        lambda gpu: (noise(16384 if gpu else 1024, 8192).view(np.complex64),),
        lambda z: np.fft.fft(z[0]).real,
        lambda mx, z: mx.fft.fft(z),
    ),
    "normal": Operation(
        lambda gpu: (2**28 if gpu else 2**24,),
        lambda n: np.ones(1),
        lambda mx, n: mx.random.normal((n,)),
    ),
    "argmax": Operation(_square, lambda x: x[:CHECKED].argmax(1), lambda mx, x: mx.argmax(x, 1), 1),
    "softmax": Operation(_square, lambda x: softmax(x[0]), lambda mx, x: mx.softmax(x, 1), 2),
    "squares": Operation(
        _square,
        lambda x: ((x[:CHECKED] - 0.5) ** 2).sum(1),
        lambda mx, a: ((a - 0.5) * (a - 0.5)).sum(1),
        1,
    ),
    "add-transposed": Operation(_square, lambda x: x[0] + x[:, 0], lambda mx, a: a + a.T, 2),
}
