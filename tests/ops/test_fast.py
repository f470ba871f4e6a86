import numpy as np
import pytest
import scipy.special

import nuvec as mx
from tests import devices
from tests.helpers import (
    FLOATS,
    assert_close,
    assert_same_bits,
    laid_out,
    launches,
    need,
    on_every_device,
    resident,
    sample,
    values,
    wide,
)

pytestmark = on_every_device


@pytest.mark.parametrize(
    "dtype, shape, layout",
    [
        (mx.float32, (9, 33), "contiguous"),
        (mx.float32, (2, 3, 1100), "contiguous"),
        (mx.float32, (3, 4, 16), "transposed"),
        (mx.float16, (5, 64), "offset"),
        (mx.bfloat16, (2, 576), "contiguous"),
        (mx.float64, (3, 7), "contiguous"),
    ],
    ids=str,
)
def test_norms(dtype, shape, layout):
    need(dtype)
    a, weight, bias = (
        laid_out(shape, layout, dtype),
        sample(shape[-1], dtype, 1),
        sample(shape[-1], dtype, 2),
    )
    x = wide(a)
    scaled = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-3)
    standard = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-3)
    assert_close(mx.fast.rms_norm(a, weight, 1e-3), scaled * wide(weight), 8, dtype)
    assert_close(mx.fast.rms_norm(a, None, 1e-3), scaled, 8)
    assert_close(
        mx.fast.layer_norm(a, weight, bias, 1e-3), standard * wide(weight) + wide(bias), 8, dtype
    )
    assert_close(mx.fast.layer_norm(a, None, bias, 1e-3), standard + wide(bias), 8)


@pytest.mark.parametrize(
    "centred, dtype, shape",
    [(True, mx.float32, (9, 33)), (False, mx.bfloat16, (3, 520)), (True, mx.float16, (2, 8200))],
)
def test_a_norm_takes_the_residual_connection_before_it(centred, dtype, shape, device):
    a, b, w = resident(shape, dtype), resident(shape, dtype, 1), resident(shape[1], dtype, 2)

    def norm(x):
        return mx.fast.layer_norm(x, w, w, 1e-3) if centred else mx.fast.rms_norm(x, w, 1e-3)

    mx.eval(stored := a + b, spent := b * 1)
    total = a + spent
    del spent
    assert launches(total, fused := norm(total)) == 1 + (device.type == mx.cpu)
    assert_close(total, wide(a) + wide(b), 1)
    x = wide(total) - centred * wide(total).mean(1, keepdims=True)
    x = x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-3)
    assert_close(fused, (x + centred) * wide(w), 8)
    assert_same_bits(fused, norm(stored))
    assert_same_bits(norm(a + b[0]), norm(a + mx.array(np.tile(wide(b[0]), (len(a), 1)), dtype)))


def test_a_failed_weight_spares_the_sum_before_its_norm():
    a, b = resident((3, 8)), resident((3, 8), seed=1)
    weight = a[0][mx.arange(1, 9)]
    normed = mx.fast.rms_norm(total := a + b, weight, 1e-3)
    with pytest.raises(IndexError):
        mx.eval(total, normed)
    assert_close(total, wide(a) + wide(b))


def test_half_precision_norms_of_large_values():
    a = mx.array([600.0, -600.0] * 8, mx.float16)
    assert (
        mx.fast.rms_norm(a, None, 1e-5).tolist()
        == mx.fast.layer_norm(a, None, None, 1e-5).tolist()
        == [1, -1] * 8
    )


