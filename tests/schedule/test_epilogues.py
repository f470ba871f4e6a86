"""Element-wise work after a matmul or a convolution, which a GPU's kernel takes."""

import functools
import random

import numpy as np
import pytest

import nuvec as mx
from nuvec.core import device as registry
from tests import devices
from tests.backends.test_candidates import LIBRARIES
from tests.helpers import (
    FLOATS,
    assert_close,
    assert_same_bits,
    extra_peak,
    launches,
    on_every_device,
    resident,
    wide,
)
from tests.schedule.test_fusion import one_at_a_time

pytestmark = on_every_device


def expect(count, device, *arrays):
    """The CPU's kernels take no epilogue."""
    assert launches(*arrays) == count or device.type is mx.cpu


@pytest.mark.parametrize("rows, dtype", [(1, mx.float32), (1, mx.bfloat16), (3, mx.float16)])
def test_bias_activation_and_residual(device, rows, dtype):
    x, w = resident((rows, 256), dtype), resident((96, 256), dtype, 1)
    bias, residual = resident(96, dtype, 2), resident((rows, 96), dtype, 3)

    def program():
        return residual + mx.tanh((x @ w.T + bias) / 32)

    expect(1, device, got := program())
    assert_close(got, wide(residual) + np.tanh((wide(x) @ wide(w).T + wide(bias)) / 32), 8)
    assert_same_bits(got, *one_at_a_time([program()]))


@pytest.mark.parametrize("quantized", [False, True])
def test_a_gate_takes_the_other_product(device, quantized):
    x, weights = resident((1, 1, 256)), [resident((128, 256), seed=seed) for seed in (1, 2)]
    mx.eval(packed := [mx.quantize(w) for w in weights])
    exact = [
        wide(mx.dequantize(*p) if quantized else w) for p, w in zip(packed, weights, strict=True)
    ]

    def program():
        gate, up = (
            mx.quantized_matmul(x, *p) if quantized else x @ w.T
            for p, w in zip(packed, weights, strict=True)
        )
        return gate * mx.sigmoid(gate) * up / 1024

    expect(2, device, got := program())
    gate, up = (wide(x) @ w.T for w in exact)
    assert_close(got, gate / (1 + np.exp(-gate)) * up / 1024, 64)
    assert_same_bits(got, *one_at_a_time([program()]))


def test_the_product_itself_can_be_kept(device):
    w, x = resident((200, 64)), resident((64, 1), seed=1)
    product = w @ x
    expect(1, device, product, signs := product > 0)
    assert_close(product, wide(w) @ wide(x), 64)
    assert_close(signs, wide(w) @ wide(x) > 0)


def test_a_residual_that_is_also_the_vector_is_not_overwritten():
    x, w = resident((1, 512)), resident((512, 512), seed=1)
    expected, got = wide(x) + wide(x) @ wide(w).T / 64, x + x @ w.T / 64
    del x
    assert_close(got, expected, 64)


def test_work_that_leads_to_a_reduction_joins_that_instead(device):
    x, w = resident((2, 1, 64)), resident((64, 40), seed=1)
    got = mx.tanh(x @ w / 8 + 1).sum(-1)
    expect(2, device, got)
    assert_close(got, np.tanh(wide(x) @ wide(w) / 8 + 1).sum(-1), 64)


def test_projections_do_not_wait_for_readers_that_cannot_fuse(device):
    x, weights = resident((1, 64)), [resident((32, 64), seed=seed) for seed in (1, 2)]
    first, second = ((x @ w.T).reshape(2, 16) for w in weights)
    normed = [mx.fast.rms_norm(a, None, 0) for a in (first, second)]
    del first, second
    mx.profile.reset()
    with mx.profile.recording():
        mx.eval(normed)
    mx.profile.report()
    assert ["norm" in event[0] for event in mx.profile._profiler.events] == [0, 0, 1, 1]


def dense(rows, columns, depth, dtype):
    x, w = resident((rows, depth), dtype), resident((columns, depth), dtype, 1)
    return lambda: x @ w.T


