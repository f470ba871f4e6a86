"""Derivatives over trees, and whole Jacobians, against their formulas."""

import numpy as np
import pytest

import nuvec as mx
from tests.helpers import assert_close, sample, wide

MODES = [mx.jacfwd, mx.jacrev]


def layer(p, x):
    return {"y": mx.sin(p["w"] @ x), "absent": None, "total": (p["w"].sum(),)}


def test_jvp_and_vjp_take_and_give_trees():
    p, x, t, g = {"w": sample((2, 3)), "bias": None}, sample(3, seed=1), sample(3), sample(2)
    slope = np.cos(wide(p["w"]) @ wide(x))
    (out,), (found,) = mx.jvp(layer, [p, x], [None, t])
    assert_close(found["y"], slope * (wide(p["w"]) @ wide(t)), 16)
    assert (out["absent"], found["absent"], found["total"][0].item()) == (None, None, 0)
    by_p, by_x = mx.vjp(layer, [p, x], [{"total": None, "absent": None, "y": g}])[1]
    assert_close(by_p["w"], np.outer(slope * wide(g), wide(x)), 16)
    assert_close(by_x, slope * wide(g) @ wide(p["w"]), 16)
    assert by_p["bias"] is None


@pytest.mark.parametrize("mode", MODES)
def test_a_jacobian_is_a_tree_of_trees(mode, device):
    w, x = sample((2, 3)), sample(3, seed=1)
    found, slope = mode(layer, (1, 0))({"w": w}, x), np.cos(wide(w) @ wide(x))
    by_x, by_p = found["y"]
    assert_close(by_x, slope[:, None] * wide(w), 16)
    assert_close(by_p["w"], np.diag(slope)[:, :, None] * wide(x), 16)
    assert_close(found["total"][0][0], np.zeros(3))
    assert_close(found["total"][0][1]["w"], np.ones((2, 3)))


@pytest.mark.parametrize("prepared", [lambda f: f, mx.compile], ids=["plain", "compiled"])
def test_the_hessians_of_a_batch(prepared):
    a, xs = sample((3, 3)), sample((4, 3), seed=1)
    second = mx.hessian(lambda x: (x @ a @ x + (x**3).sum(), 2 * x), has_aux=True)
    found, aux = prepared(mx.vmap(second))(xs)
    assert_close(found, wide(a) + wide(a).T + 6 * wide(xs)[:, None] * np.eye(3), 32)
    assert_close(aux, 2 * wide(xs))


@pytest.mark.parametrize("mode", MODES)
def test_a_jacobian_has_a_gradient_and_draws_its_numbers_once(mode):
    x = sample(4)
    assert_close(mx.grad(lambda x: mx.trace(mode(mx.sin)(x)))(x), -np.sin(wide(x)))

    def noisy(x):
        noise = mx.random.normal(x.shape)
        return x * noise, noise

    found, noise = mode(noisy, has_aux=True)(x)
    assert_close(found, np.diag(wide(noise)))


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: mx.jacfwd(mx.sin)(mx.arange(3)), "real floats, but one is int32"),
        (lambda: mx.jacrev(lambda x: x * 1j)(mx.ones(3)), "results must be real"),
        (lambda: mx.hessian(mx.sin, 1)(mx.ones(3)), r"\[hessian\] argnums=1"),
        (lambda: mx.jacrev(mx.sin, has_aux=True)(mx.ones(2)), "a pair"),
        (lambda: mx.jvp(len, [{"w": [mx.ones(2)]}], [{"w": [mx.ones(3)]}]), r"0\.w\.0 has shape"),
        (lambda: mx.jvp(len, [{"w": mx.ones(2)}], [{"v": mx.ones(2)}]), r"keys \['v'\]"),
    ],
)
def test_misuse(call, message):
    with pytest.raises(ValueError, match=message):
        call()
