"""Resizing the axes between the batch and the channels."""

import math
from collections.abc import Sequence

import numpy as np

from nuvec import ops as m
from nuvec.core.dtype import at_least_float, float32, int32, promote
from nuvec.frontend.array import array
from nuvec.nn.module import Module


def _cubic(distance: np.ndarray, a: float) -> np.ndarray:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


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
        self.mode, self.align_corners, self.antialias = mode, align_corners, antialias

    def _extra_repr(self) -> str:
        corners = f"align_corners={self.align_corners}" + ", antialias=True" * self.antialias
        return f"scale_factor={self.scale_factor}, mode={self.mode!r}, {corners}"

    def _taps(self, old: int, factor: float) -> tuple[np.ndarray, np.ndarray]:
        """The positions that each new sample is made of, and their weights: [taps, new]."""
        new = int(old * factor)
        i = np.arange(new)
        if self.mode == "nearest":
            step = old / max(new, 1)
            places = np.rint((i + 0.5) * step - 0.5) if new > old else np.floor(i * step)
            return places[None], np.ones((1, new))
        if self.align_corners:
            centres = i * ((old - 1) / max(new - 1, 1))
        else:
            centres = (old - 1) / 2 + (i - (new - 1) / 2) / factor
        widening = max(1 / factor, 1) if self.antialias else 1
        reach = math.ceil(widening * (1 if self.mode == "linear" else 2))
        places = np.floor(centres) + np.arange(1 - reach, reach + 1)[:, None]
        distance = abs(places - centres) / widening
        if self.mode == "linear":
            weights = np.maximum(1 - distance, 0)
        else:
            weights = _cubic(distance, -0.5 if self.antialias else -0.75)
        if self.antialias:
            weights = weights * ((places >= 0) & (places < old))
        return places.clip(0, old - 1), weights / weights.sum(0)

    def __call__(self, x: array) -> array:
        factors = self.scale_factor
        factors = factors if isinstance(factors, tuple) else (factors,) * (x.ndim - 2)
        if x.ndim < 3 or len(factors) != x.ndim - 2:
            raise ValueError(f"[Upsample] The factors {self.scale_factor} do not fit {x.shape}.")
        if self.mode == "nearest" and all(factor >= 1 and factor % 1 == 0 for factor in factors):
            return _repeated(x, [int(factor) for factor in factors])
        dtype = x.dtype if self.mode == "nearest" else at_least_float(x.dtype)
        for axis, factor in enumerate(factors, 1):
            places, weights = self._taps(x.shape[axis], factor)
            taken = m.take(x, array(places, int32), axis)
            if self.mode == "nearest":
                x = m.squeeze(taken, axis)
            else:
                shares = weights.reshape(weights.shape + (1,) * (x.ndim - axis - 1))
                x = m.sum(taken * array(shares, promote(x.dtype, float32)), axis)
        return x.astype(dtype)