def linear(rows, columns, depth, dtype):
    x, w = resident((2, rows // 2 + 1, depth), dtype), resident((columns, depth), dtype, 1)
    bias = resident(columns, dtype, 2)
    return lambda: mx.addmm(bias, x, w.T)


def quantized(rows, columns, depth, dtype):
    x = resident((rows, depth), dtype)
    mx.eval(packed := mx.quantize(resident((columns, depth), dtype, 1)))
    return lambda: mx.quantized_matmul(x, *packed)


def grouped(rows, columns, depth, dtype):
    x, w = resident((rows, 1, depth), dtype), resident((3, columns, depth), dtype, 1)
    chosen = mx.array(np.arange(rows) ** 2 % 3)
    return lambda: mx.gather_mm(x, w.mT, None, chosen)


def convolved(rows, columns, depth, dtype):
    x, w = resident((1, rows, depth // 2), dtype), resident((columns * 2, 3, depth // 4), dtype, 1)
    return lambda: mx.conv1d(x, w, padding=1, groups=2)


# Each has the value so far, an array of its shape, and a row.
STEPS = [
    lambda y, other, row: y + row,
    lambda y, other, row: y * mx.sigmoid(y),
    lambda y, other, row: other + y,
    lambda y, other, row: mx.tanh(other) * y,
    lambda y, other, row: mx.where(y > row, y, 0.5),
    lambda y, other, row: (y.astype(mx.float32) * 1.1).astype(y.dtype),
    lambda y, other, row: y - other[..., :1],
    lambda y, other, row: y * other[..., ::-1],
]
PRODUCTS = [dense, linear, quantized, grouped, convolved]
# Rows, columns and depth: for a GEMV, tensor cores' few rows, tiles, ragged tiles and split-K.
SIZES = [(1, 40, 64), (20, 72, 128), (72, 64, 64), (67, 63, 64), (66, 64, 1024)]


def followed(multiply, steps, operands, kept):
    found = [multiply()]
    for step in steps:
        found.append(step(found[-1], *operands))
    return found[-1], found[kept]


@pytest.fixture
def without_libraries(device, monkeypatch):
    backend = registry.backend(device)
    for name in ("Matmul", "QuantizedMatmul", "Convolution") * (device.type is mx.gpu):
        own = [c for c in backend.candidates[name] if c.name not in LIBRARIES]
        monkeypatch.setitem(backend.candidates, name, own)
    backend.forget_plans()
    yield
    backend.forget_plans()


@pytest.mark.parametrize("product", PRODUCTS)
def test_random_epilogues_keep_their_bits(device, product, without_libraries):
    first = PRODUCTS.index(product)
    # Each case costs a GPU some compilation.
    if devices.takes_a_sample() and (first + device.index) % 2:
        pytest.skip("The software GPUs take turns.")
    seeds = [(1, 3, 4, 2, 2)[first]] if devices.takes_a_sample() else range(len(SIZES))
    for seed in seeds:
        rng, size = random.Random(5 * first + seed), SIZES[seed % len(SIZES)]
        multiply, steps = product(*size, FLOATS[(first + seed) % 3]), rng.sample(STEPS, 3)
        like = multiply()
        operands = resident(like.shape, like.dtype, 3), resident(like.shape[-1], like.dtype, 4)
        program = functools.partial(followed, multiply, steps, operands, seed % 3)
        expect(launches(multiply()), device, *(fused := program()))
        for got, expected in zip(fused, one_at_a_time(program()), strict=True):
            assert_same_bits(got, expected)


def test_a_large_matmul_does_not_wait_for_its_epilogue_behind_other_kernels(without_libraries):
    """As a weight's gradient would for its update, and keep all activations until then."""
    x, w = resident((64, 512)), resident((64, 64), seed=1)

    def work():
        hidden, products = x, []
        for _ in range(8):
            hidden = mx.cumsum(hidden, 0) / 64
            products.append(hidden @ x.T)
        mx.eval([w - product for product in products])

    assert extra_peak(work) < 6 * x.nbytes  # with the pieces of a split-K
