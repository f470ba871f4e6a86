"""Sizes and durations that a long-running program reaches."""

import gc
import math

import numpy as np
import pytest

import nuvec as mx
from nuvec import nn, optimizers
from nuvec.bench.footprint import resident_bytes
from tests import devices
from tests.helpers import sample, wide


@pytest.fixture
def hardware(device):
    if devices.is_software():
        pytest.skip("It is too slow on a software GPU.")


def held():
    """The bytes of the process, and those that the device's allocator has."""
    gc.collect()
    return np.array([resident_bytes(), mx.get_active_memory() + mx.get_cache_memory()])


@pytest.mark.parametrize("stored", [False, True])
def test_a_float32_sum_of_a_hundred_million_values(hardware, stored):
    row = sample(10_000, low=0, high=1)
    terms = mx.broadcast_to(row, (10_000, 10_000)) * 1
    mx.eval([terms] * stored)
    assert terms.sum().item() == pytest.approx(10_000 * wide(row).sum(), rel=1e-6)


@pytest.mark.long
@pytest.mark.parametrize("steps, prepare", [(10**6, mx.compile), (30_000, lambda step, *_: step)])
def test_training_holds_steady_memory(hardware, steps, prepare):
    model, optimizer, x = nn.Linear(2, 1), optimizers.SGD(0.05), sample((8, 2))
    state = [model.state, optimizer.state]

    def step(x):
        loss = nn.value_and_grad(model, lambda: mx.square(model(x) - x[:, :1] * 3 - 1).mean())
        optimizer.update(model, loss()[1])

    step = prepare(step, state, state)
    for count in range(steps):
        step(x)
        mx.async_eval(state)
        if count == steps // 10:
            early = held()
    assert (held() - early < [2e6, 1e4]).all()
    np.testing.assert_allclose([*wide(model.weight)[0], model.bias.item()], [3, 0, 1], atol=1e-4)


@pytest.mark.long
@pytest.mark.parametrize("prepare", [mx.compile, lambda function: function])
def test_ten_thousand_shapes_hold_steady_memory(hardware, prepare):
    function = prepare(lambda x: mx.softmax(x @ x.T * 2, -1).sum() + mx.exp(x).max())
    shapes = np.random.default_rng(0).permutation(list(np.ndindex(100, 100))) + 1
    for count, (rows, columns) in enumerate(shapes.tolist()):
        assert function(mx.ones((rows, columns))).item() == pytest.approx(rows + math.e, 1e-4)
        if count == 3000:
            early = held()
    assert (held() - early < [1e7, 2e6]).all()


@pytest.mark.long
def test_a_chain_of_a_million_nodes_builds_differentiates_evaluates_and_frees(hardware):
    def chain(x):
        for _ in range(500_000):
            x = 2 - x * 1
        return (x * x).sum()

    before = mx.get_active_memory()
    value, gradient = mx.value_and_grad(chain)(mx.array([3.0, 4.0]))
    assert (value.item(), gradient.tolist()) == (25, [6, 8])
    unused = chain(gradient)
    del value, gradient, unused
    assert mx.get_active_memory() <= before + 1024
