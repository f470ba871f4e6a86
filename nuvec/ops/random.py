"""Random numbers from a counter-based generator (Threefry), the same on every device.

A function that is given no `key` takes one from the global `state` and advances it.
"""

import math
from typing import NamedTuple

from nuvec import ops as m
from nuvec.core.dtype import Dtype, complex64, float32, int32, int64, uint32, uint64
from nuvec.core.primitive import Primitive
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops import random_state
from nuvec.ops.common import (
    ArrayLike,
    Dims,
    Place,
    Shape,
    as_array,
    as_dtype,
    integers,
    joint_shape,
    on,
    one_axis,
)
from nuvec.ops.linalg import svd
from nuvec.ops.primitive import Type, apply, over_leading_axes, require, zero_derivative
from nuvec.ops.random_state import key as key
from nuvec.ops.random_state import seed as seed
from nuvec.ops.random_state import state as state
from nuvec.ops.reduce import widened
from nuvec.ops.sorting import positions_in

# A float32 number tells up to this many integers apart about evenly.
_FEW_INTEGERS = 1 << 20
_TAIL = 3.0  # standard deviations


class _Draw(NamedTuple):
    shape: Dims  # for each key
    dtype: Dtype


def _drawn(p: _Draw, keys: array) -> Type:
    require(p.dtype in (uint32, float32) and keys.dtype is uint32 and keys.shape[-1:] == (2,))
    if math.prod(p.shape) > 2**32:
        raise ValueError(f"[random] One key gives at most 2^32 numbers; the shape is {p.shape}.")
    return keys.shape[:-1] + p.shape, p.dtype


_BITS = Primitive(
    "RandomBits",
    params=_Draw,
    outputs=_drawn,
    differentiable=zero_derivative,
    batch=over_leading_axes,
)


def _next_key() -> array:
    with random_state.lock:
        state[0], drawn = random_bits((2, 2), state[0])
    return drawn


def given_or_next(key: array | None) -> array:
    if key is None:
        key = _next_key()
    if not isinstance(key, array) or key.dtype is not uint32 or key.shape != (2,):
        found = f"{key.dtype.name} {key.shape}" if isinstance(key, array) else type(key).__name__
        raise ValueError(f"[random] A key is a uint32 array of shape (2,), not {found}.")
    return key


def random_bits(shape: Dims, key: array | None, dtype: Dtype = uint32) -> array:
    """Random words or, as float32, the standard normal numbers that `normal` makes of them."""
    return apply(_BITS, [given_or_next(key)], _Draw(tuple(shape), dtype))


def split(key: array, num: int = 2, stream: Place = None) -> array:
    """`num` new keys, as the rows of an array.

    A key gives the same numbers each time, so split it for each further use.

    >>> key, for_noise = mx.random.split(mx.random.key(0))
    >>> mx.random.normal((2, 3), key=for_noise).shape
    (2, 3)
    """
    with on(stream):
        return random_bits((num, 2), key)


def float_dtype(dtype: Dtype | None, operation: str) -> Dtype:
    dtype = as_dtype(dtype or float32, operation)
    if dtype.kind != "f":
        raise ValueError(f"[{operation}] Needs a float dtype, not {dtype.name}.")
    return dtype


def _unit(shape: Dims, dtype: Dtype, key: array | None) -> array:
    """Uniform numbers in [0, 1), with the precision of float32 at most."""
    below_one = 1 - max(m.finfo(dtype).eps, 2.0**-23) / 2
    return m.minimum(random_bits(shape, key).astype(float32) * 2.0**-32, below_one).astype(dtype)


def fitting(shape: Shape, operation: str, *parameters: array) -> Dims:
    dims = integers(shape, operation)
    if joint_shape([dims, *(p.shape for p in parameters)], operation) != dims:
        shapes = " and ".join(str(p.shape) for p in parameters)
        raise ValueError(f"[{operation}] Parameters of shapes {shapes} do not fit shape {dims}.")
    return dims


