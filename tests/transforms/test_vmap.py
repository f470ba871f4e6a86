import numpy as np
import pytest

import nuvec as mx
from tests import devices
from tests.helpers import assert_close, assert_same_bits, on_every_device, sample, values, wide
from tests.transforms.table import FUNCTIONS, SAMPLED, inputs_of

pytestmark = on_every_device


@pytest.mark.parametrize("axes", [(0, 0), (2, None), (None, -1)], ids=str)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_equals_a_loop(name, axes):
    if devices.is_software() and (name not in SAMPLED or axes != (0, 0)):
        pytest.skip("A software GPU takes a sample.")
    examples = [inputs_of(mx.float32, seed) for seed in (0, 2, 4)]
    examples = [
        [(examples[0] if axis is None else e)[i] for i, axis in enumerate(axes)] for e in examples
    ]
    inputs = [
        examples[0][i] if axis is None else mx.stack([e[i] for e in examples], axis)
        for i, axis in enumerate(axes)
    ]
    with mx.stream(mx.cpu):
        expected = np.stack([values(FUNCTIONS[name](*example)) for example in examples])
    assert_close(mx.vmap(FUNCTIONS[name], axes)(*inputs), expected, 32)


def test_nesting_trees_and_output_axes():
    a, b = sample((2, 5)), sample((5, 3), seed=1)
    inner = mx.vmap(
        lambda tree: {"dot": tree["x"] @ tree["y"], "same": tree["x"]},
        {"x": None, "y": 1},
        {"dot": 0, "same": None},
    )
    found = mx.vmap(lambda x, n: inner({"x": x * n, "y": b}), (0, None), -1)(a, 2)
    assert_close(found["dot"], 2 * (wide(a) @ wide(b)).T, 16)
    assert_close(found["same"], 2 * wide(a).T)


def test_a_result_that_ignores_the_batch_is_repeated():
    assert mx.vmap(lambda a: mx.array(7))(mx.ones(2)).tolist() == [7, 7]
    assert mx.vmap(lambda a: a.sum())(mx.ones((0, 3))).shape == (0,)


def test_gradients_per_example_and_of_a_batch():
    w, x = sample(3), sample((4, 3), seed=1)
    expected = np.cos(wide(x) @ wide(w))[:, None] * wide(x)
    assert_close(mx.vmap(mx.grad(lambda w, x: mx.sin(w @ x)), (None, 0))(w, x), expected, 16)
    assert_close(
        mx.grad(lambda w: mx.vmap(lambda row: mx.sin(w @ row))(x).sum())(w), expected.sum(0), 16
    )


@pytest.mark.parametrize("count", [1, 5, 20_001])
def test_each_key_gives_its_own_stream(count):
    def draw(key):
        return mx.random.uniform(shape=(count,), key=key)

    keys = mx.random.split(mx.random.key(0), 3)
    assert_same_bits(mx.vmap(draw, 1)(keys.T), mx.stack([draw(key) for key in keys]))


def test_a_view_over_the_last_axis():
    a = sample((3, 4), mx.int32)
    assert_close(
        mx.vmap(lambda x: x.view(mx.uint8), 1)(a), np.ascontiguousarray(values(a).T).view(np.uint8)
    )


def test_an_index_out_of_range_does_not_read_another_example():
    for indices in ([3, 0], [0, -4]):
        with pytest.raises(IndexError, match="gather"):
            mx.eval(mx.vmap(lambda a, i: a[i])(mx.arange(6).reshape(2, 3), mx.array(indices)))


@pytest.mark.parametrize(
    "call, error, message",
    [
        (
            lambda: mx.vmap(mx.add)(mx.ones(2), mx.ones(3)),
            ValueError,
            "2 in argument 0, 3 in argument 1",
        ),
        (lambda: mx.vmap(mx.add, (0, 0, 0))(mx.ones(2), mx.ones(2)), ValueError, "2 entries"),
        (
            lambda: mx.vmap(mx.add, (0, {"a": 0}))(mx.ones(2), mx.ones(2)),
            ValueError,
            r"arguments\[1\]",
        ),
        (lambda: mx.vmap(mx.add, (0, 1))(mx.ones(2), mx.ones(2)), IndexError, "argument 1"),
        (lambda: mx.vmap(mx.add)(mx.ones(2), 3), ValueError, "Argument 1 is a int"),
        (lambda: mx.vmap(mx.exp, None)(mx.ones(2)), ValueError, "no mapped argument"),
        (lambda: mx.vmap(mx.exp, 0, None)(mx.ones(2)), ValueError, "differs over the batch"),
        (
            lambda: mx.vmap(lambda a, b: b["x"].item())(mx.ones(2), {"x": mx.ones(2)}),
            ValueError,
            "argument 1.x of a function that vmap",
        ),
    ],
)
def test_misuse_says_which_argument(call, error, message):
    with pytest.raises(error, match=message):
        call()
