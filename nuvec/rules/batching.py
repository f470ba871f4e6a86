"""How each primitive runs over a batch. A batched array has that axis at 0."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from nuvec import ops as m
from nuvec.base.elementwise import OPS
from nuvec.core.dtype import Dtype, int64
from nuvec.core.primitive import Primitive
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.lowering.shapes import SCANS
from nuvec.ops.common import Dims
from nuvec.ops.indexing import fold, gather, scatter
from nuvec.rules import communication, decompositions


def spread(a: array, batched: bool, size: int) -> array:
    """`a` with a batch axis."""
    return a if batched else m.broadcast_to(a, (size, *a.shape))


class Batch(NamedTuple):
    """One operation, with its inputs, which of them are batched, and its batched result's type."""

    primitive: Primitive
    inputs: list[array]
    flags: list[bool]
    shape: Dims
    dtype: Dtype

    def apply(self, inputs: list[array], *params: Any) -> array:
        """The primitive on those inputs; with other parameters, if any are given."""
        primitive = (
            Primitive(self.primitive.name, self.primitive.kind, params)
            if params
            else self.primitive
        )
        return calls.apply(primitive, inputs, self.shape, self.dtype)

    def aligned(self) -> list[array]:
        """The inputs, ready to be broadcast to the result."""
        rank = len(self.shape)
        return [
            a.reshape(len(a), *[1] * (rank - a.ndim), *a.shape[1:]) if flag else a
            for a, flag in zip(self.inputs, self.flags, strict=True)
        ]

    def spread(self) -> list[array]:
        """The inputs, all batched."""
        return [
            spread(a, flag, self.shape[0]) for a, flag in zip(self.inputs, self.flags, strict=True)
        ]


def _shifted(axes: Dims) -> Dims:
    return tuple(axis + 1 for axis in axes)


def _window(b: Batch) -> array:
    starts, steps = b.primitive.params
    return b.apply(b.spread(), (0, *starts), (1, *steps))


def _reduction(b: Batch) -> array:
    op, axes, strategy = b.primitive.params
    return b.apply(b.inputs, op, _shifted(axes), strategy)


def _one_by_one(b: Batch) -> array:
    examples = zip(*b.spread(), strict=True)
    results = [calls.apply(b.primitive, list(inputs), b.shape[1:], b.dtype) for inputs in examples]
    return m.stack(results) if results else m.zeros(b.shape, b.dtype)


def _strided(b: Batch) -> array:
    (strides, offset), source = b.primitive.params, m.contiguous(b.inputs[0])
    step = math.prod(source.shape[1:]) * source.itemsize // b.dtype.size
    return b.apply([source], (step, *strides), offset)


def _scan(b: Batch) -> array:
    op, axis = b.primitive.params
    return b.apply(b.inputs, op, axis + 1)


def _gather_mm(b: Batch) -> array:
    (_, stack, chosen), size, rank = b.inputs, b.shape[0], len(b.shape) - 2
    if b.flags[2]:
        chosen = chosen.reshape(size, *[1] * (rank - chosen.ndim), *chosen.shape[1:])
    if b.flags[1]:
        first = m.arange(size, dtype=chosen.dtype) * stack.shape[1]
        stack, chosen = m.flatten(stack, 0, 1), chosen + first.reshape(size, *[1] * (rank - 1))
    return b.apply([b.aligned()[0], stack, chosen])


def _convolution(b: Batch) -> array:
    """The batch becomes more images or, if the weights differ, more groups."""
    (x, other), (*geometry, groups), size = b.spread(), b.primitive.params, b.shape[0]

    def run(inputs: list[array], shape: Dims, count: int) -> array:
        primitive = Primitive(b.primitive.name, b.primitive.kind, (*geometry, count))
        return calls.apply(primitive, inputs, shape, b.dtype)

    def as_channels(a: array) -> array:
        return m.flatten(m.moveaxis(a, 0, -2), -2)

    merged = (size * b.shape[1], *b.shape[2:])
    if b.primitive.name == "ConvolutionWeights":
        return run([as_channels(x), as_channels(other)], merged, size * groups).reshape(b.shape)
    if not b.flags[1]:
        return run([m.flatten(x, 0, 1), b.inputs[1]], merged, groups).reshape(b.shape)
    shape = (*b.shape[1:-1], size * b.shape[-1])
    out = run([as_channels(x), m.flatten(other, 0, 1)], shape, size * groups)
    return m.moveaxis(out.reshape(*b.shape[1:-1], size, b.shape[-1]), -2, 0)


