"""Every differentiable operation, for the tests of each transform."""

import numpy as np

import nuvec as mx
from nuvec import linalg, nn
from nuvec.base.elementwise import OPS
from nuvec.ops.fft import transform
from tests.helpers import sample

ROWS = np.array([2, 0, 2])
WORDS = mx.array(np.random.default_rng(0).integers(0, 2**32, (4, 3), np.uint32))
attention = mx.fast.scaled_dot_product_attention

# Functions of `a` with shape (3, 4) and `b` with shape (4,), both between 0.2 and 0.9.
ELEMENTWISE = {
    op.function: (
        lambda a, b, f=op.function, n=op.arity: (getattr(mx, f, None) or getattr(nn, f))(
            *(a + (f == "arccosh"), b)[:n]
        )
    )
    for op in OPS.values()
    if any(op.derivatives) and op.promotion != "given"
}
ELEMENTWISE["gelu_slope"] = lambda a, b: mx.vjp(nn.gelu, [a], [a * b])[1][0]
OTHERS = {
    "where": lambda a, b: mx.where(a > 0.5, a, b),
    "full and copy": lambda a, b: mx.full((2, 4), b) * mx.copy(a[:2]),
    "sum and mean": lambda a, b: a.sum(0) * b + a.mean(),
    "prod": lambda a, b: (a * (a > 0.4)).prod(0) + a.prod() + a.prod(1)[0] * b,
    "max and min": lambda a, b: a.max(0) + (a * b).min(),
    "var and logsumexp": lambda a, b: a.var(0) + mx.logsumexp(a * b, 0),
    "softmax": lambda a, b: mx.softmax(a * b, 0),
    "cumsum": lambda a, b: mx.cumsum(a * b, 0, reverse=True),
    "matmul": lambda a, b: (a @ b) * (a @ a.T),
    "addmm": lambda a, b: mx.addmm(b[0], a.reshape(4, 3), a) * mx.addmm(b[:, None], a.T, a),
    "batched matmul": lambda a, b: (
        a.reshape(3, 2, 2) @ b.reshape(1, 2, 2) + a.reshape(3, 2, 2) @ b.reshape(2, 2)
    ),
    "views": lambda a, b: mx.contiguous(mx.broadcast_to(b, (3, 4)).T).reshape(3, 4) * a[::-1],
    "slices": lambda a, b: a[2:0:-4, ::-2] * b[1:3] + a.at[1, ::2].set(b[:2])[1:, 2:],
    "concatenate": lambda a, b: mx.concatenate([a, b[None], a]),
    "gather": lambda a, b: a[ROWS] * b + a[ROWS, ROWS][:, None],
    **{
        f"scatter {mode}": (lambda a, b, mode=mode: getattr(a.at[ROWS], mode)(a[::-1] * b * 1.5))
        for mode in ("set", "add", "multiply", "maximum", "minimum")
    },
    "depends": lambda a, b: mx.depends(a, [b * 2]) * b,
    "take_along_axis": lambda a, b: (
        mx.take_along_axis(a * b, mx.argmax(a, 0, True), 0) + a[mx.argmin(b[:3])]
    ),
    "scatter by data": lambda a, b: (
        a.at[mx.argmax(b[:3])].add(b).at[mx.argmin(a, 0), mx.arange(4)].set(b)
    ),
    "masked attention": lambda a, b: attention(
        a.reshape(1, 2, 3, 2),
        a.reshape(1, 1, 6, 2),
        (a * b).reshape(1, 1, 6, 2),
        scale=1.0,
        mask=mx.tile(b[:3], 2),
    ),
    "rms_norm": lambda a, b: mx.fast.rms_norm(a, b, 1e-3),
    "layer_norm": lambda a, b: mx.fast.layer_norm(a, b, b * b, 1e-3),
    "rope": lambda a, b: mx.fast.rope(
        (a * b)[None], 2, traditional=True, base=9.0, scale=1.0, offset=3
    ),
    "rope by frequencies": lambda a, b: mx.fast.rope(
        a[None], 2, traditional=False, base=None, scale=0.5, offset=3, freqs=b[:1] ** 2 + 1
    ),
    "attention": lambda a, b: attention(
        a[None, None], (a * b)[None, None], a[None, None], scale=2.0, mask="causal", sinks=b[:1]
    ),
}


