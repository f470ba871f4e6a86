"""The choice of a kernel: per primitive and back end, a list of candidates in order of preference.

The choice follows from a `Task` alone, which is what a plan's key holds, and never from timing.
"""

import pkgutil
from collections.abc import Callable, Collection, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

from nuvec.base import late
from nuvec.core.dtype import Dtype, bfloat16, float16, float32
from nuvec.lowering.operands import Operand, Program

FLOATS_16 = (float16, bfloat16)
FLOATS = (float32, *FLOATS_16)


class Task(NamedTuple):
    """One use of a primitive. An output that nobody reads is scratch, and need not be written."""

    inputs: Sequence[Operand]
    outputs: Sequence[Operand]
    params: Any = ()
    prologue: Program | None = None  # of a scatter: its last value stands for the last input

    @property
    def out(self) -> Operand:
        return self.outputs[0]


class Candidate(NamedTuple):
    """One way to compute a primitive.

    `form(planner, task)` brings the operands into the form that the kernel takes, with copies where
    need be. `applies` and `lower(planner, ...)` are given its result, or without one the task. If
    one of a primitive's candidates applies to row-major inputs, one must apply to any layout.
    """

    name: str
    lower: Callable[[Any, Any], None]
    applies: Callable[[Any], bool] | None = None
    form: Callable[[Any, Task], Any] | None = None
    dtypes: Collection[Dtype] | None = None  # of the first input; by default all


Candidates = Mapping[str, Sequence[Candidate]]


class Declined(Exception):
    """A library has no algorithm for a task, which shows only when it is asked to plan."""


def collect(package: ModuleType) -> dict[str, Sequence[Candidate]]:
    """The `CANDIDATES` of all modules of a package."""
    modules = pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    tables = [late.import_module(module.name).CANDIDATES for module in modules]
    return {name: listed for table in tables for name, listed in table.items()}
