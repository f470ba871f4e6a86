import numpy as np
import pytest

import nuvec as mx
from nuvec import nn, optimizers
from nuvec.utils import tree_flatten
from tests.helpers import (
    active_memory,
    assert_close,
    assert_same_bits,
    launches,
    on_every_device,
    resident,
    sample,
    values,
    wide,
)

pytestmark = on_every_device


def counted(function, **options):
    """The compiled function, and a list that grows with each trace."""
    traces = []
    return mx.compile(
        lambda *args, **kwargs: (traces.append(1), function(*args, **kwargs))[1], **options
    ), traces


def test_one_trace_per_shapes_dtypes_and_constants():
    compiled, traces = counted(lambda a, scale: a * scale + 1)
    a = sample((4, 4))
    for x, scale in [(a, 2), (a.T, 2), (a + 1, 2), (a, 3), (a[0], 2), (a.astype(mx.float16), 2)]:
        assert_close(compiled(x, scale=scale), wide(x) * scale + 1)
    assert len(traces) == 4


def test_outputs_may_be_inputs_constants_and_shared_values():
    constant = mx.array([0.0, 1.0])

    def function(tree):
        shared = tree["a"] + 1
        return {
            "same": tree["a"],
            "constant": constant,
            "pair": (shared, shared * 2),
            "text": "kept",
        }

    found = mx.compile(function)({"a": mx.array([1.0, 1.0])})
    assert launches(found["pair"]) == 1
    assert [
        found["same"].tolist(),
        found["constant"].tolist(),
        found["pair"][1].tolist(),
        found["text"],
    ] == [[1, 1], [0, 1], [4, 4], "kept"]


@pytest.mark.parametrize("constant", [2 / 7, -np.inf, np.nan])
def test_a_captured_number_keeps_every_bit(constant):
    a = sample(99, low=1)
    assert_close(
        mx.compile(lambda x: (x + x) * constant)(a),
        (values(a) + values(a)) * np.float32(constant),
        0,
    )


def test_empty_and_0_d_inputs():
    compiled = mx.compile(lambda a: a + 1)
    assert (compiled(mx.zeros((0, 3))).shape, compiled(mx.array(1)).item()) == ((0, 3), 2)


def test_evaluating_a_traced_value_raises():
    with pytest.raises(ValueError, match="compile"):
        mx.compile(lambda a: a * (a + 1).item())(mx.array(1.0))


def test_compile_and_grad_in_either_order():
    def function(a):
        return (mx.tanh(a) * mx.stop_gradient(a)).sum()

    a = sample(8)
    expected = mx.grad(function)(a)
    assert_close(expected, wide(a) / np.cosh(wide(a)) ** 2)
    assert_same_bits(mx.grad(mx.compile(function))(a), expected)
    assert_same_bits(mx.compile(mx.grad(function))(a), expected)
    assert_same_bits(mx.compile(mx.compile(mx.grad(function)))(a), expected)


def test_what_a_finished_transform_returned_traces_once():
    compiled, traces = counted(lambda a: a * 2)
    w = mx.array(1.0)
    for _ in range(100):
        w = w - 0.01 * mx.grad(mx.square)(w)
        doubled = compiled(w)
    assert len(traces) == 1
    assert doubled.item() == pytest.approx(2 * 0.98**100, rel=1e-5)


def test_a_captured_tracer_is_differentiated_and_not_cached():
    captured = []
    compiled, traces = counted(lambda a: a * captured[-1])

    def function(b):
        captured.append(b)
        return compiled(mx.array(3.0)) * b

    assert [mx.grad(function)(mx.array(b)).item() for b in (1.0, 2.0)] == [6, 12]
    assert len(traces) == 2


def test_the_least_recently_used_trace_is_dropped():
    compiled, traces = counted(lambda a: a + 1)
    for n in [*range(200), 199, 0]:
        compiled(mx.zeros(n))
    assert len(traces) == 201


def test_a_copy_keeps_the_old_contents_call_after_call():
    def function(a):
        a = a + 1
        return mx.copy(a), a.at[0].set(7)

    compiled = mx.compile(function)
    for _ in range(2):
        assert [x.tolist() for x in compiled(mx.zeros(2))] == [[1, 1], [7, 1]]


def test_random_state_advances_when_it_is_listed():
    compiled = mx.compile(lambda: mx.random.uniform(shape=(2,)), mx.random.state, mx.random.state)
    mx.random.seed(1)
    found = [compiled().tolist() for _ in range(2)]
    mx.random.seed(1)
    assert found == [mx.random.uniform(shape=(2,)).tolist() for _ in range(2)]
    assert found[0] != found[1]


def test_a_training_step_with_state_keeps_its_bits():
    def train(wrap):
        mx.random.seed(0)
        model, optimizer = nn.Linear(4, 2), optimizers.AdamW(0.1, bias_correction=True)
        state = [model.state, optimizer.state]
        step = wrap(
            lambda x: optimizer.update(
                model, nn.value_and_grad(model, lambda: model(x).square().mean())()[1]
            ),
            state,
            state,
        )
        for seed in range(4):
            step(sample((3, 4), seed=seed))
            mx.eval(state)
        return tree_flatten(state)

    for (name, a), (other, b) in zip(train(mx.compile), train(lambda f, *_: f), strict=True):
        assert name == other
        assert_same_bits(a, b)


