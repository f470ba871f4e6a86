"""The gated delta rule, as every back end plans it."""

from typing import NamedTuple

from nuvec.lowering.blocks import pack
from nuvec.lowering.candidates import Task
from nuvec.lowering.operands import Operand
from nuvec.lowering.planner import Planner


class Recurrence(NamedTuple):
    inputs: list[Operand]  # queries, keys, values, gates, shares and the first state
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
