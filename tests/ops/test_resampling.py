import numpy as np
import pytest

import nuvec as mx
from nuvec import nn
from nuvec.ops import resampling
from tests.helpers import (
    assert_close,
    laid_out,
    launches,
    need,
    on_every_device,
    resident,
    sample,
    wide,
)

pytestmark = on_every_device


def matrix(old, factor, mode, align_corners=False):
    """[new, old], with the image's edges continued."""
    new = int(old * factor)
    i, found = np.arange(new), np.zeros((new, old))
    if mode == "nearest":
        return np.eye(old)[(2 * i + 1) * old // (2 * new) if new > old else i * old // new]
    middle = (old - 1) / 2 + (i - (new - 1) / 2) / factor
    centres = np.linspace(0, old - 1, new) if align_corners else middle
    for place in range(-2, old + 2):
        d = abs(centres - place)
        keys = [1.25 * d**3 - 2.25 * d**2 + 1, -0.75 * (d - 1) * (d - 2) ** 2]
        weights = np.select([d < 1, d < 2], [1 - d, 0] if mode == "linear" else keys)
        found[:, np.clip(place, 0, old - 1)] += weights
    return found


def multiplied(matrices, x):
    for axis, each in enumerate(matrices, 1):
        x = np.moveaxis(np.tensordot(each, x, (1, axis)), 0, axis)
    return x


@pytest.mark.parametrize(
    "dtype, shape, layout, factors, options",
    [
        (mx.float32, (2, 5, 6, 8), "contiguous", (2, 1.5), ("linear",)),
        (mx.float32, (2, 7, 3), "transposed", (2.5,), ("cubic", True)),
        (mx.float32, (1, 9, 5, 1), "offset", (0.4, 1.4), ("nearest",)),
        (mx.float32, (1, 1, 3, 2), "contiguous", (9, 0.7), ("linear", True)),
        (mx.float32, (1, 3, 150, 36), "contiguous", (1, 2), ("linear",)),
        (mx.bfloat16, (1, 4, 5, 16), "contiguous", (2, 2), ("cubic",)),
        (mx.float16, (2, 3, 4, 5, 5), "offset", (2, 0.5, 1.3), ("linear",)),
        (mx.float64, (1, 5, 6, 2), "contiguous", (2, 0.5), ("cubic",)),
        (mx.float32, (1, 2, 3, 2, 2, 2), "contiguous", (2, 1, 1.5, 2), ("linear",)),
    ],
    ids=str,
)
def test_values_and_gradients(dtype, shape, layout, factors, options):
    need(dtype)
    matrices = [matrix(*axis, *options) for axis in zip(shape[1:-1], factors, strict=True)]
    x = laid_out(shape, layout, dtype)
    expected = multiplied(matrices, wide(x))
    g = sample(expected.shape, dtype, 1)
    (out,), (back,) = mx.vjp(nn.Upsample(factors, *options), [x], [g])
    assert_close(out, expected, 8, dtype)
    assert_close(back, multiplied([each.T for each in matrices], wide(g)), 16, dtype)


@pytest.mark.parametrize("options", [(1.5,), (2, "linear"), (0.5, "cubic", False, True)], ids=str)
def test_it_is_one_kernel_each_way(options):
    layer, x = nn.Upsample(*options), resident((2, 4, 6, 4, 8))
    (out,), (back,) = mx.vjp(layer, [x], [resident(layer(x).shape, seed=1)])
    assert (launches(out), launches(back)) == (1, 1)


def test_repeating_by_whole_factors_is_one_kernel_each_way():
    x, g = resident((2, 9, 7, 8)), resident((2, 18, 21, 8), seed=1)
    (out,), (back,) = mx.vjp(nn.Upsample((2, 3)), [x], [g])
    assert (launches(out), launches(back)) == (1, 1)
    assert_close(out, wide(x).repeat(2, 1).repeat(3, 2), 0)
    assert_close(back, wide(g).reshape(2, 9, 2, 7, 3, 8).sum((2, 4)), 8)


def test_an_infinity_stays_among_the_samples_that_it_is_part_of():
    x = mx.array([1, np.inf, 3, 5])[None, :, None]
    found = nn.Upsample(1.75, "linear", align_corners=True)(x)
    assert_close(found.flatten(), [1, np.inf, np.inf, np.inf, 3, 4, 5])


def test_no_table_reads_outside_the_image():
    table, p = resampling.tabulated([resampling.Taps(3, np.arange(3)[None], np.ones((1, 3)))])
    table[6:15].reshape(3, 3)[:, :2] = [[-9, 9], [2**31 - 1, 1], [2, -4]]
    x = mx.array([5.0, 6.0, 7.0])[None, :, None]
    assert_close(resampling.resample(x, table, p).flatten(), [5, 0, 0])


@pytest.mark.parametrize("factor", [0, -2, (2, np.nan)], ids=str)
def test_a_factor_must_be_positive(factor):
    with pytest.raises(ValueError, match="must be positive"):
        nn.Upsample(factor)
