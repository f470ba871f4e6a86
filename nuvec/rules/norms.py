"""The derivatives of the norms, as a few passes that each read the inputs and store little."""

import functools
from collections.abc import Sequence

from nuvec import ops as m
from nuvec.frontend.array import array
from nuvec.ops.reduce import widened


def _norm(
    centred: bool,
    g: array,
    out: array,
    inputs: Sequence[array],
    eps: float,
    has_weight: bool,
    has_bias: bool,
) -> list[array]:
    # `depends` makes a pass's values its own. Shared between passes, they would be stored.
    def read(a: array, after: array) -> array:
        return widened(m.depends(a, after))

    def deviation(after: array) -> array:
        return read(inputs[0], after) - mean if centred else read(inputs[0], after)

    def slope(after: array) -> array:
        return read(g, after) * weight if has_weight else read(g, after)

    weight = widened(inputs[1]) if has_weight else g
    mean = m.mean(widened(inputs[0]), -1, True) if centred else out
    scale = m.rsqrt(m.mean(m.square(deviation(mean)), -1, True) + eps)
    along = m.mean(slope(scale) * deviation(scale), -1, True) * m.square(scale)
    last = m.mean(slope(along), -1, True) if centred else along
    moved = slope(last) - deviation(last) * along
    found = [((moved - last if centred else moved) * scale).astype(g.dtype)]
    if has_weight:
        found.append(read(g, found[0]) * deviation(found[0]) * scale)
    return found + [g] * has_bias


VJP = {"RMSNorm": functools.partial(_norm, False), "LayerNorm": functools.partial(_norm, True)}
