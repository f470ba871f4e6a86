"""The CPU's plans for element-wise programs and reductions."""

import math
from collections.abc import Sequence
from typing import Any

from nuvec.backends.cpu import hosted, library
from nuvec.backends.cpu.assembler import Code, assemble
from nuvec.base.elementwise import OPS
from nuvec.lowering.blocks import pack
from nuvec.lowering.convolution import Chunking
from nuvec.lowering.operands import Operand, Program, Reduction, divide_up
from nuvec.lowering.planner import Planner, accumulator
from nuvec.runtime.plan import Step

# How many steps of a reduced axis one task combines: along a row (whole tiles), and down a column.
ROW_PIECE = 1 << 16
COLUMN_PIECE = 256
# Up to this many rows, a matmul's time is that of reading the other matrix.
FEW_ROWS = 8
# About how many operations of a GEMM take as long as a call of the C library's mathematics.
LIBRARY_CALL = 1000


class CpuPlanner(Planner):
    chunking = Chunking(1 << 20, pieces_per_chunk=library.THREADS, shortest_chunk=FEW_ROWS + 1)

    def launch(
        self,
        name: str,
        params: bytes,
        inputs: Sequence[Operand],
        outputs: Sequence[Operand],
        *,
        access: str = "w",
        bad_index: str | None = None,
        literals: Any = (),
    ) -> None:
        buffers = [x.bind("r") for x in inputs] + [x.bind(access) for x in outputs]
        self.steps.append(
            Step(library.kernel(name), params, buffers, literals, bad_index=bad_index)
        )

    host = hosted.add_call

    def _assemble(self, program: Program, access: str = "w", result: int | None = None) -> Code:
        for op, dtype, _ in program.instructions:
            scalar = OPS[op].promotion == "float" and not (OPS[op].vector and dtype.size <= 4)
            if op in ("Power", "Remainder") or (scalar and op != "Divide"):
                self.count(LIBRARY_CALL * math.prod(program.shape), dtype)
        return assemble(program, access, result)

    def map(self, program: Program, access: str = "w") -> None:
        code = self._assemble(program, access)
        self.steps.append(
            Step(
                library.kernel("map", label=program.describe()),
                code.data,
                code.buffers,
                code.literals,
            )
        )

    def reduce(self, program: Program, reduction: Reduction, out: Operand) -> None:
        op, value, outer, length, inner, _ = reduction
        dtype = accumulator(program.dtypes[value])
        finds = op.startswith("arg")
        piece = length if finds else min(length, ROW_PIECE if inner == 1 else COLUMN_PIECE)
        pieces = divide_up(length, piece)
        final = finds or (pieces == 1 and dtype is out.dtype)
        target = out if final else self.scratch(dtype, (outer, pieces, inner))
        code = self._assemble(program, result=value)
        header = pack(
            "CpuReduceParams",
            outer=outer,
            length=length,
            inner=inner,
            piece=piece,
            source=code.result,
        )
        literals = [(slot, position + len(header)) for slot, position in code.literals]
        kernel = library.kernel(f"{op}.{dtype.name}", label=f"reduce_{op}_{dtype.name}")
        self.steps.append(
            Step(kernel, header + code.data, [*code.buffers, target.bind("w")], literals)
        )
        if pieces > 1:
            self.reduce(
                Program(target.shape, (target,)), Reduction(op, 0, outer, pieces, inner), out
            )
        elif not final:
            self.copy(target, out.part(target.shape))
