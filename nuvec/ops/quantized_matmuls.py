"""Matmuls with quantized matrices.

Gradients reach the other operand, the scales and the biases.
"""

import math
from typing import NamedTuple

from nuvec import ops as m
from nuvec.core.dtype import promote, uint32
from nuvec.core.primitive import Kind, Primitive
from nuvec.frontend.array import array
from nuvec.frontend.calls import known_bound
from nuvec.ops import matmuls
from nuvec.ops import quantized as q
from nuvec.ops.common import Place, as_array, joint_shape, on
from nuvec.ops.grouped import chosen_matmul, in_range, stacked, sums_by_choice
from nuvec.ops.polymorphic import polymorphic, remembered
from nuvec.ops.primitive import Operation, Type, apply, require
from nuvec.ops.products import choices, gather_mm
from nuvec.ops.quantized import Format
from nuvec.ops.shape import flatten, stop_gradient


class _Packing(NamedTuple):
    """The inputs are x, the packed matrices' arrays and, if it `chooses`, their numbers."""

    format: Format
    transposed: bool
    chooses: bool


def _dense(p: _Packing, x: array, *rest: array) -> array:
    dense = q.unpacked(rest[: len(rest) - p.chooses], p.format, x.dtype)
    return dense.mT if p.transposed else dense


def _composed(p: _Packing, x: array, *rest: array) -> array:
    dense = _dense(p, x, *rest)
    return chosen_matmul(x, dense, rest[-1]) if p.chooses else x @ dense


def _type(p: _Packing, x: array, *rest: array) -> Type:
    shape = q.dense_shape(rest[: len(rest) - p.chooses], p.format, x.dtype)
    inner, outer = shape[:-3:-1] if p.transposed else shape[-2:]
    require(x.dtype.kind == "f" and x.ndim >= 2)
    require(not p.chooses or (len(shape), rest[-1].dtype) == (3, uint32))
    if x.shape[-1] != inner:
        raise ValueError(
            f"[quantized_matmul] Shape {x.shape} does not match packed matrices {rest[0].shape} "
            f"that stand for {(inner, outer)} with transpose={p.transposed}."
        )
    stack = rest[-1].shape if p.chooses else shape[:-2]
    return (*joint_shape([x.shape[:-2], stack], "quantized_matmul"), x.shape[-2], outer), x.dtype


def _multiplied(p: _Packing, x: array, *rest: array) -> array:
    if x.shape[-1]:
        return apply(QUANTIZED_MATMUL, [x, *rest], p)
    return m.zeros(*_type(p, x, *rest))


def _vjp(op: Operation, g: array) -> list[array | None]:
    (x, *rest), p = op.inputs, op.params
    parts = rest[: len(rest) - p.chooses]
    found: list[array | None] = [None] * len(parts)
    if any(op.active[1:]):
        if p.chooses:
            change = sums_by_choice(*((g, x) if p.transposed else (x, g)), rest[-1], len(parts[0]))
        else:
            change = matmuls.matmul_vjp(x, _dense(p, x, *rest), g)[1]
            change = change.mT if p.transposed else change
        found = q.parts_vjp(parts, p.format, change)
    back = _multiplied(p._replace(transposed=not p.transposed), g, *rest)
    return [back, *found, *[None] * p.chooses]


def _rebuild(p: _Packing, x: array, *rest: array) -> array:
    if p.chooses:
        rest = (*rest[:-1], in_range(rest[-1], rest[0]))
    return _multiplied(p, x, *rest)


QUANTIZED_MATMUL = Primitive(
    "QuantizedMatmul",
    Kind.MATMUL,
    params=_Packing,
    outputs=_type,
    vjp=_vjp,
    batch=lambda b: None if any(b.flags[1:]) else b.apply(b.aligned()),
    composed=_composed,
    rebuild=_rebuild,
)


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
    """x @ dequantize(w).T, or without `transpose`, x @ dequantize(w).

    `w`, `scales` and `biases` come from `quantize`, with the same `group_size`, `bits` and `mode`.

    >>> mx.quantized_matmul(mx.ones((3, 64)), *mx.quantize(mx.ones((10, 64)))).shape
    (3, 10)
    """
    format = q.format_of(group_size, bits, mode, "quantized_matmul")
    with on(stream):
        x, *parts = _operands(x, w, scales, biases, format, "quantized_matmul")
        packing = _Packing(format, bool(transpose), False)
        out = _multiplied(packing, x if x.ndim > 1 else x[None], *parts)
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
    """`gather_mm` with quantized matrices. `global_scale` is one value, or one per matrix.

    The other arguments are those of `quantized_matmul`.

    >>> experts = mx.quantize(mx.ones((4, 10, 64)))
    >>> mx.gather_qmm(mx.ones((3, 1, 64)), *experts, rhs_indices=mx.array([3, 0, 3])).shape
    (3, 1, 10)
    """
    indices = lhs_indices, rhs_indices, known_bound(rhs_indices)
    packing = group_size, bits, mode
    return _gather_qmm(x, w, scales, biases, indices, transpose, packing, global_scale, stream)


@remembered
def _gather_qmm(
    x: array,
    w: array,
    scales: array,
    biases: array | None,
    indices: tuple[array | None, array | None, int | None],
    transpose: bool,
    packing: tuple[int | None, int | None, str],
    global_scale: array | None,
    stream: Place,
) -> array:
    format = q.format_of(*packing, "gather_qmm")
    with on(stream):
        x, *parts = _operands(x, w, scales, biases, format, "gather_qmm")
        if x.ndim < 2:
            raise ValueError(f"[gather_qmm] Needs matrices, but the shape is {x.shape}.")
        x, chosen = choices(x, parts[0].shape[:-2], *indices, "gather_qmm")
        out = _multiplied(_Packing(format, bool(transpose), True), x, *map(stacked, parts), chosen)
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
    """`qqmm` of chosen matrices, as in `gather_mm`.

    >>> x, experts = mx.ones((3, 1, 64)), mx.ones((4, 10, 64))
    >>> mx.gather_qqmm(x, experts, rhs_indices=mx.array([3, 0, 3])).shape
    (3, 1, 10)
    """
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

    The mode is one of `quantize`'s other than "affine", and each global scale is as for `quantize`.

    >>> mx.qqmm(mx.ones((3, 64)), *mx.quantize(mx.ones((10, 64)), mode="nvfp4")).shape
    (3, 10)
    """
    x = as_array(x, "qqmm")
    with on(stream):
        rows = x.reshape(math.prod(x.shape[:-1]), *x.shape[-1:])
        out = gather_qqmm(
            rows, w, scales, None, None, group_size, bits, mode, global_scale_x, global_scale_w
        )
        return out.reshape(*x.shape[:-1], out.shape[-1])
