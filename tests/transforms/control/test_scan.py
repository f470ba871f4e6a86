"""`scan`. Its derivatives are also rows of the table of all operations."""

import collections
import types

import numpy as np
import pytest

import nuvec as mx
from nuvec import nn, optimizers
from nuvec.frontend import calls
from tests import devices
from tests.helpers import (
    LAYOUTS,
    assert_close,
    assert_same_bits,
    extra_peak,
    laid_out,
    launches,
    run_script,
    sample,
    wide,
)


def python_scan(f, carry, xs, reverse=False):
    ys = [None] * len(xs)
    for i in range(len(xs))[:: -1 if reverse else 1]:
        carry, ys[i] = f(carry, xs[i])
    return carry, ys


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length, width", [(1, 4), (5, 3), (171, 4), (171, 3)])
def test_it_equals_a_loop_in_numpy(length, width, reverse, device):
    xs, w = sample((length, width)), sample((width, width), seed=1) / 4

    def step(lib, w):
        return lambda c, x: (h := lib.tanh(c @ w + x), h * x - c)

    last, ys = mx.scan(step(mx, w), mx.zeros(width), xs, reverse=reverse)
    expected = python_scan(step(np, wide(w)), np.zeros(width), wide(xs), reverse)
    assert_close(last, expected[0], 16)
    assert_close(ys, expected[1], 16)


BODIES = {
    "swapped": lambda a, b, c, x: ((b, a, c), a),
    "rotated": lambda a, b, c, x: ((b, c, a + x), c),
    "twice": lambda a, b, c, x: ((s := a + b - x, s, a), s),
    "in another's buffer": lambda a, b, c, x: ((b + 1, c - x, a - 2), x),
    "transposed": lambda a, b, c, x: ((a.T, (b + x).T, c[::-1]), (a + c).T),
    "from the slice": lambda a, b, c, x: ((x, a, b), b - c),
    "constant": lambda a, b, c, x: ((a * 0 + 7, a, c), x[:1] * 0),
    "reads what it replaces": lambda a, b, c, x: ((a.T + x, a - b, c + a.sum()), a[0]),
}


@pytest.mark.parametrize("length", [3, 70])
@pytest.mark.parametrize("name", BODIES)
def test_carries_may_trade_places(name, length, device):
    if devices.is_software() and length == 3:
        pytest.skip("The longer loop ends with single steps too.")
    init, xs = (
        tuple(sample((2, 2), mx.int32, i) for i in range(3)),
        sample((length, 2, 2), mx.int32),
    )

    def step(c, x):
        return BODIES[name](*c, x)

    expected = python_scan(step, tuple(map(np.array, init)), np.array(xs))
    # A loop inside keeps the body from being a script.
    for body in step, lambda c, x: step(mx.scan(lambda c, _: (c, None), c, length=1)[0], x):
        last, ys = mx.scan(body, init, xs)
        assert_close(mx.stack(list(last)), expected[0])
        assert_close(ys, expected[1])
    assert_close(init[0], np.array(sample((2, 2), mx.int32)))


@pytest.mark.parametrize("reverse", [False, True])
def test_an_inner_loop_gives_the_same_once_its_steps_are_joined(reverse, device):
    def step(c, x):
        return (c[1] + x, c[0] - 1), c[0] * x

    def row(scan):
        return lambda c, xs: scan(step, c, xs, reverse=reverse)

    init, xs = (sample(4, mx.int32), sample(4, mx.int32, 1)), sample((24, 7, 4), mx.int32)
    expected = python_scan(row(python_scan), tuple(map(np.array, init)), np.array(xs))
    last, ys = mx.scan(row(mx.scan), init, xs)
    assert_close(mx.stack(list(last)), expected[0])
    assert_close(ys, expected[1])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_bits_of_a_python_loop(layout, on_the_cpu):
    xs, init, scale = (laid_out(s, layout, mx.bfloat16) for s in [(40, 3, 5), (3, 5), (5,)])

    def step(c, x):
        return mx.sin(c * scale + x), mx.exp(x) - c

    (last, ys), expected = mx.scan(step, init, xs), python_scan(step, init, xs)
    assert_same_bits(last, expected[0])
    assert_same_bits(ys, mx.stack(expected[1]))


def test_trees_numbers_and_no_steps(device):
    def step(c, x):
        return {"text": "kept", "sum": c["sum"] + x[0], "seen": 1}, [None, x[0] > 1, 2]

    init = {"sum": 0, "seen": 0.0, "text": "kept"}
    last, (nothing, large, twos) = mx.scan(step, init, (mx.array([1.0, 2.5]), None))
    assert (last["sum"].item(), last["seen"].dtype, last["text"]) == (3.5, mx.float32, "kept")
    assert (nothing, large.tolist(), twos.tolist()) == (None, [False, True], [2, 2])
    last, ys = mx.scan(lambda c, x: (c + 1, x * c), mx.ones(2), mx.zeros((0, 2)))
    assert (last.tolist(), ys.shape) == ([1, 1], (0, 2))
    assert mx.scan(lambda c, x: (c, x), None, mx.zeros((40, 0)))[1].tolist() == [[]] * 40


