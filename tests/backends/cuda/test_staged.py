"""Up to 32 rows times a matrix of 4 bits, in each way that the work can be cut."""

import numpy as np
import pytest

import nuvec as mx
from nuvec.backends.cuda import staged
from nuvec.backends.cuda.staged import Cut
from nuvec.core import device as registry
from tests import devices
from tests.helpers import assert_close, assert_same_bits, launches, sample, wide
from tests.ops.test_quantized import packed


@pytest.fixture
def cut_as(gpu, monkeypatch):
    backend = registry.backend(gpu)
    if backend.driver.info["driver"] != "cuda":
        pytest.skip("The kernel is CUDA's.")

    def cut_as(cut, hopper):
        if hopper and not backend.driver.hopper:
            pytest.skip("It needs a Hopper.")
        monkeypatch.setattr(staged, "choose", lambda *sizes: cut)
        monkeypatch.setitem(backend.candidates, "QuantizedMatmul", [staged.candidate(hopper)])
        backend.forget_plans()

    loaded = backend.driver.kernels.loaded
    before = set(loaded)
    yield cut_as
    backend.forget_plans()
    # Some are for other GPUs, and the doctor's test holds those that are loaded to this one's list.
    for shader in set(loaded) - before:
        if "staged_quantized.h" in shader.files:
            del loaded[shader]


@pytest.mark.parametrize(
    "hopper, cut, rows, columns, depth, group, dtype",
    [
        (True, Cut(12, 2), 31, 200, 1408, 64, mx.bfloat16),
        (False, Cut(8, 3, False), 13, 35, 1856, 32, mx.float16),
        (True, Cut(4, 4), 9, 67, 1024, 128, mx.float16),
        (True, Cut(12, 6, False), 32, 40, 2880, 32, mx.bfloat16),
        (True, Cut(8, 1), 16, 136, 1792, 128, mx.bfloat16),
        (False, Cut(4, 1), 32, 72, 1408, 64, mx.bfloat16),
    ],
    ids=str,
)
def test_each_cut(cut_as, hopper, cut, rows, columns, depth, group, dtype):
    if devices.is_software() and not devices.EVERY_CASE and rows not in (13, 31):
        pytest.skip("A software GPU takes a sample.")
    cut_as(cut, hopper)
    parts, dense = packed((columns, depth), "affine", 4, group, dtype)
    x, residual = sample((rows, depth), dtype) / 32, sample((rows, columns), dtype, 1)
    mx.eval(x, plain := mx.quantized_matmul(x, *parts, group_size=group))
    assert_close(plain, wide(x) @ dense.T, 4, dtype)
    fused = mx.quantized_matmul(x, *parts, group_size=group) + residual
    assert launches(fused) == (1 if cut.clustered else 2)
    assert_same_bits(fused, plain + residual)


def test_a_weight_is_rounded_once_whatever_the_size_of_its_scale(cut_as):
    cut_as(Cut(12, 2), registry.backend(None).driver.hopper)
    powers = np.repeat([-110, -20, -6, 0, 20, 100], 32)
    rng = np.random.default_rng(0)
    sizes = 2.0 ** np.tile(powers[:, None], 16)
    scales = rng.choice([-255, -128, 0, 128, 173, 255], sizes.shape) / 128 * sizes
    biases = rng.integers(-255, 256, sizes.shape) / 16 * sizes
    codes = rng.integers(0, 16, (192, 512), np.uint8)
    words = (codes[:, ::2] | codes[:, 1::2] << 4).view(np.uint32)
    places = np.arange(32) * 16 + np.arange(32) * 5 % 16
    x, *scalings = (mx.array(a, mx.bfloat16) for a in (np.eye(512)[places], scales, biases))
    got = mx.quantized_matmul(x, mx.array(words), *scalings, group_size=32)
    fractions, exponents = np.frexp(codes * scales.repeat(32, 1) + biases.repeat(32, 1))
    expected = np.ldexp(np.rint(256 * fractions) / 256, exponents)
    np.testing.assert_array_equal(wide(got), expected[:, places].T)


@pytest.mark.parametrize("columns", [2048, 4096, 5120, 11008, 14336, 151936])
@pytest.mark.parametrize("depth", [2880, 4096, 14336])
def test_a_large_matrix_is_spread_over_most_cores(columns, depth):
    for hopper, cores in (True, 132), (True, 114), (False, 108):
        cut = staged.choose(hopper, columns, depth, cores)
        assert cut.groups(columns) >= cores / 2
        assert (cut.pieces - 1) * cut.stages(depth) * 256 < depth
