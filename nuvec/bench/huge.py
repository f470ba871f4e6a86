"""Arrays of 2^32 elements and more on a GPU, each step evaluated alone, in at most 18 GB.

Values are checked around the flat positions 0, 2^31 and 2^32 and at the end, and the profile must
show that GPU kernels did all the work.
"""

import statistics
import time
from collections.abc import Callable

import numpy as np

import nuvec as mx
from nuvec.base import config

ROWS, COLUMNS = 65537, 65536
LIMIT, MEMORY = 0.9, 18e9
_ENDS = (8, 2**31, 2**32, ROWS * COLUMNS - 8)
_ROW, _COLUMN = np.divmod(np.concatenate([np.arange(at - 8, at + 8) for at in _ENDS]), COLUMNS)
_FAMILIES = ("binary_add_uint8_g", "binary_mul_uint8_c", "select", "softmax_looped")


def _done(a: mx.array) -> mx.array:
    mx.eval(a)
    return a


def _values(a: mx.array) -> np.ndarray:
    return np.array(a.astype(mx.float32) if a.dtype is mx.bfloat16 else a)


def _check(what: str, good: object) -> None:
    if not np.all(np.asarray(good)):
        raise RuntimeError(f"With over 2^32 elements, {what} is wrong.")


def _probe(what: str, a: mx.array, expected: np.ndarray) -> None:
    _check(what, _values(a[mx.array(_ROW), mx.array(_COLUMN)]) == expected)


def _elementwise() -> None:
    down, across = (np.random.default_rng(n).integers(0, 256, n, np.uint8) for n in (ROWS, COLUMNS))
    a, sums = _done(mx.array(down[:, None]) + mx.array(across)), down[_ROW] + across[_COLUMN]
    _probe("a column plus a row", a, sums)
    b = _done(a * 3)
    _probe("a scalar operand", b, sums * 3)
    _probe("two full operands", _done(a * b), sums * sums * 3)
    before = mx.get_active_memory()
    b += 1
    _probe("a result in its operand's buffer", _done(b), sums * 3 + 1)
    _check("the reuse of a buffer", mx.get_active_memory() < before + 2**20)
    del b
    lines = (down[_ROW, None] + across).sum(1)
    _check("a sum of rows", _values(a.sum(1))[_ROW] == lines)
    _check("a maximum of everything", (a >> 1).at[-1, -1].set(255).max().item() == 255)
    _probe("a transposing copy", _done(mx.contiguous(a.T)).T, sums)
    _probe("a scatter", a.at[mx.array(_ROW), mx.array(_COLUMN)].add(2), sums + 2)


def _products() -> None:
    rng = np.random.default_rng(0)
    left, right = rng.integers(-3, 4, (ROWS, 16)), rng.integers(-3, 4, (16, COLUMNS))
    a, b, stored = (_done(mx.array(x, mx.bfloat16)) for x in (left, right, right.T))
    exact = (left[_ROW] * right.T[_COLUMN]).sum(1)
    _probe("a matmul with a transposed matrix", _done(a @ stored.T), exact)
    product = _done(a @ b)
    _probe("a matmul", product, exact)
    shares = _done(mx.softmax(product, -1))
    for row in map(int, set(_ROW)):
        alone = mx.softmax(_done(mx.copy(product[row])))
        _check("a softmax", _values(shares[row]) == _values(alone))
        _check("a softmax", abs(_values(alone).sum() - 1) < 0.01)


def _attention() -> None:
    keys = mx.random.split(mx.random.key(0), 3)
    shapes = [(1, 16, 2048, 256), *[(1, 2, 131072, 256)] * 2]
    q, k, v = (
        _done(mx.random.normal(s, mx.bfloat16, key=key))
        for s, key in zip(shapes, keys, strict=True)
    )
    # A few keys stand out for each query, so that the outputs are of order 1.
    scale, shift = 0.25, 131072 - 2048

    def fused(q: mx.array, k: mx.array, v: mx.array) -> mx.array:
        return mx.fast.scaled_dot_product_attention(q, k, v, scale=scale, mask="causal")

    def composed(q: mx.array, k: mx.array, v: mx.array) -> mx.array:
        scores = _done((q * scale).reshape(1, k.shape[1], -1, 256) @ k.mT).reshape(*q.shape[:3], -1)
        scores = _done(mx.where(mx.tri(2048, 131072, shift, mx.bool_), scores, -mx.inf))
        scores = _done(mx.softmax(scores, -1))
        return (scores.reshape(1, k.shape[1], -1, 131072) @ v).reshape(q.shape)

    ways: list[tuple[Callable[..., mx.array], float]] = [(fused, 0.03), (composed, 0.2)]
    for attend, tolerance in ways:
        whole = _values(attend(q, k, v))
        for head in (0, 1):
            half = attend(q[:, 8 * head : 8 * head + 8], k[:, head, None], v[:, head, None])
            _check(
                "attention",
                abs(_values(half) - whole[:, 8 * head : 8 * head + 8])
                <= 1e-2 * np.maximum(1, abs(_values(half))),
            )
        for head, row in ((0, 0), (7, 2047), (8, 0), (15, 2047)):
            seen = slice(shift + row + 1)
            scores = _values(k[0, head // 8, seen]) @ _values(q[0, head, row]) * scale
            weights = np.exp(scores - scores.max())
            _check(
                "attention",
                abs(weights @ _values(v[0, head // 8, seen]) / weights.sum() - whole[0, head, row])
                < tolerance,
            )


def _rate(size: int) -> float:
    a, times = _done(mx.ones(size, mx.uint8)), []
    for _ in range(12):
        start = time.perf_counter()
        mx.eval(a * 3)
        times.append(time.perf_counter() - start)
    return 2 * size / statistics.median(times[2:])


def figure() -> tuple[float, float, str]:
    """The limit over the share of its rate that element-wise work keeps, 1, and a summary."""
    if mx.default_device().type is not mx.gpu:
        raise RuntimeError("The workload `huge` needs a GPU.")
    mx.reset_peak_memory()
    mx.profile.reset()
    with mx.profile.recording():
        for part in (_elementwise, _products, _attention):
            part()
            mx.clear_cache()
    rows, peak = mx.profile.report(), mx.get_peak_memory()
    wanted = _FAMILIES + ("gemm_nn", "gemm_nt") * config.flag("NUVEC_PORTABLE")
    missing = [name for name in wanted if not any(f"nuvec_{name}" in row.kernel for row in rows)]
    if missing or peak > MEMORY or any(row.device != "gpu" for row in rows):
        raise RuntimeError(
            f"The profile lacks {missing}, shows the CPU, or peaks at {peak:,} bytes."
        )
    share = _rate(2**32) / _rate(2**28)
    text = (
        f"right in {peak / 1e9:.1f} GB; 2^32 elements reach {share:.2f} of the rate of 2^28 (at "
        f"least {LIMIT})"
    )
    return LIMIT / share, 1, text
