"""Attention and its gradient on tensor cores: the kernels, and which one serves a call."""

import itertools
from collections.abc import Iterator
from typing import Any

from nuvec.base.elementwise import STORED_TYPES
from nuvec.gpu.cuda.compiler import HOPPER_ONLY
from nuvec.gpu.kernels import LONGEST, NARROW_FLOATS, attention_buffers, label, narrow_attention
from nuvec.gpu.shader import Shader
from nuvec.runtime.task import Operand, divide_up

# By the width that heads are padded to: the queries of a threadgroup. Registers set the limit.
_QUERIES = {32: 128, 64: 128, 128: 128, 256: 64}
# The same for the gradient, whose threadgroups hold queries or keys.
_OWN_ROWS = {32: 128, 64: 64, 128: 64}
# On Hopper: the rows of a block, and how many blocks threadgroup memory holds.
_TEAM_WIDTHS, _TEAM_ROWS, _SLOTS = (64, 128), 128, 7
# There, by width: the gradient's own rows, and how many others it takes at a time.
_TEAM_GRADIENT_BLOCKS = {64: (64, 64), 128: (64, 64)}
_FEW_QUERIES, _KEYS, _WALKED, _THREADS, _CHUNK = 64, 64, 32, 128, 8
_FILES = (
    "tile.metal",
    "attention.metal",
    "tensor_cores.h",
    "narrow_attention.metal",
    "tensor_rows.h",
    "tensor_attention.h",
)
_TEAM_FILES = (*_FILES, HOPPER_ONLY, "tensor_teams.h")


def _scratch(rows: int, width: int, teams: bool) -> tuple[str, str]:
    """Teams need room to align their rows, and warps to pad each."""
    return "Bits128", str(rows * width // _CHUNK + (64 if teams else rows))


def _shader(dtype: str, width: int, masked: bool, few: bool) -> tuple[Shader, int]:
    rows = _FEW_QUERIES if few else _QUERIES[width]
    tiles, scratch = (
        f"WarpTiles<{STORED_TYPES[dtype]}, {width}, {rows // 64}>",
        _scratch(rows + 2 * _KEYS, width, False),
    )
    variant = f"q{rows}_w{width}"
    return narrow_attention(dtype, variant, masked, tiles, _FILES[2:], scratch, _THREADS), rows


def _team_shader(dtype: str, width: int) -> tuple[Shader, int]:
    template = f"{STORED_TYPES[dtype]}, {width}, {_SLOTS}"
    return Shader(
        label("attention_teams", dtype, f"w{width}"),
        (*_TEAM_FILES, "team_attention.h"),
        attention_buffers(dtype),
        "AttentionParams",
        f"team_attention<{template}>(b0, b1, b2, b3, b4, b5, p, scratch, at);",
        _scratch(_SLOTS * _TEAM_ROWS + 2, width, True),  # the signals take less than two rows
        3 * _THREADS,
        resident=1,
    ), _TEAM_ROWS


def _gradient(dtype: str, width: int, by_keys: bool, teams: bool) -> tuple[Shader, int]:
    t = STORED_TYPES[dtype]
    rows, walked = _TEAM_GRADIENT_BLOCKS[width] if teams else (_OWN_ROWS[width], _WALKED)
    kind = f"{'Team' if teams else 'Warp'}Rows<{t}, {width}, {rows // 64}>"
    template, given = f"{t}, {kind}, {walked}, {int(by_keys)}", "b0, b1, b2, b3, b4"
    variant = ("keys" if by_keys else "queries", "teams" * teams)
    return Shader(
        label("attention_gradient", *variant, dtype, f"w{width}"),
        (*(_TEAM_FILES if teams else _FILES), "tensor_attention_gradient.h"),
        (*[f"const {t}"] * 5, "Statistics", t),
        "GradientParams",
        f"attention_gradient<{template}>({given}, b5, b6, p, scratch, at);",
        _scratch(2 * rows + 4 * walked + 8, width, teams),  # eight rows hold the statistics
        2 * rows if teams else _THREADS,
        resident=3 * (teams and width == 64),
    ), rows


def catalogue(hopper: bool) -> Iterator[Shader]:
    """The kernels for every GPU, or else those for Hopper alone."""
    both = (False, True)
    grids: list[tuple[Any, ...]] = (
        [(_team_shader, _TEAM_WIDTHS), (_gradient, _TEAM_GRADIENT_BLOCKS, both, [True])]
        if hopper
        else [(_shader, _QUERIES, both, both), (_gradient, _OWN_ROWS, both, [False])]
    )
    for make, *options in grids:
        made = (make(*chosen)[0] for chosen in itertools.product(NARROW_FLOATS, *options))
        yield from dict.fromkeys(made)


def has_gradient(dtype: str, width: int, length: int) -> bool:
    return (
        dtype in NARROW_FLOATS
        and width % _CHUNK == 0
        and width <= max(_OWN_ROWS)
        and length < LONGEST
    )


def gradient_steps(q: Operand, k: Operand, hopper: bool) -> Iterator[tuple[Shader, int]]:
    """The two kernels, each with its threadgroups."""
    width = next(w for w in _OWN_ROWS if w >= q.shape[3])
    for by_keys, (batch, heads, length, _) in ((False, q.shape), (True, k.shape)):
        shader, rows = _gradient(q.dtype.name, width, by_keys, hopper and width in _TEAM_WIDTHS)
        yield shader, batch * heads * divide_up(length, rows)


def choose(
    q: Operand, width: int, masked: bool, hopper: bool, cores: int
) -> tuple[Shader, int] | None:
    """The kernel and its threadgroups."""
    if not (padded := next((w for w in _QUERIES if w >= width), 0)):
        return None
    name, few = q.dtype.name, q.shape[2] <= _FEW_QUERIES
    teams = hopper and padded in _TEAM_WIDTHS and not (masked or few)
    shader, rows = _team_shader(name, padded) if teams else _shader(name, padded, masked, few)
    blocks = q.shape[0] * q.shape[1] * divide_up(q.shape[2], rows)
    return shader, min(blocks, cores) if teams else blocks
