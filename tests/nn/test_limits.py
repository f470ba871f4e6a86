"""At an infinite input, activations and losses give their limits, and so do their derivatives."""

from math import inf

import pytest

import nuvec as mx
from nuvec import nn
from nuvec.nn import losses
from tests.helpers import assert_close, launches, on_every_device, resident

LIKE_RELU = [0, inf], [0, 1]
# By function: its values at -inf and inf, and its slopes there.
ACTIVATIONS = {
    **dict.fromkeys(["silu", "gelu", "gelu_approx", "gelu_fast_approx"], LIKE_RELU),
    **dict.fromkeys(["relu", "softplus", "hardswish", "mish"], LIKE_RELU),
    **dict.fromkeys(["elu", "celu"], ([-1, inf], [0, 1])),
    **dict.fromkeys(["tanh", "softsign", "hard_tanh"], ([-1, 1], [0, 0])),
    **dict.fromkeys(["softshrink", "hard_shrink"], ([-inf, inf], [1, 1])),
    "sigmoid": ([0, 1], [0, 0]),
    "log_sigmoid": ([-inf, 0], [1, 0]),
    "relu2": ([0, inf], [0, inf]),
    "relu6": ([0, 6], [0, 0]),
    "selu": ([-1.0507 * 1.67326, inf], [0, 1.0507]),
    "leaky_relu": ([-inf, inf], [0.01, 1]),
}


def against(loss, target, *more):
    return lambda x: loss(x, mx.full(2, target, x.dtype), *more, reduction="none")


LIMITS = {
    **{name: (getattr(nn, name), *limits) for name, limits in ACTIVATIONS.items()},
    "flat leaky_relu": (lambda x: nn.leaky_relu(x, 0.0), *LIKE_RELU),
    "binary, no": (against(losses.binary_cross_entropy, 0), *LIKE_RELU),
    "binary, yes": (against(losses.binary_cross_entropy, 1), [inf, 0], [-1, 0]),
    "binary, soft": (against(losses.binary_cross_entropy, 0.25), [inf, inf], [-0.25, 0.75]),
    "huber": (against(losses.huber_loss, 1, 2.0), [inf, inf], [-2, 2]),
    "smooth_l1": (against(losses.smooth_l1_loss, 1, 2.0), [inf, inf], [-1, 1]),
    "l1": (against(losses.l1_loss, 1), [inf, inf], [-1, 1]),
    "log_cosh": (against(losses.log_cosh_loss, 1), [inf, inf], [-1, 1]),
    "hinge": (against(losses.hinge_loss, 1), [inf, 0], [-1, 0]),
}


def check(name, dtype):
    function, values, slopes = LIMITS[name]
    x, ones = mx.array([-inf, inf], dtype), mx.ones(2, dtype)
    (found,), (backward,) = mx.vjp(function, [x], [ones])
    assert_close(found, values, dtype=dtype)
    assert_close(backward, slopes)
    assert_close(mx.jvp(function, [x], [ones])[1][0], slopes)
    assert mx.isnan(function(x * mx.nan)).all() or "shrink" in name


@pytest.mark.parametrize("name", LIMITS)
def test_values_and_slopes_at_the_infinities(name, on_the_cpu):
    for dtype in (mx.float32, mx.float16, mx.bfloat16, mx.float64):
        check(name, dtype)


@on_every_device
@pytest.mark.parametrize("name", ["silu", "gelu", "gelu_approx", "gelu_fast_approx"])
def test_a_gate_has_its_limits_on_each_device_and_fuses(name):
    check(name, mx.float32)
    x = resident(5000)
    assert launches(getattr(nn, name)(x) * x) == 1
    assert launches(mx.vjp(getattr(nn, name), [x], [x])[1]) == 1


def test_a_weight_of_zero_leaves_nothing_of_an_infinite_loss(on_the_cpu):
    x, weights = mx.array([-inf, 0]), mx.array([0.0, 2])
    for loss, slopes in (
        (lambda x: losses.binary_cross_entropy(x, mx.ones(2), weights, reduction="sum"), [0, -1]),
        (
            lambda x: losses.cross_entropy(
                mx.stack([x, mx.zeros(2)], 1), mx.array([0, 0]), weights, reduction="sum"
            ),
            [0, -1],
        ),
    ):
        value, gradient = mx.value_and_grad(loss)(x)
        assert_close(value, 1.3862943611198906)  # 2 log(2)
        assert_close(gradient, slopes)
