"""With 16-bit floats one step rounds once, and singular points have gradients."""

import math
import pickle

import numpy as np
import pytest
import scipy.special

import nuvec as mx
from nuvec import nn, optimizers
from tests.helpers import EPSILON, assert_close, on_every_device, sample, wide

HALVES = [mx.float16, mx.bfloat16]
erf, expit = scipy.special.erf, scipy.special.expit
ACTIVATIONS = {
    "silu": lambda x: x * expit(x),
    "gelu": lambda x: x * (1 + erf(x / 2**0.5)) / 2,
    "gelu_approx": lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    "gelu_fast_approx": lambda x: x * expit(1.702 * x),
    "leaky_relu": lambda x: np.where(x < 0, 0.01 * x, x),
    "selu": lambda x: 1.0507 * np.where(x > 0, x, 1.67326 * np.expm1(x)),
    "softsign": lambda x: x / (1 + abs(x)),
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "log_softmax": scipy.special.log_softmax,
    "glu": lambda x: x[:100] * expit(x[100:]),
}
LOSSES = {
    "mse_loss": lambda a, b: ((a - b) ** 2).mean(),
    "log_cosh_loss": lambda a, b: np.log(np.cosh(a - b)),
    "cosine_similarity_loss": lambda a, b: (
        (a * b).sum(1) / ((a * a).sum(1) * (b * b).sum(1)) ** 0.5
    ),
    "binary_cross_entropy": lambda a, b: (np.logaddexp(0, a) - a * b).mean(),
    "cross_entropy": lambda a, b: scipy.special.logsumexp(a, 1) - (a * b).sum(1),
    "kl_div_loss": lambda a, b: (np.exp(b) * (b - a)).sum(1),
}
OPTIMIZERS = ["SGD", "Adam", "AdamW", "Adamax", "RMSprop", "Adagrad", "AdaDelta", "Adafactor"]


def assert_rounded_once(got, expected, dtype):
    assert got.dtype is dtype
    np.testing.assert_allclose(wide(got), expected, rtol=0.55 * EPSILON[dtype], atol=3e-7)


def slope(function, x):
    return mx.grad(lambda x: function(x).astype(mx.float32).sum())(x)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_rounds_once(name, dtype):
    x = sample(200, dtype, low=-4, high=4)
    assert_rounded_once(getattr(nn, name)(x), ACTIVATIONS[name](wide(x)), dtype)


@on_every_device
def test_gelu_and_two_derivatives_hold_far_into_the_lower_tail():
    x = mx.linspace(-16, 16, 641)
    a = wide(x)
    cdf, density = scipy.special.ndtr(a), np.exp(-a * a / 2) / np.sqrt(2 * np.pi)
    assert_close(nn.gelu(x), a * cdf, 2)
    assert_close(slope(nn.gelu, x), cdf + a * density, 2)
    assert_close(slope(lambda x: slope(nn.gelu, x), x), density * (2 - a * a), 4)
    np.testing.assert_allclose(wide(nn.gelu(x)), a * cdf, rtol=0.02, atol=1e-35)
    np.testing.assert_allclose(
        wide(slope(nn.gelu, x))[:260], (cdf + a * density)[:260], 1e-3, 1e-35
    )


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_is_accurate_in_float64(name, on_the_cpu):
    x = sample(200, mx.float64, low=-4, high=4)
    assert_close(getattr(nn, name)(x), ACTIVATIONS[name](wide(x)))


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_rounds_once(name, dtype):
    a, b = sample((9, 20), dtype), sample((9, 20), dtype, 1, 0, 1)
    assert_rounded_once(getattr(nn.losses, name)(a, b), LOSSES[name](wide(a), wide(b)), dtype)


