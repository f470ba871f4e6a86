"""The gamma distribution and its kin, and Poisson's. They are drawn by rejection, in a kernel."""

import functools
import math
from typing import Any

import numpy as np

from nuvec import ops as m
from nuvec.core.dtype import Dtype, float32, int32, promote, uint32
from nuvec.core.primitive import Primitive
from nuvec.frontend.array import array
from nuvec.lowering.sampling import LARGEST_RATE
from nuvec.ops.common import ArrayLike, Dims, Place, Shape, as_array, as_dtype, joint_shape, on
from nuvec.ops.primitive import Operation, Type, apply, over_leading_axes, require, zero_derivative
from nuvec.ops.random import fitting, float_dtype, given_or_next, random_bits, split


def _per_parameter(parameters: array, keys: array) -> Dims:
    """Each key draws for the parameters at its index."""
    batch = keys.shape[:-1]
    require(keys.dtype is uint32 and keys.shape[-1:] == (2,))
    require(parameters.shape[: len(batch)] == batch)
    if math.prod(shape := parameters.shape[len(batch) :]) > 2**32:
        raise ValueError(f"[random] One key gives at most 2^32 numbers; the shape is {shape}.")
    return parameters.shape


def _gamma_type(p: Any, a: array, keys: array) -> Type:
    require(a.dtype.kind == "f" and a.itemsize >= 4)
    return _per_parameter(a, keys), a.dtype


def _poisson_type(p: Any, rates: array, keys: array) -> Type:
    require(rates.dtype is float32)
    return _per_parameter(rates, keys), int32


