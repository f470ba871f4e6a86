"""Softmax, cross entropy, the norms and rotary embeddings."""

import functools
from collections.abc import Callable

from nuvec.backends.cpu.planner import CpuPlanner
from nuvec.lowering import rows
from nuvec.lowering.candidates import FLOATS, Candidate


def _launch(name: str, planner: CpuPlanner, p: rows.Rows) -> None:
    kernel = f"{name}.{p.inputs[0].dtype.name}"
    planner.launch(kernel, p.block, p.inputs, p.outputs, literals=p.literals, bad_index=p.bad_index)


def _by_rows(name: str, form: Callable[..., rows.Rows]) -> list[Candidate]:
    return [Candidate("by rows", functools.partial(_launch, name), form=form, dtypes=FLOATS)]


CANDIDATES = {
    "Softmax": _by_rows("softmax", rows.softmax),
    "CrossEntropy": _by_rows("cross_entropy", rows.cross_entropy),
    "RMSNorm": _by_rows("rms_norm", rows.norm),
    "LayerNorm": _by_rows("layer_norm", rows.norm),
    "RoPE": _by_rows("rope", rows.rope),
}
