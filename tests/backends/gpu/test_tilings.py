"""Each tiled kernel over each of a GPU's tilings, with and without split-K, against NumPy."""

import numpy as np
import pytest

import nuvec as mx
from nuvec import profile
from nuvec.backends.cuda.tilings import HOPPER, SLICED
from nuvec.backends.gpu import blocking
from nuvec.backends.gpu.lowerings import convolution, gemm, quantized
from nuvec.core import device as registry
from tests import devices
from tests.helpers import assert_close, laid_out, sample, wide
from tests.ops.test_convolution import gradients, reference
from tests.ops.test_quantized import packed

ONLY_TILED = {
    "Matmul": gemm.GENERAL,
    "QuantizedMatmul": [quantized.GROUPED, quantized.TILED],
    "Convolution": convolution.GENERAL,
    "ConvolutionWeights": convolution.GENERAL_WEIGHTS,
}


def dense(left, right):
    def case(dtype, m, n, k):
        a, b = laid_out((m, k), left, dtype), laid_out((k, n), right, dtype, 1)
        return a @ b, wide(a) @ wide(b)

    return case


def grouped(dtype, m, n, k):
    a, b, chosen = sample((m, 1, k), dtype), sample((3, n, k), dtype, 1).mT, np.arange(m) ** 2 % 3
    return mx.gather_mm(a, b, None, mx.array(chosen)), wide(a) @ wide(b)[chosen]


def segmented(dtype, m, n, k):
    a, b, bounds = sample((k, m), dtype).T, sample((k, n), dtype, 1), [(3, k - 1), (5, 5)]
    expected = [wide(a)[:, i:j] @ wide(b)[i:j] for i, j in bounds]
    return mx.segmented_mm(a, b, mx.array(bounds)), expected


def convolved(dtype, m, n, k):
    x, w = sample((1, m // 4, 8, k % 16), dtype), sample((n, 3, 2, k % 16), dtype, 1)
    options = {"padding": 1, "stride": (1, 2)}
    return mx.conv_general(x, w, **options), reference(wide(x), wide(w), **options)


def convolved_weights(dtype, m, n, k):
    x, w = sample((2, 9, 8, k % 16 * 3), dtype), mx.zeros((m, 3, 3, k % 16 * 3), dtype)
    g = sample((2, 9, 8, m), dtype, 1)
    (found,) = mx.vjp(lambda w: mx.conv2d(x, w, padding=1), [w], [g])[1]
    return found, gradients(wide(x), wide(w), wide(g), padding=1)[1]


def unpacking(transposed, mode, bits, group):
    def case(dtype, m, n, k):
        n, k = (n, 192) if transposed else (n // 64 * 64 + 64, k + 1)
        parts, w = packed((n, k) if transposed else (k, n), mode, bits, group, dtype)
        x = sample((m, k), dtype, 0, -0.1, 0.1)
        options = {"transpose": transposed, "group_size": group, "bits": bits, "mode": mode}
        return mx.quantized_matmul(x, *parts, **options), wide(x) @ (w.T if transposed else w)

    return case


ORDERS = {"n": "contiguous", "t": "transposed"}
PLAIN = {a + b: dense(ORDERS[a], ORDERS[b]) for a in ORDERS for b in ORDERS}
PLAIN |= {case.__name__: case for case in (grouped, segmented, convolved, convolved_weights)}
PACKED = {
    "int4": unpacking(True, "affine", 4, 64),
    "int3": unpacking(False, "affine", 3, 32),
    "nvfp4": unpacking(True, "nvfp4", 4, 16),
    "mxfp8": unpacking(False, "mxfp8", 8, 32),
}
CASES = [(operands, name) for operands in ("aligned", "unaligned") for name in PLAIN]
CASES += [("packed", name) for name in PACKED]
# A software GPU takes a sample: these cases, each over the tiling of that name.
SAMPLE = {
    "nt": "MmaTile 128", "tn": "WgmmaTile 128", "tt": "PlainTile 128", "nn": "SimdMatrixTile 32",
    "convolved": "WgmmaTile 128", "convolved_weights": "MmaTile 64", "int3": "WgmmaTile 256",
    "nvfp4": "SimdMatrixTile 32", "grouped": "SlicedTile 32",
}  # fmt: skip


@pytest.mark.parametrize("operands, name", CASES)
def test_each_tiling_agrees_with_numpy(gpu, operands, name, monkeypatch, request):
    backend, choices = registry.backend(gpu), []
    kinds = {operands, "dense"} if operands == "aligned" and "conv" not in name else {operands}
    tilings = [
        t for t in backend.driver.tilings if kinds & {*t.takes} and "float64" not in t.dtypes
    ]
    runs = [(t, pieces) for t in tilings if "complex64" not in t.dtypes for pieces in (1, 2)]
    if devices.takes_a_sample():
        runs = [run for run in runs if f"{run[0].tile} {run[0].rows}" == SAMPLE.get(name)][-1:]
    if not runs:
        pytest.skip("A software GPU takes a sample.")
    request.addfinalizer(backend.forget_plans)
    monkeypatch.setattr(backend, "candidates", {**backend.candidates, **ONLY_TILED})
    monkeypatch.setattr(blocking, "choose", lambda *given: choices.append(run) or run)
    for run in runs:
        tiling = run[0]
        ragged, dtype = (
            3 if operands == "unaligned" else 8,
            getattr(mx, tiling.dtypes[len(name) % 2 - 1]),
        )
        backend.forget_plans()
        choices.clear()
        got, expected = (PLAIN | PACKED)[name](
            dtype, tiling.rows + ragged, tiling.columns + ragged, 320 + ragged
        )
        assert_close(got, expected, 3 if got.itemsize == 2 else 1000, dtype)
        assert choices


def test_a_long_sum_into_a_small_result_is_split(gpu):
    driver, out = registry.backend(gpu).driver, blocking.Operand(0, mx.float32, (64, 64), (64, 1))
    tilings = [t for t in driver.tilings if "float32" in t.dtypes and "aligned" in t.takes]
    deep = blocking.Blocking(1, 64, 64, 1 << 20, out, 64, 0)
    assert blocking.choose(deep, tilings, driver.cores)[1] >= driver.cores
    assert blocking.choose(deep._replace(k=64), tilings, driver.cores)[1] == 1


@pytest.mark.parametrize("n, k", [(2048, 768), (768, 2048), (4096, 14336)])
def test_only_short_runs_of_a_grouped_gemm_take_a_sliced_tiling(n, k):
    def is_sliced(rows):
        out = blocking.Operand(0, mx.bfloat16, (rows, n), (n, 1))
        runs = blocking.Blocking(128, rows, n, k, out, n, 0, blocking.BY_RUNS)
        return blocking.choose(runs, [*SLICED[:3], *HOPPER], 132)[0].is_sliced

    assert [is_sliced(rows) for rows in (256, 1024, 65536)] == [True, True, False]


@pytest.mark.parametrize("name", ["nt", "tn"])
def test_large_matrices_with_ragged_rows_are_padded_for_the_aligned_kernel(gpu, name, monkeypatch):
    monkeypatch.setattr(gemm.Gemm, "repays_copies", True)
    monkeypatch.setitem(registry.backend(gpu).candidates, "Matmul", gemm.GENERAL)
    got, expected = PLAIN[name](mx.bfloat16, 67, 45, 83)
    profile.reset()
    with profile.recording():
        mx.eval(got)
    assert any("bfloat16_aligned" in row.kernel for row in profile.report())
    assert_close(got, expected, 3)
