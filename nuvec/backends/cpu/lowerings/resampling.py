"""Resampling."""

from nuvec.backends.cpu.planner import CpuPlanner
from nuvec.lowering.candidates import Candidate
from nuvec.lowering.resampling import Resampling, resampling


def _launch(planner: CpuPlanner, p: Resampling) -> None:
    planner.launch(f"resample.{p.x.dtype.name}", p.block, [p.x, p.table], [p.out])


CANDIDATES = {"Resample": [Candidate("by lines", _launch, form=resampling)]}
