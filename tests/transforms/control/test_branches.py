"""`cond` and `while_loop`, whose work depends on values."""

import numpy as np
import pytest

import nuvec as mx
from tests.helpers import assert_close, launches, sample, wide


def collatz(n):
    def step(c):
        return mx.cond(c[0] % 2, lambda n: 3 * n + 1, lambda n: n // 2, c[0]), c[1] + 1

    return mx.while_loop(lambda c: c[0] != 1, step, (n, 0))[1]


def root(a):
    """By Newton's method."""
    return mx.while_loop(lambda x: mx.abs(x * x - a) > 1e-5 * a, lambda x: (x + a / x) / 2, a)


@pytest.mark.many_kernels
def test_each_example_takes_its_own_steps(device, tmp_path):
    starts, steps = mx.array([1, 6, 7, 2]), [0, 8, 16, 1]
    assert [collatz(n).item() for n in starts] == steps
    mx.export_function(tmp_path / "f", mx.vmap(collatz), starts)
    for mapped in (
        mx.vmap(collatz),
        mx.compile(mx.vmap(collatz)),
        mx.vmap(mx.compile(collatz)),
        lambda n: mx.import_function(tmp_path / "f")(n)[0],
        lambda n: mx.vmap(mx.vmap(collatz))(n.reshape(2, 2)).flatten(),
    ):
        assert mapped(starts).tolist() == steps
    assert mx.vmap(collatz)(starts[:0]).tolist() == []


def test_a_loop_whose_end_all_examples_share():
    def power(x):
        return mx.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] * x), (0, 1.0))[1]

    assert mx.vmap(power)(mx.array([2.0, 3.0])).tolist() == [8, 27]


@pytest.mark.many_kernels
def test_forward_mode_passes_through_while_loop(device):
    a = mx.array([2.0, 9.0, 50.0])
    slope, curvature = 0.5 * wide(a) ** -0.5, -0.25 * wide(a) ** -1.5
    assert_close(mx.vmap(mx.jacfwd(root))(a), slope, 1000)
    assert_close(mx.jvp(mx.vmap(root), [a], [mx.ones(3)])[1][0], slope, 1000)
    assert_close(mx.jacfwd(mx.jacfwd(root))(a[1]), curvature[1], 1000)


def test_reverse_mode_through_while_loop_raises_and_names_scan():
    with pytest.raises(ValueError, match=r"while_loop.*scan"):
        mx.grad(root)(mx.array(2.0))
    assert mx.grad(lambda a: a * mx.stop_gradient(root(a)))(mx.array(9.0)).item() == pytest.approx(
        3
    )

    def halvings(x):
        return mx.while_loop(lambda c: c[0] > 1, lambda c: (c[0] / 2, c[1] + 1), (x, 0.0))[1]

    assert mx.grad(lambda x: x * halvings(x))(mx.array(8.0)).item() == 3


def test_an_example_that_has_ended_reads_nothing_out_of_range(device):
    table = mx.array([1, 2, 3])

    def rest(i):
        return mx.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] + table[c[0]]), (i, 0))

    assert mx.vmap(rest)(mx.array([0, 2, 7]))[1].tolist() == [6, 3, 0]


def test_only_the_branch_that_is_taken_is_computed(device):
    mx.eval(x := sample((4, 4)) * 1, no := mx.array(1) > 2)
    cube = mx.compile(lambda a: a @ a @ a)
    result = mx.cond(no, lambda: cube(x) @ x[mx.array([9] * 4)], lambda: -x)
    assert launches(result) == 1
    assert_close(result, -wide(x))


def entropy(w, x):
    """Its slopes by both are infinite or NaN where x is not positive."""
    return mx.cond(x > 0, lambda: mx.sqrt(w * x) + mx.log(x) + mx.sqrt(w), lambda: w * x)


