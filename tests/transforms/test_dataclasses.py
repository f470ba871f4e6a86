"""Dataclasses and named tuples as trees."""

import dataclasses
from typing import Any, NamedTuple

import pytest

import nuvec as mx
from nuvec import nn, optimizers, utils


class Pair(NamedTuple):
    first: Any
    second: Any


@dataclasses.dataclass(frozen=True, slots=True)
class Line:
    slope: Any
    ends: Any
    power: int = dataclasses.field(default=2, metadata={"static": True})

    def __post_init__(self):
        assert self.slope is not None  # a transform must not run this on its own leaves


@dataclasses.dataclass
class Box:
    held: Any


def line(power=2):
    return Line(mx.array(3.0), Pair(mx.array(1.0), mx.array(2.0)), power)


def loss(p):
    return p.slope**p.power * p.ends.first + p.ends.second


def numbers(tree):
    return utils.tree_map(lambda a: a.tolist(), tree)


GRADIENT = Line(6, Pair(9, 1))


def test_the_functions_over_trees():
    tree = {"a": Line(1, Pair(2, [3]), 7)}
    assert utils.tree_flatten(tree) == [("a.slope", 1), ("a.ends.0", 2), ("a.ends.1.0", 3)]
    assert utils.tree_map(lambda a, b: a + b, tree, tree) == {"a": Line(2, Pair(4, [6]), 7)}
    assert utils.tree_map_with_path(lambda path, _: path, Box(Box(0))) == Box(Box("held.held"))
    assert utils.tree_reduce(max, tree) == 3
    assert utils.tree_merge(Line(1, None), Line({}, 2)) == Line(1, 2)


@pytest.mark.parametrize("wrap", [lambda f: f, mx.compile, mx.checkpoint, mx.custom_function])
def test_derivatives(wrap):
    function = wrap(loss)
    for derived in mx.grad, mx.jacfwd, mx.jacrev:
        assert numbers(derived(function)(line())) == GRADIENT
    assert numbers(mx.grad(function)(line(3))) == Line(27, Pair(27, 1), 3)
    assert numbers(mx.vjp(function, [line()], [mx.array(1.0)])[1]) == [GRADIENT]
    assert mx.jvp(function, [line()], [Line(mx.array(1.0), None)])[1][0].item() == 6


def test_results_axes_and_carries():
    gradient = mx.compile(mx.grad(loss))
    assert [numbers(gradient(line())) for _ in range(2)] == [GRADIENT] * 2
    many = dataclasses.replace(line(), slope=mx.array([1.0, 3.0]))
    assert numbers(mx.vmap(gradient, (Line(0, None),))(many)) == Line([2, 6], Pair([1, 9], [1, 1]))
    last, ys = mx.scan(lambda p, _: (Line(loss(p), p.ends), Box(p.slope)), line(), length=2)
    assert (numbers(last), numbers(ys)) == (Line(123, Pair(1, 2)), Box([3, 11]))
    with pytest.raises(ValueError, match=r"at held\.slope starts as float32"):
        mx.scan(
            lambda p, _: (Box(Line(p.held.slope > 0, p.held.ends)), None), Box(line()), length=2
        )


def test_state_is_written_in_place_and_evaluated():
    box = Box(mx.array(1))

    def double():
        box.held = box.held * 2

    step = mx.compile(double, inputs=[box], outputs=[box])
    step(), step()
    mx.eval(box)
    assert mx.graph.primitive(box.held) is None and box.held.item() == 4


def test_a_custom_rule_gives_one_none_for_settings():
    scaled = mx.custom_function(lambda x, settings: x * settings.slope)
    scaled.vjp(lambda primals, g, out: (g * primals[1].ends, None))
    assert mx.grad(scaled)(mx.array(1.0), Line(2, 5)).item() == 5


def test_an_optimizer_takes_them():
    stepped = optimizers.SGD(0.5, momentum=0.9).apply_gradients(mx.grad(loss)(line()), line())
    assert numbers(stepped) == Line(0, Pair(-3.5, 1.5))


def test_one_that_holds_a_module_is_a_leaf():
    box = Box([nn.ReLU()])
    assert mx.vmap(lambda box, x: box.held[0](x), (None, 0))(box, mx.array([-1, 1])).tolist() == [
        0,
        1,
    ]
    with pytest.raises(ValueError, match="carry a Box"):
        mx.scan(lambda c, _: (c, None), box, length=1)
