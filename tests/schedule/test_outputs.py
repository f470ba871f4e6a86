"""Primitives with several outputs, and how long a graph keeps what it has computed."""

import numpy as np
import pytest

import nuvec as mx
from nuvec import nn
from tests.helpers import active_memory, assert_close, extra_peak, resident, sample, wide


def test_outputs_are_freed_one_by_one(on_the_cpu):
    a = sample((96, 96))
    before = active_memory()
    left, values, right = mx.linalg.svd(a)
    mx.eval(values)
    assert active_memory() - before >= 2 * a.nbytes
    del left
    assert a.nbytes <= active_memory() - before < 2 * a.nbytes
    del right
    assert active_memory() - before < a.nbytes / 4
    assert_close(values, np.linalg.svd(wide(a))[1], 512)


def test_a_residual_is_written_only_for_a_derivative(device):
    x = resident((1, 64, 64, 8))
    pooled_bytes = x.nbytes // 4
    assert extra_peak(lambda: mx.eval(nn.MaxPool2d(2)(x))) < 1.25 * pooled_bytes


def test_a_residual_is_there_although_the_function_evaluated_its_result(device):
    def loss(x):
        pooled = nn.MaxPool1d(2)(x)
        mx.eval(pooled)
        return pooled.sum()

    gradient = mx.grad(loss)(mx.array([1.0, 2, 3, 3])[None, :, None])
    assert gradient.flatten().tolist() == [0, 1, 0.5, 0.5]


@pytest.mark.parametrize("prepared", [lambda f: f, mx.compile], ids=["plain", "compiled"])
def test_a_kept_loss_keeps_nothing_else(device, prepared):
    x = resident((64, 256))
    step = prepared(mx.value_and_grad(lambda w: mx.tanh(x * w).sum()))
    before, losses = active_memory(), []
    for _ in range(8):
        losses.append(step(x + 1)[0])
        mx.eval(losses)
    assert active_memory() - before < x.nbytes
    assert_close(losses[0], np.tanh(wide(x) * (wide(x) + 1)).sum(), 64)


def test_a_value_evaluated_inside_a_transform_drops_its_history_afterwards(device):
    x, kept = resident((64, 256)), []

    def loss(w):
        kept.append((mx.exp(x * w) @ x.T).sum())
        mx.eval(kept)
        return kept[0]

    before = active_memory()
    mx.eval(mx.grad(loss)(mx.array(0.5)))
    assert active_memory() - before < x.nbytes / 4
