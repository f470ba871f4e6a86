"""Many small arrays in a few launches."""

import numpy as np
import pytest

import nuvec as mx
from nuvec import optimizers
from nuvec.core import device as registry
from tests.helpers import assert_close, assert_same_bits, launches, on_every_device, resident, wide

pytestmark = on_every_device


def clipped_descent(parameters, gradients):
    clipped, norm = optimizers.clip_grad_norm(gradients, 1.0)
    return [p - 0.5 * g for p, g in zip(parameters, clipped, strict=True)], norm


def test_an_update_of_300_parameters_takes_a_few_launches(device):
    sizes = [9000 + 4 * i if i < 12 else 68 + 4 * (i % 7) for i in range(300)]
    parameters, gradients = ([resident(n, seed=i + k) for i, n in enumerate(sizes)] for k in (0, 1))
    compiled, expected = mx.compile(clipped_descent), clipped_descent(parameters, gradients)
    norm = np.sqrt(sum((wide(g) ** 2).sum() for g in gradients))
    for _ in range(6):
        count = launches(found := compiled(parameters, gradients))
        assert_close(found[1], norm, 16)
        for got, plain in zip(found[0], expected[0], strict=True):
            assert_same_bits(got, plain)
    for got, p, g in zip(found[0], parameters, gradients, strict=True):
        assert_close(got, wide(p) - 0.5 * wide(g) / norm)
    assert count <= (24 if registry.backend(device).join else 660)


def test_a_failed_input_spares_the_other_arrays():
    compiled = mx.compile(lambda arrays: [a * 2 + 1 for a in arrays])
    arrays = [resident(40, seed=i) for i in range(12)]
    for _ in range(3):
        mx.eval(compiled(arrays))
    mx.async_eval(bad := arrays[0][mx.arange(40) + 1])
    mx.async_eval(found := compiled([*arrays[:-1], bad]))
    with pytest.raises(IndexError):
        mx.eval(found[-1])
    for got, a in zip(found[:-1], arrays, strict=False):
        assert_close(got, wide(a) * 2 + 1)
