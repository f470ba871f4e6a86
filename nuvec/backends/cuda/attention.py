"""Attention and its gradient on tensor cores: the kernels, and their candidates."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

from nuvec.backends.cuda.compiler import HOPPER_ONLY
from nuvec.backends.gpu import kernels
from nuvec.backends.gpu.lowerings.attention import fits_16bit_tiles, in_16_byte_rows, query_blocks
from nuvec.backends.gpu.planner import GpuPlanner
from nuvec.backends.gpu.shader import Shader, call, label
from nuvec.base.elementwise import STORED_TYPES
from nuvec.core.dtype import float32
from nuvec.lowering.attention import Attention, attention, gradient
from nuvec.lowering.candidates import FLOATS_16, Candidate, Task
from nuvec.lowering.operands import Operand, divide_up

# By the width that heads are padded to: the queries of a threadgroup. Registers set the limit.
_QUERIES = {32: 128, 64: 128, 128: 128, 256: 64}
# The same for the gradient, whose threadgroups hold queries or keys.
_OWN_ROWS = {32: 128, 64: 64, 128: 64}
# On Hopper: the rows of a block, and how many blocks threadgroup memory holds.
_HOPPER_WIDTHS, _HOPPER_ROWS, _SLOTS = (64, 128), 128, 7
# There, by width: the gradient's own rows, and how many others it takes at a time.
_HOPPER_GRADIENT_BLOCKS = {64: (64, 64), 128: (64, 64)}
_FEW_QUERIES, _KEYS, _WALKED, _THREADS, _CHUNK = 64, 64, 32, 128, 8
_FILES = (
    "tile.metal",
    "attention.metal",
    "tensor_cores.h",
    "attention_16bit.metal",
    "tensor_rows.h",
    "tensor_attention.h",
)
_HOPPER_FILES = (*_FILES, HOPPER_ONLY, "warpgroup_rows.h")


def _scratch(rows: int, width: int, warpgroups: bool) -> tuple[str, str]:
    """Warpgroups need room to align their rows, and warps to pad each."""
    return "Bits128", str(rows * width // _CHUNK + (64 if warpgroups else rows))


def _shader(dtype: str, width: int, masked: bool, few: bool) -> tuple[Shader, int]:
    rows = _FEW_QUERIES if few else _QUERIES[width]
    return kernels.attention_16bit(
        dtype, f"q{rows}_w{width}", masked,
        f"WarpTiles<{STORED_TYPES[dtype]}, {width}, {rows // 64}>", _FILES[2:],
        scratch=_scratch(rows + 2 * _KEYS, width, False), threads=_THREADS,
    ), rows  # fmt: skip


def _hopper_shader(dtype: str, width: int) -> tuple[Shader, int]:
    t = STORED_TYPES[dtype]
    return call(
        label("attention_hopper", dtype, f"w{width}"),
        " ".join((*_HOPPER_FILES, "hopper_attention.h")), "hopper_attention", (t, width, _SLOTS),
        reads=kernels.attention_inputs(dtype), writes=[t], params="AttentionParams",
        scratch=_scratch(_SLOTS * _HOPPER_ROWS + 2, width, True),  # two rows hold the signals
        threads=3 * _THREADS, resident=1,
    ), _HOPPER_ROWS  # fmt: skip


def _gradient(
    dtype: str, width: int, by_keys: bool, masked: bool, hopper: bool
) -> tuple[Shader, int]:
    t = STORED_TYPES[dtype]
    rows, walked = _HOPPER_GRADIENT_BLOCKS[width] if hopper else (_OWN_ROWS[width], _WALKED)
    kind = f"{'Warpgroup' if hopper else 'Warp'}Rows<{t}, {width}, {rows // 64}>"
    variant = ("keys" if by_keys else "queries", "masked" * masked, "hopper" * hopper)
    return call(
        label("attention_gradient", *variant, dtype, f"w{width}"),
        " ".join((*(_HOPPER_FILES if hopper else _FILES), "tensor_attention_gradient.h")),
        "attention_gradient", (t, kind, walked, by_keys, masked),
        reads=[*kernels.attention_inputs(dtype), t, t],
        writes=["Statistics", "float", t, t, "float"], params="GradientParams",
        scratch=_scratch(2 * rows + 4 * walked + 8, width, hopper),  # eight rows of statistics
        threads=2 * rows if hopper else _THREADS, resident=3 * (hopper and width == 64),
    ), rows  # fmt: skip


def catalogue(hopper: bool) -> Iterator[Shader]:
    """The kernels for every GPU, or else those for Hopper alone."""
    both = (False, True)
    grids: list[tuple[Any, ...]] = (
        [(_hopper_shader, _HOPPER_WIDTHS), (_gradient, _HOPPER_GRADIENT_BLOCKS, both, both, [True])]
        if hopper
        else [(_shader, _QUERIES, both, both), (_gradient, _OWN_ROWS, both, both, [False])]
    )
    for make, *options in grids:
        made = (make(*chosen)[0] for chosen in itertools.product(kernels.FLOATS_16, *options))
        yield from dict.fromkeys(made)


def _padded(width: int) -> int:
    return next(padded for padded in _QUERIES if padded >= width)


def _fits(p: Attention) -> bool:
    return fits_16bit_tiles(p, max(_QUERIES))


def _attend(planner: GpuPlanner, p: Attention) -> None:
    few = p.q.shape[2] <= _FEW_QUERIES
    shader, rows = _shader(p.out.dtype.name, _padded(p.widest), p.mask is not None, few)
    planner.launch(shader, p.block(), [*p.inputs, p.out], query_blocks(p, rows))


TENSOR_CORES = Candidate("tensor cores", _attend, _fits, attention, FLOATS_16)


def on_hopper(cores: int) -> Candidate:
    def applies(p: Attention) -> bool:
        many = p.mask is None and p.q.shape[2] > _FEW_QUERIES
        return many and _fits(p) and _padded(p.widest) in _HOPPER_WIDTHS

    def lower(planner: GpuPlanner, p: Attention) -> None:
        shader, rows = _hopper_shader(p.out.dtype.name, _padded(p.widest))
        planner.launch(shader, p.block(), [*p.inputs, p.out], min(query_blocks(p, rows), cores))

    return Candidate("warp specialization", lower, applies, attention, FLOATS_16)


def _grouped(p: Attention) -> Attention:
    """For single queries: the heads that share keys, as one head's queries."""
    key_heads, group = p.k.shape[1], p.q.shape[1] // p.k.shape[1]

    def regrouped(x: Operand) -> Operand:
        by_batch, by_head, _, last = x.strides
        shape = (x.shape[0], key_heads, group, x.shape[3])
        return x.part(shape, 0, (by_batch, group * by_head, by_head, last))

    return p._replace(q=regrouped(p.q), mask=p.mask and regrouped(p.mask), causal=False)


