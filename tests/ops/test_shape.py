import numpy as np
import pytest

import nuvec as mx
from tests.helpers import assert_close, laid_out, on_every_device, sample, values

pytestmark = on_every_device

SHARED_WITH_NUMPY = [
    "reshape(a, (4, -1))", "reshape(a, (2, 3, 2, 2))", "transpose(a, (1, -1, 0))",
    "swapaxes(a, 0, -1)", "moveaxis(a, 0, 2)", "expand_dims(a, (0, -1))", "squeeze(a[:1, :, 1:2])",
    "broadcast_to(a, (2, 2, 3, 4))", "concatenate([a, a[:, :1], a[:, :0]], 1)",
    "concatenate([a, a], None)", "stack([a, a], -1)", "split(a, 2, -1)[1]",
    "split(a, [1, 9], 1)[1]", "repeat(a, 2, 1)", "repeat(a, 3)", "tile(a, (2, 1, 1, 2))",
    "tile(a, 2)", "tril(a, -1)", "triu(a, 1)", "zeros_like(a)", "ones_like(a, m.int8)", "copy(a)",
    "full((2, 4), a[0, 0])", "eye(3, 4, 1)", "tri(3, 4, -1)", "arange(9, -3, -2)",
    "arange(0.5, 3, 0.25)", "arange(3, 1)", "linspace(-1, 2, 7)", "outer(a[0, 0], a[1])",
]  # fmt: skip


@pytest.mark.parametrize("layout", ["contiguous", "transposed"])
@pytest.mark.parametrize("call", SHARED_WITH_NUMPY)
def test_agrees_with_numpy(call, layout):
    a = laid_out((2, 3, 4), layout)
    assert_close(
        eval(f"m.{call}", {"m": mx, "a": a}), eval(f"m.{call}", {"m": np, "a": values(a)}), 2
    )


@pytest.mark.parametrize("layout", ["contiguous", "transposed", "offset"])
@pytest.mark.parametrize(
    "source, target", [(mx.int32, mx.uint8), (mx.uint8, mx.int32), (mx.float32, mx.uint32)], ids=str
)
def test_view_keeps_row_major_bytes(layout, source, target):
    a = laid_out((3, 8), layout, source)
    assert_close(a.view(target), np.ascontiguousarray(values(a)).view(target.name))


def test_ranges_of_wide_and_narrow_integers():
    assert mx.arange(2**40, 2**40 + 3).tolist() == [2**40, 2**40 + 1, 2**40 + 2]
    assert mx.arange(253, 256, dtype=mx.uint8).tolist() == [253, 254, 255]


@pytest.mark.parametrize("misuse", [
    lambda: mx.ones(6).reshape(4, -1), lambda: mx.split(mx.ones(6), 0),
    lambda: mx.split(mx.ones(6), 4), lambda: mx.concatenate([mx.ones((2, 2)), mx.ones((2, 3))]),
    lambda: mx.stack([]), lambda: mx.zeros(-1), lambda: mx.zeros((2**31 - 1,) * 3),
    lambda: mx.arange(0, 5, 0), lambda: mx.squeeze(mx.ones(2), 0),
    lambda: mx.broadcast_to(mx.ones(3), (2,)), lambda: mx.ones(3, mx.uint8).view(mx.int16),
    lambda: mx.zeros((1,) * 33),
])  # fmt: skip
def test_misuse_raises_at_the_call(misuse):
    with pytest.raises((ValueError, OverflowError), match=r"^\["):
        misuse()


@pytest.mark.parametrize("shape", [(70, 132), (65, 2, 67)])
def test_transposed_inputs_over_several_ragged_tiles(shape, device):
    a, b = sample(shape), sample(shape[::-1], seed=1)
    assert_close(a + b.T, values(a) + values(b).T, 0)
    assert_close(2 * b[::-1].T - b.T, 2 * values(b)[::-1].T - values(b).T, 0)