@pytest.mark.parametrize("xs, w", [([4.0, 0.0, -1.0], 1.0), ([0.0, -1.0], 0.0)])
@pytest.mark.many_kernels
def test_a_branch_that_is_not_taken_puts_no_nan_into_a_gradient(xs, w, device):
    by_w, by_x = [1.5 if x > 0 else x for x in xs], [0.5 if x > 0 else w for x in xs]
    w, xs, both = mx.array(w), mx.array(xs), mx.grad(entropy, (0, 1))
    assert [tuple(g.item() for g in both(w, x)) for x in xs] == list(zip(by_w, by_x, strict=True))
    assert [g.tolist() for g in mx.vmap(both, (None, 0))(w, xs)] == [by_w, by_x]
    mapped = mx.vmap(entropy, (None, 0))
    for function in mapped, mx.compile(mapped):
        found = mx.grad(lambda w, xs, f=function: f(w, xs).sum(), (0, 1))(w, xs)
        assert [g.tolist() for g in found] == [sum(by_w), by_x]
    assert mx.grad(lambda xs: mapped(w, xs).sum())(xs).tolist() == by_x
    assert mx.jvp(mapped, [w, xs], [None, mx.ones_like(xs)])[1][0].tolist() == by_x


@pytest.mark.parametrize("rows", [[0, 5, 2], [5, 6]])
@pytest.mark.many_kernels
def test_an_example_gets_no_error_or_endless_loop_from_the_other_branch(rows, device):
    table = mx.array([10, 20, 30])

    def look_up(i):
        def counted():
            return mx.while_loop(lambda c: c != 3, lambda c: c + 1, i) + table[i]

        return mx.cond(i < 3, counted, lambda: -1)

    assert mx.vmap(look_up)(mx.array(rows)).tolist() == [13 + 10 * i if i < 3 else -1 for i in rows]


def test_trees_and_operands_of_cond():
    def choose(flag):
        def changed(d, k):
            d["a"] += k
            return {"b": 0, "a": d["a"]}

        return mx.cond(flag, changed, lambda d, k: {"a": -d["a"], "b": 0.5}, given, 2)

    given = {"a": mx.ones(2)}
    assert {k: a.tolist() for k, a in choose(True).items()} == {"a": [3, 3], "b": 0}
    assert {k: a.tolist() for k, a in choose(mx.array([0])).items()} == {"a": [-1, -1], "b": 0.5}
    assert given["a"].tolist() == [1, 1]
    assert mx.cond(True, lambda: None, lambda: None) is None


def test_what_does_not_fit_raises_at_the_call():
    x, state = mx.zeros(2), {"x": mx.zeros(2)}
    with pytest.raises(
        ValueError, match=r"result at 1 is float32 \(2,\) if true, but float32 \(\)"
    ):
        mx.cond(True, lambda: (x, x), lambda: (x, x.sum()))
    with pytest.raises(ValueError, match=r"one value, not of shape \(2,\)"):
        mx.cond(x, lambda: x, lambda: x)
    with pytest.raises(ValueError, match=r"one value, not of shape \(2,\)"):
        mx.while_loop(lambda c: c < 1, lambda c: c + 1, x)
    with pytest.raises(ValueError, match=r"starts as float32 \(2,\), but a step makes it.*\(4,\)"):
        mx.while_loop(lambda c: c[0] < 1, lambda c: mx.tile(c, 2), x)
    with pytest.raises(ValueError, match=r"changes state\.x"):
        mx.cond(False, lambda: state.update(x=x + 1), lambda: None)
    assert state["x"].tolist() == [0, 0]


def test_a_while_loop_draws_new_numbers():
    mx.random.seed(0)
    tries = [
        mx.while_loop(lambda c: (mx.random.uniform() > 0.25) & (c < 99), lambda c: c + 1, 1).item()
        for _ in range(100)
    ]
    # They are geometric, with a standard deviation of 3.5.
    assert np.mean(tries) == pytest.approx(4, abs=1.2)


def test_a_body_may_span_devices(gpu):
    def step(c):
        return mx.multiply(c + 1, 2, stream=mx.cpu)

    assert mx.while_loop(lambda c: c < 20, step, 0).item() == 30
