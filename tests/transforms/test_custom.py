import numpy as np
import pytest

import nuvec as mx
from nuvec import nn
from nuvec.core.node import running_transforms
from tests.helpers import (
    active_memory,
    assert_close,
    assert_same_bits,
    on_every_device,
    sample,
    wide,
)

pytestmark = on_every_device


def scaled():
    """a * b * factor, with rules whose results are wrong in a way that shows which one ran."""
    function = mx.custom_function(lambda a, b, factor=1: a * b * factor)
    function.vjp(lambda primals, g, out, factor=1: (g * 10 * factor, g * out))
    function.jvp(
        lambda primals, tangents, factor=1: tangents[0] * (20 if tangents[1] is None else 30)
    )
    return function


def test_the_rules_replace_the_derivatives():
    function, a, b = scaled(), mx.array(2.0), mx.array(3.0)
    assert function(a, b).item() == 6
    assert [g.item() for g in mx.grad(lambda a, b: function(a, b, factor=2), (0, 1))(a, b)] == [
        20,
        12,
    ]
    assert mx.jvp(lambda a: function(a, b), [a], [a])[1][0].item() == 40
    assert mx.jvp(function, [a, b], [a, a])[1][0].item() == 60


def test_the_rules_hold_through_vmap_and_compile():
    function, a, b = scaled(), mx.array([1.0, 2.0]), mx.array(3.0)
    batched = mx.vmap(function, (0, None))
    for wrapped in (
        batched,
        mx.compile(batched),
        mx.vmap(mx.compile(function), (0, None)),
        mx.checkpoint(batched),
    ):
        assert [g.tolist() for g in mx.vjp(wrapped, [a, b], [mx.ones(2)])[1]] == [[10, 10], 9]
        assert mx.jvp(lambda a, f=wrapped: f(a, b), [a], [a])[1][0].tolist() == [20, 40]
    assert mx.vmap(mx.grad(function, 1), (0, None))(a, b).tolist() == [3, 6]


def test_a_vmap_rule_sees_the_axes():
    function, seen = mx.custom_function(lambda a, n, b: a * n + b), []

    @function.vmap
    def _(inputs, axes):
        seen.append(axes)
        return (inputs[0] - inputs[2]).T, 1

    assert mx.vmap(lambda a: function(a, 5, mx.ones(1)))(mx.arange(4.0).reshape(2, 2)).tolist() == [
        [-1, 0],
        [1, 2],
    ]
    assert seen == [(0, None, None)]


def test_a_rule_that_is_not_given_is_derived():
    function, x = mx.custom_function(lambda a: {"sin": mx.sin(a), "cube": a**3}), sample(3)
    assert_close(mx.grad(lambda a: function(a)["sin"].sum())(x), np.cos(wide(x)))
    assert_close(
        mx.vmap(lambda a: mx.jvp(lambda a: function(a)["cube"], [a], [a])[1][0])(x),
        3 * wide(x) ** 3,
    )


def test_a_rule_can_be_differentiated_and_hides_a_view():
    function = mx.custom_function(lambda a: mx.exp(a).view(mx.int32).view(mx.float32))
    function.vjp(lambda a, g, out: g * out)
    assert_close(mx.grad(mx.grad(function))(mx.array(0.5)), np.exp(0.5))


@pytest.mark.parametrize(
    "rule, message",
    [
        (lambda p, g, out: g, "one array for each"),
        (lambda p, g, out: (g, mx.ones(2)), r"shape \(2,\) for array 1"),
    ],
)
def test_a_rule_with_the_wrong_result_is_named(rule, message):
    function = mx.custom_function(mx.multiply)
    function.vjp(rule)
    with pytest.raises(ValueError, match=f"vjp rule of multiply.*{message}"):
        mx.grad(function)(mx.array(1.0), mx.array(2.0))
    assert not running_transforms()


def test_checkpoint_keeps_random_numbers_and_captured_gradients():
    def gradients(wrap):
        mx.random.seed(0)
        model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.GELU())
        return nn.value_and_grad(model, lambda x: wrap(model)(x).square().sum())(sample((5, 4)))[1][
            "layers"
        ][0]

    plain, recomputed = gradients(lambda f: f), gradients(mx.checkpoint)
    assert mx.any(plain["bias"] != 0)
    for name in plain:
        assert_same_bits(plain[name], recomputed[name])


@pytest.mark.parametrize("outer", [lambda f: f, mx.compile], ids=["plain", "compiled"])
@pytest.mark.many_kernels
def test_checkpoint_halves_the_peak_memory_of_a_deep_network(outer):
    w, x = sample((8, 8), low=-0.5, high=0.5), sample((64, 8))

    def peak(wrap):
        def loss(w, x):
            for _ in range(32):
                x = wrap(lambda w, x: x + mx.tanh(mx.tanh(mx.tanh(x @ w) @ w) @ w))(w, x)
            return x.sum()

        before = active_memory()
        mx.reset_peak_memory()
        gradient = outer(mx.grad(loss))(w, x)
        mx.eval(gradient)
        return mx.get_peak_memory() - before, wide(gradient)

    (plain, expected), (small, gradient) = peak(lambda f: f), peak(mx.checkpoint)
    assert small < plain / 2
    np.testing.assert_allclose(gradient, expected, rtol=1e-3, atol=1e-3 * abs(expected).max())


def test_depends_evaluates_its_dependencies():
    first = mx.ones(2) * 2
    (later,) = mx.depends([mx.ones(1)], first)
    assert mx.graph.primitive(first) is not None
    assert (later.tolist(), mx.graph.primitive(first)) == ([1], None)