def square(a, b):
    """Well conditioned, with eigenvalues that are far apart."""
    return (a * b)[:, 1:] + mx.diag(mx.array([2.0, 4.0, 7.0]))


def as_complex(a, b):
    dtype = mx.complex128 if a.dtype is mx.float64 else mx.complex64
    return a.astype(dtype) + 0.125j * (a[::-1] * b[: a.shape[-1]]).astype(dtype)


def joined(*results):
    """Real numbers that depend on every part of the results."""
    return mx.concatenate([(x.real + 2 * x.imag).flatten() for x in results])


def without_phases(*factors):
    return joined(*(x * x.conj() for x in factors))


ORDERED = {
    "cumprod": lambda a, b: (
        mx.cumprod(a * (a > 0.4) * b, reverse=True) + mx.cumprod(a, 0).flatten()
    ),
    "cummax and cummin": lambda a, b: mx.cummax(a * b, 1) + mx.cummin(a, 0, inclusive=False)[1],
    "logcumsumexp": lambda a, b: mx.logcumsumexp(a * b, 1),
    "sort": lambda a, b: mx.sort(a, 0) * mx.sort(b) + mx.partition(a, 1) + mx.median(a),
    "topk": lambda a, b: mx.topk(a, 2) * b[:2],
    "as_strided": lambda a, b: mx.as_strided(a * b, (3, 4), (2, 1), 1),
    "pad and roll": lambda a, b: mx.pad(a * b, 1) + mx.roll(mx.pad(a, 1, "reflect"), 2, 1),
    "diagonals": lambda a, b: mx.diag(b) * mx.trace(a) + mx.diagonal(a, 1).sum(),
    "moving windows": lambda a, b: mx.slice_update(
        a, mx.slice(a * b, mx.argmax(b[:2]), [1], [2, 2]), mx.argmin(b[:2]), [0]
    ),
    "einsum": lambda a, b: mx.einsum("ij,j,kj->ki", a, b, a),
    "hadamard": lambda a, b: mx.hadamard_transform(a * b),
    "gather_mm": lambda a, b: mx.gather_mm(
        a[:, None], (a * b).reshape(3, 4, 1), ROWS, mx.argmax(a[:, :3], 1)
    ),
    "gather_mm of blocks": lambda a, b: mx.gather_mm(
        a.reshape(3, 2, 2), (a * b).reshape(3, 2, 2), None, ROWS
    ),
    "segmented_mm": lambda a, b: mx.segmented_mm(a, (a * b).T, mx.array([[0, 1], [1, 4]])),
    "cross_entropy": lambda a, b: mx.fast.cross_entropy(a * b, mx.array(ROWS)).astype(a.dtype),
    "smoothed cross_entropy": lambda a, b: nn.losses.cross_entropy(
        a * b, mx.array(ROWS), label_smoothing=0.25, ignore_index=0
    ),
    "gated delta": lambda a, b: joined(
        *mx.fast.gated_delta_update(
            *(x[None, :, None] for x in (a, a * b, a[::-1, :2], a[:, 0], b[:3]))
        )
    ).astype(a.dtype),
    "quantized_matmul": lambda a, b: joined(
        mx.quantized_matmul(mx.tile(a, 8), WORDS, b[:, None] / 99, b[::-1, None] / 9, True, 32, 3),
        mx.gather_qmm(
            a[:, None, :2],
            WORDS.reshape(2, 2, 3),
            *a[:2].reshape(2, 2, 2, 1) / 9,
            None,
            ROWS // 2,
            False,
            32,
            3,
        ),
        mx.dequantize(WORDS, b[:, None], a[0, :, None], 32, 3)[:, :5] / 9,
    ),
    "pooling": lambda a, b: (
        nn.MaxPool2d(2, 1, 1)(a[None, ..., None]) + nn.AvgPool2d(2, 1, 1)((a * b)[None, ..., None])
    ),
    "upsampling": lambda a, b: nn.Upsample((1.5, 0.5), "cubic")((a * b)[None, ..., None]),
    "conv1d": lambda a, b: mx.conv1d(a[None], (a * b).reshape(2, 3, 2), 2, 2, 2, 2),
    "depthwise conv": lambda a, b: mx.conv1d(a[None], mx.outer(b, b[:2])[..., None], groups=4),
    "conv_transpose2d": lambda a, b: mx.conv_transpose2d(
        a[None, ..., None], b.reshape(1, 2, 2, 1), (2, 1), (1, 0)
    ),
}
COMPLEX = {
    "fft": lambda a, b: joined(mx.fft.fft2(as_complex(a, b)), mx.fft.ifft(as_complex(a, b), 5, 0)),
    "rfft": lambda a, b: joined(
        transform("rfft", a * b, None, None, "ortho", as_complex(a, b).dtype)
    ),
    "irfft": lambda a, b: joined(
        mx.fft.irfft2(as_complex(a, b)), mx.fft.irfft(as_complex(a, b), 5)
    ),
}
# Functions of a square matrix `s` and a wide one `w`.
_LINALG = {
    "cholesky": lambda s, w: joined(linalg.cholesky(s), linalg.cholesky(s, True)),
    "solve": lambda s, w: joined(linalg.solve(s, w), linalg.solve_triangular(s, w, upper=True)),
    "inv": lambda s, w: joined(linalg.inv(s), linalg.cholesky_inv(s), linalg.pinv(w)),
    "det": lambda s, w: joined(
        linalg.det(s / 4), *linalg.slogdet(s), linalg.det(mx.tile(s / 8, (2, 2)) + mx.eye(6) / 2)
    ),
    "lu": lambda s, w: joined(*linalg.lu(w[::-1])[1:], linalg.lu_factor(w.T)[0]),
    "qr": lambda s, w: joined(*linalg.qr(w), *linalg.qr(w.T)),
    "expm": lambda s, w: joined(linalg.expm(-s, max_squarings=2)),
    "lstsq": lambda s, w: joined(*linalg.lstsq(w.T, w.T[::-1, 0])[:2], linalg.lstsq(w, s)[0]),
    "eigh": lambda s, w: without_phases(*linalg.eigh(s / 4), linalg.eigvalsh(s / 4, "U")),
    "svd": lambda s, w: without_phases(
        *linalg.svd(w / 4), *linalg.svd(w.T / 4), linalg.norm(w / 4, 2)
    ),
}