def uniform(
    low: ArrayLike = 0,
    high: ArrayLike = 1,
    shape: Shape = (),
    dtype: Dtype | None = float32,
    key: array | None = None,
    stream: Place = None,
) -> array:
    """Numbers spread evenly from `low` up to but without `high`.

    The bounds may be arrays that broadcast to `shape`.

    >>> mx.random.uniform(2, 4, shape=(10_000,)).mean().round(1).item()
    3.0
    """
    dtype = float_dtype(dtype, "uniform")
    with on(stream):
        exact, limits = False, m.finfo(dtype)
        if isinstance(low, (int, float)) and isinstance(high, (int, float)):
            if limits.max < abs(high - low) < math.inf:
                return 2 * uniform(low / 2, high / 2, shape, dtype, key)
            exact = (low, high) == (0, 1)
        low, high = array(low, dtype), array(high, dtype)
        drawn = low + (high - low) * _unit(fitting(shape, "uniform", low, high), dtype, key)
        if exact:
            return drawn
        # Rounding can reach the bound. This is the number before it.
        before = drawn - m.maximum(m.abs(drawn) * (0.75 * limits.eps), limits.smallest_normal)
        return m.where((drawn == high) & (before >= low), before, drawn)


def normal(
    shape: Shape = (),
    dtype: Dtype | None = float32,
    loc: ArrayLike | None = None,
    scale: ArrayLike | None = None,
    key: array | None = None,
    stream: Place = None,
) -> array:
    """Normally distributed numbers with mean `loc` (0) and standard deviation `scale` (1).

    >>> x = mx.random.normal((10_000,), loc=5.0, scale=2.0)
    >>> x.mean().round(1).item(), x.std().round(1).item()
    (5.0, 2.0)
    """
    with on(stream):
        if dtype is complex64:
            pairs = normal((*integers(shape, "normal"), 2), float32, None, math.sqrt(0.5), key)
            samples = m.view(pairs, complex64)[..., 0] * (1 if scale is None else scale)
            return samples if loc is None else samples + loc
        dtype = float_dtype(dtype, "normal")
        if dtype is float32 and scale is None:
            samples = random_bits(integers(shape, "normal"), key, float32)
            return samples if loc is None else samples + array(loc, dtype)
        spread = m.erfinv(uniform(2.0**-24 - 1, 1, shape, float32, key)).astype(dtype)
        width = array(math.sqrt(2), dtype)
        samples = spread * (width if scale is None else width * array(scale, dtype))
        return samples if loc is None else samples + array(loc, dtype)


def truncated_normal(
    lower: ArrayLike,
    upper: ArrayLike,
    shape: Shape | None = None,
    dtype: Dtype | None = float32,
    key: array | None = None,
    stream: Place = None,
) -> array:
    """Standard normal numbers, restricted to lie between `lower` and `upper`.

    Without a `shape` the result has that of the bounds.

    >>> (mx.abs(mx.random.truncated_normal(-2, 2, (1000,))) <= 2).all().item()
    True
    """
    dtype = float_dtype(dtype, "truncated_normal")
    with on(stream):
        numbers = [x for x in (lower, upper) if isinstance(x, (int, float))]
        central = len(numbers) == 2 and max(numbers[0], -numbers[1]) < _TAIL
        lower, upper = array(lower, dtype), array(upper, dtype)
        if shape is None:
            shape = joint_shape([lower.shape, upper.shape], "truncated_normal")
        a, b, root = widened(lower), widened(upper), math.sqrt(2)
        unit = _unit(fitting(shape, "truncated_normal", a, b), a.dtype, key)
        first, last = m.erf(a / root), m.erf(b / root)
        drawn = root * m.erfinv(first + (last - first) * unit)
        if central:
            return m.clip(drawn, a, b).astype(dtype)
        # Far from 0, erf tells too few numbers apart.
        near = m.maximum(a, -b)
        tail = _in_tail(m.maximum(near, _TAIL), m.maximum(m.maximum(b, -a), _TAIL), unit)
        return m.clip(m.where(near < _TAIL, drawn, m.sign(b) * tail), a, b).astype(dtype)


def _in_tail(near: array, far: array, unit: array) -> array:
    """The quantile `unit` between two large bounds, by Newton's method."""

    def hazard(x: array) -> array:
        return x + 1 / (x + 2 / (x + 3 / (x + 4 / x)))  # Laplace's continued fraction

    def log_share_beyond(x: array) -> array:
        return (near - x) * (near + x) / 2 + m.log(hazard(near) / hazard(x))

    wanted = m.log1p(unit * m.expm1(log_share_beyond(m.minimum(far, near + 20))))
    x = m.sqrt(near * near - 2 * wanted)
    for _ in range(2):
        x = x + (log_share_beyond(x) - wanted) / hazard(x)
    return x


