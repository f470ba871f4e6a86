"""Element-wise work after a matmul with few rows, which a GPU's kernel takes."""

import numpy as np
import pytest

import nuvec as mx
from tests.helpers import assert_close, assert_same_bits, launches, on_every_device, resident, wide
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
