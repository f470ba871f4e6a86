"""The draws of `sampling.metal`, as every back end plans them."""

from typing import NamedTuple

from nuvec.lowering.blocks import pack
from nuvec.lowering.candidates import Task
from nuvec.lowering.operands import Operand
from nuvec.lowering.planner import Planner

LARGEST_RATE = 2_000_000_000  # as in `sampling.metal`. Its counts fit int32.
DISTRIBUTIONS = {"RandomGamma": "gamma", "RandomPoisson": "poisson"}


class Draws(NamedTuple):
    inputs: list[Operand]
    out: Operand
    block: bytes
    failure: ValueError | None  # where the result has no NaN to give


def draws(planner: Planner, task: Task) -> Draws:
    (parameters, keys), out = map(planner.contiguous, task.inputs), task.out
    planner.count(4096 * out.size, out.dtype)
    block = pack("SamplingParams", cell=0, keys=keys.size // 2, count=2 * out.size // keys.size)
    failure = ValueError(f"[poisson] A rate is not from 0 to {LARGEST_RATE:,}.")
    return Draws([keys, parameters], out, block, None if out.dtype.kind == "f" else failure)