def randint(
    low: ArrayLike,
    high: ArrayLike,
    shape: Shape = (),
    dtype: Dtype | None = int32,
    key: array | None = None,
    stream: Place = None,
) -> array:
    """Integers from `low` up to but without `high`.

    >>> sorted(set(mx.random.randint(1, 4, shape=(100,)).tolist()))
    [1, 2, 3]
    """
    dtype = as_dtype(dtype or int32, "randint")
    if dtype.kind not in "bui":
        raise ValueError(f"[randint] Needs an integer dtype, not {dtype.name}.")
    with on(stream):
        first, width = _first_and_width(low, high)
        dims = fitting(shape, "randint", first, width)
        key = given_or_next(key)
        offset = m.minimum((_unit(dims, float32, key) * width).astype(uint64), width - 1)
        if not (isinstance(low, int) and isinstance(high, int) and high - low <= _FEW_INTEGERS):
            keys = key, *random_bits((3, 2), key)[: 0 if dtype.size == 8 else 1 : -1]
            words = [random_bits(dims, k).astype(uint64) for k in keys]
            offset = m.where(width <= _FEW_INTEGERS, offset, _share_of(width, *words))
        return (first + offset).astype(int64).astype(dtype)


def _first_and_width(low: ArrayLike, high: ArrayLike) -> tuple[array, array]:
    """As uint64, which wraps around. An empty range has its first number."""
    if isinstance(low, int) and isinstance(high, int):
        if not -(2**63) <= min(low, high) <= max(low, high) <= 2**64:
            raise ValueError(f"[randint] The bounds {low} and {high} do not fit in 64 bits.")
        width = min(max(high - low, 1), 2**64 - 1)
        return calls.literal(low % 2**64, uint64), calls.literal(width, uint64)
    unsigned = uint64 in (as_array(bound, "randint").dtype for bound in (low, high))
    low, high = (array(bound, uint64 if unsigned else int64) for bound in (low, high))
    return low.astype(uint64), m.where(high > low, high - low, 1).astype(uint64)


def _share_of(width: array, upper: array, lower: array, least: array | None = None) -> array:
    """`width` times the fraction whose bits are those words of 32, rounded down.

    With only two, a range of nearly 2^64 would have numbers that are twice as likely as others.
    """
    large, small = width >> 32, width & 0xFFFFFFFF
    middle = upper * small + (lower * small >> 32)
    share = upper * large + (middle >> 32) + ((middle & 0xFFFFFFFF) + lower * large >> 32)
    if least is None:
        return share
    rest = width * (upper << 32 | lower)
    return share + (rest + large * least + (small * least >> 32) < rest)


def bernoulli(
    p: ArrayLike = 0.5, shape: Shape | None = None, key: array | None = None, stream: Place = None
) -> array:
    """Booleans that are true with probability `p`.

    Without a `shape` the result has that of `p`.

    >>> mx.random.bernoulli(mx.array([0.0, 1.0])).tolist()
    [False, True]
    """
    p = as_array(p, "bernoulli")
    float_dtype(p.dtype, "bernoulli")
    with on(stream):
        return _unit(fitting(p.shape if shape is None else shape, "bernoulli", p), float32, key) < p


def gumbel(
    shape: Shape = (), dtype: Dtype | None = float32, key: array | None = None, stream: Place = None
) -> array:
    """Numbers from the standard Gumbel distribution."""
    with on(stream):
        return -m.log(-m.log(_unit(integers(shape, "gumbel"), float_dtype(dtype, "gumbel"), key)))


def laplace(
    shape: Shape = (),
    dtype: Dtype | None = float32,
    loc: float = 0.0,
    scale: float = 1.0,
    key: array | None = None,
    stream: Place = None,
) -> array:
    """Numbers whose density falls as exp(-|x - loc| / scale)."""
    dtype = float_dtype(dtype, "laplace")
    with on(stream):
        shares = uniform(2.0**-24 - 1, 1, shape, float32, key)
        return (m.sign(shares) * m.log1p(-m.abs(shares))).astype(dtype) * scale + loc


