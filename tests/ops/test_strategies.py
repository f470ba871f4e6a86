import itertools

import numpy as np
import pytest

import nuvec as mx
from nuvec import profile
from tests import devices
from tests.helpers import FLOATS, assert_close, on_every_device, wide

pytestmark = on_every_device
STRATEGIES = [
    None,
    *itertools.starmap(mx.fast.ReduceStrategy, itertools.product([False, True], repeat=2)),
]
LAYOUTS = [
    ((22,), (1,), [0]), ((1024,), (1,), [0]), ((4, 8), (8, 1), [0, 1]),
    ((8, 256), (256, 1), [0, 1]), ((16, 16, 16), (1, 256, 16), [0, 1]),
    ((11, 12, 13), (156, 13, 1), [1, 2]), ((4, 4, 4, 4), (1, 16, 64, 4), [0, 1]),
    ((4, 4, 4, 4), (64, 16, 4, 1), [3]), ((8, 8), (64, 1), [0, 1]), ((4, 32), (0, 1), [0]),
]  # fmt: skip


def strided(shape, strides, dtype, choices):
    size = 1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
    with mx.stream(mx.cpu):
        a = mx.as_strided(
            mx.array(np.random.default_rng(0).choice(choices, size), dtype), shape, strides
        )
        mx.eval(a)
    return a


@pytest.mark.parametrize("strategy", STRATEGIES, ids=str)
@pytest.mark.parametrize("op", ["sum", "prod", "mean", "argmax", "argmin"])
def test_each_strategy_reads_any_layout_in_place(op, strategy):
    software = devices.is_software()
    if software and (strategy is None or op != ("sum", "argmax")[mx.default_device().index % 2]):
        pytest.skip("A software GPU takes a sample.")
    choices = [-1, 1, 1, 1, 1, 1, 1, 2, 0.5] if op == "prod" else np.arange(-8, 9) / 4
    for turn, (shape, strides, axes) in enumerate(LAYOUTS[5:6] if software else LAYOUTS):
        dtype = FLOATS[(turn + STRATEGIES.index(strategy)) % 3 * (not software)]
        a = strided(
            shape, strides, dtype, choices[:-2] if dtype is mx.float16 and op == "prod" else choices
        )
        for axis in axes:
            profile.reset()
            with profile.recording():
                mx.eval(got := mx.fast.reduce(a, op, axis, strategy))
            others = [row.bytes for row in profile.report() if "reduce" not in row.kernel]
            assert max(others, default=0) <= 8 * got.size
            assert_close(
                got,
                getattr(np, op)(wide(a), axis, keepdims=True),
                1,
                mx.uint32 if "arg" in op else dtype,
            )


@pytest.mark.parametrize("strategy", STRATEGIES, ids=str)
def test_an_extreme_is_found_at_each_edge(strategy):
    if devices.is_software():
        pytest.skip("A software GPU takes a sample.")
    places = [0, 3, 4, 31, 32, 127, 128, 255, 256, 1023, 1024, 4095, 4096, 5002]
    a = mx.zeros((len(places), 5003)).at[mx.arange(len(places)), mx.array(places)].set(1)
    assert mx.fast.reduce(a, "argmax", 1, strategy).flatten().tolist() == places
    assert mx.fast.reduce(mx.contiguous(-a.T), "argmin", 0, strategy).flatten().tolist() == places


@pytest.mark.parametrize(
    "shape, strides", [((1024,), (1,)), ((37, 68), (68, 1)), ((12, 15, 101), (1515, 1, 15))]
)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_shared_sum(shape, strides, dtype):
    if devices.is_software() and dtype is not mx.bfloat16:
        pytest.skip("A software GPU takes a sample.")
    a = strided(shape, strides, dtype, np.arange(-8, 9) / 4)
    profile.reset()
    with profile.recording():
        for groups in (3, None):
            assert_close(mx.fast.shared_sum(a, groups), wide(a).sum(), 1, dtype)
    assert sum(row.calls for row in profile.report() if "reduce" in row.kernel) == 2


def test_both_have_derivatives_and_batches():
    if devices.is_software():
        pytest.skip("A software GPU takes a sample.")
    a = mx.arange(6.0).reshape(2, 3)
    assert mx.grad(lambda a: mx.fast.shared_sum(a * a))(a).tolist() == (2 * wide(a)).tolist()
    assert mx.vmap(mx.fast.shared_sum)(a).tolist() == [3, 12]
    assert mx.vmap(lambda a: mx.fast.reduce(a, "sum", 0, STRATEGIES[2]))(a).tolist() == [[3], [12]]


@pytest.mark.parametrize(
    "call, error",
    [
        (lambda: mx.fast.reduce(mx.ones(2), "max", 0), ValueError),
        (lambda: mx.fast.reduce(mx.ones(2), "sum", 1), IndexError),
        (lambda: mx.fast.reduce(mx.ones(2), "sum", 0, "planes"), TypeError),
        (lambda: mx.fast.shared_sum(mx.ones(2), 0), ValueError),
        (lambda: mx.fast.shared_sum(mx.arange(2)), ValueError),
    ],
)
def test_misuse(call, error):
    with pytest.raises(error, match=r"\[(reduce|shared_sum)\]"):
        call()
