"""Quantization: matrices whose rows are packed into 32-bit words, with a scale per group.

The mode "affine" stores integers q of 1 to 8 bits for scale * q + bias. "mxfp4", "mxfp8" and
"nvfp4" store small floats, and a scale of one byte: a power of two or, for "nvfp4", an 8-bit float.
"""

from collections.abc import Sequence
from typing import NamedTuple

from nuvec.core.dtype import (
    Dtype,
    bfloat16,
    float16,
    float32,
    float64,
    int32,
    promote,
    uint8,
    uint32,
)
from nuvec.core.primitive import Primitive
from nuvec.frontend.array import array
from nuvec.ops import math as m
from nuvec.ops import reduce
from nuvec.ops.common import Dims, Place, as_array, on
from nuvec.ops.creation import arange, ones_like, zeros_like
from nuvec.ops.fp8 import from_fp8, to_fp8
from nuvec.ops.polymorphic import polymorphic, remembered
from nuvec.ops.primitive import Type, apply, over_leading_axes, require, zero_derivative
from nuvec.ops.shape import flatten, stop_gradient, view

# By mode: the bits and the group sizes that it takes, with the default first.
_MODES = {
    "affine": ((4, 1, 2, 3, 5, 6, 7, 8), (64, 32, 128)),
    "mxfp4": ((4,), (32,)),
    "mxfp8": ((8,), (32,)),
    "nvfp4": ((4,), (16,)),
}
# The largest value that "nvfp4" can hold, to which a global scale is mapped.
_NVFP4_RANGE = 448 * 6


class Format(NamedTuple):
    mode: str
    bits: int
    group: int


class Unpack(NamedTuple):
    format: Format
    dtype: Dtype


def format_of(group_size: int | None, bits: int | None, mode: str, name: str) -> Format:
    if mode not in _MODES:
        raise ValueError(f"[{name}] The mode {mode!r} is not one of: {', '.join(_MODES)}.")
    widths, groups = _MODES[mode]
    found = Format(
        mode, widths[0] if bits is None else bits, groups[0] if group_size is None else group_size
    )
    if found.bits not in widths or found.group not in groups:
        raise ValueError(
            f"[{name}] The mode {mode!r} takes {sorted(widths)} bits in groups of "
            f"{sorted(groups)}, "
            f"not {found.bits} bits in groups of {found.group}."
        )
    return found


def global_factor(global_scale: array | None, format: Format, name: str) -> array | None:
    """What all scales are multiplied by."""
    if global_scale is None:
        return None
    scale = as_array(global_scale, name)
    if format.mode != "nvfp4" or scale.dtype is not float32:
        raise ValueError(f'[{name}] A global scale is float32, and only for the mode "nvfp4".')
    return scale / _NVFP4_RANGE