@functools.cache
def _gauss_legendre(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The nodes and weights between 0 and 1."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


def _quantile_slope(shape: array, drawn: array) -> array:
    """How fast a quantile of the gamma distribution moves with a shape from 1 on.

    That is -∂F/∂a over the density. With y = log x, it is x times the integral of
    (|y - digamma(a)| + s) exp(±a s - x expm1(±s)) over s from 0 on, away from the mean of y.
    """
    large, count, cutoff = (1e7, 40, 38) if shape.itemsize == 8 else (1e3, 16, 17)
    # The integrand cancels for a large shape, and the distribution is nearly normal.
    is_large, excess = shape > large, drawn / shape - 1
    nearly_normal = 1 + excess * (0.5 - excess / 6) + 1 / (6 * shape)
    a, x = (m.where(is_large, 1, v)[..., None] for v in (shape, drawn))
    distance = m.log(x) - m.digamma(a)
    side = m.where(distance > 0, 1, -1).astype(a.dtype)
    # Where the exponent reaches -cutoff: by its parabola, and then one step nearer.
    lead = side * (x - a)
    reach = 2 * cutoff / (lead + m.sqrt(lead * lead + 2 * cutoff * x))
    step = (cutoff - a * reach - x * m.expm1(-reach)) / (a - x * m.exp(-reach))
    reach = m.stop_gradient(m.where(side > 0, m.log1p((cutoff + a * reach) / x), reach + step))
    nodes, weights = (array(v, a.dtype) for v in _gauss_legendre(count))
    s = side * reach * nodes
    integral = ((distance + s) * m.exp(a * s - x * m.expm1(s)) * weights).sum(-1)
    return m.where(is_large, nearly_normal, (side * reach * x)[..., 0] * integral)


def _gamma_vjp(op: Operation, g: array) -> list[array | None]:
    return [g * _quantile_slope(op.inputs[0], op.out), None]


_GAMMA = Primitive("RandomGamma", outputs=_gamma_type, vjp=_gamma_vjp, batch=over_leading_axes)
_POISSON = Primitive(
    "RandomPoisson",
    fallible=True,
    outputs=_poisson_type,
    differentiable=zero_derivative,
    batch=over_leading_axes,
)


def _parameter(value: ArrayLike, dtype: Dtype, operation: str) -> array:
    """In `dtype`, or in float32 if that is wider."""
    if as_array(value, operation).dtype.kind == "c":
        raise ValueError(f"[{operation}] A parameter must be real.")
    return array(value, promote(dtype, float32))


def _spread(shape: Shape | None, operation: str, *parameters: array) -> list[array]:
    if shape is None:
        shape = joint_shape([p.shape for p in parameters], operation)
    return [m.broadcast_to(p, fitting(shape, operation, *parameters)) for p in parameters]


def _standard_exponential(shape: Dims, dtype: Dtype, key: array | None) -> array:
    """Positive, and with all 32 random bits at either end."""
    words = random_bits(shape, key)
    upper = words >= 1 << 31
    unit = (m.where(upper, ~words, words).astype(dtype) + 0.5) * 2.0**-32
    return -m.where(upper, m.log(unit), m.log1p(-unit))


def _gamma_factors(a: array, key: array) -> tuple[array, array]:
    """x and y, where x exp(y) has the gamma distribution. For a small shape that underflows."""
    (first, second), small = split(key), a < 1
    drawn = apply(_GAMMA, [m.where(a > 0, a + small, math.nan), first])
    # The quotient must stay finite, or a difference of two is NaN.
    divisor = m.where(small, m.maximum(a, 64 * m.finfo(a.dtype).smallest_normal), 1)
    return drawn, m.where(small, -_standard_exponential(a.shape, a.dtype, second) / divisor, 0)


def _log_gamma(a: array, key: array) -> array:
    drawn, exponent = _gamma_factors(a, key)
    return m.log(drawn) + exponent


def _positive(x: array, dtype: Dtype) -> array:
    return m.maximum(x, m.finfo(dtype).smallest_normal).astype(dtype)


def gamma(
    a: ArrayLike,
    shape: Shape | None = None,
    dtype: Dtype | None = float32,
    key: array | None = None,
    stream: Place = None,
) -> array:
    """Positive numbers whose density is proportional to x^(a - 1) exp(-x). Scale them as you need.

    The result has the shape of `a`, or `shape` if `a` broadcasts to that. It is NaN where `a` is
    not positive and finite. Its derivative by `a` is a reparameterization gradient, whose mean is
    the derivative of the expectation.

    >>> draws = mx.random.gamma(3.0, (100_000,), key=mx.random.key(0))
    >>> round(draws.mean().item(), 1)
    3.0
    """
    dtype = float_dtype(dtype, "gamma")
    with on(stream):
        (a,) = _spread(shape, "gamma", _parameter(a, dtype, "gamma"))
        drawn, exponent = _gamma_factors(a, given_or_next(key))
        return _positive(drawn * m.exp(exponent), dtype)


def beta(
    a: ArrayLike,
    b: ArrayLike,
    shape: Shape | None = None,
    dtype: Dtype | None = float32,
    key: array | None = None,
    stream: Place = None,
) -> array:
    """Numbers between 0 and 1, whose density is proportional to x^(a - 1) (1 - x)^(b - 1).

    Shapes, invalid parameters and derivatives are as for `gamma`.
    """
    dtype = float_dtype(dtype, "beta")
    with on(stream):
        a, b = _spread(shape, "beta", *(_parameter(x, dtype, "beta") for x in (a, b)))
        first, second = split(given_or_next(key))
        drawn = m.sigmoid(_log_gamma(a, first) - _log_gamma(b, second))
        return _positive(m.minimum(drawn, 1 - m.finfo(dtype).eps / 2), dtype)


def dirichlet(
    alpha: ArrayLike,
    shape: Shape | None = None,
    dtype: Dtype | None = float32,
    key: array | None = None,
    stream: Place = None,
) -> array:
    """Positive shares that add up to 1, with the concentrations along the last axis of `alpha`.

    The other axes broadcast to `shape`, which the result has before the last axis. Invalid
    parameters and derivatives are as for `gamma`.

    >>> mx.random.dirichlet(mx.ones(3), (5,)).shape
    (5, 3)
    """
    dtype = float_dtype(dtype, "dirichlet")
    with on(stream):
        alpha = _parameter(alpha, dtype, "dirichlet")
        if not alpha.ndim or not alpha.shape[-1]:
            raise ValueError(f"[dirichlet] Needs vectors that are not empty, not {alpha.shape}.")
        (first,) = _spread(shape, "dirichlet", alpha[..., 0])
        alpha = m.broadcast_to(alpha, first.shape + alpha.shape[-1:])
        return _positive(m.softmax(_log_gamma(alpha, given_or_next(key)), -1), dtype)


def exponential(
    shape: Shape = (),
    dtype: Dtype | None = float32,
    scale: ArrayLike = 1.0,
    key: array | None = None,
    stream: Place = None,
) -> array:
    """Positive numbers whose density falls as exp(-x / scale). A negative `scale` gives NaN."""
    dtype = float_dtype(dtype, "exponential")
    with on(stream):
        scale = _parameter(scale, dtype, "exponential")
        drawn = _standard_exponential(fitting(shape, "exponential", scale), scale.dtype, key)
        return (drawn * m.where(scale < 0, math.nan, scale)).astype(dtype)


def poisson(
    lam: ArrayLike,
    shape: Shape | None = None,
    dtype: Dtype | None = int32,
    key: array | None = None,
    stream: Place = None,
) -> array:
    """Counts of events that occur at the mean rate `lam`, which is taken as float32.

    The result has the shape of `lam`, or `shape` if `lam` broadcasts to that. A rate that is not
    from 0 to 2e9 raises ValueError: a number at the call, and an array when the result is awaited.
    """
    dtype = as_dtype(dtype or int32, "poisson")
    if dtype.size < 4:
        raise ValueError(f"[poisson] Counts need a dtype of at least 32 bits, not {dtype.name}.")
    if isinstance(lam, (int, float)) and not 0 <= lam <= LARGEST_RATE:
        raise ValueError(f"[poisson] The rate {lam} is not from 0 to {LARGEST_RATE:,}.")
    with on(stream):
        (rates,) = _spread(shape, "poisson", _parameter(lam, float32, "poisson"))
        return apply(_POISSON, [rates, given_or_next(key)]).astype(dtype)
