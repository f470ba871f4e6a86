"""Resampling."""

import math

from nuvec.backends.gpu import kernels
from nuvec.backends.gpu.planner import GpuPlanner, index_type
from nuvec.backends.gpu.shader import THREADS
from nuvec.lowering.candidates import Candidate
from nuvec.lowering.operands import divide_up
from nuvec.lowering.resampling import Resampling, resampling


def _launch(planner: GpuPlanner, p: Resampling) -> None:
    operands, chunk = [p.x, p.table, p.out], 16 // p.x.dtype.size
    aligned = p.x.shape[-1] % chunk == 0 and p.x.aligned and p.out.aligned
    shader = kernels.resample(p.x.dtype.name, aligned, index_type(*operands))
    threads = math.prod(p.out.shape[:-1]) * divide_up(p.x.shape[-1], chunk if aligned else 4)
    planner.launch(shader, p.block, operands, divide_up(threads, THREADS))


CANDIDATES = {"Resample": [Candidate("by pixels", _launch, form=resampling)]}
