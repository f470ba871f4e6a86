"""Rotary embeddings, with the norm before them and the write to a window after them."""

import math

from nuvec.backends.gpu import kernels
from nuvec.backends.gpu.lowerings.rows import NORM_TEAMS
from nuvec.backends.gpu.planner import GpuPlanner, index_type
from nuvec.backends.gpu.shader import SIMD, THREADS
from nuvec.lowering import rows
from nuvec.lowering.candidates import FLOATS, Candidate, Task
from nuvec.lowering.operands import Operand, divide_up


def _takes_norm(x: Operand, pairs: int) -> bool:
    """The norm must be one that a short team sums, and each team must lie in one row."""
    team, width = kernels.SHORT_TEAM, x.shape[-1]
    whole = (width - pairs) % team == 0 and x.size // width * (width - pairs) % SIMD == 0
    chunked = x.strides[-1] == 1 and width % 4 == 0 and x.in_chunks(4)
    return whole and chunked and width <= NORM_TEAMS[team]


def _rope(planner: GpuPlanner, task: Task) -> None:
    fused = isinstance(task.params, rows.FusedRotary)
    params, norm, in_window = task.params if fused else (task.params, None, False)
    (x, *others), out, pairs = task.inputs, task.out, params.dims // 2
    weights = [planner.contiguous(others.pop())] if norm and norm.has_weight else []
    if norm and not _takes_norm(x, pairs):
        x, norm = _normed(planner, x, weights, norm), None
    if out.is_row_major:
        out = planner.contiguous(out)
    elif len(out.shape) > 4 or out.strides[-1] != 1:
        out = planner.scratch(out.dtype, out.shape)
    p = rows.rope(planner, Task([x, *others], [out], params), norm)
    x, (sequences, *heads, length, width) = p.inputs[0], out.shape
    aligned = x.in_chunks(4) and out.in_chunks(4) and pairs % 4 == width % 4 == 0
    variant, chunk = ("aligned", 4) if aligned and out.size >= rows.LARGE_ROTATION else ("", 1)
    threads = sequences * divide_up(math.prod(heads), chunk) * length * (width - pairs) // chunk
    shader = kernels.rope(out.dtype.name, "normed" if norm else variant, index_type(x, out))
    is_direct, operands = out.slot == task.out.slot, [*p.inputs, *(weights or [x]), out]
    access = "rw" if in_window and is_direct else "w"
    groups = divide_up(threads, THREADS)
    planner.launch(shader, p.block, operands, groups, access, literals=p.literals)
    if not is_direct:
        planner.copy(out, task.out, "rw")


def _normed(planner: GpuPlanner, x: Operand, weights: list[Operand], params: object) -> Operand:
    """By a kernel of its own, which takes the rows in the order of memory."""
    order = [*sorted(range(len(x.shape) - 1), key=lambda axis: -x.strides[axis]), len(x.shape) - 1]
    out = planner.scratch(x.dtype, x.permuted(order).shape)
    planner.run("RMSNorm", [x.permuted(order), *weights], [out], params)
    return out.permuted([order.index(axis) for axis in range(len(order))])


CANDIDATES = {"RoPE": [Candidate("by rows", _rope, dtypes=FLOATS)]}
