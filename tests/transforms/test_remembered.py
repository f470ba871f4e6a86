"""The derivative of a tape that recurs is built from a graph, and is never stale."""

import numpy as np
import pytest

import nuvec as mx
from nuvec import nn, utils
from nuvec.core.builtin import ELEMENTWISE
from tests.helpers import assert_close, assert_same_bits, launches, sample, wide


@pytest.fixture
def rule_runs():
    """Grows by one whenever the rule of the sine runs."""
    sine, runs = ELEMENTWISE["Sin"], []
    names = "outputs", "vjp", "jvp", "batch", "differentiable"
    rules = {name: getattr(sine, name) for name in names}
    sine.define(**rules | {"vjp": lambda op, g: (runs.append(1), rules["vjp"](op, g))[1]})
    yield runs
    sine.define(**rules)


def test_a_recurring_tape_runs_no_rule_and_takes_the_new_values(rule_runs):
    for seed in range(5):
        x, w, scale = sample((3, 17), seed=seed), sample(17, seed=seed + 9), 2.0 + seed
        got = mx.grad(lambda x, w=w, scale=scale: (mx.sin(x * w) * scale).sum())(x)
        assert_close(got, np.cos(wide(x) * wide(w)) * wide(w) * scale, 16)
    assert len(rule_runs) == 2


@pytest.mark.parametrize(
    ("first", "second", "slope"),
    [
        (lambda a, b: a - b, lambda a, b: b - a, lambda a, b: -np.ones_like(a)),
        (lambda a, b: a * b, lambda a, b: a * a, lambda a, b: 2 * a),
        (lambda a, b: a * b, lambda a, b: a / b, lambda a, b: 1 / b),
        (lambda a, b: a * b, lambda a, b: a * mx.stop_gradient(a), lambda a, b: a),
        (
            lambda a, b: a[:2] * b[:2],
            lambda a, b: a[2:] * b[:2],
            lambda a, b: np.concatenate([0 * b[:2], b[:2]]),
        ),
        (lambda a, b: a.sum(0) * b[0], lambda a, b: a.sum(1) * b[0], lambda a, b: b[:1].T + 0 * a),
    ],
)
def test_a_tape_that_differs_a_little_has_its_own(first, second, slope):
    a, b = sample((4, 4)), sample((4, 4), seed=1)
    for function in (first, first, first, second):
        got = mx.grad(lambda a, function=function: function(a, b).sum())(a)
    assert_close(got, slope(wide(a), wide(b)))


def test_a_rule_of_the_user_runs_every_time():
    scales = [1.0, 2.0, 3.0, 4.0]
    same = mx.custom_function(lambda x: x + 0)
    same.vjp(lambda x, g, out: g * scales.pop())
    assert [mx.grad(same)(mx.array(1.0)).item() for _ in range(4)] == [4, 3, 2, 1]


def test_a_model_with_residuals_keeps_its_bits_and_its_kernels():
    model = nn.Sequential(nn.Conv2d(2, 16, 3), nn.BatchNorm(16), nn.SiLU(), nn.MaxPool2d(2))
    x, targets = sample((4, 10, 10, 2)), mx.arange(64).reshape(4, 4, 4) % 16
    mx.eval(model.state, x, targets)
    step = nn.value_and_grad(model, lambda: nn.losses.cross_entropy(model(x), targets).mean())
    counts, found = [], []
    for _ in range(4):
        found.append(step()[1])
        counts.append(launches(found[-1], model.state))
    assert len(set(counts)) == 1
    utils.tree_map(assert_same_bits, found[0], found[-1])