@pytest.mark.parametrize(
    "step, message",
    [
        (lambda c, x: ({"a": [c["a"][0][:1]]}, x), r"at a\.0 starts as float32 \(2,\).*\(1,\)"),
        (lambda c, x: ({"a": [c["a"][0] > 0]}, x), r"at a\.0 starts as float32.*bool"),
        (lambda c, x: ({"a": (c["a"][0],)}, x), "at a starts as a list of 1.*a tuple of 1"),
        (lambda c, x: ({"b": c["a"]}, x), r"starts as a dict with the keys \['a'\]"),
        (lambda c, x: c, "must return a pair"),
        (lambda c, x: (c, x.item()), "argument of the body"),
    ],
)
def test_a_body_that_does_not_fit_raises_at_the_call(step, message):
    with pytest.raises(ValueError, match=message):
        mx.scan(step, {"a": [mx.zeros(2)]}, mx.zeros(3))


@pytest.mark.parametrize(
    "xs, length, message",
    [
        (None, None, "found none"),
        ([mx.zeros(2), mx.zeros(3)], None, r"2 in xs\.0, 3 in xs\.1"),
        (mx.zeros(2), 3, "3 in length, 2 in xs"),
        (None, -1, "-1 in length"),
        ([1, 2], None, r"xs\.0 is a int"),
    ],
)
def test_it_needs_one_length(xs, length, message):
    with pytest.raises(ValueError, match=message):
        mx.scan(lambda c, x: (c, x), 0, xs, length)


def test_neither_tracing_nor_the_graph_grows_with_the_length():
    def nodes(length):
        traces = []

        def step(c, x):
            traces.append(x.shape)
            return mx.sin(c * x), None

        before = calls.node_of(mx.array(0)).serial
        mx.grad(lambda xs: mx.scan(step, mx.array(1.0), xs)[0])(mx.ones(length))
        return len(traces), calls.node_of(mx.array(0)).serial - before

    nodes(5)
    assert nodes(10) == nodes(1_000_000) and nodes(10)[0] == 1


def test_a_step_of_elementwise_work_is_one_kernel_and_a_gradient_runs_it_once(device):
    xs, scale = sample((20, 8)) * 1, sample(8) * 1
    mx.eval(xs, scale)

    def total(xs):
        return mx.scan(lambda c, x: (mx.tanh(c * mx.exp(scale) + x), None), scale, xs)[0].sum()

    assert launches(total(xs)) <= 20 + 3
    assert launches(mx.value_and_grad(total)(xs)) <= 2 * 20 + 8


@pytest.mark.parametrize("reverse", [False, True])
def test_a_carry_before_and_after_each_step_is_stored_once(reverse, on_the_cpu):
    mx.eval(xs := sample((300, 256), mx.int32), first := sample(256, mx.int32, 1))
    _, found = mx.scan(lambda c, x: (c + x, (c, c + x, c + x)), first, xs, reverse=reverse)
    assert extra_peak(lambda: mx.eval(found)) < 1.5 * xs.nbytes
    _, after = python_scan(lambda c, x: (c + x,) * 2, np.array(first), np.array(xs), reverse)
    assert_close(mx.stack(list(found)), [np.array(after) - np.array(xs), after, after])


def test_the_carries_before_a_step_do_not_fail_with_it(device):
    following = mx.array([1, 9])
    assert mx.scan(lambda i, _: (following[i], i), 0, length=3)[1].tolist() == [0, 1, 9]
    with pytest.raises(IndexError):
        mx.synchronize()


@pytest.mark.parametrize("inner", ["plain", "cond", "scan"])
def test_a_large_carry_is_updated_in_place(inner, on_the_cpu):
    def put(table, i):
        return mx.slice_update(table, mx.ones((1, 1024)) * i, i[None], (0,))

    def step(table, i):
        if inner == "cond":
            return mx.cond(i >= 0, put, lambda table, i: table, table, i), None
        if inner == "scan":
            return mx.scan(lambda table, i: (put(table, i), None), table, i[None])[0], None
        return put(table, i), None

    mx.eval(table := mx.zeros((256, 1024)))
    last, _ = mx.scan(step, table, mx.arange(256))
    assert extra_peak(lambda: mx.eval(last)) < 1.1 * table.nbytes
    assert last[:, 5].tolist() == list(range(256)) and not table.any()


