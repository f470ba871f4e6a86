"""Convolutions with zeros between the input's pixels, as ordinary ones that multiply none of them.

Such are transposed convolutions, and the gradients of strided ones by their input.
"""

import itertools
import math
from typing import NamedTuple

from nuvec.lowering.candidates import FLOATS, Candidate
from nuvec.lowering.convolution import Convolution, backward, unformed
from nuvec.lowering.operands import Dims, Operand
from nuvec.lowering.planner import Planner

# Each phase is some launches. More than this only patch embeddings and filter banks have.
MOST_PHASES = 1024


class _Phase(NamedTuple):
    """Along one axis, the outputs that meet pixels under the same taps, and their convolution."""

    outputs: range
    taps: range
    stride: int
    padding: int
    dilation: int


def _phases(c: Convolution, axis: int) -> list[_Phase]:
    """Those that have taps."""
    stride, padding, dilation, spacing = (part[axis] for part in c.geometry[:4])
    length, taps, found = c.result[axis + 1], c.weights[axis + 1], []
    period, tap_period = (spacing // math.gcd(spacing, step) for step in (stride, dilation))
    first_taps = {tap * dilation % spacing: tap for tap in range(min(tap_period, taps))}
    for first in range(min(period, length)):
        tap = first_taps.get((padding - first * stride) % spacing)
        if tap is not None:
            before = (padding - first * stride - tap * dilation) // spacing
            steps = stride * period // spacing, before, dilation * tap_period // spacing
            found.append(_Phase(range(first, length, period), range(tap, taps, tap_period), *steps))
    return found


def _has_phases(c: Convolution) -> bool:
    counts = map(min, c.geometry.spacing, c.weights[1:-1])
    return c.is_spaced and math.prod(counts) <= MOST_PHASES


def _taken(x: Operand, ranges: list[range]) -> Operand:
    """Those positions of the axes between the first and the last."""
    pairs = list(zip(ranges, x.strides[1:-1], strict=True))
    shape = (x.shape[0], *map(len, ranges), x.shape[-1])
    strides = (x.strides[0], *(r.step * stride for r, stride in pairs), x.strides[-1])
    return x.part(shape, sum(r.start * stride for r, stride in pairs), strides)


def _by_phases(planner: Planner, c: Convolution) -> None:
    rank = len(c.result) - 2
    axes = [_phases(c, axis) for axis in range(rank)]
    lengths: Dims = tuple(max((len(p.outputs) for p in axis), default=0) for axis in axes)
    if tuple(sum(len(p.outputs) for p in axis) for axis in axes) != c.result[1:-1]:
        planner.clear(c.out)
    room = planner.scratch(c.out.dtype, (c.result[0], *lengths, c.outputs))
    for phase in itertools.product(*axes):
        outputs, taps, stride, padding, dilation = zip(*phase, strict=True)
        target = _taken(c.out, list(outputs))
        geometry = c.geometry._replace(
            stride=stride, padding=padding, dilation=dilation, spacing=(1,) * rank,
            lengths=target.shape[1:-1],
        )  # fmt: skip
        result = room.part(target.shape)
        planner.run("Convolution", [c.x, _taken(c.other, list(taps))], [result], geometry)
        planner.copy(result, target)


def _exchanged(planner: Planner, c: Convolution) -> None:
    """The input and the cotangent change roles, as do spacing and stride. That flips the taps."""
    g, (*_, channels), taps = c.geometry, c.weights, c.weights[1:-1]
    sides = zip(g.dilation, taps, g.padding, strict=True)
    padding = tuple(gap * (count - 1) - before for gap, count, before in sides)
    found = planner.scratch(c.out.dtype, (c.x.shape[-1], *taps, c.per_group))
    geometry = g._replace(stride=g.spacing, spacing=g.stride, padding=padding)
    planner.run("ConvolutionWeights", [c.other, c.x], [found], geometry)
    shape, line = (c.groups, c.per_group, c.taps, channels), c.taps * c.per_group
    flipped = found.part(shape, line - c.per_group, (channels * line, 1, -c.per_group, line))
    planner.copy(flipped, c.out.part(shape))


def _only_spaced(c: Convolution) -> bool:
    return c.is_spaced and max(c.geometry.stride) == 1


BY_PHASES = Candidate("by phases", _by_phases, _has_phases, unformed, FLOATS)
EXCHANGED = Candidate("roles exchanged", _exchanged, _only_spaced, backward)