def _decomposition(function, convert):
    def case(a, b):
        s = convert(square(a, b), b)
        return function(s, mx.concatenate([s, convert(a[:, :1], b)], 1))

    return case


DECOMPOSITIONS = {
    **{name: _decomposition(f, lambda a, b: a) for name, f in _LINALG.items()},
    **{f"complex {name}": _decomposition(f, as_complex) for name, f in _LINALG.items()},
    "complex eig": _decomposition(
        lambda s, w: without_phases(*linalg.eig(s / 4), linalg.eigvals(s / 4)), as_complex
    ),
}


def _scanned(a, b):
    def step(carry, row):
        h = mx.tanh(carry["h"] * row + b)
        return {"h": h, "n": carry["n"] + 1}, h * carry["n"] / 2

    last, ys = mx.scan(step, {"h": b * b, "n": 0}, a, reverse=True)
    return ys + last["h"]


def _nested(a, b):
    def inner(c, x):
        return mx.cond(x > 0.55, lambda: mx.sin(c * x), lambda: c * mx.sqrt(b)), None

    return mx.scan(lambda c, row: (mx.scan(mx.checkpoint(inner), c, row[:2])[0], c), b, a)[1]


CONTROL = {
    "scan": _scanned,
    "cond": lambda a, b: mx.vmap(
        lambda x: mx.cond(x[0] > 0.55, lambda: mx.log(x[0] - 0.1) * b, lambda: x * x[1])
    )(a),
    "nested loops": _nested,
    "associative_scan": lambda a, b: mx.associative_scan(
        lambda p, q: (p[0] * q[0], p[1] * q[0] + q[1]), (a, a * b), 1
    )[1],
}
FUNCTIONS = ELEMENTWISE | OTHERS | ORDERED | COMPLEX | DECOMPOSITIONS | CONTROL
# These have no half-precision form.
SINGLE = COMPLEX | DECOMPOSITIONS
# For the software GPUs, where each new kernel takes a C++ compiler.
SAMPLED = ["power", "softmax", "batched matmul", "gather", "layer_norm"]


def inputs_of(dtype, seed=0):
    """`a` is a transposed and reversed view, and `b` is broadcast against it."""
    a, b = (
        sample(shape, seed=seed + i, low=0.2, high=0.9).astype(dtype)
        for i, shape in enumerate([(4, 3), 4])
    )
    return [a.T[::-1], b]