def test_an_exception_leaves_the_state_as_it_was():
    state = {"count": mx.array(1)}

    def function():
        state["count"] += 1
        raise KeyError

    with pytest.raises(KeyError):
        mx.compile(function, state, state)()
    assert state["count"].item() == 1


def test_an_argument_that_is_no_constant_raises():
    with pytest.raises(ValueError, match="ndarray"):
        mx.compile(lambda a: a)(np.ones(2))


def test_outputs_show_as_one_compiled_operation():
    a = sample(4)
    same, first, second = mx.compile(lambda x: (x, x + 1, x * 2))(a)
    assert mx.graph.id(same) == mx.graph.id(a) != mx.graph.id(first) == mx.graph.id(second)
    assert [mx.graph.primitive(x).name for x in (first, mx.copy(a), a + 1)] == [
        "Compiled",
        "Copy",
        "Add",
    ]
    mx.eval(first)
    assert mx.graph.primitive(first) is None


def test_unused_repeated_and_constant_work_is_removed():
    w = sample((4, 4))

    def function(x):
        mx.softmax(x, -1)
        return (x * 2) @ (w @ w) + (x * 2) @ x - (x * 2) @ x

    compiled, a = mx.compile(function), sample((4, 4), seed=1)
    # On a GPU the sum is a matmul's epilogue.
    saved = mx.default_device() != mx.cpu
    assert launches(function(a)) == 8 - saved
    assert [launches(compiled(a)) for _ in range(2)] == [5 - saved, 4 - saved]
    assert_same_bits(compiled(a), function(a))


def test_the_zeros_of_a_tables_gradient_are_not_kept_between_calls():
    table, rows = sample((1024, 256)) * 2, mx.array([3, 900, 3])
    gradient = mx.compile(mx.grad(lambda table: table[rows].square().sum()))
    expected = np.zeros(table.shape, np.float32)
    expected[3], expected[900] = 4 * values(table)[3], 2 * values(table)[900]
    before = active_memory()
    for _ in range(2):
        assert_close(gradient(table), expected, 0)
    assert active_memory() - before < table.nbytes / 8


@pytest.mark.parametrize("prepare", [mx.compile, mx.checkpoint])
def test_a_large_fill_under_other_transforms(prepare):
    function = prepare(lambda x: (mx.full((2**18,), 2.0).at[5].add(x) * x)[4:6].sum())
    assert mx.vmap(mx.grad(function))(mx.array([1.0, 3.0])).tolist() == [6, 10]


def test_vmap_of_a_compiled_function_keeps_its_bits():
    def function(a):
        return mx.softmax(a * a + a * a) * mx.stop_gradient(a)

    a = sample((3, 5))
    assert_same_bits(mx.vmap(mx.compile(function))(a), mx.vmap(function)(a))


@pytest.mark.parametrize(
    "function, expected_traces",
    [
        (
            lambda a, b: (
                mx.softmax(a * b, -1) / mx.sqrt(a.square().mean(-1, keepdims=True)) + a.sum(0)
            ),
            1,
        ),
        (lambda a, b: mx.fast.rms_norm(mx.concatenate([a, a]), b, 1e-5) @ a.T, 1),
        (lambda a, b: a / a.shape[0], 3),
        (lambda a, b: a[:2] * b, 3),
        (lambda a, b: mx.zeros_like(a) + b, 3),
        (lambda a, b: mx.grad(lambda a, b: b.sum())(a, b), 3),
    ],
)
def test_a_shapeless_function_runs_again_only_if_it_depends_on_a_shape(function, expected_traces):
    compiled, traces = counted(function, shapeless=True)
    for rows, columns in [(1, 4), (3, 4), (2, 8)]:
        a, b = sample((rows, columns)), sample(columns, seed=1)
        assert_same_bits(compiled(a, b), function(a, b))
    assert len(traces) == expected_traces


def test_compilation_can_be_turned_off():
    compiled = mx.compile(lambda a: a * a.item())
    mx.disable_compile()
    try:
        assert compiled(mx.array(3)).item() == 9
    finally:
        mx.enable_compile()
    assert mx.graph.primitive(mx.compile(mx.exp)(mx.array(1.0))).name == "Compiled"


def test_a_tracer_that_escaped_names_its_argument():
    leaked = []
    mx.compile(lambda a, tree: leaked.append(tree["w"] + 1))(mx.ones(1), tree={"w": mx.ones(1)})
    with pytest.raises(ValueError, match="argument tree.w of a function that compile traced"):
        mx.eval(leaked)


def test_work_on_a_broadcast_is_not_shared_at_the_price_of_a_pass():
    def shrink(arrays, rate):
        return [a * (1 - mx.broadcast_to(rate, a.shape)) for a in arrays]

    arrays, rate = [resident(300, seed=i) for i in range(3)], resident(())
    with mx.profile.recording():
        mx.profile.reset()
        mx.eval(found := mx.compile(shrink)(arrays, rate))
    assert sum(row.bytes for row in mx.profile.report()) < 7 * arrays[0].nbytes
    assert len(mx.profile.report()) == 1
    assert_close(found[2], wide(arrays[2]) * (1 - wide(rate)))
