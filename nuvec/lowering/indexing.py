"""The operands and parameters of gathers, scatters, ranges, random bits, scans and sorts."""

import math
from typing import NamedTuple

from nuvec.core.dtype import int64
from nuvec.lowering.blocks import offset, pack
from nuvec.lowering.candidates import Task
from nuvec.lowering.operands import Operand, Program
from nuvec.lowering.planner import Planner
from nuvec.lowering.walk import walk, walkable

# The primitives of the scans, each with its operation.
SCANS = {
    "CumSum": "sum", "CumProd": "prod", "CumMax": "max", "CumMin": "min", "LogCumSumExp": "logsum",
}  # fmt: skip


class Indexing(NamedTuple):
    """`indices` name rows of `table`. `source` is a gather's table, or a scatter's updates."""

    table: Operand
    indices: Operand
    source: Operand
    folded: bool

    @classmethod
    def of(
        cls, planner: Planner, table: Operand, indices: Operand, source: Operand, folded: bool
    ) -> "Indexing":
        outer = len(source.shape) - len(table.shape) + 1
        source = walkable(planner, walkable(planner, source, slice(outer, None)), slice(outer))
        return cls(table, planner.contiguous(indices), source, folded)

    @classmethod
    def of_gather(cls, planner: Planner, source: Operand, axes: int, task: Task) -> "Indexing":
        """The rows are counted over that many axes."""
        table = source.part((math.prod(source.shape[:axes]), *source.shape[axes:]))
        return cls.of(planner, table, task.inputs[1], source, task.params.folded)

    @classmethod
    def of_offsets(cls, planner: Planner, task: Task) -> "Indexing":
        """For RowOffsets, which gives each index's row as its distance in elements."""
        table, axes = task.inputs[0], task.params.axes
        rows = table.part((*table.shape[:axes], 1), 0, (*table.strides[:axes], 0))
        return cls.of_gather(planner, rows, axes, task)

    @classmethod
    def of_scatter(cls, planner: Planner, task: Task) -> "Indexing":
        """For kernels that take the updates from a program."""
        indices, updates = planner.contiguous(task.inputs[0], int64), task.inputs[1]
        return cls(task.out, indices, updates.part(updates.shape), task.params.folded)

    def block(self) -> bytes:
        table, source = self.table, self.source
        outer = len(source.shape) - len(table.shape) + 1
        return pack(
            "IndexParams",
            cell=0, count=self.indices.size, limit=table.shape[0], width=math.prod(table.shape[1:]),
            folded=self.folded, rows=walk(source, slice(outer)),
            columns=walk(source, slice(outer, None)),
        )  # fmt: skip

    def bad_index(self, operation: str) -> str:
        axis = "its axis" if self.folded else f"an axis of length {self.table.shape[0]}"
        return f"[{operation}] An index is out of range for {axis}."

    def touched(self, table: Operand) -> Operand:
        """As much of a table as the indices can name, for counting a step's bytes."""
        rows, *rest = self.table.shape
        return table.part((min(self.indices.size, rows), *rest))


def updates_of(task: Task) -> Program:
    """A scatter's, as the last value."""
    return task.prologue or Program(task.inputs[1].shape, (task.inputs[1],))


def range_block(task: Task) -> tuple[bytes, list[tuple[int, int]]]:
    """The parameters of Arange, and its literals."""
    (start, step), name = task.inputs, "RangeParams"
    literals = [(start.slot, offset(name, "start")), (step.slot, offset(name, "step"))]
    return pack(name, count=task.out.size, start=0, step=0), literals


def partition_block(task: Task) -> bytes:
    (keys,), p = task.inputs, task.params
    length = keys.shape[-1]
    return pack(
        "PartitionParams",
        rows=keys.size // length, length=length, bits=p.bits, kth=p.kth,
        first=length - task.out.shape[-1],
    )  # fmt: skip


def random_block(planner: Planner, task: Task) -> tuple[Operand, bytes]:
    """The keys of RandomBits as rows, and its parameters."""
    keys = planner.as_rows(task.inputs[0]) if len(task.inputs[0].shape) > 1 else task.inputs[0]
    count = keys.size // 2
    return keys, pack(
        "RandomParams",
        count=task.out.size // count, key_step=keys.strides[-1], keys=count,
        keys_step=keys.strides[0],
    )  # fmt: skip
