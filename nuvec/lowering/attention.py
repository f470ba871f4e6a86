"""Attention and its gradient in the form that their kernels take."""

from collections.abc import Callable
from typing import NamedTuple

from nuvec.core.dtype import float32
from nuvec.lowering.blocks import pack
from nuvec.lowering.candidates import Task
from nuvec.lowering.operands import Operand, divide_up
from nuvec.lowering.planner import Planner


class Attention(NamedTuple):
    """Arrays are (batch, heads, length, width), with contiguous rows."""

    q: Operand
    k: Operand
    v: Operand
    out: Operand
    statistics: Operand  # row-major: each query's largest score and total weight
    scale: float
    causal: bool
    mask: Operand | None = None  # in the shape of the scores
    sinks: Operand | None = None  # (heads, queries)
    summary: Operand | None = None  # of the mask's blocks

    @property
    def inputs(self) -> list[Operand]:
        """An absent mask or list of sinks is bound to the queries, and never read."""
        return [self.q, self.k, self.v, self.mask or self.q, self.sinks or self.q]

    @property
    def outputs(self) -> list[Operand]:
        return [self.out, self.out if self.statistics.unread else self.statistics]

    @property
    def widest(self) -> int:
        return max(self.q.shape[3], self.v.shape[3])

    def block(self, span: int = 0) -> bytes:
        """`span` is how many keys a threadgroup takes, if not all."""
        (batch, heads, queries, width), (_, key_heads, keys, _) = self.q.shape, self.k.shape
        masking = 0 if self.mask is None else 1 if self.mask.dtype.kind == "b" else 2
        return pack(
            "AttentionParams",
            batch=batch, heads=heads, group=heads // key_heads, queries=queries, keys=keys,
            width=width, value_width=self.v.shape[3], scale=self.scale, causal=self.causal,
            masking=masking, has_sinks=self.sinks is not None, mask=(self.mask or self.q).strides,
            q=self.q.strides[:3], k=self.k.strides[:3], v=self.v.strides[:3],
            has_statistics=not self.statistics.unread,
            out=self.out.strides[:3], sinks=self.sinks.strides if self.sinks else (),
            summarized=self.summary is not None, summary=(self.summary or self.q).strides,
            span=span or keys, spans=divide_up(keys, span) if span else 1,
        )  # fmt: skip


def attention(planner: Planner, task: Task) -> Attention:
    (q, k, v), p = map(planner.with_contiguous_rows, task.inputs[:3]), task.params
    planner.count(4 * q.size * k.shape[2], q.dtype)
    mask = task.inputs[3] if p.has_mask else None
    if mask and any(abs(step) >= 2**31 for step in mask.strides[-2:]):
        mask = planner.copied(mask)  # GPUs step along its rows and columns in 32 bits
    mask = mask and mask.broadcast((*q.shape[:3], k.shape[2]))
    sinks = planner.contiguous(task.inputs[-1], float32) if p.has_sinks else None
    sinks = sinks and sinks.part(q.shape[1:3], 0, (1, 0))
    return Attention(q, k, v, task.out, task.outputs[1], p.scale, p.causal, mask, sinks)


class Gradient(NamedTuple):
    """The gradients have their positions before their heads in memory."""

    forward: Attention
    g: Operand
    by_q: Operand
    by_k: Operand
    by_v: Operand
    by_sinks: Operand | None = None  # each query's share

    @property
    def inputs(self) -> list[Operand]:
        return [*self.forward.inputs, self.g, self.forward.out, self.forward.statistics]

    def block(self) -> bytes:
        return pack("GradientParams", attention=self.forward.block(), g=self.g.strides[:3])


def has_elements(task: Task) -> bool:
    """Whether the kernels for the gradient have anything to walk."""
    return task.inputs[3].size > 0


def gradient(planner: Planner, task: Task, readable: Callable[[Operand], Operand]) -> Gradient:
    """`readable` gives an array in a layout that the kernel takes."""
    q, k, v, g, result = map(readable, task.inputs[:5])
    planner.count(6 * q.size * k.shape[2], q.dtype)
    statistics = task.inputs[5]
    statistics = (
        planner.contiguous(statistics) if statistics.aligned else planner.copied(statistics)
    )
    forward = attention(
        planner, Task([q, k, v, *task.inputs[6:]], [result, statistics], task.params)
    )
    return Gradient(forward, g, *task.outputs)
