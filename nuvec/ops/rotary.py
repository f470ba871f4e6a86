"""Rotary position embeddings."""

import math
from typing import NamedTuple

from nuvec import ops as m
from nuvec.core.dtype import int32
from nuvec.core.primitive import Primitive
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops.common import Place, as_array, float_type
from nuvec.ops.polymorphic import polymorphic
from nuvec.ops.primitive import Operation, Type, apply, if_only_first, require
from nuvec.ops.reduce import widened


class Rotary(NamedTuple):
    """The inputs are x, the offsets and, in place of `base`, perhaps the frequencies."""

    dims: int
    traditional: bool
    base: float
    scale: float


def _rotated_type(p: Rotary, a: array, offsets: array, freqs: array | None = None) -> Type:
    if a.ndim < 3 or p.dims <= 0 or p.dims % 2 or p.dims > a.shape[-1]:
        raise ValueError(
            f"[rope] Needs at least 3 axes and an even dims within the last; got dims={p.dims} and "
            f"shape {a.shape}."
        )
    if offsets.dtype.kind not in "ui" or offsets.shape not in ((), (1,), a.shape[:1]):
        raise ValueError(
            f"[rope] The offset is {offsets.dtype.name} {offsets.shape}; it must be one integer, "
            f"or one per sequence of shape {a.shape}."
        )
    if freqs is not None and freqs.shape != (p.dims // 2,):
        raise ValueError(
            f"[rope] dims={p.dims} needs freqs of shape {(p.dims // 2,)}, not {freqs.shape}."
        )
    require(offsets.dtype is int32 and p.base > 0)
    return a.shape, float_type("rope", a)


def _pairs(p: Rotary, x: array) -> tuple[array, array]:
    if p.traditional:
        return x[..., 0 : p.dims : 2], x[..., 1 : p.dims : 2]
    return x[..., : p.dims // 2], x[..., p.dims // 2 : p.dims]


def _angles(p: Rotary, x: array, offsets: array, freqs: array | None = None) -> array:
    half = p.dims // 2
    if freqs is None:
        rates = m.exp(m.arange(half, dtype=x.dtype) * (-math.log(p.base) / half))
    else:
        rates = 1 / freqs.astype(x.dtype)
    positions = offsets.reshape(-1, *[1] * (x.ndim - 1)) + m.arange(x.shape[-2])[:, None]
    return positions.astype(x.dtype) * p.scale * rates


def _composed(p: Rotary, given: array, offsets: array, freqs: array | None = None) -> array:
    x = widened(given)
    (a, b), angles = _pairs(p, x), _angles(p, x, offsets, freqs)
    pair = [a * m.cos(angles) - b * m.sin(angles), a * m.sin(angles) + b * m.cos(angles)]
    rotated = m.flatten(m.stack(pair, -1 if p.traditional else -2), -2)
    return m.concatenate([rotated, x[..., p.dims :]], -1).astype(given.dtype)


def _vjp(op: Operation, g: array) -> list[array | None]:
    """The rotation backwards. A frequency also turns each pair along its own normal."""
    (_, offsets, *freqs), p = op.inputs, op.params
    found = [apply(ROPE, [g, offsets, *freqs], p._replace(scale=-p.scale)), None]
    if not (freqs and op.active[2]):
        return found + [None] * len(freqs)
    (a, b), (to_a, to_b) = _pairs(p, widened(op.out)), _pairs(p, widened(g))
    angles = _angles(p, a, offsets, *freqs)
    return [*found, (to_a * b - to_b * a) * angles / freqs[0]]


ROPE = Primitive(
    "RoPE",
    params=Rotary,
    outputs=_rotated_type,
    vjp=_vjp,
    batch=lambda b: if_only_first(b) if b.inputs[1].size == 1 else None,
    composed=_composed,
)


@polymorphic
def rope(
    a: array,
    dims: int,
    *,
    traditional: bool,
    base: float | None,
    scale: float,
    offset: int | array,
    freqs: array | None = None,
    stream: Place = None,
) -> array:
    """Rotary embedding of the first `dims` features of `a`, shaped (batch, ..., length, width).

    Pair i rotates by (position + offset) * scale / base^(2i / dims), or over `freqs[i]` instead
    of that power. The pairs are neighbours if `traditional`, and otherwise dims / 2 apart. An
    array `offset` may hold one value per sequence.

    Exactly one of `base` and `freqs` is None.

    >>> x = mx.array([[[1.0, 0.0], [1.0, 0.0]]])
    >>> y = mx.fast.rope(x, 2, traditional=False, base=10000.0, scale=mx.pi / 2, offset=0)
    >>> mx.allclose(y, mx.array([[[1.0, 0.0], [0.0, 1.0]]]), atol=1e-6).item()
    True
    """
    if (base is None) == (freqs is None) or (base is not None and not base > 0):
        raise ValueError("[rope] Give either a positive base or freqs, and None for the other.")
    offsets = calls.literal(offset, int32) if type(offset) is int else as_array(offset, "rope")
    offsets = offsets.astype(int32, stream) if offsets.dtype.kind in "ui" else offsets
    inputs = [as_array(a, "rope"), offsets, *([] if freqs is None else [as_array(freqs, "rope")])]
    params = Rotary(int(dims), bool(traditional), float(base or 1), float(scale))
    return apply(ROPE, inputs, params, stream)
