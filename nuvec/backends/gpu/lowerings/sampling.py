"""The gamma and Poisson distributions."""

import functools

from nuvec.backends.gpu import kernels
from nuvec.backends.gpu.planner import GpuPlanner
from nuvec.backends.gpu.shader import THREADS
from nuvec.lowering.candidates import Candidate
from nuvec.lowering.operands import divide_up
from nuvec.lowering.sampling import DISTRIBUTIONS, Draws, draws


def _launch(distribution: str, planner: GpuPlanner, p: Draws) -> None:
    shader = kernels.draws(distribution, p.inputs[1].dtype.name)
    buffers = [*(x.bind("r") for x in p.inputs), p.out.bind("w")]
    unused_status = [p.out.bind("")] * (p.failure is None)
    groups = divide_up(p.out.size, THREADS)
    planner.add(shader, p.block, buffers + unused_status, groups, (), p.failure)


CANDIDATES = {
    name: [Candidate("by rejection", functools.partial(_launch, distribution), form=draws)]
    for name, distribution in DISTRIBUTIONS.items()
}
