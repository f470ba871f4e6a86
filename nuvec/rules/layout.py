"""The transposes of the primitives that only move elements."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from nuvec import ops as m
from nuvec.core.dtype import float32, int64
from nuvec.frontend.array import array
from nuvec.ops.common import Dims
from nuvec.ops.indexing import inverse, scatter
from nuvec.ops.reduce import is_16_bit_float


def window(shape: Dims, starts: Dims, steps: Dims) -> tuple[slice, ...]:
    ends = [start + n * step for n, start, step in zip(shape, starts, steps, strict=True)]
    return tuple(map(slice, starts, [None if end < 0 else end for end in ends], steps))


def _slice(g: array, out: array, inputs: Sequence[array], starts: Dims, steps: Dims) -> list[array]:
    return [m.zeros_like(inputs[0]).at[window(g.shape, starts, steps)].set(g)]


class Slice(NamedTuple):
    g: array
    starts: Dims
    steps: Dims


def from_slices(whole: array, slices: list[Slice]) -> array:
    """The sum of the cotangents of slices. Those of a split need no zeros around them."""
    ordered = sorted(slices, key=lambda part: part.starts)
    axis = next((i for i, n in enumerate(ordered[0].g.shape) if n != whole.shape[i]), 0)
    before, after, end = whole.shape[:axis], whole.shape[axis + 1 :], 0
    for g, starts, steps in ordered:
        in_line = starts == (*[0] * axis, end, *[0] * len(after)) and set(steps) == {1}
        if not (in_line and g.shape == (*before, g.shape[axis], *after)):
            break
        end += g.shape[axis]
    else:
        if end == whole.shape[axis]:
            return m.concatenate([part.g for part in ordered], axis)
    if len(slices) == 1:
        return _slice(slices[0].g, whole, [whole], *slices[0][1:])[0]
    # Each is added in place. Three or more 16-bit terms would round on the way.
    dtype = float32 if len(slices) > 2 and is_16_bit_float(whole) else whole.dtype
    total = m.zeros(whole.shape, dtype)
    for g, starts, steps in slices:
        total = total.at[window(g.shape, starts, steps)].add(g)
    return total


def _slice_update(
    g: array, out: array, inputs: Sequence[array], starts: Dims, steps: Dims
) -> list[array]:
    index = window(inputs[1].shape, starts, steps)
    return [g.at[index].set(0), g[index]]


def _concatenate(g: array, out: array, inputs: Sequence[array], axis: int) -> list[array]:
    return m.split(g, list(itertools.accumulate(a.shape[axis] for a in inputs[:-1])), axis)


def _as_strided(
    g: array, out: array, inputs: Sequence[array], strides: Dims, offset: int
) -> list[array]:
    places = array(offset, int64)
    for n, stride in zip(g.shape, strides, strict=True):
        places = places[..., None] + m.arange(n, dtype=int64) * stride
    return [scatter(m.zeros(inputs[0].size, g.dtype), places, g, "add").reshape(inputs[0].shape)]


def _part(g: array, out: array, inputs: Sequence[array], strides: Dims, offset: int) -> list[array]:
    flat = m.flatten(g[..., None], inputs[0].ndim - 1)
    return [m.zeros_like(inputs[0]).at[..., offset : offset + flat.shape[-1]].set(flat)]


VJP: dict[str, Any] = {
    **dict.fromkeys(("Argument", "Broadcast", "Contiguous"), lambda g, out, inputs: [g]),
    "Depends": lambda g, out, inputs: [g, *[None] * (len(inputs) - 1)],
    "Reshape": lambda g, out, inputs: [g.reshape(inputs[0].shape)],
    "Transpose": lambda g, out, inputs, *axes: [g.transpose(inverse(axes))],
    "AsStrided": _as_strided,
    "Part": _part,
    "Slice": _slice,
    "SliceUpdate": _slice_update,
    "Concatenate": _concatenate,
}
