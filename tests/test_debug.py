"""`debug.print` and `debug.nans`."""

import inspect

import pytest

import nuvec as mx
from tests.helpers import launches, run_script


@pytest.fixture
def lines(capsys):
    return lambda: capsys.readouterr().out.splitlines()


def test_formats(lines, device):
    x = mx.array([1.5, 2], mx.bfloat16)
    mx.debug.print("{{{}}} {:.2f} {name!r} {n:>2} {flag}", x, x[0], name="{}", n=3, flag=x[0] > 1)
    assert lines() == ["{[1.5 2. ]} 1.50 '{}'  3 True"]
    for arguments in [("{} {}", x), ("{:.2f}", x), ("{}", [x]), ("{", x)]:
        with pytest.raises(ValueError, match=r"debug\.print"):
            mx.debug.print(*arguments)


def noisy(x):
    mx.debug.print("start")

    def step(c, i):
        mx.debug.print("step")
        mx.cond(c > 2, lambda: mx.debug.print("large {}", c), lambda: None)
        return c * x, None

    y = mx.scan(step, x, mx.arange(2))[0]
    mx.debug.print("end {}", y)
    return y


NOISE = ["start", "step", "step", "large 4.0", "end 8.0"]


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: f,
        mx.compile,
        mx.grad,
        mx.jacfwd,
        lambda f: mx.grad(mx.grad(mx.checkpoint(f))),
        lambda f: mx.compile(mx.grad(f)),
        lambda f: mx.grad(mx.compile(f)),
        lambda f: lambda x: mx.compile(mx.vmap(f))(x[None]),
    ],
)
def test_each_call_prints_once_and_in_order(transform, lines, device):
    function = transform(noisy)
    for _ in range(4):
        result = function(mx.array(2.0))
        assert lines() == NOISE
        mx.eval(result)
        assert lines() == []


def test_an_exported_function_prints(lines, tmp_path):
    mx.export_function(tmp_path / "f", noisy, mx.array(0.0))
    imported = mx.import_function(tmp_path / "f")
    assert lines() == []
    assert [y.item() for y in imported(mx.array(2.0))] == [8]
    assert lines() == NOISE


def test_an_example_prints_only_from_its_own_branches_and_steps(lines):
    def count_down(n):
        def step(n):
            mx.debug.print("at {}", n)
            return n - 1

        return mx.cond(n < 5, lambda: mx.while_loop(lambda n: n > 0, step, n), lambda: n)

    assert mx.vmap(count_down)(mx.array([1, 7, 2])).tolist() == [0, 7, 0]
    assert lines() == ["at 1", "at 2", "at 1"]


def test_a_rule_can_print_a_cotangent(lines):
    shown = mx.custom_function(lambda x: x)
    shown.vjp(lambda x, g, out: mx.debug.print("{}", g) or g)
    mx.grad(lambda x: mx.scan(lambda c, _: (shown(c) * 3, None), x, length=2)[0])(mx.array(1.0))
    assert lines() == ["3.0", "9.0"]


def logarithm(x):
    return mx.log(x - 1)


def length(x):
    return mx.sqrt(x * x)


def line_of(function):
    return f"{__file__}:{inspect.getsourcelines(function)[1] + 1}"


WAYS = [
    lambda f: f,
    mx.compile,
    mx.checkpoint,
    lambda f: lambda x: mx.vmap(f)(x[None])[0],
    lambda f: lambda x: mx.scan(lambda c, x: (c + f(x), None), 0.0, mx.stack([x + 2, x]))[0],
    lambda f: lambda x: mx.cond(x < 1, f, lambda x: x, x),
]


@pytest.mark.parametrize("way", WAYS)
def test_nans_names_the_line_forward_and_backward(way, on_the_cpu):
    forward, backward = way(logarithm), mx.grad(way(length))
    assert mx.isnan(forward(mx.array(0.0))) and mx.isnan(backward(mx.array(0.0)))
    message = f"Log.*array was built at {line_of(logarithm)}"
    with pytest.raises(FloatingPointError, match=message), mx.debug.nans():
        (forward(mx.array(0.0)) + 1).item()
    message = f"derivative of one .* {line_of(length)}"
    with pytest.raises(FloatingPointError, match=message), mx.debug.nans():
        _never_evaluated = backward(mx.array(0.0))


@pytest.mark.many_kernels
def test_nans_lets_pass_what_only_holds_one(device):
    x = mx.array([mx.nan, 4.0])
    with mx.debug.nans():
        assert mx.where(mx.isnan(x), 0, mx.sqrt(x)).sum().item() == 2
        with pytest.raises(FloatingPointError, match="Sqrt"):
            mx.eval(mx.sqrt(-x))
    assert launches(mx.sqrt(-x) + 1) == 1


def test_nans_inside_a_trace_raises():
    def function(x):
        with mx.debug.nans():
            return x

    with pytest.raises(ValueError, match="enclose its call"):
        mx.compile(function)(mx.array(0))


def test_importing_loads_neither_debugging_nor_loops():
    script = (
        "import sys, nuvec; print({'nuvec.debug', 'nuvec.transforms.control'} & {*sys.modules})"
    )
    assert run_script(script).stdout == "set()\n"
