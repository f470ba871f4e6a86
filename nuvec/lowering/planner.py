"""The part of planning that does not depend on the device."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from nuvec.core.dtype import BY_NAME, Dtype, float32, uint8
from nuvec.lowering.candidates import Candidate, Candidates, Declined, Task
from nuvec.lowering.operands import (
    Dims,
    Instruction,
    Operand,
    Program,
    Reduction,
    collapse,
    memory_order,
    row_major,
)
from nuvec.lowering.region import Region, Walk, kept_shape
from nuvec.runtime.plan import Plan, Step


def accumulator(dtype: Dtype) -> Dtype:
    """The dtype in which values of `dtype` are combined."""
    return float32 if dtype.kind == "f" and dtype.size == 2 else dtype


class Planner:
    """Collects the steps of one plan. A back end's supplies `map` and `reduce_together`."""

    # By the size of an element: about how many operations take as long as moving a byte.
    operations_per_byte: ClassVar[Mapping[int, int]] = {}
    # The same the other way round, for a simple operation in a fused kernel.
    bytes_per_operation: ClassVar[float] = 0.1

    def __init__(self, slots: int, candidates: Candidates) -> None:
        self.steps: list[Step] = []
        self.provisional = False
        self.separates = False  # whether a result may depend on only some of the inputs
        self.origin = ""  # a sentence that says where the user built the node, if that is known
        self._slots, self._candidates, self._extra_cost = slots, candidates, 0
        self._workspace: int | None = None  # its position among the scratch buffers
        self._scratch: list[int] = []

    def map(self, program: Program, access: str = "w") -> None:
        """Add the steps that run `program`, walking its axes in the order given."""

    def reduce_together(
        self, program: Program, reductions: Sequence[Reduction], outs: Sequence[Operand]
    ) -> None:
        """Add the steps that run `program`, and reduce values of it alike into row-major `outs`."""

    def reduce(self, program: Program, reduction: Reduction, out: Operand) -> None:
        self.reduce_together(program, [reduction], [out])

    def by_rows(self, region: Region, first_axis: int) -> set[int] | None:
        """Add one step for a region that reduces all axes from that one on, or else return None.

        Returns the slots that it writes only after it has read a row for the last time.
        """
        return None

    def mark(self) -> tuple[int, int, int]:
        return len(self.steps), len(self._scratch), self._extra_cost

    def undo(self, mark: tuple[int, int, int]) -> None:
        """Drop what has been added since `mark`."""
        del self.steps[mark[0] :], self._scratch[mark[1] :]
        self._extra_cost = mark[2]
        if self._workspace is not None and self._workspace >= mark[1]:
            self._workspace = None

    def applicable(self, name: str, task: Task) -> Iterator[tuple[Candidate, Any]]:
        """The candidates that apply, each with the task in its form, whose steps are added."""
        start, form, problem = self.mark(), None, task
        for candidate in self._candidates.get(name, ()):
            if candidate.dtypes is not None and task.inputs[0].dtype not in candidate.dtypes:
                continue
            if candidate.form is not form:
                self.undo(start)
                form = candidate.form
                problem = task if form is None else form(self, task)
            if candidate.applies is None or candidate.applies(problem):
                yield candidate, problem

    def run(
        self,
        name: str,
        inputs: Sequence[Operand],
        outputs: Sequence[Operand],
        params: Any = (),
        prologue: Program | None = None,
    ) -> None:
        """Add the steps of a primitive, by the first candidate that applies."""
        first = len(self.steps)
        for candidate, problem in self.applicable(name, Task(inputs, outputs, params, prologue)):
            formed = self.mark()
            try:
                candidate.lower(self, problem)
            except Declined:
                self.undo(formed)
                continue
            for step in self.steps[first:]:
                step.candidates += (f"{name}: {candidate.name}",)
            return
        types = ", ".join(f"{x.dtype.name} {x.shape}" for x in inputs)
        raise RuntimeError(f"[eval] This device has no kernel for {name} of {types}.{self.origin}")

    def run_with_epilogue(
        self, name: str, inputs: Sequence[Operand], out: Operand, params: Any, epilogue: Program
    ) -> None:
        """Add the steps of a primitive, and of a program that is given its output."""
        raise NotImplementedError

    def stored(self, program: Program) -> Operand:
        """Its last value."""
        if not program.instructions:
            return program.inputs[-1]
        out = self.scratch(program.dtypes[-1], program.shape)
        self.map(program._replace(outputs=((len(program.dtypes) - 1, out),)))
        return out

    def map_in_memory_order(self, program: Program, access: str = "w") -> None:
        self.map(program.permuted(memory_order(program.outputs[0][1].strides)), access)

    def plan_program(self, program: Program, window: bool) -> Plan:
        """`window` says that the output is part of a buffer whose other contents stay."""
        self.map_in_memory_order(program, "rw" if window else "w")
        return self.plan()

    def reduce_along(
        self, program: Program, op: str, walk: Walk, results: Sequence[tuple[int, Operand]]
    ) -> None:
        """Reduce each value into its operand, which has the program's shape, in one pass."""
        kept = walk.outer + walk.inner
        sizes = [math.prod(program.shape[a] for a in axes) for axes in walk[:3]]
        reductions = [
            Reduction(op, value, sizes[0], sizes[1], sizes[2], walk.strategy)
            for value, _ in results
        ]
        # The results come in the order of the walk, which may not be that of an output.
        targets = [out.permuted(kept) for _, out in results]
        walked = [x if x.is_row_major else self.scratch(x.dtype, x.shape) for x in targets]
        self.reduce_together(
            program.permuted(walk.outer + walk.reduced + walk.inner), reductions, walked
        )
        for source, target in zip(walked, targets, strict=True):
            if source is not target:
                self.copy(source, target)

    def reduce_twice(
        self,
        program: Program,
        op: str,
        walks: Sequence[Walk],
        results: Sequence[tuple[int, Operand]],
    ) -> None:
        """Likewise, for walks that differ only in the axes that they take `later`."""
        shape = kept_shape(program.shape, walks[0].reduced)
        partials = [self.scratch(accumulator(out.dtype), shape) for _, out in results]
        first = [(value, x) for (value, _), x in zip(results, partials, strict=True)]
        self.reduce_along(program, op, walks[0], first)
        for x, walk, (_, out) in zip(partials, walks, results, strict=True):
            self.reduce_along(
                Program(shape, (x,)), op, Walk.of(shape, walk.later, x.strides), [(0, out)]
            )

    def plan_primitive(
        self, name: str, inputs: list[Operand], outputs: list[Operand], params: Any
    ) -> Plan:
        self.run(name, inputs, outputs, params)
        return self.plan()

    def plan(self) -> Plan:
        bound = {slot for step in self.steps for slot, *_ in step.listed}
        sizes = [n if slot in bound else -1 for slot, n in enumerate(self._scratch, self._slots)]
        plan = Plan(self.steps, sizes, self.provisional, self._extra_cost)
        if self.separates:
            plan.separate()
        return plan

    def count(self, operations: int, dtype: Dtype) -> None:
        """Note arithmetic that takes longer than moving its operands, so that waits stay short."""
        self._extra_cost += operations // self.operations_per_byte.get(dtype.size, 8)

    def scratch(self, dtype: Dtype, shape: Dims) -> Operand:
        """A row-major array that lives as long as the plan runs."""
        self._scratch.append(math.prod(shape) * dtype.size)
        return Operand(self._slots + len(self._scratch) - 1, dtype, shape, row_major(shape))

    def unread(self, like: Operand) -> Operand:
        return self.scratch(like.dtype, like.shape)._replace(strides=like.strides, unread=True)

    def workspace(self, nbytes: int) -> Operand:
        """Memory that a step needs only while it runs, and so shares with the others."""
        if self._workspace is None:
            # Any less would not be aligned as libraries need it.
            self._workspace = self.scratch(uint8, (512,)).slot - self._slots
        self._scratch[self._workspace] = max(self._scratch[self._workspace], nbytes)
        return Operand(self._slots + self._workspace, uint8, (0,), (1,))

    def copy(self, source: Operand, target: Operand, access: str = "w") -> Operand:
        op = "Copy" if source.dtype is target.dtype else "AsType"
        program, value = Program(source.shape, (source,)).then(op, target.dtype, 0)
        self.map(program._replace(outputs=((value, target),)), access)
        return target

    def clear(self, target: Operand) -> None:
        """Set elements of up to 8 bytes to zero."""
        dtype = BY_NAME[f"uint{8 * target.dtype.size}"]
        bits, xor = target._replace(dtype=dtype), Instruction("BitwiseXor", dtype, (0, 0))
        self.map(Program(bits.shape, (bits,), (xor,), ((1, bits),)))

    def contiguous(self, x: Operand, dtype: Dtype | None = None) -> Operand:
        """`x`, or a copy of it, in row-major order and in `dtype`."""
        if x.is_row_major and dtype in (None, x.dtype):
            return x._replace(strides=row_major(x.shape))
        return self.copied(x, dtype)

    def copied(self, x: Operand, dtype: Dtype | None = None) -> Operand:
        """A row-major copy, which is aligned."""
        return self.copy(x, self.scratch(dtype or x.dtype, x.shape))

    def with_contiguous_rows(self, x: Operand) -> Operand:
        """`x`, or a copy of it, whose last axis has stride 1."""
        return x if x.strides[-1] == 1 or x.shape[-1] == 1 else self.contiguous(x)

    def as_rows(self, x: Operand) -> Operand:
        """`x`, or a copy of it, as a matrix with its last axis contiguous."""
        shape, (strides,) = collapse(x.shape[:-1], x.strides[:-1])
        if len(shape) > 1 or (x.strides[-1] != 1 and x.shape[-1] != 1):
            return self.as_rows(self.contiguous(x))
        step = strides[0] if shape[0] > 1 else x.shape[-1]
        return x._replace(shape=(shape[0], x.shape[-1]), strides=(step, 1))


def has_kernel(
    candidates: Candidates, name: str, inputs: Sequence[Any], types: Any, params: Any
) -> bool:
    """Whether a candidate applies to these arrays, and to outputs of that type or list of types."""
    for candidate in candidates.get(name, ()):
        if not candidate.applies and inputs[0].dtype in (candidate.dtypes or [inputs[0].dtype]):
            return True
    given = [(x.shape, x.dtype) for x in inputs] + (types if isinstance(types, list) else [types])
    operands = [Operand(i, t[1], t[0], row_major(t[0])) for i, t in enumerate(given)]
    task = Task(operands[: len(inputs)], operands[len(inputs) :], params)
    return any(Planner(len(operands), candidates).applicable(name, task))
