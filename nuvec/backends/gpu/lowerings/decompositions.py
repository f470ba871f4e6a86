"""Cholesky, LU, solves and determinants of small matrices."""

from collections.abc import Collection

from nuvec.backends.gpu import kernels
from nuvec.backends.gpu.planner import GpuPlanner
from nuvec.core.dtype import Dtype, complex64, float32
from nuvec.lowering.candidates import Candidate
from nuvec.lowering.decompositions import PRIMITIVES, Work, by_small_kernel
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


def candidates(dtypes: Collection[Dtype] | None) -> dict[str, list[Candidate]]:
    return {name: [by_small_kernel(name, _launch, dtypes)] for name in PRIMITIVES}


CANDIDATES = candidates((float32, complex64))
