"""Small work for each kind of kernel."""

from collections.abc import Callable

import numpy as np

import nuvec as mx
from nuvec import nn
from nuvec.ops.primitive import apply
from nuvec.ops.selective_scan import SELECTIVE_SCAN

_ROWS = np.array([3, 1, 3])


def _attention(a: mx.array, queries: int, mask: str | mx.array = "causal") -> mx.array:
    keys = a[None, None]
    return mx.fast.scaled_dot_product_attention(
        keys[:, :, :queries], keys, keys, scale=0.3, mask=mask
    )


def _in_16_bits(result: mx.array) -> mx.array:
    """Scaled, so that the tolerance of float32 admits its rounding."""
    return result.astype(mx.float32) / 256


def _quantized(a: mx.array, rows: int) -> mx.array:
    words, scales, biases = mx.quantize(mx.tile(a, 16))
    return mx.quantized_matmul(mx.tile(a[:rows], 16) / 64, words, scales, biases)


def _quantized_cache(a: mx.array) -> mx.array:
    rows = mx.tile(a, (512 // len(a) + 1, 16))
    rows = mx.stack([rows, -rows])
    words, scales, biases = mx.quantize(rows)
    scores = mx.quantized_matmul(rows[:, :3] / 64, words, scales, biases)
    return mx.quantized_matmul(scores / 64, words, scales, biases, transpose=False)


def _by_weights(a: mx.array, w: mx.array, groups: int) -> mx.array:
    gradient: mx.array = mx.grad(lambda w: mx.conv1d(a[None], w, groups=groups).square().mean())(w)
    return gradient


def _dequantized(a: mx.array) -> mx.array:
    words, scales, biases = mx.quantize(a)
    return mx.dequantize(words, scales, biases)


def _centred(a: mx.array, axis: int) -> mx.array:
    return (a - a.mean(axis, keepdims=True)) * (a * a).mean(axis, keepdims=True)


def _pooled(a: mx.array) -> mx.array:
    return nn.MaxPool1d(3, 2)(a[None]) + nn.AvgPool1d(3, 2)(a[None])


def _gated_delta(a: mx.array) -> mx.array:
    x, shares = a[None, :9, None] / 4, mx.sigmoid(a[None, :9, :1])
    return mx.fast.gated_delta_update(x, x, x, shares, shares)[0]


def _selective_scan(a: mx.array) -> mx.array:
    x, state = a[None, :9], a[None, :12]
    return apply(SELECTIVE_SCAN, [x, abs(x), x / 4, x / 4, -abs(state[0]), state])[0]


def _among_many_matrices(a: mx.array) -> mx.array:
    """So many that the choices are sorted, on a GPU of up to 32 cores."""
    rows, matrices = mx.broadcast_to(a[0, :1], (3000, 1, 1)), a.flatten()[mx.arange(1500) % a.size]
    return mx.gather_mm(rows, matrices[:, None, None], None, mx.arange(3000) % 3 * 700)


# Together these run every kernel template that the GPUs share. Each takes a float32 matrix.
CASES: dict[str, Callable[[mx.array], mx.array]] = {
    "element-wise": lambda a: mx.where(a > 0, mx.erf(a), mx.exp(a) * mx.sin(a)).T + a[:, 0],
    "special functions": lambda a: mx.lgamma(a + 3) + mx.log_ndtr(a),
    "saturation": lambda a: mx.tanh(100 * a) + mx.sigmoid(200 * a),
    "half precision": lambda a: a.astype(mx.float16) + a.astype(mx.bfloat16),
    "64-bit integers": lambda a: (a.astype(mx.int64) << 40).max(0) // 7 % 1000,
    "row reduction": lambda a: a.sum(1),
    "column reduction": lambda a: a.argmax(0),
    "split reduction": lambda a: mx.tile(a, (40, 1)).max(),
    "row region": lambda a: _centred(mx.tile(a, (2, 12)), 1),
    "sibling reductions": lambda a: _centred(mx.tile(a, (12, 2)), 0),
    "running sum": lambda a: mx.cumsum(a, 1),
    "running maximum": lambda a: mx.cummax(mx.tile(a.flatten(), 20)),
    "running product": lambda a: mx.cumprod(a[:9], 0),
    "sort": lambda a: mx.sort(a, 0),
    "long sort": lambda a: mx.argsort(mx.tile(a.flatten(), 8)),
    "partition": lambda a: mx.argpartition(a, 3, 0),
    "long partition": lambda a: mx.argpartition(mx.tile(a.flatten(), 8), 1000),
    "convolution": lambda a: mx.conv1d(a[None], a[:18].reshape(6, 3, 12), padding=1),
    "gradient of a convolution": lambda a: _by_weights(a, a[:8].reshape(4, 2, 12), 1),
    "depthwise convolution": lambda a: _by_weights(a, a[:3].reshape(12, 3, 1), 12),
    "first convolution": lambda a: mx.conv1d(
        mx.tile(a[:64].reshape(1, -1, 3), (17, 1, 1)), a[:2].reshape(2, 4, 3)
    ),
    "complex convolution": lambda a: mx.conv1d(a[None] * 1j, a[:6].reshape(2, 3, 12)).imag,
    "grouped GEMM": lambda a: mx.gather_mm(
        a[:, None], a[:36].reshape(3, 12, 12), None, a.argmax(1) % 3
    ),
    "grouped GEMM, sorted": _among_many_matrices,
    "Fourier transform": lambda a: mx.fft.fft2(a, (17, 12), norm="ortho").real,
    "quantized GEMV": lambda a: _quantized(a, 1),
    "quantized GEMM": lambda a: _quantized(a, 20),
    "quantized cache": _quantized_cache,
    "dequantization": lambda a: _dequantized(mx.tile(a, 16)),
    "long softmax": lambda a: 500 * mx.softmax(a.flatten()),
    "softmax in pieces": lambda a: 9000 * mx.softmax(mx.tile(a.flatten(), 16385 // a.size + 1)),
    "atomic additions": lambda a: mx.zeros(4, mx.int32).at[_ROWS].add(1),
    "GEMM": lambda a: a @ a.T,
    "GEMV": lambda a: a[:1] / 100 @ a.T @ a,
    "GEMV, epilogue": lambda a: mx.tanh(a[:1] @ a.T / 100),
    "small solves": lambda a: mx.linalg.solve(a[:36].reshape(3, 12, 12) + 24 * mx.eye(12), a[:12]),
    "tiny solves": lambda a: mx.linalg.solve(a[:30].reshape(10, 6, 6) + 12 * mx.eye(6), a[0, :6]),
    "large solve": lambda a: mx.linalg.solve(mx.tile(a[:36], 3) + 72 * mx.eye(36), a[:36]),
    "gather": lambda a: a[_ROWS],
    "gather, fused": lambda a: (mx.tile(a, 2)[np.tile(_ROWS, 99)] * 2).max(0),
    "scatter": lambda a: a.at[_ROWS].add(1),
    "sorted scatter": lambda a: a.at[mx.arange(40) % 7].add(a[:40]),
    "shared sum": lambda a: mx.fast.shared_sum(mx.round(a), 3),
    "range": lambda a: mx.arange(a.size),
    "random": lambda a: mx.random.uniform(shape=a.shape, key=mx.random.key(0)),
    "gamma distribution": lambda a: mx.random.gamma(a[:9] + 3, key=mx.random.key(0)),
    "gated delta rule": _gated_delta,
    "selective scan": _selective_scan,
    "softmax": lambda a: mx.softmax(a, -1),
    "norms": lambda a: mx.fast.layer_norm(a, a[0], a[1], 1e-5) + mx.fast.rms_norm(a, None, 1e-5),
    "gradient of a norm": mx.grad(lambda a: (mx.fast.rms_norm(a, None, 1e-5) * a[0]).sum()),
    "gradient of a norm's weight": lambda a: mx.grad(
        lambda w: (mx.fast.layer_norm(a, w, w, 1e-5) * a).mean()
    )(a[0]),
    "norm of a sum": lambda a: mx.fast.rms_norm(a + a[mx.arange(len(a)) // 2], a[0], 1e-5),
    "cross entropy": lambda a: mx.fast.cross_entropy(a, mx.arange(len(a)) % 12),
    "pooling": _pooled,
    "gradient of pooling": mx.grad(lambda a: _pooled(a).square().sum()),
    "upsampling": lambda a: nn.Upsample(1.5, "cubic")(a.reshape(1, -1, 3, 4)),
    "rotary embedding": lambda a: mx.fast.rope(
        a[None], 8, traditional=False, base=9.0, scale=1.0, offset=1
    ),
    "attention": lambda a: _attention(a, len(a)),
    "attention, gradient": mx.grad(lambda a: _attention(a, len(a)).mean(2).sum()),
    "attention, masked": lambda a: _attention(mx.tile(a, (10, 1))[:200], 9, mx.arange(200) < 99),
    "attention, decoding": lambda a: _attention(a, 1),
    "attention, long keys": lambda a: _attention(mx.tile(a, (40, 1))[:800], 1),
    "attention, gradient in 16 bits": lambda a: _in_16_bits(
        mx.grad(lambda x: _attention(x, 66).sum())(mx.tile(a / 8, (8, 4))[:66].astype(mx.float16))
    ),
    "attention, 16 bits": lambda a: _in_16_bits(_attention(a[:20, :8].astype(mx.float16), 20)),
}


def sample(rows: int = 70) -> np.ndarray:
    return np.random.default_rng(0).uniform(-2, 2, (rows, 12)).astype(np.float32)