@pytest.mark.parametrize("dtype", HALVES)
def test_layers_round_once(dtype):
    x, norm = sample((6, 5, 4), dtype) * 200, nn.BatchNorm(4)
    norm.weight, norm.bias = sample(4, seed=1), sample(4, seed=2)
    norm.set_dtype(dtype)
    known = wide(x)
    standard = (known - known.mean((0, 1))) / np.sqrt(known.var((0, 1)) + 1e-5)
    assert_rounded_once(norm(x), standard * wide(norm.weight) + wide(norm.bias), dtype)
    np.testing.assert_allclose(norm.running_var, 0.9 + 0.1 * known.var((0, 1), ddof=1), 1e-5)
    flat = mx.full((1, 3, 3, 1), 0.7, dtype)
    assert (nn.Upsample(3, "cubic")(flat) == flat[0, 0, 0]).all()
    dropped = nn.Dropout(0.1)(x)
    assert_rounded_once(dropped, np.where(wide(dropped) == 0, 0, known / 0.9), dtype)


def test_a_python_number_beyond_the_range_is_not_rounded_first():
    x = mx.array([2048.0, 2.0**-10, math.inf], mx.float16)
    assert (x / 2**17).tolist() == [2.0**-6, 0, math.inf]
    assert (x * 2.0**-30).tolist() == [2.0**-19, 0, math.inf]
    assert (2.0**16 - x).dtype is mx.float16 and (2.0**16 - x)[0].item() == 63488
    for first in (0, mx.array([0])):
        assert x.at[first].divide(2**17)[0].item() == 2.0**-6
        assert x.at[first].multiply(2.0**-26)[0].item() == 2.0**-15
        assert x.at[first].subtract(2**16)[0].item() == -63488
    assert (x > 1e5).tolist() == [False, False, True]
    assert slope(lambda x: x * 2.0**-26 * 2.0**15, x).tolist() == [2.0**-11] * 3


@on_every_device
@pytest.mark.parametrize("shape", [(3,), (4000,), (3, 70), (3000, 33)])
def test_a_scatters_sum_rounds_once(shape):
    rows = np.array([1] * 1100 + [0, 2, 0])
    table, updates = sample(shape, mx.bfloat16), sample((1103, *shape[1:]), mx.bfloat16, 1, 0, 1)
    expected = wide(table)
    np.add.at(expected, rows, wide(updates))
    assert_rounded_once(table.at[mx.array(rows)].add(updates), expected, mx.bfloat16)


@pytest.mark.parametrize("use", [lambda w: w * 1.0, lambda w: w[:2]])
def test_the_cotangents_of_many_uses_are_all_counted(use):
    found = slope(lambda w: mx.stack([use(w)[:2] for _ in range(300)]), mx.ones(3, mx.bfloat16))
    assert found.dtype is mx.bfloat16 and found.tolist() == [300, 300, 0]


@pytest.mark.parametrize(
    "function, x, expected",
    [
        (nn.gelu_approx, mx.array([300, -1500], mx.float16), [1, 0]),
        (
            lambda y: mx.arctan2(y, mx.stop_gradient(y)),
            mx.array([2**-13, 256], mx.float16),
            [4096, 2**-9],
        ),
        (lambda y: mx.arctan2(y, mx.stop_gradient(y)), mx.array([2.0**-100, 0]), [2.0**99, 0]),
        (lambda x: mx.arctan(x) * 2**14, mx.array([512], mx.float16), [1 / 16]),
        (lambda x: mx.linalg.norm(x) ** 2, mx.zeros(2), [0, 0]),
        (lambda x: mx.linalg.norm(x, 3), mx.zeros(2), [0, 0]),
        (mx.std, mx.ones(2), [0, 0]),
        (mx.prod, mx.array([1e30, 0, 1e30, 0, 1e30]), [0] * 5),
        (lambda x: mx.logsumexp(mx.logsumexp(x, 1)), mx.array([[-math.inf], [1.0]]), [[0], [1]]),
        (
            lambda p: nn.losses.binary_cross_entropy(p, mx.array([1.0, 0]), with_logits=False),
            mx.array([1.0, 0]),
            [-0.5, 0.5],
        ),
        (lambda x: nn.losses.cosine_similarity_loss(x, mx.zeros((1, 1))), mx.zeros((1, 1)), [[0]]),
        (
            lambda x: nn.losses.cross_entropy(x, mx.array([0.5, 0.5, 0])),
            mx.array([0, 0, -math.inf]),
            [0] * 3,
        ),
        (lambda x: nn.leaky_relu(x, 3.0), mx.array([-1.0, 1]), [3, 1]),
    ],
)
def test_a_gradient_at_an_extreme_or_singular_point(function, x, expected):
    assert_close(slope(function, x), expected, 2)


