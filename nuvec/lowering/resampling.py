"""Resampling in the form that both back ends' kernels take."""

import math
from typing import NamedTuple

from nuvec.lowering.blocks import pack
from nuvec.lowering.candidates import Task
from nuvec.lowering.operands import Operand
from nuvec.lowering.planner import Planner


class Resampling(NamedTuple):
    """All operands are row-major."""

    x: Operand
    table: Operand
    out: Operand
    block: bytes


def resampling(planner: Planner, task: Task) -> Resampling:
    (x, table), out, bands = map(planner.contiguous, task.inputs), task.out, task.params.forward
    planner.count(8 * out.size * math.prod(bands.widths), out.dtype)
    block = pack(
        "ResampleParams",
        image=x.shape, result=out.shape, starts=bands.starts()[:3], widths=bands.widths,
    )  # fmt: skip
    return Resampling(x, table, out, block)
