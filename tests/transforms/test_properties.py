"""Random programs, in every composition of the transforms."""

import random

import pytest

import nuvec as mx
from tests.helpers import assert_close, assert_same_bits, values
from tests.transforms.table import OTHERS, inputs_of


def random_program(seed):
    steps = random.Random(seed).choices(sorted(OTHERS), k=3)

    def program(a, b):
        for name in steps:
            mixed = mx.flatten(OTHERS[name](a, b))
            a = 0.2 + 0.7 * mx.sigmoid(a + mx.tile(mixed, 12)[:12].reshape(3, 4))
        return a

    return program


@pytest.mark.parametrize("seed", range(40))
def test_the_transforms_agree_with_each_other(seed):
    program = random_program(seed)
    gradient = mx.grad(lambda a, b: program(a, b).square().sum())
    with mx.stream(mx.cpu):
        inputs, others = inputs_of(mx.float64), inputs_of(mx.float64, 2)
        assert_same_bits(mx.compile(gradient)(*inputs), gradient(*inputs))
        assert_same_bits(
            mx.grad(lambda a, b: mx.compile(program)(a, b).square().sum())(*inputs),
            gradient(*inputs),
        )
        assert_close(
            mx.grad(lambda a, b: mx.checkpoint(program)(a, b).square().sum())(*inputs),
            values(gradient(*inputs)),
            1000,
        )
        looped = values(mx.stack([gradient(*inputs), gradient(*others)]))
        assert_close(
            mx.vmap(gradient)(*map(mx.stack, zip(inputs, others, strict=True))), looped, 1000
        )
        forward, backward = (
            mx.jvp(program, inputs, others)[1][0],
            mx.vjp(program, inputs, others[:1])[1],
        )
        paired = sum((g * t).sum() for g, t in zip(backward, others, strict=True))
        assert (others[0] * forward).sum().item() == pytest.approx(
            paired.item(), rel=1e-9, abs=1e-9
        )
