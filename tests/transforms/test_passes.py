"""Derivatives that are written to pass over memory few times."""

import numpy as np
import pytest
import scipy.special

import nuvec as mx
from nuvec import nn
from nuvec.ops import entropy
from tests.helpers import (
    assert_close,
    assert_same_bits,
    extra_peak,
    launches,
    on_every_device,
    resident,
    sample,
    wide,
)

pytestmark = on_every_device


@pytest.mark.parametrize("prepare", [mx.compile, lambda function: function])
def test_an_activation_keeps_only_its_input(prepare):
    x, bias, order = sample((64, 128)), sample(128, seed=1), mx.arange(64)

    def loss(x):
        return mx.square(nn.gelu_approx(x + bias)[order]).sum()

    y = wide(x) + wide(bias)
    t = np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3))
    slope = (1 + t) / 2 + y * (1 - t * t) / 2 * np.sqrt(2 / np.pi) * (1 + 3 * 0.044715 * y * y)
    gradient = prepare(mx.grad(loss))
    assert_close(gradient(x), y * (1 + t) * slope, 64)
    assert_same_bits(gradient(x)[:8], mx.grad(loss)(x)[:8])
    assert extra_peak(lambda: mx.eval(gradient(x))) < 3.5 * x.nbytes


def test_second_derivatives_through_values_that_are_computed_again():
    x = sample(5000)
    first = mx.grad(lambda x: (mx.sin(2 * x) * 3).sum())
    assert_close(mx.grad(lambda x: first(x).sum())(x), -12 * np.sin(2 * wide(x)), 64)
    assert_close(mx.jvp(first, [x], [mx.ones(5000)])[1][0], -12 * np.sin(2 * wide(x)), 64)


def test_cross_entropy_of_half_logits_stores_no_floats():
    logits = sample((24, 1031), mx.bfloat16)
    logits[0, 5], targets = 12, np.arange(24) * 7 + 5
    targets[1] = 1030
    mx.eval(logits)

    def loss(logits):
        return nn.losses.cross_entropy(logits.astype(mx.float32), mx.array(targets)).sum()

    expected = scipy.special.softmax(wide(logits), 1) - np.eye(1031)[targets]
    np.testing.assert_allclose(wide(mx.grad(loss)(logits)), expected, rtol=2**-7)
    assert extra_peak(lambda: mx.eval(mx.value_and_grad(loss)(logits))) < 1.5 * logits.nbytes


@pytest.mark.parametrize("biased", [False, True])
def test_cross_entropy_of_a_product_with_an_odd_number_of_classes(biased, monkeypatch, tmp_path):
    x, w = sample((2, 20, 16), mx.bfloat16), sample((131, 16), mx.bfloat16, 1)
    targets = np.arange(40).reshape(2, 20) * 3
    targets[0, 1] = 130

    bias = sample(131, mx.bfloat16, 2)

    def logits(x, w):
        return mx.addmm(bias, x, w.T) if biased else x @ w.T

    def loss(x, w, targets):
        return nn.losses.cross_entropy(logits(x, w).astype(mx.float32), targets).sum()

    def results(*arguments):
        value, gradients = mx.value_and_grad(loss, (0, 1))(*arguments)
        return [value, *gradients]

    plain = results(x, w, mx.array(targets))
    monkeypatch.setattr(entropy, "LARGE_LOGITS", 0)
    padded = results(x, w, mx.array(targets))
    slopes = scipy.special.softmax(wide(logits(x, w)), -1) - np.eye(131)[targets]
    assert_close(padded[1], slopes @ wide(w), 2)
    assert_close(padded[2], np.tensordot(slopes, wide(x), ((0, 1), (0, 1))), 2)
    assert_same_bits(padded[0], plain[0])
    for stray in (131, -1):
        for got in results(x, w, mx.array(np.where(targets % 3, targets, stray))):
            with pytest.raises(IndexError):
                mx.eval(got)
    (_,), (slope,) = mx.jvp(lambda x: loss(x, w, mx.array(targets)), [x], [x])
    np.testing.assert_allclose(slope.item(), (slopes @ wide(w) * wide(x)).sum(), rtol=0.02)
    mx.export_function(str(tmp_path / "loss.nvfn"), loss, x, w, mx.array(targets))
    (again,) = mx.import_function(str(tmp_path / "loss.nvfn"))(x, w, mx.array(targets))
    assert_same_bits(again, plain[0])


