"""Pooling."""

from nuvec.backends.gpu import kernels
from nuvec.backends.gpu.planner import GpuPlanner, index_type
from nuvec.backends.gpu.shader import THREADS
from nuvec.lowering.candidates import FLOATS, Candidate
from nuvec.lowering.operands import divide_up
from nuvec.lowering.pooling import Pooling, pool, pool_gradient


def _launch(planner: GpuPlanner, p: Pooling) -> None:
    operands, out = p.inputs + p.outputs, p.outputs[0]
    chunk = 16 // out.dtype.size
    aligned = out.shape[-1] % chunk == 0 and all(x.aligned for x in operands)
    shader = kernels.pool(p.function, p.mode, out.dtype.name, aligned, index_type(*operands))
    planner.launch(
        shader, p.block, operands, divide_up(out.size, THREADS * (chunk if aligned else 1))
    )


CANDIDATES = {
    "Pool": [Candidate("by windows", _launch, Pooling.has_small_windows, pool, FLOATS)],
    "PoolGradient": [Candidate("by pixels", _launch, form=pool_gradient, dtypes=FLOATS)],
}
