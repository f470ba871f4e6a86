"""8-bit floats (E4M3: no infinities, 448 at most), held in uint8."""

from nuvec.core.dtype import Dtype, bfloat16, float32, int32, uint8, uint32
from nuvec.frontend.array import array
from nuvec.ops import math as m
from nuvec.ops.common import Place, as_array, as_dtype, on
from nuvec.ops.shape import view


def to_fp8(x: array, *, stream: Place = None) -> array:
    """The nearest 8-bit float, with ties to even. Larger values, and infinities, give ±448.

    The format is E4M3, and the result is its bytes, as uint8.

    >>> mx.from_fp8(mx.to_fp8(mx.array([1.1, 1000.0])))
    array([1.125, 448], dtype=bfloat16)
    """
    x = as_array(x, "to_fp8")
    if x.dtype.kind != "f":
        raise ValueError(f"[to_fp8] Needs real floats, not {x.dtype.name}.")
    with on(stream):
        x = x.astype(float32)
        bits, size = view(x, uint32), m.abs(x)
        magnitude = bits & 0x7FFFFFFF
        normal = m.minimum((magnitude + 0x7FFFF + (magnitude >> 20 & 1) >> 20) - (120 << 3), 126)
        code = m.where(size < 2.0**-6, m.round(size * 512).astype(uint32), normal)
        return (m.where(m.isnan(x), 127, code) | bits >> 24 & 128).astype(uint8)


def from_fp8(x: array, dtype: Dtype = bfloat16, *, stream: Place = None) -> array:
    """The values of 8-bit floats in the format E4M3, which `x` holds as uint8."""
    x = as_array(x, "from_fp8")
    if x.dtype is not uint8 or as_dtype(dtype, "from_fp8").kind != "f":
        raise ValueError(
            f"[from_fp8] Converts uint8 to floats, not {x.dtype.name} to {dtype.name}."
        )
    with on(stream):
        code = x.astype(int32) & 127
        units = m.where(code < 8, code, (code & 7 | 8) << (code >> 3) - 1).astype(float32)
        size = m.where(code == 127, float("nan"), units / 512)
        return m.where(x > 127, -size, size).astype(dtype)
