"""Attention and its gradient on tensor cores: the kernels, and which one serves a call."""

import itertools
from collections.abc import Iterator
from typing import Any

from nuvec.backends.cuda.compiler import HOPPER_ONLY
from nuvec.backends.gpu.kernels import FLOATS_16, LONGEST, attention_16bit, attention_buffers, label
from nuvec.backends.gpu.shader import Shader
from nuvec.base.elementwise import STORED_TYPES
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
    tiles, scratch = (
        f"WarpTiles<{STORED_TYPES[dtype]}, {width}, {rows // 64}>",
        _scratch(rows + 2 * _KEYS, width, False),
    )
    variant = f"q{rows}_w{width}"
    return attention_16bit(dtype, variant, masked, tiles, _FILES[2:], scratch, _THREADS), rows


def _hopper_shader(dtype: str, width: int) -> tuple[Shader, int]:
    template = f"{STORED_TYPES[dtype]}, {width}, {_SLOTS}"
    return Shader(
        label("attention_hopper", dtype, f"w{width}"),
        (*_HOPPER_FILES, "hopper_attention.h"),
        attention_buffers(dtype),
        "AttentionParams",
        f"hopper_attention<{template}>(b0, b1, b2, b3, b4, b5, p, scratch, at);",
        _scratch(_SLOTS * _HOPPER_ROWS + 2, width, True),  # the signals take less than two rows
        3 * _THREADS,
        resident=1,
    ), _HOPPER_ROWS


def _gradient(dtype: str, width: int, by_keys: bool, warpgroups: bool) -> tuple[Shader, int]:
    t = STORED_TYPES[dtype]
    rows, walked = _HOPPER_GRADIENT_BLOCKS[width] if warpgroups else (_OWN_ROWS[width], _WALKED)
    kind = f"{'Warpgroup' if warpgroups else 'Warp'}Rows<{t}, {width}, {rows // 64}>"
    template, given = f"{t}, {kind}, {walked}, {int(by_keys)}", "b0, b1, b2, b3, b4"
    variant = ("keys" if by_keys else "queries", "warpgroups" * warpgroups)
    return Shader(
        label("attention_gradient", *variant, dtype, f"w{width}"),
        (*(_HOPPER_FILES if warpgroups else _FILES), "tensor_attention_gradient.h"),
        (*[f"const {t}"] * 5, "Statistics", t),
        "GradientParams",
        f"attention_gradient<{template}>({given}, b5, b6, p, scratch, at);",
        _scratch(2 * rows + 4 * walked + 8, width, warpgroups),  # eight rows hold the statistics
        2 * rows if warpgroups else _THREADS,
        resident=3 * (warpgroups and width == 64),
    ), rows


def catalogue(hopper: bool) -> Iterator[Shader]:
    """The kernels for every GPU, or else those for Hopper alone."""
    both = (False, True)
    grids: list[tuple[Any, ...]] = (
        [(_hopper_shader, _HOPPER_WIDTHS), (_gradient, _HOPPER_GRADIENT_BLOCKS, both, [True])]
        if hopper
        else [(_shader, _QUERIES, both, both), (_gradient, _OWN_ROWS, both, [False])]
    )
    for make, *options in grids:
        made = (make(*chosen)[0] for chosen in itertools.product(FLOATS_16, *options))
        yield from dict.fromkeys(made)


def has_gradient(dtype: str, width: int, length: int) -> bool:
    return (
        dtype in FLOATS_16 and width % _CHUNK == 0 and width <= max(_OWN_ROWS) and length < LONGEST
    )


def gradient_steps(q: Operand, k: Operand, hopper: bool) -> Iterator[tuple[Shader, int]]:
    """The two kernels, each with its threadgroups."""
    width = next(w for w in _OWN_ROWS if w >= q.shape[3])
    for by_keys, (batch, heads, length, _) in ((False, q.shape), (True, k.shape)):
        shader, rows = _gradient(q.dtype.name, width, by_keys, hopper and width in _HOPPER_WIDTHS)
        yield shader, batch * heads * divide_up(length, rows)


def choose(
    q: Operand, width: int, masked: bool, hopper: bool, cores: int
) -> tuple[Shader, int] | None:
    """The kernel and its threadgroups."""
    if not (padded := next((w for w in _QUERIES if w >= width), 0)):
        return None
    name, few = q.dtype.name, q.shape[2] <= _FEW_QUERIES
    warpgroups = hopper and padded in _HOPPER_WIDTHS and not (masked or few)
    shader, rows = (
        _hopper_shader(name, padded) if warpgroups else _shader(name, padded, masked, few)
    )
    blocks = q.shape[0] * q.shape[1] * divide_up(q.shape[2], rows)
    return shader, min(blocks, cores) if warpgroups else blocks
