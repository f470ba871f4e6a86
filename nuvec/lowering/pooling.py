"""Pooling and its gradient in the form that both back ends' kernels take."""

import math
from typing import NamedTuple

from nuvec.lowering.blocks import pack
from nuvec.lowering.candidates import Task
from nuvec.lowering.operands import Operand
from nuvec.lowering.planner import Planner

# A thread walks a whole window, so a larger one is better off as a reduction. If windows overlap,
# that reduction's gradient would store each of them. Ties are counted in 16 bits.
LARGE_WINDOW, LARGEST_WINDOW = 1024, 2**16 - 1


class Pooling(NamedTuple):
    """All operands are row-major. One that a mode lacks is bound to another."""

    function: str
    mode: str
    inputs: list[Operand]
    outputs: list[Operand]
    block: bytes
    window: int

    def has_small_windows(self) -> bool:
        overlap = self.outputs[0].size * self.window > 2 * self.inputs[0].size
        return self.window <= (LARGEST_WINDOW if overlap else LARGE_WINDOW)


def _block(task: Task, image: Operand, pooled: Operand, counts_ties: bool) -> bytes:
    return pack(
        "PoolParams",
        image=image.shape, pooled=pooled.shape, window=task.params.window,
        stride=task.params.stride, padding=task.params.padding, counts_ties=counts_ties,
    )  # fmt: skip


def pool(planner: Planner, task: Task) -> Pooling:
    x, out, ties = planner.contiguous(task.inputs[0]), task.out, task.outputs[-1]
    counts, window = ties is not out and not ties.unread, math.prod(task.params.window)
    planner.count(8 * out.size * window, out.dtype)
    outputs = [out, ties if counts else out]
    return Pooling("pool", task.params.mode, [x], outputs, _block(task, x, out, counts), window)


def pool_gradient(planner: Planner, task: Task) -> Pooling:
    (g, *rest), window = map(planner.contiguous, task.inputs), math.prod(task.params.window)
    planner.count(8 * g.size * window, g.dtype)
    inputs, block = [g, *(rest or [g] * 3)], _block(task, task.out, g, False)
    return Pooling("pool_gradient", task.params.mode, inputs, [task.out], block, window)