def grouped(w: array, group: int) -> array:
    return w.reshape(*w.shape[:-1], w.shape[-1] // group, group)


def _packed(codes: array, bits: int) -> array:
    """Groups of codes as words. A shift that is negative, or past the word, gives nothing."""
    per_unit = 32 // bits if 32 % bits == 0 else 32
    units = grouped(flatten(codes, -2), per_unit).astype(uint32)[..., None, :]
    place = (arange(per_unit) * bits - 32 * arange(per_unit * bits // 32)[:, None]).astype(uint32)
    return flatten(reduce.sum(units << place | units >> -place, -1), -2)


def _affine(groups: array, bits: int) -> tuple[array, array, array]:
    """The codes, scales and biases. The end of larger size is kept exactly, and so is zero."""
    (low, high), steps = reduce.minmax(groups, -1, True), 2**bits - 1
    scales, biases = m.maximum((high - low) / steps, 1e-7), low
    if bits > 1:
        from_low = m.abs(low) > m.abs(high)
        scales, edge = m.where(from_low, scales, -scales), m.where(from_low, low, high)
        zero = m.round(edge / scales)
        scales, biases = m.where(zero == 0, scales, edge / zero), m.where(zero == 0, 0, edge)
    return m.clip(m.round((groups - biases) / scales), 0, steps), scales, biases


def _small_floats(groups: array, format: Format, factor: array | None) -> tuple[array, array]:
    """The codes, and the scales as bytes."""
    wanted = reduce.max(m.abs(groups), -1, True) / (6 if format.bits == 4 else 448)
    if format.mode == "nvfp4":
        scales = to_fp8(wanted if factor is None else wanted / factor)
        unit = from_fp8(scales, float32) * (1 if factor is None else factor)
    else:
        exponents = m.clip((view(wanted, int32) + 0x7FFFFF) >> 23, 1, 254)
        exponents = m.where(wanted == 0, 127, exponents)
        scales, unit = exponents.astype(uint8), view(exponents << 23, float32)
    values = m.where(unit == 0, 0, groups / unit)
    if format.bits == 8:
        return to_fp8(values), scales
    # The midpoints between the magnitudes of a 4-bit float. A tie goes towards zero.
    size = sum((m.abs(values) > x).astype(uint32) for x in (0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5))
    return m.where(values < -0.25, size + 8, size), scales


def _packed_types(p: Format, w: array) -> list[Type]:
    format_of(p.group, p.bits, p.mode, "quantize")
    require(p.mode == "affine" and w.dtype.kind == "f" and w.ndim and w.shape[-1] % p.group == 0)
    *outer, width = w.shape
    return [((*outer, width * p.bits // 32), uint32), *[((*outer, width // p.group), w.dtype)] * 2]


def _composed_affine(p: Format, w: array) -> list[array]:
    codes, *rest = _affine(grouped(w.astype(float32), p.group), p.bits)
    return [_packed(codes, p.bits), *(x.astype(w.dtype)[..., 0] for x in rest)]


QUANTIZE = Primitive(
    "Quantize",
    params=Format,
    outputs=_packed_types,
    differentiable=zero_derivative,
    batch=over_leading_axes,
    composed=_composed_affine,
)


@remembered
def quantize(
    w: array,
    /,
    group_size: int | None = None,
    bits: int | None = None,
    mode: str = "affine",
    *,
    global_scale: array | None = None,
    stream: Place = None,
) -> list[array]:
    """The packed uint32 words and the scales; for "affine", also the biases.

    `w` has at least two axes, and each group of `group_size` elements along the last shares a
    scale. For a `w` of (..., n) the words are (..., n * bits / 32), and the scales and biases (...,
    n / group_size). `global_scale`, for "nvfp4", is the largest magnitude that the scales are to
    reach.

    | mode | an element stands for | bits | group size |
    | --- | --- | --- | --- |
    | "affine" | scale * integer + bias | 1 to 8; by default 4 | 32, 64 (the default) or 128 |
    | "mxfp4", "mxfp8" | a small float times a power of two | 4, 8 | 32 |
    | "nvfp4" | a small float times an 8-bit float | 4 | 16 |

    >>> [part.shape for part in mx.quantize(mx.ones((10, 128)), group_size=64, bits=4)]
    [(10, 16), (10, 2), (10, 2)]
    """
    w, format = as_array(w, "quantize"), format_of(group_size, bits, mode, "quantize")
    if w.ndim < 2 or w.shape[-1] % format.group or w.dtype.kind != "f":
        raise ValueError(
            f"[quantize] Needs matrices of floats whose rows divide into groups of {format.group}, "
            f"not {w.dtype.name} {w.shape}."
        )
    with on(stream):
        w, factor = stop_gradient(w), global_factor(global_scale, format, "quantize")
        if mode == "affine":
            return apply(QUANTIZE, [w], format)
        codes, scales = _small_floats(grouped(w.astype(float32), format.group), format, factor)
        return [_packed(codes, format.bits), scales[..., 0]]


def checked(
    w: array, scales: array, biases: array | None, format: Format, name: str
) -> list[array]:
    """The arrays of a packed matrix."""
    parts = [as_array(x, name) for x in (w, scales, biases) if x is not None]
    (w, scales, *_), affine = parts, format.mode == "affine"
    if (
        len(parts) != 2 + affine
        or w.dtype is not uint32
        or w.ndim < 2
        or any(
            x.shape != scales.shape or (x.dtype.kind != "f" if affine else x.dtype is not uint8)
            for x in parts[1:]
        )
        or scales.shape[:-1] != w.shape[:-1]
        or scales.shape[-1] * format.group * format.bits != w.shape[-1] * 32
    ):
        found = ", ".join(f"{x.dtype.name} {x.shape}" for x in parts)
        needs = "float scales and biases" if affine else "uint8 scales and no biases"
        raise ValueError(
            f"[{name}] {format.mode} with {format.bits} bits in groups of {format.group} needs "
            "uint32 "
            f"matrices and {needs}, one per group; got {found}."
        )
    return parts


def in_dtype(parts: Sequence[array], dtype: Dtype) -> list[array]:
    return [x.astype(dtype) if x.dtype.kind == "f" else x for x in parts]


def codes_of(parts: Sequence[array], format: Format) -> array:
    """The integers of an affine matrix, in groups."""
    unit = [parts[0], ones_like(parts[1], float32), zeros_like(parts[1], float32)]
    return grouped(unpacked(unit, format, float32), format.group)


def unpacked(parts: Sequence[array], format: Format, dtype: Dtype) -> array:
    if dtype is float64 and format.mode == "affine":
        scales, biases = in_dtype(parts[1:], dtype)
        return flatten(codes_of(parts, format) * scales[..., None] + biases[..., None], -2)
    kernel = float32 if dtype is float64 else dtype
    return apply(DEQUANTIZE, in_dtype(parts, kernel), Unpack(format, kernel)).astype(dtype)


def dense_shape(parts: Sequence[array], format: Format, dtype: Dtype) -> Dims:
    """That of the values of packed matrices, which are to be computed in `dtype`."""
    format_of(format.group, format.bits, format.mode, "dequantize")
    require(len(parts) <= 3 and all(x.dtype is dtype for x in parts if x.dtype.kind == "f"))
    checked(parts[0], parts[1], parts[2] if len(parts) > 2 else None, format, "dequantize")
    return (*parts[0].shape[:-1], parts[1].shape[-1] * format.group)


def _unpacked_type(p: Unpack, *parts: array) -> Type:
    require(p.dtype in (float32, float16, bfloat16))
    return dense_shape(parts, p.format, p.dtype), p.dtype


def parts_vjp(parts: Sequence[array], format: Format, g: array) -> list[array | None]:
    """A derivative does not reach the packed words."""
    if format.mode != "affine":
        return [None, None]
    groups = grouped(g, format.group)
    return [None, reduce.sum(groups * codes_of(parts, format), -1), reduce.sum(groups, -1)]


DEQUANTIZE = Primitive(
    "Dequantize",
    params=Unpack,
    outputs=_unpacked_type,
    vjp=lambda op, g: parts_vjp(op.inputs, op.params.format, g),
    batch=over_leading_axes,
)


@polymorphic
def dequantize(
    w: array,
    /,
    scales: array,
    biases: array | None = None,
    group_size: int | None = None,
    bits: int | None = None,
    mode: str = "affine",
    global_scale: array | None = None,
    dtype: Dtype | None = None,
    *,
    stream: Place = None,
) -> array:
    """The values that `quantize` packed: by default in the scales' dtype, or else in bfloat16.

    `group_size`, `bits`, `mode` and `global_scale` must be those that `quantize` was given.

    >>> w = mx.linspace(0, 1, 64)[None]
    >>> back = mx.dequantize(*mx.quantize(w, bits=8), bits=8)
    >>> mx.allclose(back, w, atol=1 / 255).item()
    True
    """
    format = format_of(group_size, bits, mode, "dequantize")
    parts = checked(w, scales, biases, format, "dequantize")
    own = promote(parts[1].dtype, parts[2].dtype) if mode == "affine" else dtype or bfloat16
    if (dtype or own).kind != "f":
        raise ValueError(f"[dequantize] Gives real floats, not {dtype}.")
    with on(stream):
        factor = global_factor(global_scale, format, "dequantize")
        if factor is not None:
            return (unpacked(parts, format, float32) * factor).astype(own)
        return unpacked(parts, format, own).astype(dtype or own)
