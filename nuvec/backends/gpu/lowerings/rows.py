"""Softmax, cross entropy, the norms and rotary embeddings."""

import functools
from collections.abc import Callable

from nuvec.backends.gpu import kernels
from nuvec.backends.gpu.planner import GpuPlanner, index_type
from nuvec.backends.gpu.shader import SIMD, THREADS, Shader
from nuvec.core.dtype import float32
from nuvec.lowering import rows
from nuvec.lowering.candidates import FLOATS, Candidate, Task
from nuvec.lowering.operands import divide_up
from nuvec.lowering.rows import Rows

# The widest rows that one SIMD group takes. A threadgroup takes the others.
SHORT_FOR_SOFTMAX, SHORT_FOR_NORMS = 512, 1024


def _is_aligned(p: Rows) -> bool:
    return p.width % 4 == 0 and all(x.in_chunks(4) for x in p.inputs)


def _launch(
    kernel: Callable[..., Shader], short: int, planner: GpuPlanner, p: Rows, aligned: bool = False
) -> None:
    x, team = p.inputs[0], SIMD if p.width <= short else THREADS
    shader = kernel(x.dtype.name, team, aligned or _is_aligned(p), index_type(x.part((p.width,))))
    groups = divide_up(p.height * team, THREADS)
    planner.launch(shader, p.block, p.inputs + p.outputs, groups, bad_index=p.bad_index)


def _fits_registers(p: Rows) -> bool:
    return SHORT_FOR_SOFTMAX < p.width <= 64 * THREADS


def _held_softmax(planner: GpuPlanner, p: Rows) -> None:
    chunks = 4 if p.width <= 16 * THREADS else 16
    shader = kernels.held_softmax(p.inputs[0].dtype.name, chunks, _is_aligned(p))
    planner.launch(shader, p.block, p.inputs + p.outputs, p.height)


def _long_softmax(planner: GpuPlanner, p: Rows) -> None:
    (x,), (out,), groups = p.inputs, p.outputs, p.height * divide_up(p.width, 16 * THREADS)
    pieces = planner.scratch(float32, (groups, 2))
    for stores in kernels.BOTH:
        buffers = [
            x.bind("r"),
            pieces.bind("r" if stores else "w"),
            (out if stores else pieces).bind("w"),
        ]
        planner.add(kernels.long_softmax(x.dtype.name, stores), p.block, buffers, groups)


def _cross_entropy(planner: GpuPlanner, p: Rows) -> None:
    # This kernel minds the end of a row, so only its start must be aligned.
    _launch(kernels.cross_entropy, SHORT_FOR_NORMS, planner, p, p.inputs[0].in_chunks(4))


def _norm(centred: bool, planner: GpuPlanner, p: Rows) -> None:
    _launch(functools.partial(kernels.norm, centred), SHORT_FOR_NORMS, planner, p)


def _norm_gradient(planner: GpuPlanner, task: Task) -> None:
    kernel = functools.partial(kernels.norm_gradient, task.params.centred)
    _launch(kernel, SHORT_FOR_NORMS, planner, rows.norm_gradient(planner, task))


def _rope(planner: GpuPlanner, task: Task) -> None:
    p, out = rows.rope(planner, task), task.out
    threads = out.size - out.size // out.shape[-1] * (task.params.dims // 2)
    shader, groups = (
        kernels.rope(out.dtype.name, index_type(p.inputs[0], out)),
        divide_up(threads, THREADS),
    )
    planner.launch(shader, p.block, [*p.inputs, out], groups, literals=p.literals)


def _by_rows(lower: Callable[..., None], form: Callable[..., Rows] | None = None) -> Candidate:
    return Candidate("by rows", lower, form=form, dtypes=FLOATS)


CANDIDATES = {
    "Softmax": [
        Candidate(
            "in pieces", _long_softmax, lambda p: p.width > 64 * THREADS, rows.softmax, FLOATS
        ),
        Candidate("in registers", _held_softmax, _fits_registers, rows.softmax, FLOATS),
        _by_rows(functools.partial(_launch, kernels.softmax, SHORT_FOR_SOFTMAX), rows.softmax),
    ],
    "CrossEntropy": [_by_rows(_cross_entropy, rows.cross_entropy)],
    "RMSNorm": [_by_rows(functools.partial(_norm, False), rows.norm)],
    "LayerNorm": [_by_rows(functools.partial(_norm, True), rows.norm)],
    "NormGradient": [_by_rows(_norm_gradient)],
    "RoPE": [_by_rows(_rope)],
}
