"""What a transform must notice besides its arrays, and what it must leave alone."""

import dataclasses
import functools
import gc
import sys
import threading
import weakref

import numpy as np
import pytest

import nuvec as mx
from nuvec import nn, optimizers
from tests.helpers import assert_close, sample, wide


class Plain:
    def __init__(self, factor, shift):
        self.factor, self.shift, self.itself = factor, shift, self


class Slotted:
    __slots__ = ("factor", "shift")

    def __init__(self, factor, shift):
        self.factor, self.shift = factor, shift


@dataclasses.dataclass
class Record:
    factor: int
    shift: mx.array


@pytest.mark.parametrize("kind", [Plain, Slotted, Record])
def test_compile_follows_an_objects_attributes(kind):
    traces, settings = [], kind(2, mx.array(1.0))
    f = mx.compile(lambda x, s: traces.append(s) or x * s.factor + s.shift)
    assert f(mx.array(1.0), settings).item() == 3
    settings.shift += 9
    assert (f(mx.array(1.0), settings).item(), len(traces)) == (12, 1)
    settings.factor = 3
    assert (f(mx.array(1.0), settings).item(), len(traces)) == (13, 2)


def test_compile_is_not_misled_by_state_that_it_cannot_see():
    apply = mx.compile(lambda f, x: f(x))
    assert [apply(functools.partial(mx.add, n), mx.array(0)).item() for n in range(4)] == [
        0,
        1,
        2,
        3,
    ]
    f, settings = mx.compile(lambda x, s: x * s.factor[0]), Plain(bytearray(1), None)
    for settings.factor[0] in (1, 2):
        assert f(mx.array(1), settings).item() == settings.factor[0]


def test_modules_that_are_alike_share_the_trace_of_a_method():
    class Scale(nn.Module):
        def __init__(self, weight):
            super().__init__()
            self.weight = mx.array(weight)

        @mx.compile
        def __call__(self, x):
            traces.append(self)
            return self.weight * x

    traces = []
    assert [Scale(w)(mx.array(2)).item() for w in (3, 4)] == [6, 8] and len(traces) == 1


def test_a_compiled_call_that_changes_its_arguments_objects_does_so_each_time():
    @mx.compile
    def step(model, optimizer, x):
        optimizer.update(model, nn.value_and_grad(model, lambda: model(x).sum())()[1])

    model, optimizer, x = nn.Linear(2, 1), optimizers.SGD(0.5), sample(2)
    expected = wide(model.weight) - 1.5 * wide(x)
    for _ in range(3):
        step(model, optimizer, x)
    assert_close(model.weight, expected)
    assert optimizer.step.item() == 3


@pytest.mark.parametrize("listed", [False, True])
def test_compile_follows_the_mode_of_a_module(listed):
    model, traces = nn.Sequential(nn.Dropout(0.5)), []
    state = [model.state, mx.random.state] if listed else None
    inner = mx.compile(lambda x: traces.append(x) or model(x), state, state)
    outer = mx.compile(lambda x: inner(x) + 0, state, state)
    for mode in (True, False, True, False):
        model.train(mode)
        for f in (inner, outer):
            assert set(f(mx.ones(64)).tolist()) == ({0, 2} if mode else {1})
    assert len(traces) == 2


def test_compile_follows_what_is_frozen():
    model = nn.Linear(1, 1)
    f = mx.compile(nn.value_and_grad(model, lambda x: model(x).sum()), model.state)
    assert f(mx.ones(1))[1].keys() == {"weight", "bias"}
    model.freeze(keys="bias")
    assert f(mx.ones(1))[1].keys() == {"weight"}


def test_a_transform_inside_a_shapeless_function_has_the_new_shape():
    one = [mx.array(1.0)]
    tangent = mx.compile(lambda a: mx.jvp(lambda w: a + w, one, one)[1][0], shapeless=True)
    gradient = mx.compile(lambda a: mx.grad(lambda w: (a + w).sum())(one[0]), shapeless=True)
    for n in (3, 5):
        assert (tangent(mx.ones(n)).tolist(), gradient(mx.ones(n)).item()) == ([1] * n, n)


def test_threads_never_draw_the_same_numbers():
    drawn, interval = [], sys.getswitchinterval()

    def draw():
        return mx.random.uniform(shape=(4,))

    def traced():
        helper = threading.Thread(target=lambda: drawn.append(draw()))
        helper.start(), helper.join()
        return draw()

    functions = draw, draw, mx.compile(traced, mx.random.state, mx.random.state)
    threads = [
        threading.Thread(target=lambda f=f: drawn.extend([f() for _ in range(1000)]))
        for f in functions
    ]
    sys.setswitchinterval(1e-5)
    try:
        for action in (threading.Thread.start, threading.Thread.join):
            list(map(action, threads))
    finally:
        sys.setswitchinterval(interval)
    assert len(np.unique(np.array(mx.stack(drawn)), axis=0)) == 3001


def test_grad_takes_a_module():
    layer = nn.Sequential(nn.Conv1d(1, 1, 2, bias=False))
    weight = layer.layers[0].weight
    gradient = mx.grad(lambda layer: layer(mx.array([[[3.0], [4.0]]])).sum())(layer)
    assert gradient["layers"][0]["weight"].tolist() == [[[3], [4]]]
    assert layer.layers[0].weight is weight


def test_what_a_function_stores_in_its_argument_stays():
    def loss(state):
        state["count"] += 1
        state["seen"].append(state["w"] * 2)
        del state["old"]
        return state["w"] * 3

    w = mx.array(1.0)
    state = {"w": w, "count": mx.array(0.0), "seen": [w], "old": w}
    assert mx.grad(loss)(state)["w"].item() == 3
    assert state.keys() == {"w", "count", "seen"} and state["w"] is w is state["seen"][0]
    assert (state["count"].item(), state["seen"][1].item()) == (1, 2)


@pytest.mark.parametrize("left", [np.float64(0.5), np.float32(0.5), np.array([0.5])])
def test_a_numpy_value_on_the_left_keeps_the_derivative(left):
    assert mx.grad(lambda x: (left * x).sum())(mx.ones(1)).tolist() == [0.5]
    assert mx.compile(lambda x: left - x)(mx.ones(1)).tolist() == [-0.5]


def test_vmap_names_a_keyword_and_takes_a_tuple_for_one_result():
    with pytest.raises(TypeError, match=r"\[vmap\].*'axis'"):
        mx.vmap(mx.sum)(mx.ones((2, 2)), axis=0)
    assert mx.vmap(mx.exp, out_axes=(1,))(mx.ones((4, 2))).shape == (2, 4)


def test_a_model_that_was_used_is_freed_without_the_collector():
    model = nn.Sequential(nn.Linear(2, 2), nn.Dropout())
    optimizers.Adam(0.1).update(
        model, nn.value_and_grad(model, lambda m: m(mx.ones(2)).sum())(model)[1]
    )
    alive = weakref.ref(model.layers[0].weight)
    gc.disable()
    try:
        model.freeze().parameters(), repr(model)
        del model
        assert alive() is None
    finally:
        gc.enable()
