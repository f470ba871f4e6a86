"""Initializers. Each gives a function from an array to a new one of its shape."""

import math
from collections.abc import Callable

from nuvec import ops as m
from nuvec.core.dtype import Dtype, float32
from nuvec.frontend.array import array
from nuvec.ops import linalg, random

__all__ = [
    "constant", "glorot_normal", "glorot_uniform", "he_normal", "he_uniform", "identity", "normal",
    "orthogonal", "sparse", "uniform",
]  # fmt: skip

Initializer = Callable[..., array]


def initial_scale(dims: int, layer: str) -> float:
    """The size of a layer's initial weights."""
    if dims <= 0:
        raise ValueError(f"[{layer}] The number of dimensions, {dims}, is not positive.")
    return math.sqrt(1 / dims)


def initial_weights(shape: tuple[int, ...], dims: int, layer: str) -> array:
    """Uniform samples within ±`initial_scale`."""
    bound = initial_scale(dims, layer)
    return random.uniform(-bound, bound, shape)


def constant(value: float, dtype: Dtype = float32) -> Initializer:
    """Every element is `value`."""
    return lambda a: m.full(a.shape, value, dtype)


def normal(mean: float = 0.0, std: float = 1.0, dtype: Dtype = float32) -> Initializer:
    """Samples of a normal distribution."""
    return lambda a: random.normal(a.shape, dtype, mean, std)


def uniform(low: float = 0.0, high: float = 1.0, dtype: Dtype = float32) -> Initializer:
    """Samples of a uniform distribution."""
    return lambda a: random.uniform(low, high, a.shape, dtype)


def _matrix(a: array, name: str, square: bool = False) -> tuple[int, ...]:
    if a.ndim != 2 or (square and a.shape[0] != a.shape[1]):
        raise ValueError(f"[init.{name}] Needs a {'square ' * square}matrix, not shape {a.shape}.")
    return a.shape


def identity(dtype: Dtype = float32) -> Initializer:
    """The identity matrix."""
    return lambda a: m.eye(_matrix(a, "identity", True)[0], dtype=dtype)


def _fan(a: array, mode: str) -> int:
    if a.ndim < 2 or mode not in ("fan_in", "fan_out"):
        raise ValueError(
            f'[init] Needs two axes or more and "fan_in" or "fan_out", not {a.shape} and {mode!r}.'
        )
    return math.prod(a.shape[1:-1]) * a.shape[-1 if mode == "fan_in" else 0]


def _centred(dtype: Dtype, flat: bool, std: float) -> Initializer:
    return uniform(-std * 3**0.5, std * 3**0.5, dtype) if flat else normal(0, std, dtype)


def _glorot(dtype: Dtype, flat: bool) -> Initializer:
    def initializer(a: array, gain: float = 1.0) -> array:
        return _centred(dtype, flat, gain * (2 / (_fan(a, "fan_in") + _fan(a, "fan_out"))) ** 0.5)(
            a
        )

    return initializer


def _he(dtype: Dtype, flat: bool) -> Initializer:
    def initializer(a: array, mode: str = "fan_in", gain: float = 1.0) -> array:
        return _centred(dtype, flat, gain / _fan(a, mode) ** 0.5)(a)

    return initializer


def glorot_normal(dtype: Dtype = float32) -> Initializer:
    """Normal samples of variance 2 / (fan in + fan out). The function also takes a `gain`."""
    return _glorot(dtype, False)


def glorot_uniform(dtype: Dtype = float32) -> Initializer:
    """Uniform samples with the variance of `glorot_normal`."""
    return _glorot(dtype, True)


def he_normal(dtype: Dtype = float32) -> Initializer:
    """Normal samples of variance 1 / fan. The function also takes a `mode` and a `gain`."""
    return _he(dtype, False)


def he_uniform(dtype: Dtype = float32) -> Initializer:
    """Uniform samples with the variance of `he_normal`."""
    return _he(dtype, True)


def sparse(
    sparsity: float, mean: float = 0.0, std: float = 1.0, dtype: Dtype = float32
) -> Initializer:
    """Normal samples, with that share of each row, rounded up, set to zero."""

    def initializer(a: array) -> array:
        zeros = math.ceil(sparsity * _matrix(a, "sparse")[1])
        ranks = m.argsort(m.argsort(random.uniform(shape=a.shape), 1), 1)
        return m.where(ranks < zeros, 0, normal(mean, std, dtype)(a))

    return initializer


def orthogonal(gain: float = 1.0, dtype: Dtype = float32) -> Initializer:
    """A random matrix with orthonormal rows or columns, times `gain`."""

    def initializer(a: array) -> array:
        rows, columns = _matrix(a, "orthogonal")
        q, r = linalg.qr(random.normal((max(a.shape),) * 2))
        return (gain * (q * m.sign(m.diag(r)))[:rows, :columns]).astype(dtype)

    return initializer
