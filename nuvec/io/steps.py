"""The steps of an exported function, built again through operations that check their arguments.

So no file can make a kernel leave its buffers. A name here, with the meaning of its parameters, is
part of the file format: when a primitive changes, its entry goes on building the same values.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from nuvec import ops as m
from nuvec.base.elementwise import OPS
from nuvec.core.dtype import Dtype, float32, uint32
from nuvec.core.primitive import ELEMENTWISE_PRIMITIVES, Kind, Primitive
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.lowering.convolution import Geometry
from nuvec.lowering.quantized import Format
from nuvec.ops import fast, fft, indexing, linalg, quantized, quantized_products, reduce, strategies
from nuvec.ops.common import Dims
from nuvec.ops.convolution import convolution
from nuvec.rules.attention import joint_gradient
from nuvec.rules.layout import window
from nuvec.rules.norms import input_gradient


class Step(NamedTuple):
    name: str
    inputs: list[array]
    shape: Dims
    dtype: Dtype


def _require(condition: Any) -> None:
    if not condition:
        raise ValueError("its inputs and parameters do not fit each other")


def _elementwise(s: Step) -> array:
    if s.name in ("Select", "AsType", "Full"):
        first, *others = s.inputs
        if s.name == "Select":
            return m.where(first, *others)
        return first.astype(s.dtype) if s.name == "AsType" else m.full(s.shape, first)
    call: Any = calls.unary if OPS[s.name].arity == 1 else calls.binary
    return array(call(ELEMENTWISE_PRIMITIVES[s.name], *s.inputs))


def _reduction(s: Step, op: str, axes: Dims, strategy: Any) -> array:
    _require(op == s.name.lower() and (len(axes) == 1 or "arg" not in op))
    a, way = s.inputs[0], strategy and (bool(strategy[0]), bool(strategy[1]))
    return reduce.reduced(op, op, a, axes, len(s.shape) == a.ndim, None, way)


def _strided(s: Step, strides: Dims, offset: int) -> array:
    return m.as_strided(m.view(m.flatten(s.inputs[0]), s.dtype), s.shape, strides, offset)


def _gather(s: Step, folded: bool) -> array:
    return indexing.gather(s.inputs[0], indexing.positions_of(s.inputs[1], "gather"), bool(folded))


def _scatter(s: Step, mode: str, folded: bool) -> array:
    table, rows, updates = s.inputs
    _require((mode == "set" or mode in indexing.COMBINE) and table.ndim)
    updates = m.broadcast_to(updates.astype(table.dtype), rows.shape + table.shape[1:])
    return indexing.scatter(
        table, indexing.positions_of(rows, "scatter"), updates, mode, bool(folded)
    )


def _random_bits(s: Step) -> array:
    (keys,) = s.inputs
    _require(
        s.dtype in (uint32, float32)
        and keys.dtype is uint32
        and keys.shape == (*s.shape[: keys.ndim - 1], 2)
    )
    return calls.apply(Primitive("RandomBits", Kind.KERNEL), [keys], s.shape, s.dtype)


def _convolution(s: Step, *params: Any) -> array:
    (x, other), geometry = s.inputs, Geometry(*params)
    w, y = (other.shape, s.shape) if s.name == "Convolution" else (s.shape, other.shape)
    stride, padding, dilation, spacing, groups = geometry
    _require(
        x.dtype is other.dtype and x.dtype.kind in "fc" and 3 <= x.ndim == len(w) == len(y) <= 5
    )
    _require(
        {len(part) for part in geometry[:4]} == {x.ndim - 2}
        and min(*stride, *dilation, *spacing, groups) > 0
    )
    _require(
        all(
            type(n) is int and abs(n) < 2**30
            for n in (*stride, *padding, *dilation, *spacing, groups)
        )
    )
    _require((x.shape[-1], y[0], y[-1], w[0] % groups) == (groups * w[-1], len(x), w[0], 0))
    return convolution(s.name, x, other, s.shape, geometry)


def _fourier(s: Step, rank: int, inverse: bool) -> array:
    (x,) = s.inputs
    _require(x.dtype.kind in "fc" and x.itemsize >= 4 and type(rank) is int and 0 < rank <= x.ndim)
    _require(0 not in x.shape[-rank:])
    if s.name == "RealFFT" and inverse:
        _require(x.dtype.kind == "c" and x.shape[-1] == s.shape[-1] // 2 + 1)
        return fft.to_real(x, s.shape[-1])
    return fft.unscaled(x, rank, bool(inverse))


def _hosted(s: Step, *params: Any) -> array:
    """NumPy checks these when they run."""
    a = linalg.matrices(s.inputs[0], s.name, False)
    _require(
        all(x.dtype is a.dtype for x in s.inputs) and s.dtype.kind in "fc" and s.dtype.size >= 4
    )
    return linalg.hosted(s.name, s.inputs, s.shape[a.ndim - 2 :], *params, dtype=s.dtype)


def _norm(s: Step, eps: float, has_weight: bool, has_bias: bool) -> array:
    x, weight = s.inputs[0], s.inputs[1] if has_weight else None
    if s.name == "RMSNorm":
        return fast.rms_norm(x, weight, eps)
    return fast.layer_norm(x, weight, s.inputs[-1] if has_bias else None, eps)


def _norm_gradient(s: Step, eps: float, has_weight: bool, centred: bool) -> array:
    x, g = s.inputs[0], s.inputs[-1]
    like = fast.rms_norm(x, s.inputs[1] if has_weight else None, eps)
    _require(g.shape == x.shape and {a.dtype for a in s.inputs} == {like.dtype})
    _require(len(s.inputs) == 2 + bool(has_weight))
    return input_gradient(s.inputs, float(eps), bool(has_weight), bool(centred))


def _rope(s: Step, dims: int, traditional: bool, base: float, scale: float) -> array:
    offset, freqs = (*s.inputs, None)[1:3]
    options: Any = {"traditional": traditional, "scale": scale, "offset": offset, "freqs": freqs}
    return fast.rope(s.inputs[0], dims, base=base if freqs is None else None, **options)


def _attention(s: Step, scale: float, causal: bool, has_mask: bool, has_sinks: bool) -> array:
    q, k, v, *rest = s.inputs
    mask = "causal" if causal else rest[0] if has_mask else None
    return fast.scaled_dot_product_attention(
        q, k, v, scale=scale, mask=mask, sinks=rest[-1] if has_sinks else None
    )


def _attention_gradient(s: Step, scale: float, causal: bool) -> array:
    q, k, v, g, result = s.inputs
    like = fast.scaled_dot_product_attention(q, k, v, scale=scale)
    _require(like.shape == g.shape == result.shape and {a.dtype for a in s.inputs} == {like.dtype})
    return joint_gradient(s.inputs, float(scale), bool(causal))


def _packed(parts: list[array], format: Format) -> dict[str, Any]:
    biases = parts[2] if format.mode == "affine" else None
    return {
        "scales": parts[1],
        "biases": biases,
        "group_size": format.group,
        "bits": format.bits,
        "mode": format.mode,
    }


def _quantized_product(s: Step, transposed: bool, chooses: bool, *format: Any) -> array:
    options = {**_packed(s.inputs[1:], Format(*format)), "transpose": transposed}
    if chooses:
        return quantized_products.gather_qmm(
            s.inputs[0], s.inputs[1], rhs_indices=s.inputs[-1], **options
        )
    return quantized_products.quantized_matmul(s.inputs[0], s.inputs[1], **options)


def _scan(function: Callable[..., array]) -> Callable[..., array]:
    return lambda s, op, axis: function(*s.inputs, axis)


_LAPACK = """Cholesky Solve SolveTriangular Determinant Cofactors LogDeterminant LU QR Eigh Eig SVD
    PseudoInverse"""

BUILDERS: dict[str, Callable[..., array]] = {
    **dict.fromkeys(OPS, _elementwise),
    **dict.fromkeys(("Sum", "Prod", "Max", "Min", "ArgMax", "ArgMin"), _reduction),
    **dict.fromkeys(("Argument", "Depends"), lambda s: s.inputs[0]),
    **dict.fromkeys(("AsStrided", "Part"), _strided),
    **dict.fromkeys(("Convolution", "ConvolutionWeights"), _convolution),
    **dict.fromkeys(("FFT", "RealFFT"), _fourier),
    **dict.fromkeys(("RMSNorm", "LayerNorm"), _norm),
    **dict.fromkeys(_LAPACK.split(), _hosted),
    "StopGradient": lambda s: m.stop_gradient(*s.inputs),
    "Contiguous": lambda s: m.contiguous(*s.inputs),
    "Reshape": lambda s: s.inputs[0].reshape(s.shape),
    "Broadcast": lambda s: m.broadcast_to(s.inputs[0], s.shape),
    "Transpose": lambda s, *axes: s.inputs[0].transpose(axes),
    "View": lambda s: m.view(s.inputs[0], s.dtype),
    "Slice": lambda s, starts, steps: s.inputs[0][window(s.shape, starts, steps)],
    "SliceUpdate": lambda s, *where: (
        s.inputs[0].at[window(s.inputs[1].shape, *where)].set(s.inputs[1])
    ),
    "Concatenate": lambda s, axis: m.concatenate(s.inputs, axis),
    "Gather": _gather,
    "Scatter": _scatter,
    "RandomBits": _random_bits,
    "Matmul": lambda s: m.matmul(*s.inputs),
    "GatherMM": lambda s: m.gather_mm(s.inputs[0], s.inputs[1], None, s.inputs[2]),
    "Softmax": lambda s: m.softmax(s.inputs[0], -1),
    "SharedSum": lambda s, groups: (
        s.inputs[0] + strategies.shared_sum(reduce.widened(s.inputs[1]), groups)
    ),
    "CumSum": _scan(m.cumsum),
    "CumProd": _scan(m.cumprod),
    "CumMax": _scan(m.cummax),
    "CumMin": _scan(m.cummin),
    "LogCumSumExp": _scan(m.logcumsumexp),
    "ArgSort": lambda s, bits: m.argsort(*s.inputs),
    "Sort": lambda s, bits: m.take_along_axis(s.inputs[1], m.argsort(s.inputs[0]), -1),
    "CrossEntropy": lambda s: fast.cross_entropy(*s.inputs[1:3]),
    "NormGradient": _norm_gradient,
    "RoPE": _rope,
    "ScaledDotProductAttention": _attention,
    "AttentionGradient": _attention_gradient,
    "Dequantize": lambda s, *format: quantized.dequantize(
        s.inputs[0], **_packed(s.inputs, Format(*format)), dtype=s.dtype
    ),
    "QuantizedMatmul": _quantized_product,
}
