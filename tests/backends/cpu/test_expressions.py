"""The interpreter's loops for several operations in a row."""

import itertools
from operator import add, mul, sub, truediv

import numpy as np
import pytest

import nuvec as mx
from nuvec.backends.cpu import assembler, library
from nuvec.core import device as registry
from tests.helpers import FLOATS, resident, sample, values

pytestmark = pytest.mark.usefixtures("on_the_cpu")
OPERATORS = add, sub, mul, truediv


def rounded(x, dtype):
    if dtype is not mx.bfloat16:
        return np.asarray(x, dtype.name).astype(np.float32)
    bits = np.asarray(x, np.float32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


@pytest.mark.parametrize("length", [3, 531])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_each_operation_of_a_loop_rounds(dtype, length):
    given = [sample(length, dtype, seed, low, low + 1) for seed, low in enumerate((7, 3, 1))]
    for first, second, number, side in itertools.product(OPERATORS, OPERATORS, range(4), (1, -1)):
        a, b, c = (0.75 if i == number else x for i, x in enumerate(given))
        x, y, z = (np.float32(v) if isinstance(v, float) else values(v) for v in (a, b, c))
        expected = second(*(rounded(first(x, y), dtype), z)[::side])
        found = second(*(first(a, b), c)[::side])
        np.testing.assert_array_equal(values(found), rounded(expected, dtype))


@pytest.mark.parametrize("length", [3, 531])
def test_longer_loops_round_too_and_may_write_over_an_operand(length):
    a, b = sample(length, low=1), sample(length, seed=1)
    for work in (
        lambda xp, a, b: 0.9 * a + 0.1 * b,
        lambda xp, a, b: a * b + 0.1 * b,
        lambda xp, a, b: a * a + b * b,
        lambda xp, a, b: a * b - b * b,
        lambda xp, a, b: xp.sqrt(a) * 0.3 + 0.1,
        lambda xp, a, b: b / xp.sqrt(a),
    ):
        mx.eval(own := a * 1)
        found, own = work(mx, own, b), None
        np.testing.assert_array_equal(values(found), work(np, values(a), values(b)))


@pytest.mark.parametrize(
    "dtype, work, count",
    [
        (mx.float32, lambda a, b: 0.9 * a + 0.1 * b, 1),
        (mx.float32, lambda a, b: a - b / (mx.sqrt(a) * 0.3 + 0.1), 2),
        (mx.float16, lambda a, b: a * b, 1),
        (mx.bfloat16, lambda a, b: (a - b) * a, 2),
    ],
)
def test_operations_share_loops(dtype, work, count, monkeypatch):
    if dtype.size == 2 and library.LEVEL == "baseline":
        pytest.skip("This level converts 16-bit floats in loops of their own.")
    a, b, loops, allocate = resident(99, dtype), resident(99, dtype, 1), [], assembler._allocate
    monkeypatch.setattr(
        assembler, "_allocate", lambda c, kept: loops.extend(c) or allocate(c, kept)
    )
    registry.backend(None).forget_plans()
    mx.eval(work(a, b))
    assert len(loops) == count
