"""Pooling."""

from nuvec.backends.cpu.planner import CpuPlanner
from nuvec.lowering.candidates import FLOATS, Candidate
from nuvec.lowering.pooling import Pooling, pool, pool_gradient


def _launch(planner: CpuPlanner, p: Pooling) -> None:
    planner.launch(f"{p.function}_{p.mode}.{p.inputs[0].dtype.name}", p.block, p.inputs, p.outputs)


CANDIDATES = {
    "Pool": [Candidate("by windows", _launch, Pooling.has_small_windows, pool, FLOATS)],
    "PoolGradient": [Candidate("by pixels", _launch, form=pool_gradient, dtypes=FLOATS)],
}