def test_with_checkpoint_a_gradient_keeps_only_the_carries(on_the_cpu):
    mx.eval(w := sample((4, 512)) / 20, init := sample((16, 4)))

    def peak(wrap):
        def loss(w):
            step = wrap(lambda c, _: (c + mx.tanh(c @ w) @ w.T, None))
            return mx.scan(step, init, length=200)[0].sum()

        gradient = mx.grad(loss)(w)
        return extra_peak(lambda: mx.eval(gradient)), wide(gradient)

    (plain, expected), (little, got) = peak(lambda f: f), peak(mx.checkpoint)
    hidden = 16 * 512 * 4
    assert little < 200 * init.nbytes + 8 * hidden and 200 * hidden < plain < 500 * hidden
    np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-3)


def test_a_weight_that_a_step_transposes_twice_has_one_sum(on_the_cpu):
    mx.eval(w := sample((4, 4)) / 8, init := sample((8, 4)))

    def gradient(step):
        return mx.grad(lambda w: mx.scan(lambda c, _: (step(c, w), None), init, length=9)[0].sum())(
            w
        )

    twice, once = gradient(lambda c, w: c @ w.T @ w.T), gradient(lambda c, w: c @ (t := w.T) @ t)
    assert launches(twice) == launches(once)
    powers = [np.linalg.matrix_power(wide(w), n) for n in range(18)]
    terms = [np.outer(powers[17 - n].sum(0), powers[n] @ wide(init).sum(0)) for n in range(18)]
    assert_close(twice, sum(terms), 64)


@pytest.mark.many_kernels
def test_the_gradient_of_a_captured_16_bit_array_rounds_once(device):
    def total(w):
        return mx.scan(lambda c, _: (c, w * c), mx.ones((), mx.bfloat16), length=1000)[1].sum()

    assert mx.grad(total)(mx.ones((), mx.bfloat16)).item() == 1000


def test_a_carry_without_a_cotangent_gives_no_nan():
    def loss(x):
        def step(c, _):
            return (c[0] + mx.stop_gradient(c[1]), mx.sqrt(c[1])), None

        return mx.scan(step, (x, x), length=3)[0][0]

    assert mx.grad(loss)(mx.array(0.0)).item() == 1


@pytest.mark.many_kernels
def test_each_step_draws_new_numbers(device):
    def draws():
        mx.random.seed(3)
        inner = lambda c, _: (c, mx.random.uniform())  # noqa: E731
        return mx.scan(lambda c, _: mx.scan(inner, c, length=4), 0, length=5)[1]

    found, after = draws(), mx.random.uniform()
    assert len({*found.flatten().tolist(), after.item()}) == 21
    assert_same_bits(found, draws())


def test_a_gradient_sees_the_numbers_that_were_drawn():
    def loss(x):
        step = mx.checkpoint(lambda c, _: (nn.Dropout(0.1)(c), None))
        last = mx.scan(step, x, length=5)[0]
        return last.sum(), last

    step = mx.compile(mx.value_and_grad(loss), inputs=mx.random.state, outputs=mx.random.state)
    ((_, first), gradient), ((_, second), _) = step(mx.ones(200)), step(mx.ones(200))
    assert_close(gradient, wide(first))
    assert 0.4 < (first > 0).mean().item() < 0.8 and not mx.array_equal(first, second)


def test_a_body_that_changes_state_raises_and_leaves_it_as_it_was():
    norm, counter, seen = nn.Sequential(nn.BatchNorm(2)), mx.array(0), []

    def count(c, x):
        nonlocal counter
        counter += 1
        return c, None

    for step, path in [
        (lambda c, x: (c, norm(x)), r"norm\.layers\.0\.running_"),
        (count, "counter"),
        (lambda c, x: (c, seen.append(x + 1)), r"seen\.0"),
    ]:
        with pytest.raises(ValueError, match=f"changes {path}"):
            mx.scan(step, 0, sample((3, 4, 2)))
    assert (norm.layers[0].running_mean.tolist(), counter.item(), seen) == ([0, 0], 0, [])
    norm.eval()
    assert_close(
        mx.scan(lambda c, x: (c, norm(x)), 0, mx.ones((3, 4, 2)))[1], np.ones((3, 4, 2)), 99
    )


KEY = mx.random.key(0)


class Drawing:
    __slots__ = ("key",)
    shared = KEY

    def __call__(self, c, _):
        global KEY
        KEY, key = mx.random.split(KEY)
        return c, mx.random.uniform(key=key)

    def from_slot(self):
        self.key, key = mx.random.split(self.key)
        return key

    @classmethod
    def from_class(cls):
        cls.shared, key = mx.random.split(cls.shared)
        return key


