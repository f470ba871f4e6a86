"""How a GPU shares an element-wise program out: in chunks, or in tiles for a transposed input."""

import math
from typing import NamedTuple

from nuvec.backends.gpu import codegen
from nuvec.backends.gpu.shader import THREADS, Shader, label
from nuvec.base.elementwise import STORED_TYPES
from nuvec.lowering.blocks import pack
from nuvec.lowering.operands import Program, around, collapse, divide_up

# From this length of both axes on, a transposed input is read in tiles.
TILED = 64
TILE_ROWS, TILE_CHUNKS = 32, 8
LONG_ROW = 256
# The rows that a thread takes, where inputs are the same for each, and the least size for that.
BAND, BANDED = 8, 1 << 20


class Launch(NamedTuple):
    program: Program
    shader: Shader
    code: codegen.Generated
    head: bytes  # the kernel's own parameters
    groups: int


def _for_tiles(program: Program) -> tuple[Program, int | None]:
    """If an input runs along another axis than the last, the program with that axis before it.

    Also that input's number.
    """
    shape = program.shape
    if len(shape) > 1 and shape[-1] >= TILED:
        for number, x in enumerate(program.inputs):
            axis = next((i for i, s in enumerate(x.strides) if s == 1 and shape[i] >= TILED), None)
            if axis is not None and abs(x.strides[-1]) > 1 and not (x.literal or x.role):
                return program.permuted(
                    [*(i for i in range(len(shape) - 1) if i != axis), axis, -1]
                ), number
    return program, None


def _map_shader(
    program: Program, code: codegen.Generated, index: str, function: str, more: str = ""
) -> Shader:
    variant = {"map": "", "map_bands": "bands"}.get(function, "tiled")
    name = label(program.describe(), code.layout, variant, index=index)
    call = f"{function}({code.construction()}, p.head, {more}at);"
    return Shader(name, ("map.metal",), code.types, "Params", call, definitions=code.definitions)


def _transposing_shader(
    program: Program, code: codegen.Generated, index: str, value: int
) -> tuple[int, Shader]:
    """The columns of a tile, and the kernel that transposes that input in threadgroup memory."""
    dtype = program.inputs[value].dtype
    n = sum(not x.literal and x.slot >= 0 for x in program.inputs[:value])
    t, width = STORED_TYPES[dtype.name], 64 if dtype.size <= 8 else 32
    function = f"map_transposed<{width}, {code.rank}>"
    more = f"b{n}, p.shape, p.strides[{n}], scratch, "
    member = f"inline thread {t}& transposed(thread Program::Inputs& x) "
    member += f"{{ return x.x{value}.at[0]; }}\n"
    return width, _map_shader(program, code, index, function, more)._replace(
        definitions=code.definitions + member, scratch=(t, str(TILE_ROWS * (width + 1)))
    )


def _in_tiles(program: Program, transposed: int, chunk: int, index: str, access: str) -> Launch:
    *batch, rows, columns = program.shape
    chunk = chunk if columns % chunk == 0 else 1
    code = codegen.generate(program, "TiledParams", index, chunk, columns, access)
    if chunk > 1:
        width, shader = TILE_CHUNKS * chunk, _map_shader(program, code, index, "map_tiled")
    else:
        width, shader = _transposing_shader(program, code, index, transposed)
    groups = math.prod(batch) * divide_up(rows, TILE_ROWS) * divide_up(columns, width)
    return Launch(program, shader, code, pack("TiledParams", rows=rows, columns=columns), groups)


def _in_bands(program: Program, chunk: int, index: str, access: str) -> Launch | None:
    """If several inputs are broadcast along one long axis, as the statistics of a norm are."""
    shape, layouts = collapse(program.shape, *(x.strides for x in program.operands))
    varying = [strides for strides in layouts if any(strides)]
    counts = {
        axis: sum(not strides[axis] for strides in varying)
        for axis in range(len(shape) - 1)
        if shape[axis] >= 4 * BAND and math.prod(shape[axis + 1 :]) >= 16
    }
    axis = max(counts, key=counts.__getitem__, default=None)
    if axis is None or counts[axis] < 2 or any(x.role for x in program.inputs):
        return None
    outer, length, inner = around(shape, axis)
    chunk = math.gcd(chunk, inner)
    way = codegen.Way(length, inner, band := BAND * (2 if chunk < 4 else 1))
    code = codegen.generate(program, "BandParams", index, chunk, inner, access, way=way)
    head = pack("BandParams", outer=outer, length=length, inner=inner, band=band)
    groups = divide_up(outer * divide_up(length, band) * inner // chunk, THREADS)
    return Launch(program, _map_shader(program, code, index, "map_bands"), code, head, groups)


def launch(program: Program, index: str, access: str) -> Launch:
    program, transposed = _for_tiles(program)
    arrays, size = [x for x in program.buffers if x.role != "offsets"], math.prod(program.shape)
    shape, layouts = collapse(program.shape, *(x.strides for x in arrays))
    # What is broadcast stays in the cache, however it is read.
    widest = max(x.dtype.size for x in arrays if x.role or x.extent >= size - 1 or x is arrays[-1])
    chunk = min(16 // widest, 8)
    if (
        transposed is None
        and size >= BANDED
        and (found := _in_bands(program, chunk, index, access))
    ):
        return found
    # Chunks may cross the ends of long rows, if the output has no gaps.
    ragged = len(shape) > 1 and shape[-1] % chunk
    crosses = ragged and shape[-1] >= LONG_ROW and arrays[-1].is_row_major
    if layouts[-1][-1] != 1 or not arrays[-1].aligned or (ragged and not crosses):
        chunk = 1
    if transposed is not None:
        return _in_tiles(program, transposed, chunk, index, access)
    period = size if crosses else shape[-1]
    code = codegen.generate(program, "MapParams", index, chunk, period, access)
    shader = _map_shader(program, code, index, "map")
    return Launch(
        program, shader, code, pack("MapParams", size=size), divide_up(size, chunk * THREADS)
    )