def test_arguments_without_a_meaning_raise():
    for make in (nn.LayerNorm, nn.RMSNorm, nn.BatchNorm, nn.InstanceNorm):
        with pytest.raises(ValueError, match="eps=-1"):
            make(4, eps=-1)
    with pytest.raises(ValueError, match="several values"):
        nn.BatchNorm(3)(mx.ones((1, 3)))
    with pytest.raises(TypeError, match="rms_norm"):
        mx.fast.rms_norm(None, mx.ones(2), 1e-5)


def steps(optimizer, parameter, gradients):
    for gradient in gradients:
        parameter = optimizer.apply_gradients({"w": gradient}, {"w": parameter})["w"]
    return parameter


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_keeps_the_parameters_precision_and_its_squares_in_float32(name):
    optimizer, gradient = getattr(optimizers, name)(2e-8), mx.array([1e-3], mx.float16)
    assert steps(optimizer, mx.ones(1), [gradient]).dtype is mx.float32
    state = optimizer.state["w"]
    squares = state.keys() - {"m"} if name != "SGD" else set()
    assert all(state[key].dtype is mx.float32 and state[key].item() > 0 for key in squares)
    # As a release saved it.
    state.update({key: a.astype(mx.float16) for key, a in state.items()})
    assert steps(optimizer, mx.ones(1, mx.float16), [gradient]).dtype is mx.float16
    assert all(state[key].dtype is mx.float32 for key in squares)


def test_adam_forgets_in_bfloat16():
    optimizer, zero = optimizers.Adam(1.0), mx.zeros(1, mx.bfloat16)
    steps(optimizer, zero, [zero + 8] + [zero] * 100)
    assert_close(optimizer.state["w"]["v"], [0.064 * 0.999**100], 100)


def test_rates_keep_their_precision():
    half = steps(optimizers.SGD(2e-8), mx.zeros(1, mx.float16), [mx.array([2**15], mx.float16)])
    assert_rounded_once(half, [-2e-8 * 2**15], mx.float16)
    with mx.stream(mx.cpu):
        adam, one = optimizers.Adam(0.1, eps=0, bias_correction=True), mx.ones(1, mx.float64)
        assert_close(steps(adam, one, [one, one]), [0.8], 100)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_complex_parameter_steps_against_its_gradient(name):
    step = steps(getattr(optimizers, name)(0.1), mx.array([0j]), [mx.array([3 + 4j])]).item()
    assert step / abs(step) == pytest.approx(-0.6 - 0.8j)


def test_clipping_scales_integers_and_complex_numbers():
    clipped, norm = optimizers.clip_grad_norm([mx.array([30]), mx.array([40j])], 1.0)
    assert (norm.item(), clipped[0].item(), clipped[1].item()) == pytest.approx((50, 0.6, 0.8j))


def test_an_optimizer_is_pickled_with_its_schedule():
    parts = [
        optimizers.linear_schedule(0, 1, 2),
        optimizers.cosine_decay(1, 2),
        optimizers.step_decay(1, 0.5, 2),
    ]
    optimizer = pickle.loads(pickle.dumps(optimizers.SGD(optimizers.join_schedules(parts, [2, 4]))))
    assert_close(steps(optimizer, mx.zeros(()), [mx.ones(())] * 7), -(0.5 + 1 + 0.5 + 1 + 1 + 0.5))


def test_adam_is_pickled_after_a_compiled_step():
    adam = optimizers.Adam(0.5, bias_correction=True)
    step = mx.compile(lambda w: steps(adam, w, [mx.ones(1)]), adam.state, adam.state)
    w = step(mx.zeros(1))
    assert_close(steps(pickle.loads(pickle.dumps(adam)), w, [mx.ones(1)]), [-1], 400)
