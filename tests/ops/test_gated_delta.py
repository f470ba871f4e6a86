import numpy as np
import pytest

import nuvec as mx
from tests.helpers import assert_close, laid_out, launches, on_every_device, sample, wide


def by_steps(q, k, v, gamma, beta, state, mask):
    q, k = (np.repeat(a, v.shape[2] // a.shape[2], 2) for a in (q, k))
    out = np.zeros_like(v)
    for b, t in zip(*np.nonzero(mask), strict=True):
        state[b] *= gamma[b, t].reshape(v.shape[2], 1, -1)
        change = (v[b, t] - np.einsum("hvk,hk->hv", state[b], k[b, t])) * beta[b, t, :, None]
        state[b] += change[..., None] * k[b, t, :, None]
        out[b, t] = np.einsum("hvk,hk->hv", state[b], q[b, t])
    return out, state


def inputs(length, key_width, width, dtype, per_column=False):
    """Two sequences, with four heads that share two of keys. Some gates are zero."""
    q, k = (sample((2, length, 2, key_width), dtype, i, -1, 1) / key_width**0.5 for i in (0, 1))
    gates = sample((2, length, 4, *[key_width] * per_column), seed=3, low=-0.1, high=4)
    v = laid_out((2, length, 4, width), "offset", dtype, 2)
    beta, state = sample((2, length, 4), dtype, 4, 0, 1), sample((2, 4, width, key_width), seed=5)
    mx.eval(given := [q, k, v, mx.clip(gates, 0, 1), beta, state])
    return given


@on_every_device
@pytest.mark.parametrize(
    "length, key_width, width, dtype, per_column",
    [
        (9, 128, 5, mx.bfloat16, False),
        (1, 20, 35, mx.float32, False),
        (4, 132, 3, mx.float16, True),
        (7, 8, 2, mx.float32, True),
    ],
    ids=str,
)
def test_it_follows_the_recurrence(length, key_width, width, dtype, per_column):
    given = inputs(length, key_width, width, dtype, per_column)
    mask = np.arange(length) >= np.array([[0], [2]])
    expected = by_steps(*map(wide, given), mask)
    given[2] = mx.where(mx.array(mask)[..., None, None], given[2], mx.nan)
    out, state = mx.fast.gated_delta_update(*given, mx.array(mask))
    assert_close(out, expected[0], 1 if dtype.size == 2 else 32, dtype)
    assert_close(state, expected[1], 32)


@pytest.mark.parametrize("per_column", [False, True])
def test_without_a_kernel_it_follows_the_recurrence_too(per_column, on_the_cpu):
    test_it_follows_the_recurrence(40, 5, 3, mx.float64, per_column)


@on_every_device
@pytest.mark.many_kernels
def test_a_sequence_is_one_kernel():
    q, k, v, gamma, beta, state = (x * 1 for x in inputs(40, 8, 2, mx.float32))
    mx.eval(given := [mx.contiguous(x) for x in (q, k, v, gamma, beta, state)])
    assert launches(mx.fast.gated_delta_update(*given)) == 1


def test_the_gradient_through_chunks_and_closed_gates_matches_differences(on_the_cpu):
    given, mask = inputs(70, 4, 3, mx.float32), np.ones((2, 70), bool)
    weights = [sample(x.shape, seed=9) for x in (given[2], given[5])]
    slopes = mx.vjp(mx.fast.gated_delta_update, given, weights)[1]

    def total(number, step):
        moved = [wide(x) + (step if i == number else 0) for i, x in enumerate(given)]
        return sum(
            (x * wide(w)).sum() for x, w in zip(by_steps(*moved, mask), weights, strict=True)
        )

    for number, slope in enumerate(slopes):
        step = 1e-6 * wide(sample(slope.shape, seed=7))
        change = (total(number, step) - total(number, -step)) / 2
        assert (wide(slope) * step).sum() == pytest.approx(change, 1e-4)


def test_an_empty_sequence_keeps_the_state(on_the_cpu):
    given = inputs(0, 4, 3, mx.float32)
    out, state = mx.fast.gated_delta_update(*given)
    assert out.shape == (2, 0, 4, 3)
    assert_close(state, wide(given[-1]), 0)
