"""The CPU's choice of kernels."""

import functools
from typing import Any

from nuvec.core.dtype import int64
from nuvec.cpu import library
from nuvec.cpu.assembler import assemble
from nuvec.runtime import shapes
from nuvec.runtime.plan import STATUS, Step
from nuvec.runtime.planner import Planner, accumulator
from nuvec.runtime.shapes import pack
from nuvec.runtime.task import Operand, Program, Reduction, divide_up

# How many steps of a reduced axis one task combines: along a row (whole tiles), and down a column.
ROW_PIECE = 1 << 16
COLUMN_PIECE = 256
# Up to this many rows, a product's time is that of reading the other matrix.
FEW_ROWS = 8
BLAS_ROUTINES = {"float64": "dgemm", "complex64": "cgemm"}


class CpuPlanner(Planner):
    def launch(
        self,
        name: str,
        params: bytes,
        inputs: list[Operand],
        out: Operand,
        *,
        access: str = "w",
        status: bool = False,
        literals: Any = (),
    ) -> None:
        buffers = [*(x.bind("r") for x in inputs), out.bind(access), *[(STATUS, 0, "")] * status]
        self.steps.append(Step(library.kernel(name), params, buffers, literals))

    def map(self, program: Program, access: str = "w") -> None:
        code = assemble(program, access)
        self.steps.append(Step(library.kernel("map"), code.data, code.buffers, code.literals))

    def reduce(self, program: Program, reduction: Reduction, out: Operand) -> None:
        op, value, outer, length, inner = reduction
        dtype = accumulator(program.dtypes[value])
        finds = op.startswith("arg")
        piece = length if finds else min(length, ROW_PIECE if inner == 1 else COLUMN_PIECE)
        pieces = divide_up(length, piece)
        final = finds or (pieces == 1 and dtype is out.dtype)
        target = out if final else self.scratch(dtype, (outer, pieces, inner))
        code = assemble(program, result=value)
        header = pack(outer, length, inner, piece, code.result)
        literals = [(slot, position + len(header)) for slot, position in code.literals]
        kernel = library.kernel(f"{op}.{dtype.name}")
        self.steps.append(
            Step(kernel, header + code.data, [*code.buffers, target.bind("w")], literals)
        )
        if pieces > 1:
            self.reduce(
                Program(target.shape, (target,)), Reduction(op, 0, outer, pieces, inner), out
            )
        elif not final:
            self.copy(target, target._replace(slot=out.slot, dtype=out.dtype))


def _matmul(planner: CpuPlanner, inputs: list[Operand], out: Operand) -> None:
    p = shapes.product(planner, inputs[0], inputs[1], out)
    name = out.dtype.name
    if name not in BLAS_ROUTINES and p.n == 1 and p.m > 1:
        p = p.transposed()
    if name not in BLAS_ROUTINES and p.m <= FEW_ROWS and not p.a_transposed:
        planner.launch(f"gemv.{name}", p.params(), [p.a, p.b], out)
    elif max(p.n, p.k, p.a_step, p.b_step) >= 1 << 31:
        raise ValueError(
            f"[matmul] BLAS takes rows of under 2^31 elements; the shapes are {p.a.shape} and "
            f"{p.b.shape}."
        )
    else:
        blas = library.blas(BLAS_ROUTINES.get(name, "sgemm"))
        planner.launch(f"gemm.{name}", p.params() + pack(*blas), [p.a, p.b], out)


def _gather(planner: CpuPlanner, inputs: list[Operand], out: Operand, folded: bool) -> None:
    indices, table, params = shapes.indexing(planner, inputs[0], inputs[1], inputs[0], folded)
    name = f"gather.{out.dtype.size}.{indices.dtype.name}"
    planner.launch(name, params, [table, indices], out, status=True)


def _scatter(
    planner: CpuPlanner, inputs: list[Operand], out: Operand, mode: str, folded: bool
) -> None:
    if inputs[0].size:
        indices, updates, params = shapes.indexing(
            planner, out, planner.contiguous(inputs[0], int64), inputs[1], folded
        )
        planner.launch(
            f"scatter.{mode}.{out.dtype.name}",
            params,
            [updates, indices],
            out,
            access="rw",
            status=True,
        )


def _arange(planner: CpuPlanner, inputs: list[Operand], out: Operand) -> None:
    literals = [(inputs[0].slot, 8), (inputs[1].slot, 16)]
    planner.launch(f"range.{out.dtype.name}", pack(out.size, 0, 0), [], out, literals=literals)


def _random_bits(planner: CpuPlanner, inputs: list[Operand], out: Operand) -> None:
    keys, _, params = shapes.random_bits(planner, inputs[0], out)
    planner.launch("random_bits", params, [keys], out)


def _rows(name: str, planner: CpuPlanner, inputs: list[Operand], out: Operand) -> None:
    (x, _, _), params = shapes.norm(planner, inputs, 0.0, False, False)
    planner.launch(f"{name}.{out.dtype.name}", params, [x], out)


def _norm(
    name: str, planner: CpuPlanner, inputs: list[Operand], out: Operand, *options: Any
) -> None:
    buffers, params = shapes.norm(planner, inputs, *options)
    planner.launch(f"{name}.{out.dtype.name}", params, buffers, out)


def _rope(planner: CpuPlanner, inputs: list[Operand], out: Operand, *options: Any) -> None:
    buffers, literals, params = shapes.rope(planner, inputs, *options)
    planner.launch(f"rope.{out.dtype.name}", params, buffers, out, literals=literals)


def _attention(planner: CpuPlanner, inputs: list[Operand], out: Operand, *options: Any) -> None:
    buffers, params = shapes.attention(planner, inputs, *options)
    planner.launch(f"attention.{out.dtype.name}", params, buffers, out)


def _load(
    planner: CpuPlanner, inputs: list[Operand], out: Operand, file: Any, position: int, failure: str
) -> None:
    params = (
        pack(file.fileno(), position, out.size * out.dtype.size)
        + failure.encode(errors="replace")
        + b"\0"
    )
    # The plan owns the file until its command has run; remembering it would keep the file open.
    kernel = library.kernel("read_file", file)
    planner.steps.append(Step(kernel, params, [out.bind("w")]))
    planner.provisional = True


CpuPlanner.lowerings = {
    "Matmul": _matmul,
    "Gather": _gather,
    "Scatter": _scatter,
    "Arange": _arange,
    "RandomBits": _random_bits,
    "Softmax": functools.partial(_rows, "softmax"),
    "CumSum": functools.partial(_rows, "cumsum"),
    "RMSNorm": functools.partial(_norm, "rms_norm"),
    "LayerNorm": functools.partial(_norm, "layer_norm"),
    "RoPE": _rope,
    "ScaledDotProductAttention": _attention,
    "Load": _load,
}
