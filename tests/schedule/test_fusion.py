"""Fusion never changes a bit, and does save kernels."""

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
]


def random_program(seed):
    rng = random.Random(seed)
    steps = [(rng.choice(STEPS), rng.randrange(2 + i), rng.randrange(2 + i)) for i in range(6)]

    def program(*inputs):
        found = list(inputs)
        for step, a, b in steps:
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


@pytest.mark.parametrize("first", range(5))
def test_random_programs_keep_their_bits(first, device):
    # Each program costs a GPU some compilation.
    for seed in range(
        first, 5 if devices.is_software() else 20 if device.type is mx.gpu else 200, 5
    ):
        check_program(seed)


def check_program(seed):
    rng, program = random.Random(seed), random_program(seed)
    dtype = [mx.float32, mx.bfloat16, mx.float16, mx.int32, mx.uint8][seed % 5]
    shape = rng.choice([(1031,), (9, 40), (3, 5, 8), (2, 3, 2, 7), (600, 3)])
    inputs = [laid_out(shape, rng.choice(LAYOUTS), dtype, i) for i in range(2)]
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