def norm_gradients(centred, x, w, g):
    x, w, g = map(wide, (x, w, g))
    x = x - centred * x.mean(1, keepdims=True)
    scale = 1 / np.sqrt((x * x).mean(1, keepdims=True) + 0.01)
    moved = g * w - x * scale**2 * (g * w * x).mean(1, keepdims=True)
    by_input = scale * (moved - centred * moved.mean(1, keepdims=True))
    return by_input, (g * x * scale).sum(0), g.sum(0)


def norm(centred, x, w, bias):
    return mx.fast.layer_norm(x, w, bias, 0.01) if centred else mx.fast.rms_norm(x, w, 0.01)


@pytest.mark.parametrize(
    "rows, width, dtype",
    [(3, 7, mx.float32), (70, 8, mx.bfloat16), (3, 520, mx.float32), (11, 768, mx.bfloat16),
     (5, 8199, mx.float16)],
)  # fmt: skip
@pytest.mark.parametrize("centred", [False, True])
def test_the_gradients_of_the_norms(rows, width, dtype, centred):
    x, w = sample((rows, width), dtype), sample(width, dtype, 1)
    g, epsilons = sample((width, rows), dtype, 2).T, 6 if dtype.size == 2 else 32
    by_input, by_weight, by_bias = norm_gradients(centred, x, w, g)
    _, found = mx.vjp(lambda *a: norm(centred, *a), [x, w, w], [g])
    assert_close(found[0], by_input, 2 if dtype.size == 2 else 32, dtype)
    assert_close(found[1], by_weight, epsilons, dtype)
    assert_close(found[2], centred * by_bias, epsilons, dtype)
    _, (alone,) = mx.vjp(lambda x: norm(centred, x, w, w), [x], [g])
    assert_same_bits(alone, found[0])


def test_a_norm_sums_more_rows_than_all_threadgroups_take_at_once(device):
    rows = 32 * 3 * (mx.device_info().get("multiprocessors") or 1) + 37
    x, g = sample((rows, 4)), sample((rows, 4), seed=2)
    _, found = mx.vjp(lambda x, b: mx.fast.layer_norm(x, None, b, 0.01), [x, mx.zeros(4)], [g])
    by_input, _, by_bias = norm_gradients(True, x, mx.ones(4), g)
    assert_close(found[0], by_input, 64)
    assert_close(found[1], by_bias, 64)


@pytest.mark.parametrize("centred, dtype", [(False, mx.bfloat16), (True, mx.float32)])
def test_a_residual_cotangent_and_the_sums_join_the_gradient_of_a_norm(centred, dtype, device):
    x, w, g = resident((9, 40), dtype), resident(40, dtype, 1), resident((9, 40), dtype, 2)
    _, found = mx.vjp(lambda x, w, b: 2 * (x + norm(centred, x, w, b)), [x, w, w], [g])
    # The cotangent is doubled, and the shares of the sums are added up.
    assert device.type == mx.cpu or launches(*found[: 2 + centred]) == 3
    by_input, by_weight, _ = norm_gradients(centred, x, w, 2 * g)
    assert_close(found[0], by_input + 2 * wide(g), 8, dtype)
    assert_close(found[1], by_weight, 8, dtype)


@pytest.mark.parametrize("count", [3, 64])
def test_a_few_cotangents_are_addends_of_the_next_matmul(count):
    """Each rounds the sum so far, and in bfloat16 that would soon stop growing."""
    x, w, g = resident((8, 16), mx.bfloat16), mx.eye(16, dtype=mx.bfloat16), mx.full((8, 16), 1.5)
    mx.eval(w, g := (g + 2**-6).astype(mx.bfloat16))
    _, (found,) = mx.vjp(lambda x: [x @ w for _ in range(count)], [x], [g] * count)
    assert count > 3 or launches(found) == count
    assert_close(found, count * wide(g), 1, mx.bfloat16)


@pytest.mark.parametrize("clip, side", [(mx.maximum, 1), (mx.minimum, -1)])
def test_a_relu_before_a_matmul_keeps_only_its_result(clip, side):
    x, w = resident((2048, 8)), resident((8, 8), seed=1)

    def layers(w, count):
        y = x
        for _ in range(count):
            y = clip(y @ w / 4 + y, 0)
        return (y @ w).sum()

    passed = side * (inner := wide(x) @ wide(w) / 4 + wide(x)) > 0
    slopes = passed * wide(w).sum(1)
    expected = (inner * passed).sum(0)[:, None] + wide(x).T @ slopes / 4
    assert_close(mx.grad(layers)(w, 1) / len(x), expected / len(x), 32)
    assert extra_peak(lambda: mx.eval(mx.grad(layers)(w, 12))) < 17 * x.nbytes