def multivariate_normal(
    mean: array,
    cov: array,
    shape: Shape = (),
    dtype: Dtype | None = float32,
    key: array | None = None,
    stream: Place = None,
) -> array:
    """Normal float32 vectors with that mean and covariance. Batch axes broadcast to `shape`.

    `mean` is (..., n) and `cov` (..., n, n), and the result is (*shape, n).

    >>> mx.random.multivariate_normal(mx.zeros(2), mx.eye(2), shape=(5,)).shape
    (5, 2)
    """
    name = "multivariate_normal"
    mean, cov = as_array(mean, name), as_array(cov, name)
    if dtype not in (None, float32) or not mean.ndim or cov.shape[-2:] != mean.shape[-1:] * 2:
        raise ValueError(
            f"[{name}] Needs float32, vectors and matching square matrices, not {dtype} and shapes "
            f"{mean.shape} and {cov.shape}."
        )
    batch = joint_shape([integers(shape, name), mean.shape[:-1], cov.shape[:-2]], name)
    with on(stream):
        left, values, right = svd(cov.astype(float32))
        root = left * m.sqrt(values)[..., None, :] @ right
        draws = normal((*batch, 1, mean.shape[-1]), key=key)
        return mean.astype(float32) + (draws @ root)[..., 0, :]


def permutation(
    x: int | array, axis: int = 0, key: array | None = None, stream: Place = None
) -> array:
    """The numbers below `x` in a random order, as uint32; or an array shuffled along an axis.

    >>> sorted(mx.random.permutation(4).tolist())
    [0, 1, 2, 3]
    """
    with on(stream):
        if not isinstance(x, array):
            return m.argsort(random_bits(integers(x, "permutation"), key))
        return m.take(x, permutation(x.shape[one_axis(axis, x.ndim, "permutation")], 0, key), axis)


# Beyond this, a noisy score for each draw and category takes too much memory.
_MANY_SCORES = 1 << 22


def categorical(
    logits: array,
    axis: int = -1,
    shape: Shape | None = None,
    num_samples: int | None = None,
    key: array | None = None,
    stream: Place = None,
) -> array:
    """Positions along `axis`, drawn with the probabilities softmax(logits), as uint32.

    The result has the logits' other axes: broadcast to `shape`, or followed by `num_samples`.

    >>> logits = mx.log(mx.array([[0.0, 1.0, 0.0], [0.0, 0.0, 1.0]]))
    >>> mx.random.categorical(logits).tolist()
    [1, 2]
    >>> mx.random.categorical(logits, num_samples=3).tolist()
    [[1, 1, 1], [2, 2, 2]]
    """
    logits = as_array(logits, "categorical")
    axis = one_axis(axis, logits.ndim, "categorical")
    if shape is not None and num_samples is not None:
        raise ValueError("[categorical] Give either shape or num_samples, not both.")
    count, others = logits.shape[axis], logits.shape[:axis] + logits.shape[axis + 1 :]
    if count == 0:
        raise ValueError(f"[categorical] Axis {axis} of shape {logits.shape} has no categories.")
    with on(stream):
        if num_samples is not None:
            logits, shape, others = logits[..., None], (*others, num_samples), (*others, 1)
        dims = others if shape is None else integers(shape, "categorical")
        if joint_shape([dims, others], "categorical") != dims:
            raise ValueError(
                f"[categorical] Distributions of shape {others} do not fit shape {dims}."
            )
        if dims and logits.size == count:
            return _invert_distribution(m.flatten(logits), dims, key)
        draws = math.prod(dims)
        if draws * count > max(_MANY_SCORES, 4 * logits.size):
            return _invert_distribution(m.moveaxis(logits, axis, -1), dims, key)
        axis += len(dims) - len(others)
        return m.argmax(logits + gumbel((*dims[:axis], count, *dims[axis:]), key=key), axis)


def _invert_distribution(logits: array, shape: Dims, key: array | None) -> array:
    """Samples of distributions along the last axis, at one random number each."""
    # Not `softmax`, whose kernel gives a long row only one threadgroup.
    logits = logits.astype(float32)
    largest = m.max(logits, -1, True)
    shares = m.where(logits == largest, 1, m.exp(logits - largest))
    # Rounding in the sums must neither open a gap for an impossible category nor leave one at the
    # end.
    totals = m.where(shares > 0, m.cumsum(shares, -1), 0)
    draws = _unit(shape, float32, key) * m.max(totals, -1)
    if draws.size * logits.shape[-1] <= max(_MANY_SCORES // 4, logits.size):
        return m.argmax(totals > draws[..., None], -1)
    return positions_in(m.cummax(totals, -1), draws, "right")
