"""Products with packed matrices on tensor cores: the kernel's instantiations, and their use."""

import itertools
from collections.abc import Iterator

from nuvec.backends.gpu.kernels import FLOATS_16, PACKINGS, label, packed_buffers, packing_name
from nuvec.backends.gpu.shader import Shader
from nuvec.base.elementwise import STORED_TYPES
from nuvec.lowering.operands import Operand, divide_up
from nuvec.lowering.quantized import Format

_COLUMNS, _ROW_COLUMNS = 32, 16
_FILES = ("packed.metal", "tensor_cores.h", "tensor_quantized.h")


def _shader(dtype: str, packing: tuple[int, int], tiles: int) -> Shader:
    template = f"{STORED_TYPES[dtype]}, {packing[0]}, {packing[1]}, {tiles}"
    return Shader(
        label("qmm_tensor", packing_name(*packing), dtype, f"r{8 * tiles}"),
        _FILES,
        packed_buffers(dtype),
        "QuantizedParams",
        f"tensor_quantized<{template}>(b0, b1, b2, b3, b4, b5, p, scratch, at);",
        ("float", f"{64 * tiles} * kTensorColumns"),
    )


def _row_shader(dtype: str) -> Shader:
    return Shader(
        label("qmv_tensor_int4", dtype),
        _FILES,
        packed_buffers(dtype),
        "QuantizedParams",
        f"tensor_quantized_row<{STORED_TYPES[dtype]}>(b0, b1, b2, b3, b4, b5, p, scratch, at);",
        ("float", "kThreads / kSimd * kRowColumns"),
        waits_itself=True,
    )


def catalogue() -> Iterator[Shader]:
    yield from map(_row_shader, FLOATS_16)
    yield from itertools.starmap(_shader, itertools.product(FLOATS_16, PACKINGS, (1, 4)))


def choose(rows: int, format: Format, out: Operand) -> tuple[Shader, int] | None:
    """The kernel and its threadgroups, for `rows` to each transposed matrix."""
    if out.dtype.name not in FLOATS_16 or (
        rows == 1 and (format.mode, format.bits) != ("affine", 4)
    ):
        return None
    tiles, columns = 1 if rows <= 8 else 4, out.shape[-1]
    if rows == 1:
        return _row_shader(out.dtype.name), out.size // columns * divide_up(columns, _ROW_COLUMNS)
    blocks = out.size // (rows * columns) * divide_up(rows, 8 * tiles)
    shader = _shader(out.dtype.name, (format.code, format.bits), tiles)
    return shader, blocks * divide_up(columns, _COLUMNS)