def test_no_key_that_is_kept_outside_repeats_silently():
    def generated(key):
        while True:
            key, drawn = mx.random.split(key)
            yield drawn

    def from_module():
        settings.key, key = mx.random.split(settings.key)
        return key

    first, drawing, settings = KEY, Drawing(), types.ModuleType("settings")
    drawing.key = settings.key = first
    keys = mx.random.split(first, 9)
    queue, rows, listed, made = collections.deque(keys), iter(keys), iter([*keys]), generated(first)
    for source, path in [
        (lambda: drawing.from_slot(), "drawing.key"),
        (lambda: drawing.from_class(), "Drawing.shared"),
        (from_module, "settings.key"),
        (lambda: queue.pop(), "queue.8"),
        (lambda: next(rows), "rows"),
        (lambda: next(listed), "listed"),
        (lambda: next(made), "made"),
    ]:
        with pytest.raises(ValueError, match=f"changes {path},"):
            mx.scan(lambda c, _, s=source: (c, mx.random.uniform(key=s())), 0, length=3)
    with pytest.raises(ValueError, match="changes KEY"):
        mx.scan(drawing, 0, length=3)
    assert KEY is drawing.key is Drawing.shared is settings.key is first and len(queue) == 9


def test_a_module_is_an_operand_of_cond_but_no_carry():
    norm, x = nn.BatchNorm(2), mx.ones((3, 2))
    with pytest.raises(ValueError, match=r"changes modules\.0\.running_"):
        mx.cond(True, lambda norm: norm(x), lambda norm: x, norm)
    assert_close(mx.cond(True, lambda norm: norm(x), lambda norm: -x, norm.eval()), wide(x), 99)
    with pytest.raises(ValueError, match=r"cannot carry a BatchNorm.*parameters"):
        mx.scan(lambda c, x: (c, c[0](x)), [norm], x[None])


def test_training_with_the_state_in_the_carry(on_the_cpu):
    model, optimizer = nn.Linear(1, 1, bias=False), optimizers.SGD(0.25, momentum=0.5)
    model.weight = mx.ones((1, 1))
    optimizer.init(model.parameters())

    def step(carry, x):
        model.update(carry[0])
        optimizer.state = carry[1]
        loss, gradients = nn.value_and_grad(model, lambda: model(x).square().sum())()
        optimizer.update(model, gradients)
        return (model.parameters(), optimizer.state), loss

    (trained, state), losses = mx.scan(step, (model.parameters(), optimizer.state), mx.ones((3, 1)))
    assert (losses.tolist(), trained["weight"].item()) == ([1, 0.25, 0], -0.25)
    assert (state["step"].item(), optimizer.step.item(), model.weight.item()) == (3, 0, 1)


@pytest.mark.parametrize("bad", [2, 69])
def test_an_index_out_of_range_in_any_step_raises_every_time(bad, device):
    table, rows = mx.arange(4.0), mx.zeros(70, mx.int32).at[bad].set(9)
    _, ys = mx.scan(lambda c, i: (c, table[i] + 1), None, rows)
    for _ in range(2):
        with pytest.raises(IndexError, match="test_scan"):
            ys.tolist()
    assert mx.scan(lambda c, i: (c, table[i] + 1), None, rows % 3)[1].tolist() == [1] * 70


def test_a_failure_in_one_step_is_not_cleared_by_the_next(on_the_cpu):
    matrices = mx.stack([mx.zeros((40, 40)), mx.eye(40)])
    with pytest.raises(RuntimeError, match="inv"):
        mx.eval(mx.scan(lambda c, a: (c, mx.linalg.inv(a)), None, matrices))


def test_ctrl_c_ends_a_loop_and_leaves_its_inputs():
    script = """
        import signal
        import nuvec as mx
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        mx.eval(x := mx.ones(3))
        for endless in (
            mx.while_loop(lambda c: c[0] > 0, lambda c: mx.abs(c) + 1, x),
            mx.scan(lambda c, _: (c + 1, None), x, length=10**12)[0],
        ):
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            try:
                mx.eval(endless)
            except KeyboardInterrupt:
                print((x + 1).tolist())
    """
    assert run_script(script, timeout=60).stdout == "[2.0, 2.0, 2.0]\n" * 2


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [0, 1, 2, 3, 6, 13])
def test_associative_scan_keeps_the_order_of_its_operands(length, reverse, on_the_cpu):
    xs = sample((2, length, 2, 2), low=-1, high=1)
    found = mx.associative_scan(lambda a, b: {"m": a["m"] @ b["m"]}, {"m": xs}, -3, reverse)
    _, expected = python_scan(
        lambda c, x: (c @ x,) * 2, np.eye(2), wide(xs).swapaxes(0, 1), reverse
    )
    assert_close(found["m"], np.reshape(expected, (length, 2, 2, 2)).swapaxes(0, 1), 16)
