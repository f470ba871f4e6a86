"""The gated delta rule and Mamba's selective scan, as every back end plans them."""

from typing import NamedTuple

from nuvec.lowering.blocks import pack
from nuvec.lowering.candidates import Task
from nuvec.lowering.operands import Operand
from nuvec.lowering.planner import Planner


class Recurrence(NamedTuple):
    inputs: list[Operand]
    outputs: list[Operand]
    block: bytes

    @property
    def key_width(self) -> int:
        return self.inputs[0].shape[-1]


def recurrence(planner: Planner, task: Task) -> Recurrence:
    """Every operand is row-major and aligned."""
    inputs = [x if x.is_row_major and x.aligned else planner.copied(x) for x in task.inputs]
    q, _, v, gates, _, state = inputs
    (batch, length, heads, width), (key_heads, key_width) = v.shape, q.shape[2:]
    planner.count(16 * length * state.size, state.dtype)
    block = pack(
        "DeltaParams",
        batch=batch, length=length, key_heads=key_heads, heads=heads, key_width=key_width,
        width=width, gates=gates.shape[-1],
    )  # fmt: skip
    return Recurrence(inputs, [*task.outputs], block)


def selective(planner: Planner, task: Task) -> Recurrence:
    inputs = list(map(planner.contiguous, task.inputs))
    (batch, length, channels), state = inputs[0].shape, inputs[-1]
    planner.count(64 * length * state.size, state.dtype)
    block = pack(
        "SelectiveParams", batch=batch, length=length, channels=channels, states=state.shape[-1]
    )
    return Recurrence(inputs, [*task.outputs], block)
