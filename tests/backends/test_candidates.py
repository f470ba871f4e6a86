"""Each candidate of a primitive that has several, put first and compared with NumPy.

The cases lie on both sides of the edges of the predicates.
"""

import numpy as np
import pytest
import scipy.linalg
import scipy.special

import nuvec as mx
from nuvec import profile
from nuvec.core import device as registry
from tests import devices
from tests.helpers import (
    assert_close,
    assert_same_bits,
    launches,
    on_every_device,
    sample,
    values,
    wide,
)
from tests.ops.test_convolution import gradients
from tests.ops.test_convolution import reference as convolved
from tests.ops.test_fast import attended
from tests.ops.test_quantized import packed

pytestmark = on_every_device
F32, F16, BF16 = mx.float32, mx.float16, mx.bfloat16
LIBRARIES = {"cuBLASLt", "cuDNN", "cuFFT", "unpack"}


def matmul(dtype, m, k, n):
    a, b = sample((m, k), dtype, 0, -0.3, 0.3), sample((n, k), dtype, 1, -0.3, 0.3)
    return lambda: [a @ b.T], [wide(a) @ wide(b).T]


def gather_mm(dtype, m, batch=2):
    a, b = sample((batch, m, 8), dtype), sample((3, 8, 5), dtype, 1)
    chosen = np.arange(batch) * 2 % 3
    return lambda: [mx.gather_mm(a, b, None, mx.array(chosen))], [wide(a) @ wide(b)[chosen]]


def quantized(dtype, rows, bits=4, routed=0, stacked=0, columns=37, depth=128):
    stack = [routed or stacked] * bool(routed or stacked)
    parts, dense = packed((*stack, columns, depth), "affine", bits, 64, dtype)
    x = sample((rows, 1, depth), dtype, 0, -0.2, 0.2)
    options = {"bits": bits, "rhs_indices": mx.zeros(rows, mx.uint32)} if routed else {"bits": bits}
    multiply = mx.gather_qmm if routed else mx.quantized_matmul
    return lambda: [multiply(x, *parts, **options)], [wide(x) @ (dense[0] if routed else dense).mT]


def masking(shape, count):
    table, index = sample(shape, BF16), np.arange(count) ** 2 % shape[0] - 5
    expected = wide(table)
    expected[index] = -7
    return lambda: [table.at[index].set(-7)], [expected]


def attention(dtype, batch, queries, keys, width):
    batch = batch or mx.device_info().get("multiprocessors", 2)  # which fills the GPU
    q = sample((batch, 2, queries, width), dtype)
    k, v = (sample((batch, 1, keys, width), dtype, seed) for seed in (1, 2))
    options = {"scale": width**-0.5, "mask": "causal"}
    return (
        lambda: [mx.fast.scaled_dot_product_attention(q, k, v, **options)],
        [attended(q, k, v, **options)],
    )


def attention_gradient(dtype, length, width):
    q, k, v, g = given = [sample((1, 1, length, width), dtype, seed) for seed in range(4)]

    def run():
        attend = mx.fast.scaled_dot_product_attention
        return mx.vjp(lambda *a: attend(*a, scale=0.1), given[:3], given[3:])[1]

    q, k, v, g = (wide(a)[0, 0] for a in given)
    weights, slopes = scipy.special.softmax(q @ k.T * 0.1, -1), g @ v.T
    moved = weights * (slopes - (weights * slopes).sum(-1, keepdims=True)) * 0.1
    return run, [a[None, None] for a in (moved @ k, moved.T @ q, weights.T @ g)]


def softmax(width):
    x = sample((2, width)) * 4
    return lambda: [mx.softmax(x, -1) * 100], [scipy.special.softmax(wide(x), -1) * 100]


