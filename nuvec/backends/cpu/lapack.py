"""LAPACK's routines as native steps. The pool shares out matrices and right-hand sides."""

from typing import Any

import numpy as np

from nuvec.backends.cpu import library
from nuvec.backends.cpu.planner import CpuPlanner
from nuvec.lowering.blocks import pack, words
from nuvec.lowering.decompositions import LETTERS, Triangular, Work, matrix_bytes
from nuvec.lowering.operands import Operand, divide_up
from nuvec.runtime.plan import Step

# A smaller matrix does not repay the library's own threads, which keep spinning after a call.
_LARGE = 384
_LEAST_PIECE = 32  # of right-hand sides


def _call(
    planner: CpuPlanner, routine: str, arguments: list[Any], written: list[Operand], cut: int = 0
) -> None:
    """The first of the `written` has pieces if the argument `cut` counts its right-hand sides."""
    out = written[0]
    name, batch = LETTERS[out.dtype.name] + routine, out.size // (out.shape[-2] * out.shape[-1])
    addresses = library.blas(name, "blas" if routine.startswith("tr") else "lapack")
    # A library whose threads cannot be set gets whole matrices.
    shares = divide_up(library.THREADS, batch) if addresses[2] else 1
    sides = arguments[cut] if cut else 1
    piece = min(sides, _LEAST_PIECE * divide_up(sides, _LEAST_PIECE * shares))
    pieces = divide_up(sides, piece)
    operands = [x for x in arguments if isinstance(x, Operand)]
    values = [
        operands.index(x) if isinstance(x, Operand) else ord(x) if isinstance(x, str) else x
        for x in arguments
    ]
    values[cut] -= sides - piece
    block = pack(
        "LapackParams",
        batch=batch, pieces=pieces, cut=cut, shortfall=pieces * piece - sides, values=values,
        own_threads=not cut and batch < library.THREADS and min(out.shape[-2:]) >= _LARGE,
        buffers=sum(1 << i for i, x in enumerate(arguments) if isinstance(x, Operand)),
        by_matrix=[matrix_bytes(x) if isinstance(x, Operand) else 0 for x in arguments],
        by_piece=[piece * out.strides[-1] * out.dtype.size * (x is out) for x in arguments],
    )  # fmt: skip
    buffers = [x.bind("rw" if x is out else "w" if x in written else "r") for x in operands]
    kernel = library.kernel("lapack", label=f"lapack_{routine}_{out.dtype.name}")
    planner.steps.append(Step(kernel, block + words(*addresses), buffers))


class Lapack:
    def potrf(self, planner: CpuPlanner, a: Operand, out: Operand, info: Operand) -> None:
        # The transpose of the lower factor is the upper factor of the transpose.
        a = planner.copy(a, out).mT
        _call(planner, "potrf", ["U", a.shape[-1], a, a.shape[-1], info], [a, info])

    def getrf(self, planner: CpuPlanner, a: Operand, pivots: Operand) -> None:
        _call(planner, "getrf", [*a.shape[-2:], a, a.shape[-2], pivots, 0], [a, pivots])

    def getrs(self, planner: CpuPlanner, a: Operand, pivots: Operand, b: Operand) -> None:
        n, sides = b.shape[-2:]
        _call(planner, "getrs", ["N", n, sides, a, n, pivots, b, n, 0], [b], 2)

    def trsm(self, planner: CpuPlanner, p: Triangular) -> None:
        flags = ["LU"[p.upper], "NT"[p.transposed], "N"]
        if not p.right:
            return _call(planner, "trsv", [*flags, p.m, p.a, p.a_step, p.b, 1], [p.b])
        one = int.from_bytes(np.ones((), p.b.dtype.name).tobytes()[:8], "little")
        _call(planner, "trsm", ["R", *flags, p.m, p.n, one, p.a, p.a_step, p.b, p.m], [p.b], 4)

    def finish(self, planner: CpuPlanner, work: Work, rows: int, access: str) -> None:
        kernel = library.kernel(f"finish_matrices.{work.a.dtype.name}")
        step = Step(kernel, work.block(rows), work.buffers(access), bad_index=work.failure)
        planner.steps.append(step)
