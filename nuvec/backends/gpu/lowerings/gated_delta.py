"""The gated delta rule."""

from nuvec.backends.gpu import kernels
from nuvec.backends.gpu.planner import GpuPlanner
from nuvec.lowering.candidates import FLOATS, Candidate
from nuvec.lowering.gated_delta import Recurrence, recurrence
from nuvec.lowering.operands import divide_up

_TEAM, _CHUNK = 16, 4  # as in `gated_delta.metal`


def _fits(p: Recurrence) -> bool:
    return p.key_width % _CHUNK == 0 and p.key_width <= _TEAM * _CHUNK * kernels.DELTA_CHUNKS[-1]


def _launch(planner: GpuPlanner, p: Recurrence) -> None:
    q, _, _, gates, _, state = p.inputs
    chunks = next(n for n in kernels.DELTA_CHUNKS if _TEAM * _CHUNK * n >= p.key_width)
    shader = kernels.gated_delta(q.dtype.name, chunks, gates.shape[-1] > 1)
    groups = divide_up(state.size // p.key_width * _TEAM, shader.threads)
    planner.launch(shader, p.block, p.inputs + p.outputs, groups)


CANDIDATES = {"GatedDelta": [Candidate("in registers", _launch, _fits, recurrence, FLOATS)]}
