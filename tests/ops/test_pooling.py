import itertools

import numpy as np
import pytest

import nuvec as mx
from nuvec import nn
from tests.helpers import assert_close, laid_out, launches, need, on_every_device, sample, wide

pytestmark = on_every_device


def reference(mode, x, g_of, window, stride, padding):
    """The result, and the gradient for the cotangent that `g_of` makes for its shape."""
    rank, filling = x.ndim - 2, -np.inf if mode == "Max" else 0
    padded = np.pad(x, [(0, 0), *[(padding, padding)] * rank, (0, 0)], constant_values=filling)
    taps = [
        (
            ...,
            *(
                slice(t, n - window + 1 + t, stride)
                for t, n in zip(tap, padded.shape[1:-1], strict=True)
            ),
            slice(None),
        )
        for tap in itertools.product(range(window), repeat=rank)
    ]
    stack = np.stack([padded[tap] for tap in taps])
    out = stack.max(0) if mode == "Max" else stack.mean(0)
    shares = (stack == out) * 1.0 if mode == "Max" else np.ones_like(stack)
    gradient, g = np.zeros_like(padded), g_of(out.shape)
    for tap, share in zip(taps, shares / shares.sum(0), strict=True):
        gradient[tap] += share * wide(g)
    return out, g, gradient[:, *(slice(padding, padding + n) for n in x.shape[1:-1])]


@pytest.mark.parametrize("mode", ["Max", "Avg"])
@pytest.mark.parametrize(
    "dtype, shape, layout, geometry",
    [
        (mx.float32, (2, 9, 8, 8), "contiguous", (3, 2, 1)),
        (mx.float32, (2, 11, 3), "transposed", (2, 3, 0)),
        (mx.bfloat16, (1, 6, 7, 16), "contiguous", (2, 2, 0)),
        (mx.float16, (2, 4, 5, 4, 5), "offset", (3, 1, 1)),
        (mx.float64, (1, 5, 6, 2), "contiguous", (3, 2, 1)),
        (mx.float32, (1, 2048, 2), "contiguous", (1024, 1024, 0)),
        (mx.float32, (1, 2050, 2), "contiguous", (1025, 1025, 0)),
    ],
    ids=str,
)
def test_values_and_gradients_with_ties(mode, dtype, shape, layout, geometry):
    need(dtype)
    x = mx.round(laid_out(shape, layout, dtype) * 4)
    expected, g, gradient = reference(mode, wide(x), lambda s: sample(s, dtype, 1), *geometry)
    layer = getattr(nn, f"{mode}Pool{len(shape) - 2}d")(*geometry)
    assert_close(layer(x), expected, 8, dtype)
    assert_close(mx.vjp(layer, [x], [g])[1][0], gradient, 8, dtype)


def test_a_nan_reaches_the_maxima_of_its_windows():
    x = mx.array([1, np.nan, 3, -np.inf, -np.inf, 2])[None, :, None]
    assert_close(nn.MaxPool1d(2, 1)(x).flatten(), [np.nan, np.nan, 3, -np.inf, 2])


def test_integers_keep_their_maxima_and_get_float_means():
    x = mx.array([-7, -2, -9, -4], mx.int8)[None, :, None]
    assert_close(nn.MaxPool1d(2, 2, 1)(x).flatten(), [-7, -2, -4], dtype=mx.int8)
    assert_close(nn.AvgPool1d(2)(x).flatten(), [-4.5, -6.5], dtype=mx.float32)


@pytest.mark.parametrize("layer", [nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(3, 2, 1)], ids=repr)
def test_each_direction_is_one_kernel(layer):
    x, g = sample((2, 8, 8, 8)), sample((2, 4, 4, 8))
    assert (launches(layer(x)), launches(mx.vjp(layer, [x], [g]))) == (1, 2)


def test_an_empty_batch_and_a_window_that_does_not_fit():
    assert nn.MaxPool2d(2)(mx.zeros((0, 4, 4, 3))).tolist() == []
    with pytest.raises(ValueError, match=r"MaxPool2d.*\(5, 5\).*\(1, 4, 4, 3\)"):
        nn.MaxPool2d(5)(mx.zeros((1, 4, 4, 3)))
