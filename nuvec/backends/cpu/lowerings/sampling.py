"""The gamma and Poisson distributions."""

import functools

from nuvec.backends.cpu.planner import CpuPlanner
from nuvec.lowering.candidates import Candidate
from nuvec.lowering.sampling import DISTRIBUTIONS, Draws, draws


def _launch(distribution: str, planner: CpuPlanner, p: Draws) -> None:
    name = f"random_{distribution}.{p.inputs[1].dtype.name}"
    planner.launch(name, p.block, p.inputs, [p.out], bad_index=p.failure)


CANDIDATES = {
    name: [Candidate("by rejection", functools.partial(_launch, distribution), form=draws)]
    for name, distribution in DISTRIBUTIONS.items()
}
