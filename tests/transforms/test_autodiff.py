import re

import numpy as np
import pytest

import nuvec as mx
from nuvec import rules
from nuvec.base.elementwise import OPS
from nuvec.frontend import calls
from tests.helpers import ROOT, assert_close, sample, values, wide

ROWS = np.array([2, 0, 2])
attention = mx.fast.scaled_dot_product_attention

# Functions of `a` with shape (3, 4) and `b` with shape (4,), both between 0.2 and 0.9.
ELEMENTWISE = {
    op.function: (
        lambda a, b, f=op.function, n=op.arity: getattr(mx, f)(*(a + (f == "arccosh"), b)[:n])
    )
    for op in OPS.values()
    if any(op.derivatives) and op.promotion != "given"
}
OTHERS = {
    "where": lambda a, b: mx.where(a > 0.5, a, b),
    "full and copy": lambda a, b: mx.full((2, 4), b) * mx.copy(a[:2]),
    "sum and mean": lambda a, b: a.sum(0) * b + a.mean(),
    "prod": lambda a, b: (a * (a > 0.4)).prod(0) + a.prod() + a.prod(1)[0] * b,
    "max and min": lambda a, b: a.max(0) + (a * b).min(),
    "var and logsumexp": lambda a, b: a.var(0) + mx.logsumexp(a * b, 0),
    "softmax": lambda a, b: mx.softmax(a * b, 0),
    "cumsum": lambda a, b: mx.cumsum(a * b, 0, reverse=True),
    "matmul": lambda a, b: (a @ b) * (a @ a.T),
    "batched matmul": lambda a, b: (
        a.reshape(3, 2, 2) @ b.reshape(1, 2, 2) + a.reshape(3, 2, 2) @ b.reshape(2, 2)
    ),
    "views": lambda a, b: mx.contiguous(mx.broadcast_to(b, (3, 4)).T).reshape(3, 4) * a[::-1],
    "slices": lambda a, b: a[2:0:-4, ::-2] * b[1:3] + a.at[1, ::2].set(b[:2])[1:, 2:],
    "concatenate": lambda a, b: mx.concatenate([a, b[None], a]),
    "gather": lambda a, b: a[ROWS] * b + a[ROWS, ROWS][:, None],
    **{
        f"scatter {mode}": (lambda a, b, mode=mode: getattr(a.at[ROWS], mode)(a[::-1] * b * 1.5))
        for mode in ("set", "add", "multiply", "maximum", "minimum")
    },
    "rms_norm": lambda a, b: mx.fast.rms_norm(a, b, 1e-3),
    "layer_norm": lambda a, b: mx.fast.layer_norm(a, b, b * b, 1e-3),
    "rope": lambda a, b: mx.fast.rope(
        (a * b)[None], 2, traditional=True, base=9.0, scale=1.0, offset=3
    ),
    "attention": lambda a, b: attention(
        a[None, None], (a * b)[None, None], a[None, None], scale=2.0, mask="causal", sinks=b[:1]
    ),
}
FUNCTIONS = ELEMENTWISE | OTHERS


def gradients(function, dtype):
    inputs = [
        sample(shape, seed=seed, low=0.2, high=0.9).astype(dtype)
        for seed, shape in enumerate([(3, 4), 4])
    ]
    weights = sample(function(*inputs).shape, seed=9).astype(dtype)

    def loss(a, b):
        return (function(a, b) * weights).sum()

    return inputs, loss, mx.grad(loss, (0, 1))(*inputs)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradients_equal_central_differences(name):
    with mx.stream(mx.cpu):
        inputs, loss, found = gradients(FUNCTIONS[name], mx.float64)
        for position, (x, gradient) in enumerate(zip(inputs, found, strict=True)):
            for index in np.ndindex(x.shape):
                ends = [
                    loss(*inputs[:position], x.at[index].add(step), *inputs[position + 1 :]).item()
                    for step in (1e-6, -1e-6)
                ]
                assert gradient[index].item() == pytest.approx(
                    (ends[0] - ends[1]) / 2e-6, rel=1e-6, abs=1e-6
                )


@pytest.mark.parametrize(
    "name",
    [
        "power",
        "tanh",
        "softmax",
        "batched matmul",
        "slices",
        "gather",
        "rms_norm",
        "layer_norm",
        "rope",
        "attention",
    ],
)
def test_float32_gradients_agree_with_float64_on_the_cpu(name, device):
    with mx.stream(mx.cpu):
        expected = [values(g) for g in gradients(FUNCTIONS[name], mx.float64)[2]]
    for got, exact in zip(gradients(FUNCTIONS[name], mx.float32)[2], expected, strict=True):
        assert_close(got, exact, 200, mx.float32)


def test_every_primitive_has_a_rule_or_a_reason():
    sources = "".join(
        path.read_text()
        for path in (ROOT / "nuvec").rglob("*.py*")
        if path.suffix in (".py", ".pyx")
    )
    names = (
        set(re.findall(r'Primitive\(\s*"(\w+)"', sources))
        | set(mx.ops.reduce._NAMES.values())
        | set(rules.COMPOSED)
    )
    # A compiled body joins the graph under a transform, and a view raises.
    assert names - {*rules.VJP, *rules.CONSTANT, *rules.COMPOSED} == {
        "Compiled",
        "Placeholder",
        "View",
    }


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
        (lambda: mx.grad(lambda a: mx.abs(a * 1j))(mx.array(1.0)), "complex"),
        (lambda: mx.vjp(mx.exp, [mx.ones(2)], [mx.ones(3)]), "Cotangents"),
    ],
)
def test_misuse_says_which_argument(call, message):
    with pytest.raises(ValueError, match=message):
        call()
