"""The CPU's plans for element-wise programs and reductions."""

import math
from typing import Any

from nuvec.backends.cpu import hosted, library
from nuvec.backends.cpu.assembler import Code, assemble
from nuvec.base.elementwise import OPS
from nuvec.lowering.convolution import Patches
from nuvec.lowering.operands import Operand, Program, Reduction, divide_up
from nuvec.lowering.planner import Planner, accumulator
from nuvec.lowering.quantized import Packed
from nuvec.lowering.shapes import pack
from nuvec.runtime.plan import Step

# How many steps of a reduced axis one task combines: along a row (whole tiles), and down a column.
ROW_PIECE = 1 << 16
COLUMN_PIECE = 256
# Up to this many rows, a product's time is that of reading the other matrix.
FEW_ROWS = 8
# Up to this many rows, a product unpacks its matrix in registers, once for each.
FEW_PACKED_ROWS = 16
# About how many operations of a product take as long as a call of the C library's mathematics.
LIBRARY_CALL = 1000


class CpuPlanner(Planner):
    piece_bytes = 1 << 20
    band_pieces = library.THREADS
    shortest_band = FEW_ROWS + 1

    def launch(
        self,
        name: str,
        params: bytes,
        inputs: list[Operand],
        out: Operand,
        *,
        access: str = "w",
        bad_index: str | None = None,
        literals: Any = (),
    ) -> None:
        buffers = [*(x.bind("r") for x in inputs), out.bind(access)]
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

    def patches(self, x: Operand, out: Operand, band: Patches) -> None:
        self.launch("im2col", band.params(1, x.dtype.size), [x], out)

    def unpack(self, w: Packed, out: Operand) -> None:
        self.launch(f"dequantize.{w.format.elements}.{out.dtype.name}", w.params(), w.buffers, out)

    def multiply_packed(
        self, x: Operand, w: Packed, chosen: Operand | None, transposed: bool, out: Operand
    ) -> None:
        family, params = "gemv", w.params(x, chosen is not None, transposed)
        if x.shape[-2] > FEW_PACKED_ROWS or not transposed:
            family, params = "gemm", params + pack(*library.blas("sgemm"))
        name = f"quantized_{family}.{w.format.elements}.{out.dtype.name}"
        self.launch(name, params, [x, *w.buffers, chosen or x], out)

    def reduce(self, program: Program, reduction: Reduction, out: Operand) -> None:
        op, value, outer, length, inner, _ = reduction
        dtype = accumulator(program.dtypes[value])
        finds = op.startswith("arg")
        piece = length if finds else min(length, ROW_PIECE if inner == 1 else COLUMN_PIECE)
        pieces = divide_up(length, piece)
        final = finds or (pieces == 1 and dtype is out.dtype)
        target = out if final else self.scratch(dtype, (outer, pieces, inner))
        code = self._assemble(program, result=value)
        header = pack(outer, length, inner, piece, code.result)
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
