"""From its third evaluation on, a long compiled call is one plan, and on CUDA one graph."""

import itertools

import numpy as np
import pytest

import nuvec as mx
from nuvec.core import device as registry
from nuvec.runtime import backend as runtime
from tests.devices import is_software
from tests.helpers import (
    active_memory,
    assert_close,
    assert_same_bits,
    extra_peak,
    laid_out,
    on_every_device,
    sample,
    wide,
)

pytestmark = on_every_device
CALLS = 7


def layers(m, x, w):
    for _ in range(8):
        x = m.tanh(x @ w) * 0.5 + x
    return x


def test_new_values_and_layouts_give_their_own_results():
    compiled = mx.compile(lambda x, w, scale: layers(mx, x * scale, w))
    for layout in ("contiguous", "transposed", "offset", "reversed", "broadcast"):
        for call in range(4):
            x, w = laid_out((3, 8), layout, seed=call), sample((8, 8), seed=call) / 4
            got = compiled(x, w, mx.array(call / 2))
            assert_close(got, layers(np, wide(x) * (call / 2), wide(w)), 1000)
            assert_same_bits(got, layers(mx, x * (call / 2), w))


def test_results_may_be_views_arguments_constants_and_each_other():
    fixed = sample((8, 8), seed=1) / 4

    def function(m, x, w, one):
        y = layers(m, x, w) @ fixed_in[m]
        return [y, y, y.T[1:], x, x[1:, ::-1], fixed_in[m][2], one, m.ones((2, 8)) @ w]

    fixed_in = {mx: fixed, np: wide(fixed)}
    compiled, w = mx.compile(lambda *given: function(mx, *given)), sample((8, 8)) / 4
    kept = []
    for call in range(CALLS):
        whole = sample((9, 8), seed=call) * 1
        mx.eval(whole)
        expected = function(np, wide(whole)[call : call + 3], wide(w), np.ones(()))
        got = compiled(whole[call : call + 3], w, mx.array(1.0))
        mx.eval(got)
        kept += zip(got, expected, strict=True)
    for got, expected in kept:
        assert_close(got, expected, 1000)


def test_state_is_updated_in_place_unless_something_still_sees_it():
    def step(cache, x, place):
        y = layers(mx, x, mx.eye(8))
        return mx.slice_update(cache, y, place, [0]), y

    compiled, x, cache = mx.compile(step), sample((1, 8)), mx.zeros((512, 8))
    row, snapshots = layers(np, wide(x), np.eye(8)), {}
    for call in range(2 * CALLS):
        if call % 5 == 4:
            snapshots[call] = mx.array(cache)
        mx.eval(cache)
        before = active_memory()
        mx.reset_peak_memory()
        cache = compiled(cache, x, mx.array([call]))[0]
        mx.eval(cache)
        assert (mx.get_peak_memory() - before >= cache.nbytes) == (call in snapshots)
    for count, seen in {**snapshots, 2 * CALLS: cache}.items():
        assert_close(seen[:20], np.where(np.arange(20)[:, None] < count, row, 0), 1000)


def test_calls_chain_in_one_evaluation_and_inside_transforms():
    compiled, x, w = mx.compile(lambda x, w: layers(mx, x, w)), sample((2, 4)), sample((4, 4)) / 8
    expected = wide(x)
    for _ in range(4):
        x = compiled(compiled(x + 1, w), w)
        expected = layers(np, layers(np, expected + 1, wide(w)), wide(w))
        assert_close(x, expected, 1000)
    gradients = (mx.grad(lambda w, f=f: f(x, w).sum())(w) for f in (compiled, compiled.__wrapped__))
    assert_same_bits(*gradients)


def test_a_failed_argument_fails_the_result_and_not_the_next_call():
    compiled, x = mx.compile(lambda x, w: layers(mx, x, w)), sample((2, 4))
    for call in range(CALLS + 2):
        w = mx.linalg.cholesky(mx.eye(4) * (-1 if call == CALLS else 1), stream=mx.cpu)
        if call == CALLS:
            with pytest.raises(RuntimeError, match="positive"):
                mx.eval(compiled(x, w))
        else:
            assert_close(compiled(x, w), layers(np, wide(x), np.eye(4)), 1000)


def test_a_call_that_recurs_is_one_plan():
    """Without a script, the scheduler would look up a plan for each of the 16 kernels."""
    backend, plans = registry.backend(None), []
    compiled, x, w = mx.compile(lambda x, w: layers(mx, x, w)), sample((2, 4)), sample((4, 4))
    for _ in range(CALLS):
        mx.eval(compiled(x, w))
    before = backend.submitted
    mx.eval(compiled(x, w))
    # A graph is one command. Each GPU adds a fence.
    assert backend.submitted - before <= (2 if backend.capture else 17)
    # The stamps must live until they have run.
    runtime.observe(lambda _, steps: plans.append([backend.stamps() for _ in steps]) or plans[-1])
    try:
        got = compiled(x, w)
        mx.eval(got)
    finally:
        runtime.observe(None)
    # A GPU's matmuls take the rest as epilogues.
    assert list(map(len, plans)) == [16 if mx.default_device() == mx.cpu else 8]
    assert_close(got, layers(np, wide(x), wide(w)), 4000)


def test_a_script_needs_no_more_memory_than_the_plain_function(device):
    if is_software():
        pytest.skip("On a GPU a script may take 32 MiB more, so the arrays must be large.")

    def loss(weights, x):
        for w in weights:
            x = mx.tanh(x @ w)
        return x.sum()

    def peak(function):
        for _ in range(4):
            mx.eval(function(weights, x))
        return extra_peak(lambda: mx.eval(function(weights, x)))

    widths = [16, 128, 32, 96, 16, 64, 16, 128, 8]
    weights, x = (
        [sample(pair) / 8 for pair in itertools.pairwise(widths)],
        sample((1 << (14 if device == mx.cpu else 19), 16)),
    )
    assert peak(mx.compile(mx.grad(loss))) <= 1.05 * peak(mx.grad(loss))
