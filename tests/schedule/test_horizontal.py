"""Many small arrays in a few launches."""

import contextlib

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
    norm, joins = np.sqrt(sum((wide(g) ** 2).sum() for g in gradients)), registry.backend(None).join
    assert launches(expected) <= (40 if joins else 660)
    for _ in range(6):
        count = launches(found := compiled(parameters, gradients))
        assert_close(found[1], norm, 16)
        for got, plain in zip(found[0], expected[0], strict=True):
            assert_same_bits(got, plain)
    for got, p, g in zip(found[0], parameters, gradients, strict=True):
        assert_close(got, wide(p) - 0.5 * wide(g) / norm)
    assert count <= (24 if joins else 660)


@pytest.mark.parametrize(("size", "most", "profiled"), [(500, 10, True), (1100, 60, False)])
def test_joined_launches_keep_their_order_where_it_matters(size, most, profiled):
    """Each round reads its neighbours' results. Larger arrays reuse those that have died."""
    arrays = [resident(size, seed=i) for i in range(12)]
    expected = [wide(a) for a in arrays]
    for values in (arrays, expected):
        for _ in range(5):
            values[:] = [values[i][::-1] - values[i - 1][::-1] for i in range(12)]
    mx.profile.reset()
    with mx.profile.recording() if profiled else contextlib.nullcontext():
        count = launches(arrays)
    assert count <= (most if registry.backend(None).join else 60)
    assert sum(row.calls for row in mx.profile.report()) == count * profiled
    for got, wanted in zip(arrays, expected, strict=True):
        assert_close(got, wanted, 64)


@pytest.mark.parametrize("transform", [mx.compile, lambda f: f], ids=["compiled", "plain"])
def test_a_failed_input_spares_the_other_arrays(transform):
    compiled = transform(lambda arrays: [a * 2 + 1 for a in arrays])
    arrays = [resident(40, seed=i) for i in range(12)]
    for _ in range(3):
        mx.eval(compiled(arrays))
    mx.async_eval(bad := arrays[0][mx.arange(40) + 1])
    mx.async_eval(found := compiled([*arrays[:-1], bad]))
    with pytest.raises(IndexError):
        mx.eval(found[-1])
    for got, a in zip(found[:-1], arrays, strict=False):
        assert_close(got, wide(a) * 2 + 1)
