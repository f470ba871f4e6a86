import numpy as np
import pytest

import nuvec as mx
from nuvec.frontend import calls
from tests import devices
from tests.helpers import assert_close, sample, values, wide
from tests.transforms.table import FUNCTIONS, SAMPLED, SINGLE, inputs_of


def derivatives(function, dtype):
    """The inputs, some tangents and a cotangent; then the jvp and the vjp."""
    inputs, tangents = inputs_of(dtype), inputs_of(dtype, 5)
    cotangent = sample(function(*inputs).shape, seed=9).astype(dtype)
    forward, backward = (
        mx.jvp(function, inputs, tangents)[1][0],
        mx.vjp(function, inputs, [cotangent])[1],
    )
    return inputs, tangents, cotangent, forward, backward


def check_in_float64(function, step_between_indices=1):
    inputs, tangents, cotangent, forward, backward = derivatives(function, mx.float64)
    for position, (x, gradient) in enumerate(zip(inputs, backward, strict=True)):
        for index in list(np.ndindex(x.shape))[::step_between_indices]:
            ends = [
                (
                    function(*inputs[:position], x.at[index].add(step), *inputs[position + 1 :])
                    * cotangent
                )
                .sum()
                .item()
                for step in (1e-6, -1e-6)
            ]
            assert gradient[index].item() == pytest.approx(
                (ends[0] - ends[1]) / 2e-6, rel=1e-6, abs=1e-6
            )
    paired = sum((g * t).sum() for g, t in zip(backward, tangents, strict=True))
    assert (cotangent * forward).sum().item() == pytest.approx(paired.item(), rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives_equal_central_differences(name):
    with mx.stream(mx.cpu):
        check_in_float64(FUNCTIONS[name])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives_of_derivatives_equal_central_differences(name):
    def function(a, b):
        return mx.sin(FUNCTIONS[name](a, b))

    step = 1 if devices.EVERY_CASE else 5
    with mx.stream(mx.cpu):
        check_in_float64(mx.grad(lambda a, b: function(a, b).sum()), step)
        check_in_float64(lambda a, b: mx.jvp(function, [a, b], [a * a, b])[1][0], step)


@pytest.mark.parametrize("dtype, epsilons", [(mx.float32, 200), (mx.bfloat16, 32)], ids=str)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives_agree_with_float64_on_the_cpu(name, dtype, epsilons, device):
    if devices.is_software() and (name not in SAMPLED or dtype is mx.bfloat16):
        pytest.skip("A software GPU takes a sample.")
    if name in SINGLE and dtype is mx.bfloat16:
        pytest.skip("It has no half-precision form.")
    inputs, tangents, cotangent, forward, backward = derivatives(FUNCTIONS[name], dtype)
    with mx.stream(mx.cpu):
        inputs, tangents, cotangents = (
            [x.astype(mx.float64) for x in group] for group in (inputs, tangents, [cotangent])
        )
        expected = (
            mx.jvp(FUNCTIONS[name], inputs, tangents)[1]
            + mx.vjp(FUNCTIONS[name], inputs, cotangents)[1]
        )
    for got, exact in zip([forward, *backward], expected, strict=True):
        assert_close(got, values(exact), epsilons, dtype)


@pytest.mark.parametrize(
    "function",
    [
        lambda z: mx.abs(mx.exp(z) * z),
        lambda z: (z.conj() * z * z).imag,
        lambda z: (z[None].T @ (z.real * 2j + z)[None]).sum(0),
    ],
)
def test_complex_derivatives(function, device):
    z, t = sample(3, mx.complex64), sample(3, mx.complex64, 1)
    (out,), (forward,) = mx.jvp(function, [z], [t])
    difference = (wide(function(z + 1e-2 * t)) - wide(function(z - 1e-2 * t))) / 2e-2
    np.testing.assert_allclose(wide(forward), difference, rtol=1e-2, atol=1e-2)
    cotangent = sample(3, out.dtype, 2)
    (backward,) = mx.vjp(function, [z], [cotangent])[1]
    assert np.vdot(wide(backward), wide(t)).real == pytest.approx(
        np.vdot(wide(cotangent), wide(forward)).real, rel=1e-4
    )


def test_trees_extra_outputs_and_unused_arguments(device):
    def function(tree, scale):
        return (tree["w"][0] * scale).sum(), "extra"

    (loss, extra), found = mx.value_and_grad(function)({"w": [mx.ones(2), mx.ones(3)]}, 3.0)
    assert (loss.item(), extra, found["w"][0].tolist(), found["w"][1].tolist()) == (
        6,
        "extra",
        [3, 3],
        [0, 0, 0],
    )


def test_higher_orders_and_closures_over_tracers(device):
    x = mx.array(0.7)
    assert_close(mx.grad(mx.grad(mx.grad(mx.sin)))(x), -np.cos(wide(x)))
    assert_close(mx.grad(lambda a: a * mx.grad(lambda b: a * b * b)(a))(x), 6 * wide(x) ** 2)


def test_a_function_may_read_values_and_assign_to_its_argument(device):
    def function(a):
        b = a * a
        if b.sum().item() > 0:
            a[0] = 5
        return (a + b).sum()

    x = mx.array([1.0, 2.0])
    assert (mx.grad(function)(x).tolist(), x.tolist()) == ([2, 5], [1, 2])


def test_what_is_piecewise_constant_or_stopped_has_no_gradient(device):
    def function(a):
        return (a.astype(mx.int32) * a + mx.stop_gradient(a) * 3 + mx.floor(a) + a.argmax()).sum()

    assert mx.grad(function)(mx.array([1.5, 2.5])).tolist() == [1, 2]


def test_gradients_at_awkward_points(device):
    assert mx.grad(lambda a: (a**3 + a**1 + a**0).sum())(mx.zeros(2)).tolist() == [1, 1]
    assert mx.grad(lambda p: (mx.zeros(1) ** p).sum())(mx.array([2.0])).tolist() == [0]
    assert mx.grad(lambda a: mx.where(a > 0, a, mx.nan).max())(mx.array([1.0])).tolist() == [1]


def test_vjp(device):
    outputs, (found,) = mx.vjp(
        lambda a: (a * 2, a.sum()), [mx.ones(2)], [mx.array([1.0, 3.0]), mx.array(10.0)]
    )
    assert (outputs[1].item(), found.tolist()) == (2, [12, 16])


def test_a_result_is_an_ordinary_array_even_after_an_exception():
    leaked = []

    def function(a):
        leaked.append(a * 2)
        raise KeyError

    with pytest.raises(KeyError):
        mx.grad(function)(mx.array(1.0))
    assert not calls.is_traced(leaked[0])


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: mx.grad(lambda a: a)(mx.ones(2)), r"0-d array first, not shape \(2,\)"),
        (lambda: mx.grad(lambda a: a)(1.0), "argument 0"),
        (lambda: mx.grad(lambda a: a, 1)(mx.array(1.0)), "no argument 1"),
        (lambda: mx.grad(lambda a: (a, a))(mx.array(1.0)), "value_and_grad"),
        (lambda: mx.grad(lambda a: a.view(mx.int32).astype(mx.float32))(mx.array(1.0)), "view"),
        (
            lambda: mx.grad(lambda a: (a.view(mx.int32) >> 1).view(mx.float32))(mx.array(1.0)),
            "view",
        ),
        (lambda: mx.jvp(lambda a: a.view(mx.int32) * 1.0, [mx.ones(2)], [mx.ones(2)]), "view"),
        (lambda: mx.jvp(mx.add, [mx.ones(2)] * 2, [mx.ones(2), mx.ones(3)]), "Tangent 1"),
        (lambda: mx.vjp(mx.exp, [mx.ones(2)], [mx.ones(3)]), "Cotangent 0"),
    ],
)
def test_misuse_says_which_argument(call, message):
    with pytest.raises(ValueError, match=message):
        call()
