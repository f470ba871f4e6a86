"""Convolutions."""

import math

from nuvec.backends.cpu import library
from nuvec.backends.cpu.planner import CpuPlanner
from nuvec.core.dtype import float32
from nuvec.lowering import convolution, transposed
from nuvec.lowering.blocks import pack
from nuvec.lowering.candidates import FLOATS, Candidate
from nuvec.lowering.convolution import Convolution, Patches
from nuvec.lowering.operands import Dims, Operand, divide_up
from nuvec.lowering.planner import accumulator
from nuvec.lowering.walk import walk

# The floats of a depthwise task's window: what it aims at, and the most that its taps may span.
_WINDOW, _WIDEST_SPAN = 1 << 14, 1 << 20
# The weights' gradient is summed in at most this many pieces. Those of a GEMM have at least that
# many rows, and that many sums in all.
_PIECES, _LEAST_PIECE, _SUMS = 64, 1024, 1 << 19


def _launch_gemm(
    planner: CpuPlanner, kernel: str, c: Convolution, out: Operand, piece: int = 0
) -> None:
    block = pack(
        "CpuConvolutionParams",
        patch=Patches(c, 0, c.rows).block(c.x.dtype.size), groups=c.groups, outputs=c.per_group,
        piece=piece, row_major=c.other.is_row_major, depth=walk(c.other, slice(1, None)),
    )  # fmt: skip
    planner.count(2 * c.rows * c.outputs * c.depth, out.dtype)
    block += library.blas_for_gemm(out.dtype)
    planner.launch(f"{kernel}.{c.x.dtype.name}", block, [c.x, c.other], [out])


def _implicit(planner: CpuPlanner, c: Convolution) -> None:
    if c.other.strides[0] != 1 or c.per_group < library.LANES:
        c = c._replace(other=planner.contiguous(c.other))
    _launch_gemm(planner, "convolution", c, c.out)


def _implicit_weights(planner: CpuPlanner, c: Convolution) -> None:
    """A small gradient is too little work to share out, so its sum is cut into pieces."""
    piece = divide_up(c.rows, max(1, min(_PIECES, _SUMS // c.out.size, c.rows // _LEAST_PIECE)))
    if piece == c.rows:
        return _launch_gemm(planner, "convolution_weights", c, c.out, piece)
    sums = planner.scratch(accumulator(c.out.dtype), (divide_up(c.rows, piece), c.out.size))
    _launch_gemm(planner, "convolution_weights", c, sums, piece)
    convolution.add_up(planner, sums, c.out)


def _spans(c: Convolution) -> Dims:
    s = c.sizes()
    return tuple((taps - 1) * gap + 1 for taps, gap in zip(s["taps"], s["dilation"], strict=True))


def _is_depthwise(c: Convolution) -> bool:
    """Its windows must not be mostly what the taps and the strides skip."""
    span = math.prod(_spans(c))
    return c.is_depthwise and span <= _WIDEST_SPAN and max(c.geometry.stride) <= 2 * max(_spans(c))


def _with_one_output_each(planner: CpuPlanner, c: Convolution) -> Convolution:
    if c.per_group == 1:
        return c
    repeated = c.x.part((*c.x.shape, 1)).broadcast((*c.x.shape, c.per_group))
    x = planner.copied(repeated).part((*c.x.shape[:-1], c.outputs))
    return c._replace(x=x, geometry=c.geometry._replace(groups=c.outputs))


def _cut(c: Convolution) -> tuple[int, Dims, int]:
    """A task's channels and its patch of the output, and how many patches there are."""
    s, lanes, (deep, high, wide) = c.sizes(), library.LANES, _spans(c)
    packs_pixels = c.outputs < lanes and lanes % c.outputs == 0 and s["stride"][2] == 1
    width = min(32, divide_up(c.outputs, lanes) * lanes)
    width = c.outputs if packs_pixels else width
    room = max(_WINDOW // (width * deep), 2 * high * wide)

    def outputs(axis: int, inputs: int, span: int) -> int:
        most = max(1, (inputs - span) // s["stride"][axis] + 1)
        return divide_up(s["out"][axis], divide_up(s["out"][axis], most))

    across = outputs(2, max(room // min(s["size"][1] + high, 4 * high), 2 * wide), wide)
    down = outputs(1, room // ((across - 1) * s["stride"][2] + wide), high)
    tile = (1, down, across)
    return width, tile, c.result[0] * math.prod(map(divide_up, s["out"], tile))


def _block(c: Convolution, width: int, tile: Dims, patches: int, grain: int) -> bytes:
    return pack(
        "CpuDepthwiseParams",
        patch=Patches(c, 0, c.rows).block(c.x.dtype.size), width=width, tile=tile, grain=grain,
        tasks=patches * divide_up(c.outputs, width),
    )  # fmt: skip


def _depthwise(planner: CpuPlanner, c: Convolution) -> None:
    c = _with_one_output_each(planner, c)
    width, tile, patches = _cut(c)
    block = _block(c, width, tile, patches, 100_000 // (width * math.prod(tile) * c.taps))
    planner.count(8 * c.out.size * c.taps, float32)
    inputs = [c.x, convolution.by_taps(planner, c)]
    planner.launch(f"depthwise.{c.x.dtype.name}", block, inputs, [c.out])


def _depthwise_weights(planner: CpuPlanner, c: Convolution) -> None:
    c = _with_one_output_each(planner, c)
    width, tile, patches = _cut(c)
    piece = divide_up(patches, _PIECES)
    sums = planner.scratch(float32, (divide_up(patches, piece), c.taps, c.outputs))
    planner.count(8 * c.other.size * c.taps, float32)
    block = _block(c, width, tile, patches, piece)
    planner.launch(f"depthwise_weights.{c.x.dtype.name}", block, [c.x, c.other], [sums])
    convolution.add_up_by_taps(planner, sums, c.out)


CANDIDATES = {
    "Convolution": [
        convolution.MATMUL,
        Candidate("depthwise", _depthwise, _is_depthwise, convolution.unformed, FLOATS),
        transposed.BY_PHASES,
        Candidate("implicit GEMM", _implicit, form=convolution.unformed),
    ],
    "ConvolutionWeights": [
        transposed.EXCHANGED,
        Candidate("depthwise", _depthwise_weights, _is_depthwise, convolution.backward, FLOATS),
        Candidate("implicit GEMM", _implicit_weights, form=convolution.backward),
    ],
}
