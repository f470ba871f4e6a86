"""The gated delta rule, and Mamba's selective scan."""

from nuvec.backends.cpu.planner import CpuPlanner
from nuvec.core.dtype import float32
from nuvec.lowering.candidates import FLOATS, Candidate
from nuvec.lowering.recurrences import Recurrence, recurrence, selective


def _launch(planner: CpuPlanner, p: Recurrence) -> None:
    planner.launch(f"gated_delta.{p.inputs[0].dtype.name}", p.block, p.inputs, p.outputs)


def _selective(planner: CpuPlanner, p: Recurrence) -> None:
    planner.launch("selective_scan.float32", p.block, p.inputs, p.outputs)


CANDIDATES = {
    "GatedDelta": [Candidate("by rows", _launch, form=recurrence, dtypes=FLOATS)],
    "SelectiveScan": [Candidate("by channels", _selective, form=selective, dtypes=[float32])],
}
