"""Products with quantized matrices.

Gradients reach the other operand, the scales and the biases.
"""

import math
from collections.abc import Sequence
from typing import Any

from nuvec.core.dtype import float64, promote, uint32
from nuvec.core.primitive import Kind, Primitive
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.lowering.quantized import Format
from nuvec.ops import quantized as q
from nuvec.ops.common import Place, as_array, joint_shape, on
from nuvec.ops.polymorphic import polymorphic
from nuvec.ops.products import choices, chosen_product, gather_mm, stacked
from nuvec.ops.shape import flatten, stop_gradient


def _composed(inputs: Sequence[array], transposed: bool, chooses: bool, *format: Any) -> array:
    x, dense = (
        inputs[0],
        q.unpacked(inputs[1 : len(inputs) - chooses], Format(*format), inputs[0].dtype),
    )
    dense = dense.mT if transposed else dense
    return chosen_product(x, dense, inputs[-1]) if chooses else x @ dense


COMPOSED: dict[str, Any] = {"QuantizedMatmul": _composed}


def packed_product(inputs: list[array], transposed: bool, chooses: bool, *format: Any) -> array:
    """The primitive, on x, the packed matrices' arrays and, if it `chooses`, their numbers."""
    x, w, scales = inputs[:3]
    sides = (scales.shape[-1] * format[2], w.shape[-2])
    inner, outer = sides if transposed else sides[::-1]
    if x.shape[-1] != inner:
        raise ValueError(
            f"[quantized_matmul] Shape {x.shape} does not match packed matrices {w.shape} that "
            "stand "
            f"for {(inner, outer)} with transpose={transposed}."
        )
    if x.dtype is float64 or not inner:
        return _composed(inputs, transposed, chooses, *format)
    batch = x.shape[:-2]
    if w.ndim > 2:
        batch = joint_shape(
            [batch, inputs[-1].shape if chooses else w.shape[:-2]], "quantized_matmul"
        )
    primitive = Primitive("QuantizedMatmul", Kind.KERNEL, (transposed, chooses, *format))
    return calls.apply(primitive, inputs, (*batch, x.shape[-2], outer), x.dtype)


def _operands(
    x: array, w: array, scales: array, biases: array | None, format: Format, name: str
) -> list[array]:
    x, parts = as_array(x, name), q.checked(w, scales, biases, format, name)
    dtype = promote(x.dtype, parts[1].dtype) if format.mode == "affine" else x.dtype
    if dtype.kind != "f" or not x.ndim:
        raise ValueError(f"[{name}] Needs an array of real floats, not {x.dtype.name} {x.shape}.")
    return [x.astype(dtype), *q.in_dtype(parts, dtype)]


@polymorphic
def quantized_matmul(
    x: array,
    w: array,
    /,
    scales: array,
    biases: array | None = None,
    transpose: bool = True,
    group_size: int | None = None,
    bits: int | None = None,
    mode: str = "affine",
    *,
    stream: Place = None,
) -> array:
    """x @ dequantize(w).T, or without `transpose`, x @ dequantize(w)."""
    format = q.format_of(group_size, bits, mode, "quantized_matmul")
    with on(stream):
        x, *parts = _operands(x, w, scales, biases, format, "quantized_matmul")
        out = packed_product(
            [x if x.ndim > 1 else x[None], *parts], bool(transpose), False, *format
        )
        return out if x.ndim > 1 else out[..., 0, :]


def gather_qmm(
    x: array,
    w: array,
    /,
    scales: array,
    biases: array | None = None,
    lhs_indices: array | None = None,
    rhs_indices: array | None = None,
    transpose: bool = True,
    group_size: int | None = None,
    bits: int | None = None,
    mode: str = "affine",
    global_scale: array | None = None,
    *,
    sorted_indices: bool = False,
    stream: Place = None,
) -> array:
    """`gather_mm` with quantized matrices. `global_scale` is one value, or one per matrix."""
    format = q.format_of(group_size, bits, mode, "gather_qmm")
    with on(stream):
        x, *parts = _operands(x, w, scales, biases, format, "gather_qmm")
        if x.ndim < 2:
            raise ValueError(f"[gather_qmm] Needs matrices, but the shape is {x.shape}.")
        x, chosen, _ = choices(x, parts[0].shape[:-2], lhs_indices, rhs_indices, "gather_qmm")
        out = packed_product([x, *map(stacked, parts), chosen], bool(transpose), True, *format)
        factor = q.global_factor(global_scale, format, "gather_qmm")
        if factor is None:
            return out
        factor = flatten(factor)[chosen][..., None, None] if factor.size > 1 else factor.reshape(())
        return (out * factor).astype(out.dtype)


def _rounded(a: array, format: Format, global_scale: array | None) -> array:
    """`a` as the format holds it. Its derivative is that of `a` itself."""
    mode, bits, group = format
    words, scales = q.quantize(a[None], group, bits, mode, global_scale=global_scale)
    values = q.dequantize(words, scales, None, group, bits, mode, global_scale, a.dtype)[0]
    return stop_gradient(values) + (a - stop_gradient(a))


def gather_qqmm(
    x: array,
    w: array,
    /,
    scales: array | None = None,
    lhs_indices: array | None = None,
    rhs_indices: array | None = None,
    group_size: int | None = None,
    bits: int | None = None,
    mode: str = "nvfp4",
    global_scale_x: array | None = None,
    global_scale_w: array | None = None,
    *,
    sorted_indices: bool = False,
    stream: Place = None,
) -> array:
    """`qqmm` of chosen matrices, as in `gather_mm`."""
    x, w, format = (
        as_array(x, "qqmm"),
        as_array(w, "qqmm"),
        q.format_of(group_size, bits, mode, "qqmm"),
    )
    if mode == "affine" or (scales is None) == (w.dtype is uint32):
        raise ValueError("[qqmm] Needs a mode of small floats, and scales exactly if w is packed.")
    with on(stream):
        x = _rounded(x, format, global_scale_x)
        if scales is not None:
            return gather_qmm(
                x,
                w,
                scales,
                None,
                lhs_indices,
                rhs_indices,
                True,
                group_size,
                bits,
                mode,
                global_scale_w,
            )
        return gather_mm(x, _rounded(w, format, global_scale_w).mT, lhs_indices, rhs_indices)


def qqmm(
    x: array,
    w: array,
    scales: array | None = None,
    group_size: int | None = None,
    bits: int | None = None,
    mode: str = "nvfp4",
    global_scale_x: array | None = None,
    global_scale_w: array | None = None,
    *,
    stream: Place = None,
) -> array:
    """x @ w.T with both quantized: `x` now, and `w` too unless it comes packed, with `scales`.

    Gradients pass through the rounding as if it were not there.
    """
    x = as_array(x, "qqmm")
    with on(stream):
        rows = x.reshape(math.prod(x.shape[:-1]), *x.shape[-1:])
        out = gather_qqmm(
            rows, w, scales, None, None, group_size, bits, mode, global_scale_x, global_scale_w
        )
        return out.reshape(*x.shape[:-1], out.shape[-1])
