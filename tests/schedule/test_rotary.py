"""A head's norm, its rotation and its write to a cache, which are one kernel on a GPU."""

import numpy as np
import pytest

import nuvec as mx
from tests.helpers import assert_close, assert_same_bits, launches, on_every_device, resident, wide
from tests.schedule.test_fusion import one_at_a_time

pytestmark = on_every_device


def rotate(x, dims, traditional=False):
    return mx.fast.rope(x, dims, traditional=traditional, base=100.0, scale=1.0, offset=3)


def rotated(x, dims, traditional=False):
    angles = (3 + np.arange(x.shape[-2]))[:, None] * 100.0 ** (-np.arange(0, dims, 2) / dims)
    a, b = np.s_[..., 0:dims:2], np.s_[..., 1:dims:2]
    if not traditional:
        a, b = np.s_[..., : dims // 2], np.s_[..., dims // 2 : dims]
    out = x.copy()
    out[a] = x[a] * np.cos(angles) - x[b] * np.sin(angles)
    out[b] = x[a] * np.sin(angles) + x[b] * np.cos(angles)
    return out


def normed(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)


@pytest.mark.parametrize(
    "shape, dims, traditional, dtype, kernels",
    [
        ((1, 1, 4, 128), 128, False, mx.bfloat16, 1),
        ((2, 3, 2, 256), 64, True, mx.float32, 1),
        ((1, 2, 2, 80), 80, False, mx.bfloat16, 1),
        ((1, 3, 3, 10), 6, False, mx.float32, 2),
    ],
)
def test_keys_go_to_the_cache_in_one_kernel(device, shape, dims, traditional, dtype, kernels):
    batch, length, heads, width = shape
    x, weight = resident(shape, dtype), resident(width, dtype, 1)

    def written():
        cache = resident((batch, heads, 8, width), dtype, 2)
        keys = mx.fast.rms_norm(x, weight, 1e-5).transpose(0, 2, 1, 3)
        cache[..., 3 : 3 + length, :] = rotate(keys, dims, traditional)
        return cache

    expected = wide(resident((batch, heads, 8, width), dtype, 2))
    keys = (normed(wide(x)) * wide(weight)).transpose(0, 2, 1, 3)
    expected[..., 3 : 3 + length, :] = rotated(keys, dims, traditional)
    assert launches(got := written()) == kernels or device.type is mx.cpu
    assert_close(got, expected, 16)
    assert_same_bits(got, *one_at_a_time([written()]))


def test_a_cache_or_a_norm_that_is_held_keeps_its_values(device):
    x, old = resident((1, 2, 1, 64)), resident((1, 2, 4, 64), seed=1)
    before, cache, keys = wide(old), mx.array(old), mx.fast.rms_norm(x, None, 1e-5)
    cache[..., 2:3, :] = rotate(keys, 64)
    assert_close(cache[..., 2:3, :], rotated(normed(wide(x)), 64), 16)
    assert_close(keys, normed(wide(x)), 16)
    np.testing.assert_array_equal(wide(old), before)


@pytest.mark.parametrize("window", [np.s_[:, ::-1, 1:2], np.s_[:, :, 3:, ::2]], ids=str)
def test_any_window_is_written(device, window):
    cache = resident((1, 2, 4, 64), seed=1)
    expected = wide(cache)
    x = resident(expected[window].shape)
    cache[window] = rotate(mx.fast.rms_norm(x, None, 1e-5), 32)
    expected[window] = rotated(normed(wide(x)), 32)
    assert_close(cache, expected, 16)


def test_a_constant_row_is_normed(device):
    got = rotate(mx.fast.rms_norm(mx.broadcast_to(mx.array(2.0), (1, 2, 1, 64)), None, 1e-5), 64)
    assert_close(got, rotated(normed(np.full((1, 2, 1, 64), 2.0)), 64), 16)
