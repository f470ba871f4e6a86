"""The gated delta rule."""

from nuvec.backends.cpu.planner import CpuPlanner
from nuvec.lowering.candidates import FLOATS, Candidate
from nuvec.lowering.gated_delta import Recurrence, recurrence


def _launch(planner: CpuPlanner, p: Recurrence) -> None:
    planner.launch(f"gated_delta.{p.inputs[0].dtype.name}", p.block, p.inputs, p.outputs)


CANDIDATES = {"GatedDelta": [Candidate("by rows", _launch, form=recurrence, dtypes=FLOATS)]}