def turned(x, dims, traditional, periods, positions):
    first, second = (
        (np.s_[..., 0:dims:2], np.s_[..., 1:dims:2])
        if traditional
        else (np.s_[..., : dims // 2], np.s_[..., dims // 2 : dims])
    )
    pairs = (x[first] + 1j * x[second]) * np.exp(1j * positions[..., None] / periods)
    out = x.copy()
    out[first], out[second] = pairs.real, pairs.imag
    return out


@pytest.mark.parametrize("traditional", [False, True])
@pytest.mark.parametrize("dtype", [*FLOATS, mx.float64], ids=str)
def test_rope(dtype, traditional):
    need(dtype)
    a = sample((2, 5, 3, 40), dtype).transpose(0, 2, 1, 3)
    got = mx.fast.rope(a, 36, traditional=traditional, base=100.0, scale=0.5, offset=7)
    assert_close(
        got,
        turned(wide(a), 36, traditional, 100 ** (np.arange(18) / 18), (np.arange(5) + 7) / 2),
        1 if a.itemsize == 2 else 32,
        dtype,
    )


@pytest.mark.parametrize("traditional", [False, True])
def test_a_prompts_heads_share_their_rotations(traditional):
    a = sample((2, 300, 5, 96), mx.bfloat16).transpose(0, 2, 1, 3)
    options = {"traditional": traditional, "base": 1e4, "scale": 1.0}
    got = mx.fast.rope(a, 64, **options, offset=mx.array([0, 11]))
    positions = np.arange(300) + np.array([0, 11])[:, None, None]
    assert_close(got, turned(wide(a), 64, traditional, 1e4 ** (np.arange(32) / 32), positions), 1)
    assert_same_bits(got[1:, :, 7:8], mx.fast.rope(a[1:, :, 7:8], 64, **options, offset=18))


def test_rope_with_given_periods_and_an_offset_per_sequence():
    a, periods, offsets = (
        sample((3, 2, 1, 8)),
        np.array([1, 3, 10, 50], np.float32),
        np.array([0, 9, 4]),
    )
    got = mx.fast.rope(
        a,
        8,
        traditional=False,
        base=None,
        scale=1.0,
        offset=mx.array(offsets),
        freqs=mx.array(periods),
    )
    assert_close(got, turned(wide(a), 8, False, periods, offsets[:, None, None]), 16)


def attended(q, k, v, scale, mask=None, sinks=None):
    k, v = (np.repeat(wide(x), q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = wide(q) @ k.swapaxes(2, 3) * scale
    queries, keys = scores.shape[2:]
    if isinstance(mask, str):
        scores = np.where(np.tri(queries, keys, keys - queries), scores, -1e300)
    elif mask is not None:
        scores = (
            np.where(values(mask), scores, -1e300)
            if mask.dtype is mx.bool_
            else scores + wide(mask)
        )
    if sinks is not None:
        scores = np.concatenate(
            [scores, np.broadcast_to(wide(sinks)[:, None, None], (*scores.shape[:3], 1))], 3
        )
    return scipy.special.softmax(scores, -1)[..., :keys] @ v


@pytest.mark.parametrize(
    "dtype, heads, key_heads, queries, keys, width, value_width, mask, sinks",
    [
        (mx.float32, 2, 2, 1, 9, 16, 16, None, False),
        (mx.float32, 6, 2, 1, 300, 64, 64, "bool", True),
        (mx.float32, 2, 1, 3, 1100, 8, 12, "causal", True),
        (mx.float32, 1, 1, 2, 5, 7, 5, "additive", False),
        (mx.bfloat16, 3, 1, 1, 800, 64, 64, None, False),
        (mx.float16, 2, 2, 4, 40, 128, 128, "causal", False),
        (mx.bfloat16, 6, 2, 5, 420, 80, 96, "causal", True),
        (mx.float16, 2, 1, 2, 150, 192, 136, "additive", False),
        (mx.float32, 2, 1, 70, 150, 24, 24, "causal", False),
        (mx.float32, 1, 1, 20, 12, 8, 8, "causal", False),
        (mx.float32, 2, 2, 11, 70, 5, 80, "bool", True),
        (mx.float32, 1, 1, 2, 20, 260, 260, None, False),
        (mx.bfloat16, 2, 1, 17, 33, 32, 32, "additive", False),
        (mx.bfloat16, 2, 1, 130, 200, 64, 48, "causal", True),
        (mx.bfloat16, 1, 1, 70, 66, 80, 128, "causal", False),
        (mx.bfloat16, 1, 1, 9, 130, 40, 64, None, False),
        (mx.float16, 1, 1, 140, 530, 128, 128, "causal", False),
        (mx.bfloat16, 6, 3, 65, 20, 64, 64, None, False),
        (mx.bfloat16, 1, 1, 20, 70, 64, 64, "bool", False),
        (mx.float16, 1, 1, 20, 70, 256, 192, "bool", True),
        (mx.bfloat16, 2, 1, 1, 20, 576, 512, "additive", False),
        (mx.bfloat16, 1, 1, 9, 20, 576, 512, "causal", False),
        (mx.bfloat16, 1, 1, 10, 800, 32, 32, "bool", True),
        (mx.float64, 4, 2, 3, 5, 4, 6, "causal", True),
    ],
    ids=str,
)
def test_attention(dtype, heads, key_heads, queries, keys, width, value_width, mask, sinks):
    need(dtype)
    q = sample((2, queries, heads, width), dtype).transpose(0, 2, 1, 3)
    k = sample((2, key_heads, keys + 3, width), dtype, 1)[:, :, :keys]
    v = sample((2, key_heads, keys, value_width), dtype, 2)
    mask = {
        "bool": sample((2, 1, queries, keys), mx.bool_),
        "additive": sample((queries, keys), dtype, 3),
    }.get(mask, mask)
    sinks = sample(heads, dtype, 4) if sinks else None
    got = mx.fast.scaled_dot_product_attention(q, k, v, scale=width**-0.5, mask=mask, sinks=sinks)
    assert_close(
        got, attended(q, k, v, width**-0.5, mask, sinks), 1 if q.itemsize == 2 else 32, dtype
    )


@pytest.mark.parametrize("masked", [False, True])
def test_attention_for_a_batch_of_single_queries(masked):
    batch = 5 if devices.is_software() else 90
    q = sample((batch, 1, 6, 64), mx.bfloat16).transpose(0, 2, 1, 3)
    k, v = (sample((batch, 2, 21, 64), mx.bfloat16, seed) for seed in (1, 2))
    mask = sample((batch, 6, 1, 21), mx.bool_) if masked else "causal"
    got = mx.fast.scaled_dot_product_attention(q, k, v, scale=0.1, mask=mask)
    assert_close(got, attended(q, k, v, 0.1, mask), 1)


@pytest.mark.parametrize("dtype, heads", [(mx.float32, 10), (mx.bfloat16, 10), (mx.bfloat16, 34)])
def test_heads_that_share_long_keys_decode_together(dtype, heads, monkeypatch):
    monkeypatch.setattr("nuvec.backends.gpu.lowerings.attention.MANY_SCORES", 1000)
    q, sinks = sample((1, heads, 1, 16), dtype), sample(heads, seed=3) + 6
    k, v = (sample((1, 2, 801, 16), dtype, seed) for seed in (1, 2))
    mask = sample((heads, 1, 801), mx.bool_)
    got = mx.fast.scaled_dot_product_attention(q, k, v, scale=0.5, mask=mask, sinks=sinks)
    assert_close(got, attended(q, k, v, 0.5, mask, sinks), 32 if dtype is mx.float32 else 1)


@pytest.mark.parametrize(
    "queries, dtype", [(2, mx.float32), (10, mx.float32), (3, mx.bfloat16), (10, mx.bfloat16)]
)
def test_a_query_that_sees_no_key_averages_all(queries, dtype):
    q = sample((1, 1, queries, 8), dtype)
    for mask in (mx.zeros((queries, queries), mx.bool_), mx.full(queries, -mx.inf, dtype)):
        got = mx.fast.scaled_dot_product_attention(q, q, q, scale=1.0, mask=mask)
        assert_close(got, np.broadcast_to(wide(q).mean(2, keepdims=True), q.shape), 8)


@pytest.mark.parametrize(
    "queries, dtype", [(3, mx.float32), (10, mx.float32), (3, mx.bfloat16), (10, mx.bfloat16)]
)
def test_a_nan_in_one_query_stays_there(queries, dtype):
    k = sample((1, 1, 70, 8), dtype)
    q = sample((1, 1, queries, 8), dtype, 1).at[0, 0, 1, 0].set(mx.nan)
    assert_close(
        mx.fast.scaled_dot_product_attention(q, k, k, scale=1.0), attended(q, k, k, 1.0), 32
    )


def test_infinities_in_float32_attention_give_no_nan_that_the_mathematics_lacks():
    q, k, v = (sample((1, 1, 70, 8), seed=n, low=0.5, high=1) for n in range(3))
    # Numbers with few bits have no second TF32 part.
    q = q.at[0, 0, 1].set(1.0)
    k, v = k.at[0, 0, 5, 2].set(-mx.inf), v.at[0, 0, 66, 1].set(mx.inf)
    expected = attended(q, k, v, 0.5)
    assert np.isinf(expected[..., 1]).all() and not np.isnan(expected).any()
    assert_close(mx.fast.scaled_dot_product_attention(q, k, v, scale=0.5), expected, 32)


X = np.ones((1, 2, 3, 4), np.float32)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: mx.fast.rms_norm(X, mx.ones(3), 1e-5),
        lambda: mx.fast.layer_norm(mx.arange(4), None, None, 1e-5),
        lambda: mx.fast.rope(X, 6, traditional=False, base=10.0, scale=1.0, offset=0),
        lambda: mx.fast.rope(X, 4, traditional=False, base=None, scale=1.0, offset=0),
        lambda: mx.fast.rope(X, 4, traditional=False, base=10.0, scale=1.0, offset=mx.arange(2)),
        lambda: mx.fast.scaled_dot_product_attention(X, X[..., :2], X, scale=1.0),
        lambda: mx.fast.scaled_dot_product_attention(X, X, X, scale=1.0, mask="future"),
        lambda: mx.fast.scaled_dot_product_attention(X, X, X, scale=1.0, mask=mx.ones((3, 4))),
        lambda: mx.fast.scaled_dot_product_attention(X, X, X, scale=1.0, sinks=mx.ones(3)),
    ],
)
def test_misuse_raises_at_the_call(misuse):
    with pytest.raises(ValueError, match=r"^\["):
        misuse()
