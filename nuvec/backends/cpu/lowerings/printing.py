"""The lines of `debug.print`."""

import numpy as np

from nuvec.backends.cpu.planner import CpuPlanner
from nuvec.lowering.candidates import Candidate, Task


def _print(planner: CpuPlanner, task: Task) -> None:
    text = task.params.format

    def run(out: np.ndarray, token: np.ndarray, *arrays: np.ndarray) -> None:
        out[...] = token
        for index in map(tuple, np.argwhere(token)):
            print(text.format(*(a[index] for a in arrays)), flush=True)

    planner.host("print", run, task.inputs, task.outputs)


CANDIDATES = {"Print": [Candidate("Python", _print)]}
