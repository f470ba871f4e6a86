"""Softmax, cross entropy and the norms."""

import functools
from collections.abc import Callable

from nuvec.backends.gpu import kernels
from nuvec.backends.gpu.planner import GpuPlanner, index_type
from nuvec.backends.gpu.shader import SIMD, THREADS, Shader
from nuvec.core.dtype import float32
from nuvec.lowering import rows
from nuvec.lowering.blocks import pack
from nuvec.lowering.candidates import FLOATS, Candidate, Task
from nuvec.lowering.operands import Program, Reduction, divide_up
from nuvec.lowering.rows import Rows

# The widest rows that each team takes. A threadgroup takes the others.
ENTROPY_TEAMS, NORM_TEAMS = {SIMD: 1024}, {kernels.SHORT_TEAM: 256, SIMD: 1024}
# The widest rows whose softmax a SIMD group takes, and that a threadgroup holds in registers.
SHORT_SOFTMAX, HELD_SOFTMAX = 512, 64 * THREADS
# So many rows fill a GPU with a threadgroup each, and so many bytes of each stay in its cache.
MANY_ROWS, CACHED_ROW = 128, 1 << 17


def _is_aligned(p: Rows) -> bool:
    return p.width % 4 == 0 and all(x.in_chunks(4) for x in p.inputs)


def _team(teams: dict[int, int], p: Rows) -> int:
    return next((n for n, most in teams.items() if p.width <= most), THREADS)


def _launch(
    kernel: Callable[..., Shader],
    teams: dict[int, int],
    planner: GpuPlanner,
    p: Rows,
    aligned: bool = False,
) -> None:
    x, team = p.inputs[0], _team(teams, p)
    shader = kernel(x.dtype.name, team, aligned or _is_aligned(p), index_type(x.part((p.width,))))
    groups = divide_up(p.height * team, THREADS)
    planner.launch(shader, p.block, p.inputs + p.outputs, groups, bad_index=p.bad_index)


def _short_softmax(planner: GpuPlanner, p: Rows) -> None:
    shader = kernels.short_softmax(p.inputs[0].dtype.name, _is_aligned(p))
    planner.launch(shader, p.block, p.inputs + p.outputs, divide_up(p.height * SIMD, THREADS))


def _held_softmax(planner: GpuPlanner, p: Rows) -> None:
    chunks = 4 if p.width <= 16 * THREADS else 16
    shader = kernels.held_softmax(p.inputs[0].dtype.name, chunks, _is_aligned(p))
    planner.launch(shader, p.block, p.inputs + p.outputs, p.height)


def _looped_softmax(planner: GpuPlanner, p: Rows) -> None:
    (x,), (out,) = p.inputs, p.outputs
    shader = kernels.long_softmax(x.dtype.name, "looped", _is_aligned(p))
    planner.launch(shader, p.block, [x, out, out], p.height)


def _is_better_in_pieces(p: Rows) -> bool:
    size = p.inputs[0].dtype.size
    return p.height < MANY_ROWS or p.width * size > CACHED_ROW or (size > 2 and not _is_aligned(p))


def _softmax_in_pieces(planner: GpuPlanner, p: Rows) -> None:
    (x,), (out,), groups = p.inputs, p.outputs, p.height * divide_up(p.width, 16 * THREADS)
    pieces = planner.scratch(float32, (groups, 2))
    for part, access, target in (("totals", "w", pieces), ("pieces", "r", out)):
        shader = kernels.long_softmax(x.dtype.name, part, _is_aligned(p))
        planner.add(shader, p.block, [x.bind("r"), pieces.bind(access), target.bind("w")], groups)


def _cross_entropy(planner: GpuPlanner, p: Rows) -> None:
    # This kernel minds the end of a row, so only its start must be aligned.
    _launch(kernels.cross_entropy, ENTROPY_TEAMS, planner, p, p.inputs[0].in_chunks(4))


def _norm(centred: bool, planner: GpuPlanner, p: Rows) -> None:
    kernel = kernels.added_norm if p.outputs[1:] else kernels.norm
    _launch(functools.partial(kernel, centred), NORM_TEAMS, planner, p)
    if p.outputs[1:]:
        # A weight that has failed spares the sum.
        planner.steps[-1].depend([0b1111] * 5 + [0b11])
        planner.separates = True


def _norm_gradient(planner: GpuPlanner, task: Task) -> None:
    p, sums = rows.norm_gradient(planner, task), task.outputs[1:]
    if not sums:
        kernel = functools.partial(kernels.norm_gradient, task.params.centred)
        return _launch(kernel, NORM_TEAMS, planner, p)
    x, team = p.inputs[0], _team(NORM_TEAMS, p)
    bands = divide_up(p.height, kernels.norm_band(team))
    groups = divide_up(bands, divide_up(bands, kernels.GRADIENTS_RESIDENT * planner.driver.cores))
    shares, index = (
        planner.scratch(float32, (groups, len(sums), p.width)),
        index_type(x.part((p.width,))),
    )
    shader = kernels.norm_gradients(task.params.centred, x.dtype.name, team, _is_aligned(p), index)
    block = pack("NormSumsParams", groups=groups, rows=p.block)
    planner.launch(shader, block, [*p.inputs, task.out, shares], groups)
    shape, strides = (groups, p.width), shares.strides[::2]
    parts = tuple(shares.part(shape, i * p.width, strides) for i in range(len(sums)))
    reductions = [Reduction("sum", i, 1, groups, p.width) for i in range(len(sums))]
    planner.reduce_together(Program(shape, parts), reductions, sums)


def _by_rows(lower: Callable[..., None], form: Callable[..., Rows] | None = None) -> Candidate:
    return Candidate("by rows", lower, form=form, dtypes=FLOATS)


CANDIDATES = {
    "Softmax": [
        Candidate(name, lower, applies, rows.softmax, FLOATS)
        for name, lower, applies in (
            ("by SIMD groups", _short_softmax, lambda p: p.width <= SHORT_SOFTMAX),
            ("in registers", _held_softmax, lambda p: p.width <= HELD_SOFTMAX),
            ("in pieces", _softmax_in_pieces, _is_better_in_pieces),
            ("looped", _looped_softmax, None),
        )
    ],
    "CrossEntropy": [_by_rows(_cross_entropy, rows.cross_entropy)],
    "RMSNorm": [_by_rows(functools.partial(_norm, False), rows.norm)],
    "LayerNorm": [_by_rows(functools.partial(_norm, True), rows.norm)],
    "NormGradient": [Candidate("by rows", _norm_gradient, lambda t: t.out.size > 0, dtypes=FLOATS)],
}