def _convolving(dtype, taps, groups, spacing, length=9, channels=8):
    x = sample((2, length, channels), dtype) / length**0.5
    w = sample((8, taps, channels // groups), dtype, 1) / 2
    return x, w, {"groups": groups, "input_dilation": spacing}


def convolution(*case):
    x, w, options = _convolving(*case)
    return lambda: [mx.conv_general(x, w, **options)], [convolved(wide(x), wide(w), **options)]


def weights_gradient(*case):
    x, w, options = _convolving(*case)
    g = sample(mx.conv_general(x, w, **options).shape, x.dtype, 2) / 2
    return (
        lambda: mx.vjp(lambda w: mx.conv_general(x, w, **options), [w], [g])[1],
        gradients(wide(x), wide(w), wide(g), **options)[1:],
    )


def scatter(dtype, rows, count):
    if dtype is None:
        return masking(rows, count)
    index, updates = np.arange(count) ** 2 % rows, sample(count, dtype)
    expected = np.bincount(index, wide(updates), rows)
    return lambda: [mx.zeros(rows, dtype).at[index].add(updates)], [expected]


def sort(name, length):
    x = sample(length)
    return lambda: [getattr(mx, name)(x)], [getattr(np, name)(values(x), kind="stable")]


def topk(length):
    x = sample((3, length))
    return lambda: [mx.topk(x, 5)], [np.sort(wide(x))[:, -5:]]


def fourier(name, length):
    x = sample((2, length), F32 if name == "rfft" else mx.complex64) / 8
    return lambda: [getattr(mx.fft, name)(x)], [getattr(np.fft, name)(wide(x))]


def decomposition(name, n):
    a, b = sample((2, n, n)) / n + mx.eye(n), sample((2, n, 3), seed=1)
    if name in ("solve", "solve_triangular"):
        read = wide(a) if name == "solve" else np.tril(wide(a))
        return lambda: [getattr(mx.linalg, name)(a, b)], [np.linalg.solve(read, wide(b))]
    if name == "lu_factor":
        return lambda: [mx.linalg.lu_factor(a[0])[0]], [scipy.linalg.lu_factor(wide(a)[0])[0]]
    if name == "slogdet":
        return lambda: mx.linalg.slogdet(a), np.linalg.slogdet(wide(a))
    return lambda: [getattr(mx.linalg, name)(a)], [getattr(np.linalg, name)(wide(a))]


DECOMPOSITIONS = {
    "Cholesky": "cholesky", "Solve": "solve", "SolveTriangular": "solve_triangular",
    "LU": "lu_factor", "Determinant": "det", "LogDeterminant": "slogdet",
}  # fmt: skip
# The dtype, taps, groups and spacing.
CONVOLUTIONS = [(BF16, 3, 1, 1), (F32, 1, 1, 1), (F32, 3, 2, 1), (F32, 3, 8, 1), (BF16, 3, 1, 2)]
CONVOLUTIONS += [(F32, 3, 1, 1, 2050, 3)]
CASES = {
    **{key: (decomposition, [(name, 32), (name, 33)]) for key, name in DECOMPOSITIONS.items()},
    "Solve": (decomposition, [("solve", n) for n in (4, 5, 8, 9, 32, 33)]),
    "Matmul": (matmul, [
        *((F32, m, 24, 9) for m in (4, 5, 8, 9)), *((F32, 9, k, 12) for k in (60, 64, 1024, 1028)),
        *((BF16, m, 64, 40) for m in (16, 17, 32, 33)), (BF16, 16, 60, 40), (BF16, 16, 4096, 16),
        (F32, 70, 2, 9), (F32, 9, 257, 13),
    ]),
    "GatherMM": (gather_mm, [*((F32, m) for m in (4, 5, 8, 9)), (F32, 1, 5), (F32, 1, 6)]),
    "QuantizedMatmul": (quantized, [
        *((BF16, rows) for rows in (1, 2, 4, 5, 8, 9, 16, 17, 32, 33)), (BF16, 1, 3),
        (BF16, 2, 4, 1), (BF16, 32, 4, 4), (BF16, 1, 4, 0, 2),
        (BF16, 1, 4, 0, 2, 5, 512), (F32, 129, 4, 0, 0, 40),
    ]),
    "ScaledDotProductAttention": (attention, [
        *((BF16, 1, queries, 70, 64) for queries in (8, 9, 17, 65)), (BF16, 0, 1, 5, 64),
        (BF16, 1, 9, 9, 60), (F32, 1, 1, 9, 256), (F32, 1, 1, 9, 260),
    ]),
    "AttentionGradient": (attention_gradient, [(F16, 70, 40)]),
    "Softmax": (softmax, [(n,) for n in (512, 513, 4096, 4097, 16384, 16385)]),
    "Convolution": (convolution, CONVOLUTIONS),
    "ConvolutionWeights": (weights_gradient, CONVOLUTIONS),
    "Scatter": (scatter, [
        (mx.int32, 7, 99), (F32, 7, 99), (F16, 48, 3), (F16, 49, 3), (None, (700, 3), 2049),
    ]),
    "Sort": (sort, [("sort", 2048), ("sort", 2049)]),
    "ArgSort": (sort, [("argsort", 2048), ("argsort", 2049)]),
    "ArgPartition": (topk, [(128,), (129,), (512,), (513,)]),
    "FFT": (fourier, [("fft", 12), ("ifft", 17)]),
    "RealFFT": (fourier, [("rfft", 12), ("rfft", 17), ("irfft", 7)]),
}  # fmt: skip


def test_the_cases_cover_each_choice(device):
    listed = registry.backend(device).candidates
    assert {name for name in listed if len(listed[name]) > 1} <= CASES.keys()


def ran(name, work):
    """The results, and the candidates of that primitive which the profile names."""
    profile.reset()
    with profile.recording():
        mx.eval(results := work())
    named = [text.split(": ") for row in profile.report() for text in row.candidates]
    return results, {candidate for primitive, candidate in named if primitive == name}


@pytest.mark.parametrize("name", CASES)
def test_each_candidate_agrees_with_numpy_wherever_it_applies(name, device, monkeypatch, request):
    backend, (make, cases), used = registry.backend(device), CASES[name], set()
    listed = backend.candidates.get(name, ())
    if len(listed) < 2:
        pytest.skip("This device has no choice.")
    request.addfinalizer(backend.forget_plans)
    for case in cases:
        work, expected = make(*case)
        for first in listed:
            monkeypatch.setitem(backend.candidates, name, [first, *listed])
            backend.forget_plans()
            results, chosen = ran(name, work)
            used |= chosen
            for got, exact in zip(results, expected, strict=True):
                assert_close(got, exact, 6 if got.itemsize == 2 else 128)
    absent = LIBRARIES if devices.is_software() else set()
    # What no candidate of a GPU takes runs on the CPU.
    names = {candidate.name for candidate in listed}
    assert used - ({"LAPACK"} - names) == names - absent


@pytest.mark.parametrize("width, dtype", [(20004, F32), (20001, F16)])
def test_many_long_rows_of_softmax_take_one_kernel_for_the_same_bits(
    width, dtype, gpu, monkeypatch
):
    monkeypatch.setattr("nuvec.backends.gpu.lowerings.rows.MANY_ROWS", 3)
    mx.eval(a := (sample((3, width), dtype) * 9).at[1, :5000].set(-np.inf))
    together, alone = mx.softmax(a, -1), mx.softmax(a[1])
    assert (launches(together), launches(alone)) == (1, 2)
    assert_close(together * 100, scipy.special.softmax(wide(a), -1) * 100, 16)
    assert_same_bits(together[1], alone)
