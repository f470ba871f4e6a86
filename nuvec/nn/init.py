"""Initializers. Each gives a function from an array to a new one of its shape.

The array's values are not used. Its fan in is the length of its last axis, and its fan out that of
its first, each times the lengths in between.

>>> layer = nn.Linear(3, 2)
>>> layer.bias = nn.init.constant(0.5)(layer.bias)
>>> layer.bias
array([0.5, 0.5], dtype=float32)
"""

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
    """Normal samples of variance 2 / (fan in + fan out). The function also takes a `gain`.

    The gain multiplies the standard deviation.

    >>> round(nn.init.glorot_normal()(mx.zeros((50, 150)), gain=2.0).std().item(), 2)
    0.2
    """
    return _glorot(dtype, False)


def glorot_uniform(dtype: Dtype = float32) -> Initializer:
    """Uniform samples with the variance of `glorot_normal`."""
    return _glorot(dtype, True)


def he_normal(dtype: Dtype = float32) -> Initializer:
    """Normal samples of variance 1 / fan. The function also takes a `mode` and a `gain`.

    The mode is "fan_in", the default, or "fan_out". For a ReLU, pass a gain of sqrt(2).

    >>> round(nn.init.he_normal()(mx.zeros((100, 200)), gain=2**0.5).std().item(), 2)
    0.1
    """
    return _he(dtype, False)


def he_uniform(dtype: Dtype = float32) -> Initializer:
    """Uniform samples with the variance of `he_normal`."""
    return _he(dtype, True)


def sparse(
    sparsity: float, mean: float = 0.0, std: float = 1.0, dtype: Dtype = float32
) -> Initializer:
    """Normal samples, with that share of each row, rounded up, set to zero.

    >>> (nn.init.sparse(0.25)(mx.zeros((2, 8))) == 0).sum(axis=1).tolist()
    [2, 2]
    """

    def initializer(a: array) -> array:
        zeros = math.ceil(sparsity * _matrix(a, "sparse")[1])
        ranks = m.argsort(m.argsort(random.uniform(shape=a.shape), 1), 1)
        return m.where(ranks < zeros, 0, normal(mean, std, dtype)(a))

    return initializer


def orthogonal(gain: float = 1.0, dtype: Dtype = float32) -> Initializer:
    """A random matrix with orthonormal rows or columns, times `gain`.

    >>> w = nn.init.orthogonal()(mx.zeros((2, 5)))
    >>> mx.allclose(w @ w.T, mx.eye(2), atol=1e-5).item()
    True
    """

    def initializer(a: array) -> array:
        rows, columns = _matrix(a, "orthogonal")
        q, r = linalg.qr(random.normal((max(a.shape),) * 2))
        return (gain * (q * m.sign(m.diag(r)))[:rows, :columns]).astype(dtype)

    return initializer