def over_grouped_heads(cores: int) -> Candidate:
    """Decoding a batch whose key heads alone fill the GPU."""

    def applies(p: Attention) -> bool:
        single = p.q.shape[2] == 1 and p.sinks is None
        return single and p.k.shape[0] * p.k.shape[1] >= 0.9 * cores and _fits(_grouped(p))

    def lower(planner: GpuPlanner, p: Attention) -> None:
        _attend(planner, _grouped(p))

    return Candidate("grouped heads", lower, applies, attention, FLOATS_16)


def _has_gradient(task: Task) -> bool:
    q, k, v = task.inputs[:3]
    (_, _, queries, width), keys = q.shape, k.shape[2]
    plain = k.shape == v.shape and q.size > 0 and not (task.params.causal and queries > keys)
    fits = width % _CHUNK == 0 and width <= max(_OWN_ROWS) and max(queries, keys) < kernels.LONGEST
    return plain and fits


def _differentiate(hopper: bool, planner: GpuPlanner, task: Task) -> None:
    p = gradient(planner, task, lambda x: x if in_16_byte_rows(x) else planner.copied(x))
    (q, k, *_), masked = p.forward, p.forward.mask is not None
    statistics = planner.scratch(float32, (*q.shape[:3], 2))
    inverses = planner.scratch(float32, q.shape[:3]) if masked else statistics

    def launch(own: Operand, by_keys: bool, access: str, *targets: Operand) -> None:
        shader, rows = _gradient(q.dtype.name, _padded(q.shape[3]), by_keys, masked, hopper)
        buffers = [x.bind("r") for x in p.inputs] + [x.bind(access) for x in (statistics, inverses)]
        groups = own.shape[0] * own.shape[1] * divide_up(own.shape[2], rows)
        planner.add(shader, p.block(), buffers + [x.bind("w") for x in targets], groups)

    launch(q, False, "w", p.by_q, p.by_q, p.by_sinks or p.by_q)
    if not (p.by_k.unread and p.by_v.unread):
        launch(k, True, "r", p.by_k, p.by_v, p.by_v)


GRADIENT = Candidate(
    "tensor cores", functools.partial(_differentiate, False), _has_gradient, dtypes=FLOATS_16
)
HOPPER_GRADIENT = Candidate(
    "wgmma",
    functools.partial(_differentiate, True),
    lambda task: _has_gradient(task) and _padded(task.inputs[0].shape[3]) in _HOPPER_WIDTHS,
    dtypes=FLOATS_16,
)
