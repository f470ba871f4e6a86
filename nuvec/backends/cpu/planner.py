"""The CPU's plans for element-wise programs and reductions."""

import math
from collections.abc import Sequence
from typing import Any

from nuvec.backends.cpu import blocks, hosted, library
from nuvec.backends.cpu.assembler import Code, assemble
from nuvec.base.elementwise import OPS
from nuvec.lowering.blocks import pack
from nuvec.lowering.operands import LOAD, Operand, Program, Reduction, collapse, divide_up
from nuvec.lowering.passes import Passes
from nuvec.lowering.planner import Planner, accumulator
from nuvec.lowering.region import Region, Walk
from nuvec.lowering.unroll import by_columns
from nuvec.runtime.plan import Step

# How many steps of a reduced axis one task combines: along a row (whole tiles), and down a column.
ROW_PIECE = 1 << 16
COLUMN_PIECE = 256
# So few columns, if they are long, are walked as rows side by side, which fill the vectors.
FEW_COLUMNS, LONG_COLUMN = 4, 64
# The elements of a block that several steps go over, and the most that a block may have.
BLOCK, LARGEST_BLOCK = 1 << 14, 1 << 18
# A strided input is packed if each of its elements is read at least this often.
REREADS = 16
# About how many operations of a GEMM take as long as a call of the C library's mathematics.
LIBRARY_CALL = 1000


class CpuPlanner(Planner):
    bytes_per_operation = 1

    def nested(self) -> "CpuPlanner":
        """For steps inside one of this planner's. It has that one's slots, and its own scratch."""
        return CpuPlanner(self._slots + len(self._scratch), self._candidates)

    def repeat(self, inner: "CpuPlanner", strides: dict[int, int], count: int) -> None:
        """Add a step that runs those of `inner` for each block. `strides` are bytes by slot."""
        scratch = dict(enumerate(inner._scratch, inner._slots))
        self.steps.append(blocks.step(inner.steps, scratch, strides, count))
        self._extra_cost += inner._extra_cost * count

    def launch(
        self,
        name: str,
        params: bytes,
        inputs: Sequence[Operand],
        outputs: Sequence[Operand],
        *,
        access: str = "w",
        bad_index: str | Exception | None = None,
        literals: Any = (),
    ) -> None:
        buffers = [x.bind("r") for x in inputs] + [x.bind(access) for x in outputs]
        self.steps.append(
            Step(library.kernel(name), params, buffers, literals, bad_index=bad_index)
        )

    host = hosted.add_call

    def code(
        self, program: Program, access: str = "w", results: Sequence[int] = (), widened: bool = True
    ) -> Code:
        for op, dtype, _ in (step for step in program.instructions if step.op != LOAD):
            scalar = OPS[op].promotion == "float" and not (OPS[op].vector and dtype.size <= 4)
            if op in ("Power", "Remainder") or (scalar and op != "Divide"):
                self.count(LIBRARY_CALL * math.prod(program.shape), dtype)
        return assemble(program, access, results, widened)

    def _with_packed_inputs(self, program: Program) -> Program:
        """A strided input that is read many times over is first copied, so that vectors load it."""
        inputs = list(program.inputs)
        for i, x in enumerate(inputs):
            own = tuple(n if stride else 1 for n, stride in zip(x.shape, x.strides, strict=True))
            step = collapse(x.shape, x.strides)[1][0][-1]
            if step not in (0, 1) and not x.role and REREADS * math.prod(own) <= x.size >= BLOCK:
                inputs[i] = self.copied(x._replace(shape=own)).broadcast(x.shape)
        return program._replace(inputs=tuple(inputs))

    def map(self, program: Program, access: str = "w") -> None:
        code = self.code(self._with_packed_inputs(program), access)
        self.steps.append(
            Step(
                library.kernel("map", label=program.describe()),
                code.data,
                code.buffers,
                code.literals,
            )
        )

    def reduce_together(
        self, program: Program, reductions: Sequence[Reduction], outs: Sequence[Operand]
    ) -> None:
        op, value, outer, length, inner, _ = reductions[0]
        dtype, finds = accumulator(program.dtypes[value]), op.startswith("arg")
        if len(outs) > 1 and finds:
            return self._reduce_each(program, reductions, outs)
        values = [each.value for each in reductions]
        across = inner if inner <= FEW_COLUMNS and length >= LONG_COLUMN and not finds else 1
        if across > 1:
            program, values = by_columns(program, across, values)
        piece = length if finds else min(length, ROW_PIECE if inner == across else COLUMN_PIECE)
        pieces = divide_up(length, piece)
        final = finds or (pieces == 1 and dtype is outs[0].dtype)
        targets = [out if final else self.scratch(dtype, (outer, pieces, inner)) for out in outs]
        code = self.code(self._with_packed_inputs(program), results=values)
        header = pack(
            "CpuReduceParams",
            outer=outer, length=length, inner=inner // across, piece=piece, results=len(outs),
            across=across, sources=code.results,
        )  # fmt: skip
        literals = [(slot, position + len(header)) for slot, position in code.literals]
        kernel = library.kernel(f"{op}.{dtype.name}", label=f"reduce_{op}_{dtype.name}")
        buffers = code.buffers + [target.bind("w") for target in targets]
        self.steps.append(Step(kernel, header + code.data, buffers, literals))
        for target, out in zip(targets, outs, strict=True):
            if pieces > 1:
                rest = Reduction(op, 0, outer, pieces, inner)
                self.reduce(Program(target.shape, (target,)), rest, out)
            elif not final:
                self.copy(target, out.part(target.shape))

    def _reduce_each(
        self, program: Program, reductions: Sequence[Reduction], outs: Sequence[Operand]
    ) -> None:
        stored, known = dict(program.outputs), dict(enumerate(program.inputs))
        for reduction, out in zip(reductions, outs, strict=True):
            part, number = Region(program, {}, {}).part([reduction.value], stored, known)
            self.reduce(part.program, reduction._replace(value=number[reduction.value]), out)
            known, stored = known | stored, {}

    def by_rows(self, region: Region, first_axis: int) -> set[int] | None:
        program, rank = blocks.with_merged_rows(region.program, first_axis)
        rows, size = program.shape[0], math.prod(program.shape[1:])
        strides = {(x.slot, x.strides[0] * x.dtype.size) for x in program.operands}
        idles_threads = size > BLOCK and rows < 2 * library.THREADS
        if size > LARGEST_BLOCK or idles_threads or len(dict(strides)) < len(strides):
            return None
        axes, last = tuple(range(rank, len(program.shape))), []
        for first, height, count in blocks.cut(rows, max(1, BLOCK // size)):
            part, inner = blocks.rows_of(program, first, height), self.nested()
            walks = dict.fromkeys(region.walks, Walk.along_rows(len(part.shape), rank))
            passes = Passes(inner, Region(part, dict.fromkeys(region.lacks, axes), walks), True)
            passes.add()
            self.repeat(inner, {slot: n * height for slot, n in strides}, count)
            last.append(passes.written_last)
        return set.intersection(*last)