def _rows_of_all(rows: array, length: int, folded: bool) -> array:
    """The rows of each example's table, as folded rows of all the tables in one."""
    example = m.arange(len(rows), dtype=int64).reshape(len(rows), *[1] * (rows.ndim - 1))
    if not folded:
        return fold([example, rows], [len(rows), length], trusted=[0])
    return example * length + m.where(rows < length, rows, rows + (len(rows) - 1) * length)


def _gather(b: Batch) -> array:
    (folded,), (table, rows) = b.primitive.params, b.inputs
    if not b.flags[0]:
        return gather(table, rows, folded)
    if not b.flags[1]:
        return m.moveaxis(gather(m.swapaxes(table, 0, 1), rows, folded), rows.ndim, 0)
    return gather(m.flatten(table, 0, 1), _rows_of_all(rows, table.shape[1], folded), True)


def _scatter(b: Batch) -> array:
    (mode, folded), (table, rows, updates) = b.primitive.params, b.spread()
    return scatter(
        m.flatten(table, 0, 1), _rows_of_all(rows, table.shape[1], folded), updates, mode, True
    ).reshape(b.shape)


def _norm(b: Batch) -> array | None:
    return None if any(b.flags[1:]) else b.apply(b.inputs)


def _rope(b: Batch) -> array | None:
    return _norm(b) if b.inputs[1].size == 1 else None


def _attention(b: Batch) -> array | None:
    """The batch joins the primitive's own."""
    _, _, has_mask, has_sinks = b.primitive.params
    if has_sinks and b.flags[-1]:
        return None
    inputs = b.spread()[:3]
    if has_mask:
        mask = b.aligned()[3]
        inputs.append(m.broadcast_to(mask, b.shape[:2] + ((1, 1, 1) + mask.shape)[-3:]))
    merged = [m.flatten(a, 0, 1) for a in inputs] + b.inputs[-1:] * has_sinks
    return calls.apply(b.primitive, merged, (len(merged[0]), *b.shape[2:]), b.dtype).reshape(
        b.shape
    )


# A rule that gives None leaves the case to the primitive's composed form.
BATCH: dict[str, Callable[[Batch], array | None]] = {
    **dict.fromkeys((*OPS, "Broadcast", "Matmul"), lambda b: b.apply(b.aligned())),
    **dict.fromkeys(
        (
            "Argument",
            "StopGradient",
            "Depends",
            "CrossEntropy",
            "Contiguous",
            "Reshape",
            "View",
            "Softmax",
            "ArgSort",
            "Sort",
            "Dequantize",
            "FFT",
            "RealFFT",
            *decompositions.FORWARD,
            *decompositions.VJP,
            "RandomBits",
        ),
        lambda b: b.apply(b.spread()),
    ),
    **dict.fromkeys(("Sum", "Prod", "Max", "Min", "ArgMax", "ArgMin"), _reduction),
    **dict.fromkeys(("Slice", "SliceUpdate"), _window),
    **dict.fromkeys(("RMSNorm", "LayerNorm"), _norm),
    **dict.fromkeys(("AsStrided", "Part"), _strided),
    **dict.fromkeys(("Convolution", "ConvolutionWeights"), _convolution),
    **dict.fromkeys(SCANS.values(), _scan),
    "QuantizedMatmul": lambda b: None if any(b.flags[1:]) else b.apply(b.aligned()),
    **communication.BATCH,
    **dict.fromkeys(("SharedSum", "AttentionGradient", "NormGradient"), lambda b: None),
    "UserKernel": _one_by_one,
    "GatherMM": _gather_mm,
    "Transpose": lambda b: b.apply(b.inputs, 0, *_shifted(b.primitive.params)),
    "Concatenate": lambda b: b.apply(b.spread(), *_shifted(b.primitive.params)),
    "Gather": _gather,
    "Scatter": _scatter,
    "RoPE": _rope,
    "ScaledDotProductAttention": _attention,
}
