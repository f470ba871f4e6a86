"""Exchanges between processes, as far as every library that carries them plans them alike."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar

from nuvec.core.dtype import Dtype
from nuvec.lowering.candidates import Candidate, Task
from nuvec.lowering.operands import Dims, Operand, Program, Reduction
from nuvec.lowering.planner import Planner

# The operations that combine the ranks' arrays, and by which reduction.
COMBINING = {"all_sum": "sum", "all_max": "max", "all_min": "min", "sum_scatter": "sum"}


class Channel(abc.ABC):
    """One library's link between the ranks of a group."""

    # The dtypes that the library cannot combine, and those in which it combines them instead.
    widened: ClassVar[Mapping[Dtype, Dtype]]
    label: ClassVar[str]
    send_waits: ClassVar[bool]  # whether a send is complete only once it is received
    agreement: Any  # the group's `Agreement`

    def __init__(self, rank: int, size: int) -> None:
        self.rank, self.size = rank, size

    def agree(
        self, op: str, peer: int, turn: int, dtype: Dtype, shape: Dims, failure: str | None
    ) -> str | None:
        """Why the operation must not run, if the ranks differ in it or one has a `failure`."""
        what = f" number {turn} over {self.label}, of {dtype.name} {shape}"
        problem: str | None = self.agreement.reach(op, what, failure, peer, self.send_waits)
        return problem

    def conclude(self) -> None:
        self.agreement.conclude()

    @abc.abstractmethod
    def add_step(self, planner: Any, op: str, peer: int, x: Operand, out: Operand) -> None:
        """Add the step for row-major arrays. A send's `out` and a receive's `x` are not used."""


def _communicate(planner: Planner, task: Task) -> None:
    x, out, p = task.inputs[0], task.out, task.params
    channel: Channel = p.channel
    op, peer = p.op, p.peer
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


CANDIDATES = {"Communication": [Candidate("library", _communicate)]}
