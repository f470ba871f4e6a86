"""The forms of the primitives that work a row at a time."""

import math
from typing import Any, NamedTuple

from nuvec.core.dtype import float32, int32
from nuvec.lowering.blocks import offset, pack
from nuvec.lowering.candidates import Task
from nuvec.lowering.operands import Operand
from nuvec.lowering.planner import Planner
from nuvec.lowering.walk import walk, walkable

# From this size on, a GPU's thread rotates whole chunks of several heads by the same angles.
LARGE_ROTATION = 1 << 18


class Rows(NamedTuple):
    """The first input is a matrix with contiguous rows. One that is absent is bound to that too."""

    inputs: list[Operand]
    outputs: list[Operand]
    block: bytes
    literals: tuple[tuple[int, int], ...] = ()
    bad_index: str | None = None

    @property
    def height(self) -> int:
        return self.inputs[0].shape[0]

    @property
    def width(self) -> int:
        return self.inputs[0].shape[1]


class FusedRotary(NamedTuple):
    """RoPE's parameters where it takes its neighbours' work. A norm's weight is the last input."""

    rotary: Any
    norm: Any  # those of an RMS norm of x, or None
    in_window: bool  # whether the output is part of a buffer whose other contents stay


def _norm_block(x: Operand, weight: bool = False, bias: bool = False, eps: float = 0) -> bytes:
    return pack(
        "NormParams",
        rows=x.shape[0], width=x.shape[1], step=x.strides[0],
        has_weight=weight, has_bias=bias, epsilon=eps,
    )  # fmt: skip


def softmax(planner: Planner, task: Task) -> Rows:
    x = planner.as_rows(task.inputs[0])
    return Rows([x], [task.out], _norm_block(x))


def norm(planner: Planner, task: Task) -> Rows:
    """The inputs are x, the weight and the bias. With a second output, x is a sum's two terms."""
    x, p = planner.as_rows(task.inputs[0]), task.params
    others = task.inputs[1 : len(task.outputs)]
    weight = planner.contiguous(task.inputs[len(task.outputs)]) if p.has_weight else x
    bias = planner.contiguous(task.inputs[-1]) if p.has_bias else x
    block = _norm_block(x, p.has_weight, p.has_bias, p.eps)
    return Rows([x, *map(planner.as_rows, others), weight, bias], [*task.outputs], block)


def norm_gradient(planner: Planner, task: Task) -> Rows:
    """The inputs are x, the weight, the cotangent and the addend, which the block calls a bias."""
    x, p = planner.as_rows(task.inputs[0]), task.params
    weight = planner.contiguous(task.inputs[1]) if p.has_weight else x
    g = planner.contiguous(task.inputs[1 + p.has_weight])
    addend = planner.contiguous(task.inputs[-1]) if p.has_addend else g
    block = _norm_block(x, p.has_weight, p.has_addend, p.eps)
    return Rows([x, weight, g, addend], [task.out], block)


def cross_entropy(planner: Planner, task: Task) -> Rows:
    """The inputs are the logits and the targets."""
    x, targets = planner.as_rows(task.inputs[0]), planner.contiguous(task.inputs[1])
    x = x._replace(shape=(x.shape[0], task.params.classes))
    block = pack(
        "EntropyParams",
        cell=0, rows=_norm_block(x),
        wide_targets=targets.dtype.size == 8, signed_targets=targets.dtype.kind == "i",
    )  # fmt: skip
    message = (
        f"[cross_entropy] A target is negative, or out of range for {x.shape[1]} classes. For "
        "padding, such as -100, pass ignore_index."
    )
    return Rows([x, targets], [*task.outputs], block, bad_index=message)


def rope(planner: Planner, task: Task, norm: Any = None) -> Rows:
    """The inputs are x, which keeps its axes, the offsets and the frequencies.

    Only a GPU takes a `norm`, or an output of up to four axes that is not row-major.
    """
    (x, offsets, *given), p = task.inputs, task.params
    x = walkable(planner, planner.with_contiguous_rows(x), slice(-1))
    frequencies = planner.contiguous(given[0], float32) if given else x
    rows = x.size // x.shape[-1]
    # Several teams find the norm of one row, and each knows where that starts.
    teams = x._replace(shape=(x.size, x.shape[-1]), strides=(0, 1))
    block = pack(
        "RopeParams",
        offset=0, offset_step=-1 if offsets.literal else offsets.size > 1,
        rows=rows, rows_per_sequence=rows // x.shape[0], length=x.shape[-2], width=x.shape[-1],
        dims=p.dims, traditional=p.traditional, has_frequencies=bool(given),
        log2_base=math.log2(p.base), scale=p.scale, walk=walk(x, slice(-1)),
        out_steps=[task.out.strides[axis] for axis in (0, -3, -2)],
        norm=_norm_block(teams, norm.has_weight, eps=norm.eps) if norm else _norm_block(teams),
    )  # fmt: skip
    if offsets.literal:
        literal = offsets.slot, offset("RopeParams", "offset")
        return Rows([x, x, frequencies], [task.out], block, (literal,))
    return Rows([x, planner.contiguous(offsets, int32), frequencies], [task.out], block)
