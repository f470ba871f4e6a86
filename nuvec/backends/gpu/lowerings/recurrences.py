"""The gated delta rule, and Mamba's selective scan."""

from nuvec.backends.gpu import kernels
from nuvec.backends.gpu.planner import GpuPlanner
from nuvec.core.dtype import float32
from nuvec.lowering.candidates import FLOATS, Candidate
from nuvec.lowering.operands import divide_up
from nuvec.lowering.recurrences import Recurrence, recurrence, selective

_TEAM, _CHUNK = 16, 4  # as in `gated_delta.metal`


def _fits(p: Recurrence) -> bool:
    return p.key_width % _CHUNK == 0 and p.key_width <= _TEAM * _CHUNK * kernels.DELTA_CHUNKS[-1]


def _launch(planner: GpuPlanner, p: Recurrence) -> None:
    q, _, _, gates, _, state = p.inputs
    chunks = next(n for n in kernels.DELTA_CHUNKS if _TEAM * _CHUNK * n >= p.key_width)
    shader = kernels.gated_delta(q.dtype.name, chunks, gates.shape[-1] > 1)
    groups = divide_up(state.size // p.key_width * _TEAM, shader.threads)
    planner.launch(shader, p.block, p.inputs + p.outputs, groups)


def _has_few_states(p: Recurrence) -> bool:
    return p.inputs[-1].shape[-1] <= kernels.SELECTIVE_TEAMS[-1]


def _selective(planner: GpuPlanner, p: Recurrence) -> None:
    batch, channels, states = p.inputs[-1].shape
    team = next(n for n in kernels.SELECTIVE_TEAMS if n >= states)
    shader = kernels.selective_scan(team)
    groups = divide_up(batch * channels * team, shader.threads)
    planner.launch(shader, p.block, p.inputs + p.outputs, groups)


CANDIDATES = {
    "GatedDelta": [Candidate("in registers", _launch, _fits, recurrence, FLOATS)],
    "SelectiveScan": [Candidate("in registers", _selective, _has_few_states, selective, [float32])],
}
