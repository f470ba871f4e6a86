"""Fusion never changes a bit, and does save kernels."""

import operator
import random

import numpy as np
import pytest

import nuvec as mx
from nuvec.frontend import calls
from tests import devices
from tests.helpers import (
    LAYOUTS,
    assert_close,
    assert_same_bits,
    laid_out,
    launches,
    on_every_device,
    sample,
    values,
    wide,
)

pytestmark = on_every_device


def multiplied(a, b):
    x, y = (c.reshape(-1, c.shape[-1]).astype(mx.result_type(c, mx.float16)) for c in (a, b))
    rows, width = x.shape
    product = x @ (y[:width] / 8) if width <= rows else (y[:, :rows] / 8) @ x
    return (product + 1).astype(a.dtype).reshape(a.shape)


def convolved(a, b):
    channels = 2 - a.size % 2
    x, y = (c.flatten().astype(mx.result_type(c, mx.float16)) for c in (a, b))
    taps = y[: 3 * channels**2].reshape(channels, 3, channels) / 4
    return mx.conv1d(x.reshape(1, -1, channels), taps, padding=1).astype(a.dtype).reshape(a.shape)


def rows_of(a):
    """Indices into the first axis that are computed, and of which many repeat."""
    return (mx.arange(len(a)) * 7 + 3) % len(a) // 2


STEPS = [
    lambda a, b: a + b,
    lambda a, b: a * b + a,
    lambda a, b: a - 3 * b,
    lambda a, b: mx.maximum(a, b),
    lambda a, b: mx.where(a > b, a, 2),
    lambda a, b: (a / (b + 0.3)).astype(a.dtype),
    lambda a, b: (mx.tanh(a) * mx.exp(b * 0.1) * 4).astype(a.dtype),
    lambda a, b: a.astype(mx.float16).astype(a.dtype),
    lambda a, b: a + b.sum(-1, keepdims=True).astype(a.dtype),
    lambda a, b: a * b.max(0),
    lambda a, b: a[::-1] + b,
    lambda a, b: mx.concatenate([a[1:], b[:1]]) - a,
    multiplied,
    convolved,
    lambda a, b: a[rows_of(a)] * b,
    lambda a, b: a - mx.take_along_axis(a, b.argmax(-1, keepdims=True), -1),
    lambda a, b: a.at[rows_of(a)].add(a * b),
    lambda a, b: (a + 1).at[rows_of(a)].set(b),
]
DTYPES = [mx.float32, mx.bfloat16, mx.float16, mx.int32, mx.uint8]
SHAPES = [(1031,), (9, 40), (3, 5, 8), (2, 3, 2, 7), (600, 3)]


def random_program(seed, length):
    """Consecutive seeds end in each of the steps in turn."""
    rng = random.Random(seed)
    chosen = [*rng.choices(STEPS, k=length - 1), STEPS[seed % len(STEPS)]]
    # Each step reads the one before it, so that none is unused.
    steps = [(step, rng.sample([-1, rng.randrange(2 + i)], 2)) for i, step in enumerate(chosen)]

    def program(*inputs):
        found = list(inputs)
        for step, (a, b) in steps:
            found.append(step(found[a], found[b]))
        return found[-1], found[-3], (found[-1] * found[-2]).sum(0)

    return program


def one_at_a_time(outputs):
    """Evaluates each node under the outputs by itself."""
    found, stack = set(), [calls.node_of(a) for a in outputs]
    while stack:
        if (node := stack.pop()) not in found:
            found.add(node)
            stack += node.operands
    for node in sorted(found, key=lambda node: node.serial):
        mx.eval(calls.array_of(node))
    return outputs


def test_random_programs_keep_their_bits(device):
    # Each program costs a GPU some compilation. Every device meets every step.
    rounds = 12 if device.type is mx.cpu else 1 if devices.is_software() else 2
    count = len(STEPS) * rounds * (2 if devices.EVERY_CASE else 1)
    sampled = devices.takes_a_sample()
    for seed in range(device.index * count, (device.index + 1) * count):
        if sampled:
            # With few kinds of input, the kernels of single operations recur.
            check_program(seed, 3, DTYPES[device.index % 2], SHAPES[1], LAYOUTS[:2])
        else:
            check_program(seed, 6, DTYPES[seed % len(DTYPES)], SHAPES[seed // 3 % 5], LAYOUTS)


def check_program(seed, length, dtype, shape, layouts):
    rng, program = random.Random(seed), random_program(seed, length)
    inputs = [laid_out(shape, rng.choice(layouts), dtype, i) for i in range(2)]
    fused, compiled = program(*inputs), mx.compile(program)(*inputs)
    mx.eval(fused)
    mx.eval(compiled)
    for a, b, c in zip(one_at_a_time(program(*inputs)), fused, compiled, strict=True):
        assert_same_bits(a, b)
        assert_same_bits(a, c)


def test_a_multiply_and_an_add_round_separately():
    a, b, c = (sample(1000, seed=seed) for seed in range(3))
    assert_close(a * b + c, values(a) * values(b) + values(c), 0)


def test_half_precision_rounds_after_each_operation():
    a, b = (sample(1000, mx.float16, seed) for seed in range(2))
    assert_close((a * b + a) * b, (values(a) * values(b) + values(a)) * values(b), 0)


def test_a_chain_that_ends_in_a_reduction_is_one_kernel():
    a = sample((8, 100))
    total = mx.square(mx.exp(a) - 1).sum(1)
    assert launches(total) == 1
    assert_close(total, np.square(np.expm1(wide(a))).sum(1), 16)


def test_an_adam_update_is_one_kernel():
    w, g, m, v = (sample((3, 70001), seed=seed, low=0.1) for seed in range(4))
    new_m, new_v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g * g
    new_w = w - 1e-3 * new_m / (mx.sqrt(new_v) + 1e-8)
    assert launches(new_w, new_m, new_v) == 1
    assert_close(
        new_w, wide(w) - 1e-3 * wide(new_m) / np.sqrt(0.99 * wide(v) + 0.01 * wide(g) ** 2)
    )


def test_a_value_with_a_handle_is_stored_on_the_way():
    a = sample(10)
    middle = a + 1
    assert launches(middle * 2) == 1
    assert launches(middle) == 0
    assert_close(middle, wide(a) + 1)


def test_long_chains_and_wide_sums_split():
    parts = [sample(20, mx.int32, seed) for seed in range(40)]
    assert_close(sum(parts[1:], parts[0]), sum(map(values, parts)))
    x = parts[0]
    for _ in range(100):
        x = x + 1
    assert 1 < launches(x) < 5
    assert_close(x, values(parts[0]) + 100)


@pytest.mark.parametrize("first", [operator.add, operator.sub, operator.mul])
def test_two_operations_in_a_row_round_as_numpy_does(first):
    arrays = [sample(1031, seed=seed) for seed in range(3)]

    def results(a, b, c):
        seconds = operator.add, operator.sub, operator.mul, operator.truediv
        return [r for then in seconds for r in (then(first(a, b), c), then(c, first(b, 3)))]

    for got, expected in zip(results(*arrays), results(*map(np.array, arrays)), strict=True):
        np.testing.assert_array_equal(np.array(got), expected)


def test_an_operation_reads_an_input_before_an_output_takes_over_its_buffer(device):
    mx.eval(x := sample(1100) * 1)
    expected = values(x)
    doubled, x = x * 2, mx.sin(x)
    total = doubled + x
    del doubled
    mx.eval(x, total)
    assert_close(total, expected * 2 + np.sin(expected), 16)
