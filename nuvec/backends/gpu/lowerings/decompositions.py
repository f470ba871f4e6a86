"""Cholesky, LU, solves and determinants of small matrices."""

from collections.abc import Collection

from nuvec.backends.gpu import kernels
from nuvec.backends.gpu.planner import GpuPlanner
from nuvec.backends.gpu.shader import THREADS
from nuvec.core.dtype import Dtype, complex64, float32
from nuvec.lowering.candidates import Candidate, Task
from nuvec.lowering.decompositions import PRIMITIVES, Work, by_small_kernel, work_of
from nuvec.lowering.operands import divide_up


def _launch(planner: GpuPlanner, work: Work) -> None:
    (rows, columns), dtype = work.a.shape[-2:], work.a.dtype.name
    capacity = kernels.tile_capacity(dtype)
    piece = work.piece(min(64, capacity // rows - columns - 1))
    # With an odd step, the rows of a column lie in different banks.
    step, tasks = columns + piece | 1, work.tasks(piece)
    teams = min(kernels.MATRIX_THREADS // rows, capacity // (rows * step), tasks)
    shader, block = kernels.small_matrices(work.job, dtype), work.block(piece, step, teams)
    planner.add(shader, block, work.buffers("w"), divide_up(tasks, teams), (), work.failure)


def _is_tiny(task: Task) -> bool:
    """Each right-hand side factors the matrix again, so they must be few."""
    rows, sides = task.out.shape[-2:]
    return 0 < rows <= kernels.TINY_SIDES[-1] and sides <= 4


def _in_registers(planner: GpuPlanner, task: Task) -> None:
    work, out = work_of("Solve", planner, task), task.out
    assert work.b is not None
    shader = kernels.tiny_solve(next(n for n in kernels.TINY_SIDES if n >= out.shape[-2]))
    groups = divide_up(work.batch * work.sides, THREADS)
    planner.launch(shader, work.block(1), [work.a, work.b, out], groups, bad_index=work.failure)


def candidates(dtypes: Collection[Dtype] | None) -> dict[str, list[Candidate]]:
    listed = {name: [by_small_kernel(name, _launch, dtypes)] for name in PRIMITIVES}
    listed["Solve"].insert(0, Candidate("in registers", _in_registers, _is_tiny, dtypes=[float32]))
    return listed


CANDIDATES = candidates((float32, complex64))
