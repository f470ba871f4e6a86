"""Cholesky, LU, solves and determinants, as every back end plans them.

Small matrices have a kernel of ours. Larger ones go through a library with LAPACK's routines.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from nuvec.core.dtype import int32
from nuvec.lowering.blocks import pack
from nuvec.lowering.candidates import Candidate, Task
from nuvec.lowering.gemm import matrix_layout
from nuvec.lowering.operands import Binding, Operand, collapse, divide_up
from nuvec.lowering.planner import Planner
from nuvec.lowering.walk import BATCH, walk, walkable

SMALL = 32
# The primitives, and then what else a library may need, as `matrices.metal` numbers them.
PRIMITIVES = ("Cholesky", "Solve", "SolveTriangular", "LU", "Determinant", "LogDeterminant")
JOBS = (*PRIMITIVES, "UpperTriangle", "Convergence")
# The letter of LAPACK's routines for each dtype.
LETTERS = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}


class Work(NamedTuple):
    """One launch of a kernel over `matrices.metal`. The operands are those of its `Matrices`."""

    job: str
    a: Operand
    b: Operand | None = None
    found: Operand | None = None
    out: Operand | None = None
    log_size: Operand | None = None
    pivots: Operand | None = None
    order: Operand | None = None
    upper: bool = False
    failure: RuntimeError | None = None  # if it can fail

    @property
    def batch(self) -> int:
        return math.prod(self.a.shape[:-2])

    @property
    def sides(self) -> int:
        return self.b.shape[-1] if self.b else 0

    def piece(self, most: int) -> int:
        """How many right-hand sides a tile takes, so that the pieces are about equal."""
        return self.sides and divide_up(self.sides, divide_up(self.sides, most))

    def tasks(self, piece: int) -> int:
        return self.batch * (divide_up(self.sides, piece) if piece else 1)

    def block(self, piece: int, step: int = 0, teams: int = 0) -> bytes:
        a, b = self.a, self.b or self.a
        return pack(
            "MatrixParams",
            cell=0, job=JOBS.index(self.job), batch=self.batch, rows=a.shape[-2],
            columns=a.shape[-1], upper=self.upper, sides=self.sides or 1, piece=piece or 1,
            step=step, teams=teams, a=a.strides[-2:], b=b.strides[-2:], a_batch=walk(a, BATCH),
            b_batch=walk(b, BATCH),
        )  # fmt: skip

    def buffers(self, access: str) -> list[Binding]:
        """Any buffer takes the place of one that the job lacks, and of the status."""
        unused = self.a.bind("")
        read = [x.bind("r") if x else unused for x in (self.a, self.b, self.found)]
        outputs = (self.out, self.log_size, self.pivots, self.order)
        written = [x.bind(access if x is self.out else "w") if x else unused for x in outputs]
        return read + written + [unused] * (self.failure is None)


def failure(operation: str, cause: str) -> RuntimeError:
    return RuntimeError(f"[linalg.{operation}] {cause}.")


def work_of(name: str, planner: Planner, task: Task) -> Work:
    a, *sides = (walkable(planner, x, BATCH) for x in task.inputs)
    b = sides[0] if sides else None
    planner.count((a.size + 2 * (b.size if b else 0)) * max(min(a.shape[-2:]), 256), a.dtype)
    work = Work(name, a, b, out=task.out)
    if name == "Cholesky":
        return work._replace(failure=failure("cholesky", "Matrix is not positive definite"))
    if name == "Solve":
        return work._replace(failure=failure(task.params.operation, "Singular matrix"))
    if name == "SolveTriangular":
        singular = failure("solve_triangular", "Singular matrix: its diagonal has a zero")
        return work._replace(upper=task.params.upper, failure=singular)
    if name == "LU":
        return work._replace(pivots=task.outputs[1], order=task.outputs[2])
    return work._replace(log_size=task.outputs[1]) if name == "LogDeterminant" else work


class Triangular(NamedTuple):
    """A call of `trsm` in its column-major terms. From the left it has one column, as `trsv`."""

    a: Operand
    b: Operand
    right: bool
    upper: bool
    transposed: bool
    m: int
    n: int
    a_step: int


class Library(Protocol):
    """Routines over stacks of column-major matrices, which they overwrite."""

    def potrf(self, planner: Any, a: Operand, out: Operand, info: Operand) -> None:
        """Of the lower triangle of `a`, which stays, into that of the row-major `out`."""

    def getrf(self, planner: Any, a: Operand, pivots: Operand) -> None: ...

    def getrs(self, planner: Any, a: Operand, pivots: Operand, b: Operand) -> None: ...

    def trsm(self, planner: Any, p: Triangular) -> None: ...

    def finish(self, planner: Any, work: Work, rows: int, access: str) -> None:
        """Launch `finish` for that many rows of each matrix."""


def column_major(planner: Planner, x: Operand) -> Operand:
    return planner.copied(x.mT).mT


def matrix_bytes(x: Operand) -> int:
    """From one matrix to the next, in a stack that has one such stride."""
    return collapse(x.shape[:-2], x.strides[:-2])[1][0][0] * x.dtype.size


def _cholesky(library: Library, planner: Planner, work: Work, out: Operand) -> None:
    info = planner.scratch(int32, (*out.shape[:-2], 1, 1))
    library.potrf(planner, work.a, out, info)
    library.finish(planner, work._replace(found=info), out.shape[-1], "rw")


def _triangular(library: Library, planner: Planner, work: Work, b: Operand, out: Operand) -> None:
    a, (n, sides) = work.a, out.shape[-2:]
    layout = matrix_layout(a, False)
    if not layout or layout[1] >= 2**31 or len(collapse(a.shape[:-2], a.strides[:-2])[0]) > 1:
        a, layout = planner.copied(a), (False, n)
    (as_columns, step), right = layout, sides > 1
    # Row-major sides are their transpose, which is solved for from the right.
    sizes = (sides, n) if right else (n, 1)
    flags = right, work.upper == as_columns, right == as_columns
    library.trsm(planner, Triangular(a, planner.copy(b, out), *flags, *sizes, step))
    library.finish(planner, work, 1, "rw")


def _by_library(library: Library, planner: Planner, work: Work) -> None:
    a, b, out = work.a, work.b, work.out
    assert out is not None
    if work.job == "Cholesky":
        return _cholesky(library, planner, work, out)
    if b and work.job == "SolveTriangular":
        return _triangular(library, planner, work, b, out)
    factors = column_major(planner, a)
    pivots = planner.scratch(int32, (*a.shape[:-2], min(a.shape[-2:]), 1))
    library.getrf(planner, factors, pivots)
    if b:
        library.getrs(planner, factors, pivots, solved := column_major(planner, b))
        planner.copy(solved, out)
    elif work.job == "LU":
        planner.copy(factors, out)
    access = "rw" if b or work.job == "LU" else "w"
    library.finish(planner, work._replace(a=factors, found=pivots), 1, access)


def by_small_kernel(name: str, launch: Callable[[Any, Work], None], dtypes: Any) -> Candidate:
    def applies(task: Task) -> bool:
        return task.inputs[0].size > 0 and max(task.inputs[0].shape[-2:]) <= SMALL

    def lower(planner: Planner, task: Task) -> None:
        launch(planner, work_of(name, planner, task))

    return Candidate("small matrices", lower, applies, dtypes=dtypes)


def by_library(
    name: str, label: str, library: Callable[[], Library | None], fits: Callable[[Task], bool]
) -> Candidate:
    def lower(planner: Planner, task: Task) -> None:
        found = library()
        assert found is not None
        _by_library(found, planner, work_of(name, planner, task))

    return Candidate(label, lower, lambda task: fits(task) and library() is not None)
