"""Exchanges between processes, as far as every library that carries them plans them alike."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar

from nuvec.core.dtype import Dtype
from nuvec.runtime.planner import Planner
from nuvec.runtime.task import Operand, Program, Reduction

# The operations that combine the ranks' arrays, and by which reduction.
COMBINING = {"all_sum": "sum", "all_max": "max", "all_min": "min", "sum_scatter": "sum"}
OPERATIONS = (*COMBINING, "all_gather", "send", "recv")


class Channel(abc.ABC):
    """One library's link between the ranks of a group."""

    # The dtypes that the library cannot combine, and those in which it combines them instead.
    widened: ClassVar[Mapping[Dtype, Dtype]]

    def __init__(self, rank: int, size: int) -> None:
        self.rank, self.size = rank, size

    @abc.abstractmethod
    def add_step(self, planner: Any, op: str, peer: int, x: Operand, out: Operand) -> None:
        """Add the step for row-major arrays. A send's `out` and a receive's `x` are not used."""


def _communicate(
    planner: Planner, inputs: list[Operand], out: Operand, channel: Channel, op: str, peer: int
) -> None:
    x = inputs[0]
    if op not in COMBINING:
        return channel.add_step(
            planner, op, peer, x if op == "recv" else planner.contiguous(x), out
        )
    if COMBINING[op] != "sum" and x.dtype.kind in "fc":
        # The libraries' own maxima drop NaN, or keep it on some ranks only.
        every = planner.scratch(x.dtype, (channel.size, x.size))
        channel.add_step(planner, "all_gather", peer, planner.contiguous(x), every)
        reduction = Reduction(COMBINING[op], 0, 1, channel.size, x.size)
        return planner.reduce(Program(every.shape, (every,)), reduction, out.part((x.size,)))
    dtype = channel.widened.get(x.dtype, x.dtype)
    result = out if dtype is x.dtype else planner.scratch(dtype, out.shape)
    channel.add_step(planner, op, peer, planner.contiguous(x, dtype), result)
    if result is not out:
        planner.copy(result, out)


LOWERINGS = {"Communication": _communicate}
