"""Many rows times a packed matrix: cuBLASLt multiplies by one unpacked panel of it at a time."""

from collections.abc import Callable

from nuvec.backends.cuda.cublas import Blas
from nuvec.backends.gpu.lowerings.quantized import dequantize
from nuvec.backends.gpu.planner import GpuPlanner
from nuvec.lowering.candidates import FLOATS, Candidate, Task
from nuvec.lowering.gemm import gemm
from nuvec.lowering.operands import divide_up
from nuvec.lowering.quantized import Packed, QuantizedGemm, quantized_gemm

# Beyond this many rows, cuBLASLt repays unpacking: beside `mma.sync` or floats, and beside wgmma.
MANY_ROWS = {False: 128, True: 256}
PANEL_BYTES = 1 << 26
# A panel has whole blocks of the result's columns, which are whole groups too. A narrower one than
# the least would have the rows read too often.
_BLOCK, _LEAST_BLOCKS = 256, 4


def _panel(w: Packed, transposed: bool, first: int, count: int) -> Packed:
    """The part of a single matrix that gives those columns of the result."""
    parts, axis = [], -2 if transposed else -1
    for x in w.inputs:
        start, length = (n * x.shape[axis] // w.shape[axis] for n in (first, count))
        shape = (length, x.shape[-1]) if transposed else (x.shape[-2], length)
        parts.append(x.part(shape, start * x.strides[axis], (x.shape[-1], 1)))
    return Packed(parts[0], parts[1], parts[2], w.format)


def _most_blocks(p: QuantizedGemm) -> int:
    return PANEL_BYTES // (_BLOCK * p.x.shape[-1] * p.x.dtype.size)


def _by_panels(blas: Blas, planner: GpuPlanner, p: QuantizedGemm) -> None:
    (rows, depth), columns = p.x.shape[-2:], p.out.shape[-1]
    blocks = divide_up(columns, _BLOCK)
    width = min(columns, _BLOCK * divide_up(blocks, divide_up(blocks, _most_blocks(p))))
    x, room = p.x.permuted((-2, -1)), planner.scratch(p.x.dtype, (width * depth,))
    for first in range(0, columns, width):
        w = _panel(p.w, p.transposed, first, count := min(width, columns - first))
        dequantize(planner, (w, dense := room.part(w.shape)))
        out = p.out.part((rows, count), first, (columns, 1))
        part = gemm(planner, Task([x, dense.mT if p.transposed else dense], [out]))
        blas.plan(planner, part, columns)


def candidate(blas: Callable[[], Blas | None], hopper: bool) -> Candidate:
    def applies(p: QuantizedGemm) -> bool:
        depth, columns, size = p.x.shape[-1], p.out.shape[-1], p.out.dtype.size
        single = p.chosen is None and p.out.size == p.rows * columns
        aligned = depth * size % 16 == columns * size % 16 == 0
        fits = _most_blocks(p) >= min(_LEAST_BLOCKS, divide_up(columns, _BLOCK))
        many = MANY_ROWS[hopper and size == 2] < p.rows and max(p.rows, columns) < 2**31
        return single and aligned and fits and many and blas() is not None

    def lower(planner: GpuPlanner, p: QuantizedGemm) -> None:
        library = blas()
        assert library is not None
        _by_panels(library, planner, p)

    return Candidate("unpack", lower, applies, quantized_gemm, FLOATS)
