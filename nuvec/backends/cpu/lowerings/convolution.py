"""Convolutions."""

import math

from nuvec.backends.cpu import library
from nuvec.backends.cpu.planner import CpuPlanner
from nuvec.core.dtype import float32
from nuvec.lowering import convolution, transposed
from nuvec.lowering.blocks import pack
from nuvec.lowering.candidates import FLOATS, Candidate, Task
from nuvec.lowering.convolution import Convolution, Patches
from nuvec.lowering.operands import Dims, divide_up

# The floats of a depthwise task's window: what it aims at, and the most that its taps may span.
_WINDOW, _WIDEST_SPAN = 1 << 14, 1 << 20
# The weights' gradient is summed in at most this many pieces.
_PIECES = 64


def _im2col(planner: CpuPlanner, task: Task) -> None:
    planner.launch("im2col", task.params.block(1), task.inputs, task.outputs)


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
        convolution.IM2COL,
    ],
    "ConvolutionWeights": [
        transposed.EXCHANGED,
        Candidate("depthwise", _depthwise_weights, _is_depthwise, convolution.backward, FLOATS),
        convolution.IM2COL_WEIGHTS,
    ],
    "Im2col": [Candidate("gather", _im2col)],
}
