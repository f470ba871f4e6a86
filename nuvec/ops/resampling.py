"""Resampling: each spatial axis of a channels-last array is multiplied by a banded matrix.

The matrices come as a table, followed by their transposes, so the gradient is the same primitive.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nuvec import ops as m
from nuvec.core.dtype import int32
from nuvec.core.primitive import Primitive
from nuvec.frontend.array import array
from nuvec.lowering.candidates import FLOATS
from nuvec.ops.common import Dims
from nuvec.ops.primitive import Batch, Operation, Type, apply, require


class Bands(NamedTuple):
    """Three matrices in the table. Their rows are laid out as `bands.metal` says."""

    start: int
    lengths: Dims  # their rows, and so the result's depth, height and width
    widths: Dims  # the most weights that a row has

    def starts(self) -> Dims:
        """Where each matrix starts, and where the last ends."""
        sizes = [n * (2 + width) for n, width in zip(self.lengths, self.widths, strict=True)]
        return tuple(self.start + sum(sizes[:axis]) for axis in range(4))


class Resample(NamedTuple):
    forward: Bands
    backward: Bands


def _type(p: Resample, x: array, table: array) -> Type:
    require(x.dtype in FLOATS and x.shape[1:-1] == p.backward.lengths)
    require(table.dtype is int32 and table.ndim == 1)
    for bands in p:
        require(len(bands.lengths) == 3 and min(*bands.lengths, *bands.widths) > 0)
        require(bands.start >= 0 and bands.starts()[-1] <= table.size)
    return (len(x), *p.forward.lengths, x.shape[-1]), x.dtype


def _vjp(op: Operation, g: array) -> list[array | None]:
    return [apply(RESAMPLE, [g, op.inputs[1]], Resample(*op.params[::-1])), None]


def _batch(b: Batch) -> array:
    """The batch becomes more images."""
    x, table = b.inputs
    return m.unflatten(b.apply([m.flatten(x, 0, 1), table]), 0, x.shape[:2])


RESAMPLE: Primitive = Primitive("Resample", params=Resample, outputs=_type, vjp=_vjp, batch=_batch)


class Taps(NamedTuple):
    """Along an axis of that length, the positions and weights of each new sample: [taps, new]."""

    length: int
    places: np.ndarray
    weights: np.ndarray


def _banded(count: int, rows: np.ndarray, columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The table of the matrix that sums these entries."""
    end = np.zeros(count, np.int64)
    np.maximum.at(end, rows, columns + 1)
    first = end.copy()
    np.minimum.at(first, rows, columns)
    step = 2 + (end - first).max()
    origins = np.arange(2, 2 + count * step, step) - first
    sums = np.bincount(origins[rows] + columns, weights, count * step)
    table = sums.astype(np.float32).view(np.int32).reshape(count, step)
    table[:, 0], table[:, 1] = first, end - first
    return table


def tabulated(axes: Sequence[Taps]) -> tuple[np.ndarray, Resample]:
    """For up to three axes."""
    forward, backward, single = [], [], Taps(1, np.zeros((1, 1)), np.ones((1, 1)))
    for length, places, weights in [single] * (3 - len(axes)) + [*axes]:
        used, count = weights != 0, weights.shape[1]
        new, old = np.broadcast_to(np.arange(count), used.shape)[used], places[used].astype(int)
        forward.append(_banded(count, new, old, kept := weights[used]))
        backward.append(_banded(length, old, new, kept))

    def bands(start: int, tables: list[np.ndarray]) -> Bands:
        return Bands(start, tuple(map(len, tables)), tuple(t.shape[1] - 2 for t in tables))

    params = Resample(bands(0, forward), bands(sum(t.size for t in forward), backward))
    return np.concatenate([t.ravel() for t in forward + backward]), params


def resample(x: array, table: np.ndarray, p: Resample) -> array:
    images = x.reshape(len(x), *p.backward.lengths, x.shape[-1])
    found = apply(RESAMPLE, [images, array(table)], p)
    return found.reshape(len(x), *found.shape[6 - x.ndim :])
