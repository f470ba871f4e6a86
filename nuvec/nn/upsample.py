"""Resizing the axes between the batch and the channels."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nuvec import ops as m
from nuvec.core.dtype import at_least_float, float32, int32, promote
from nuvec.frontend.array import array
from nuvec.lowering.candidates import FLOATS
from nuvec.nn.module import Module
from nuvec.ops.common import Dims
from nuvec.ops.resampling import Resample, Taps, resample, tabulated


def _cubic(distance: np.ndarray, a: float) -> np.ndarray:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _taps(old: int, factor: float, mode: str, align_corners: bool, antialias: bool) -> Taps:
    new = int(old * factor)
    i = np.arange(new)
    if mode == "nearest":
        step = old / max(new, 1)
        places = np.rint((i + 0.5) * step - 0.5) if new > old else np.floor(i * step)
        return Taps(old, places[None], np.ones((1, new)))
    if align_corners:
        centres = i * ((old - 1) / max(new - 1, 1))
    else:
        centres = (old - 1) / 2 + (i - (new - 1) / 2) / factor
    widening = max(1 / factor, 1) if antialias else 1
    reach = math.ceil(widening * (1 if mode == "linear" else 2))
    places = np.floor(centres) + np.arange(1 - reach, reach + 1)[:, None]
    distance = abs(places - centres) / widening
    if mode == "linear":
        weights = np.maximum(1 - distance, 0)
    else:
        weights = _cubic(distance, -0.5 if antialias else -0.75)
    if antialias:
        weights = weights * ((places >= 0) & (places < old))
    return Taps(old, places.clip(0, old - 1), weights / weights.sum(0))


def _table(lengths: Dims, factors: tuple[float, ...], *options: Any) -> tuple[np.ndarray, Resample]:
    return tabulated([_taps(n, f, *options) for n, f in zip(lengths, factors, strict=True)])


# By the most positions that its axes have in all, what makes a table. The long ones are large.
_TABLES = {1 << 14: functools.lru_cache(32)(_table), 1 << 20: functools.lru_cache(1)(_table)}


def _by_axes(x: array, axes: list[Taps], nearest: bool) -> array:
    """For any dtype and any number of axes."""
    dtype = x.dtype if nearest else at_least_float(x.dtype)
    for axis, (_, places, weights) in enumerate(axes, 1):
        taken = m.take(x, array(places, int32), axis)
        if nearest:
            x = m.squeeze(taken, axis)
        else:
            shares = weights.reshape(weights.shape + (1,) * (x.ndim - axis - 1))
            x = m.sum(taken * array(shares, promote(x.dtype, float32)), axis)
    return x.astype(dtype)


def _repeated(x: array, counts: list[int]) -> array:
    """As one copy, whose gradient is one sum."""
    pairs = list(zip(x.shape[1:-1], counts, strict=True))
    single = x.reshape(len(x), *(n for length, _ in pairs for n in (length, 1)), x.shape[-1])
    spread = m.broadcast_to(single, (len(x), *(n for pair in pairs for n in pair), x.shape[-1]))
    return spread.reshape(len(x), *(length * count for length, count in pairs), x.shape[-1])


class Upsample(Module):
    """Resizes by "nearest", "linear" or "cubic" interpolation, with one factor or one per axis.

    `align_corners` keeps the first and last samples in place. `antialias` widens the filter along
    an axis that shrinks.

    The input is (batch, ..., channels), and each axis in between becomes its length times the
    factor, rounded down. There are no parameters.

    >>> nn.Upsample(2)(mx.array([1.0, 2.0]).reshape(1, 2, 1)).flatten()
    array([1, 1, 2, 2], dtype=float32)
    >>> nn.Upsample((2, 3), "linear")(mx.ones((8, 4, 4, 16))).shape
    (8, 8, 12, 16)
    """

    def __init__(
        self,
        scale_factor: float | Sequence[float],
        mode: str = "nearest",
        align_corners: bool = False,
        antialias: bool = False,
    ) -> None:
        super().__init__()
        if mode not in ("nearest", "linear", "cubic"):
            raise ValueError(
                f'[Upsample] The mode is "nearest", "linear" or "cubic", not {mode!r}.'
            )
        if antialias and (mode == "nearest" or align_corners):
            raise ValueError("[Upsample] Antialiasing needs interpolation without aligned corners.")
        self.scale_factor = (
            tuple(map(float, scale_factor))
            if isinstance(scale_factor, Sequence)
            else float(scale_factor)
        )
        if not all(0 < factor < math.inf for factor in np.ravel(self.scale_factor)):
            raise ValueError(f"[Upsample] The factors must be positive, not {scale_factor}.")
        self.mode, self.align_corners, self.antialias = mode, align_corners, antialias

    def _extra_repr(self) -> str:
        corners = f"align_corners={self.align_corners}" + ", antialias=True" * self.antialias
        return f"scale_factor={self.scale_factor}, mode={self.mode!r}, {corners}"

    def __call__(self, x: array) -> array:
        factors = self.scale_factor
        factors = factors if isinstance(factors, tuple) else (factors,) * (x.ndim - 2)
        if x.ndim < 3 or len(factors) != x.ndim - 2:
            raise ValueError(f"[Upsample] The factors {self.scale_factor} do not fit {x.shape}.")
        if self.mode == "nearest" and all(factor >= 1 and factor % 1 == 0 for factor in factors):
            return _repeated(x, [int(factor) for factor in factors])
        options, lengths = (self.mode, self.align_corners, self.antialias), x.shape[1:-1]
        pairs = list(zip(lengths, factors, strict=True))
        sizes = [*lengths, *(int(length * factor) for length, factor in pairs)]
        if x.dtype not in FLOATS or x.ndim > 5 or min(sizes) < 1:
            axes = [_taps(length, factor, *options) for length, factor in pairs]
            return _by_axes(x, axes, self.mode == "nearest")
        table = next((kept for most, kept in _TABLES.items() if sum(sizes) <= most), _table)
        return resample(x, *table(lengths, factors, *options))
