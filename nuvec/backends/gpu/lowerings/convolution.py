"""Convolutions."""

import math
from typing import Any

from nuvec.backends.gpu import blocking, kernels, tilings
from nuvec.backends.gpu.planner import GpuPlanner, index_type
from nuvec.backends.gpu.shader import THREADS
from nuvec.core.dtype import float32
from nuvec.lowering import convolution, transposed
from nuvec.lowering.blocks import pack
from nuvec.lowering.candidates import FLOATS, Candidate, Task
from nuvec.lowering.convolution import Convolution, backward, forward
from nuvec.lowering.operands import Operand, divide_up

# As in `depthwise.metal`: the pixels and the taps of a run.
_RUN, _TAPS = 4, 3
# How many threads of the gradient keep a core's memory busy.
_THREADS_PER_CORE = 1024
# Fewer output pixels do not repay the launches that fold taps into channels.
_LEAST_FOLDED = 1 << 12


def _im2col(planner: GpuPlanner, task: Task) -> None:
    (x,), patches = task.inputs, task.params
    unit = math.gcd(16 if x.aligned else x.dtype.size, patches.of.weights[-1] * x.dtype.size)
    threads = patches.rows * x.shape[-1] * x.dtype.size // unit
    shader = kernels.im2col(unit, index_type(x, task.out))
    planner.launch(shader, patches.block(unit), [x, task.out], divide_up(threads, THREADS))


def _divisor(n: int) -> bytes:
    shift = 31 + (n - 1).bit_length()
    return pack("DivisorParams", divisor=n, factor=divide_up(1 << shift, n), shift=shift)


def _divisors(*values: int) -> list[bytes]:
    return [_divisor(n) for n in values]


def _patch(c: Convolution, run: int = 1) -> bytes:
    """The last axis of the outputs counts runs of that many."""
    s = c.sizes()
    return pack(
        "PatchParams",
        channels=c.x.shape[-1], size=s["size"], stride=s["stride"], padding=s["padding"],
        dilation=s["dilation"], out=_divisors(*s["out"][:2], divide_up(s["out"][2], run)),
        taps=_divisors(*s["taps"]), width=_divisor(c.weights[-1]),
    )  # fmt: skip


def _counts_in_32_bits(c: Convolution) -> bool:
    """Pixels do, also those in the padding. Addresses have 64."""
    s, farthest = c.sizes(), c.x.shape[0]
    for i, size in enumerate(s["size"]):
        reach = s["out"][i] * s["stride"][i] + s["taps"][i] * s["dilation"][i]
        farthest = farthest * size + abs(s["padding"][i]) + reach
    return max(farthest, c.rows, c.depth, c.x.shape[-1], c.outputs) < 2**30


def _is_implicit(c: Convolution) -> bool:
    return not c.is_spaced and _counts_in_32_bits(c)


def _launch(
    planner: GpuPlanner, c: Convolution, function: str, cut: blocking.Blocking, **steps: int
) -> None:
    chunk = 16 // c.x.dtype.size
    whole = all(n % chunk == 0 for n in (c.weights[-1], *steps.values()))
    aligned = whole and c.x.aligned and c.other.aligned
    planner.count(2 * c.rows * c.outputs * c.depth, c.x.dtype)
    blocking.launch(
        planner, cut, "aligned" if aligned else "unaligned",
        lambda tiling: tilings.convolution(tiling, c.x.dtype.name, function, aligned),
        [c.x, c.other], patch=_patch(c), **steps,
    )  # fmt: skip


def _implicit(planner: GpuPlanner, c: Convolution) -> None:
    n = c.per_group
    cut = blocking.Blocking(c.groups, c.rows, n, c.depth, c.out, c.outputs, n)
    _launch(planner, c, "convolve", cut, other_step=c.depth, other_batch=n * c.depth)


def _implicit_weights(planner: GpuPlanner, c: Convolution) -> None:
    m = c.per_group
    cut = blocking.Blocking(c.groups, m, c.depth, c.rows, c.out, c.depth, m * c.depth)
    _launch(planner, c, "convolve_weights", cut, other_step=c.outputs, other_batch=m)


def _is_depthwise(c: Convolution) -> bool:
    small = (max(c.rows, c.taps) + _RUN) * c.outputs < 2**31
    return c.is_depthwise and small and _counts_in_32_bits(c)


def _channels_per_thread(c: Convolution, *operands: Operand) -> int:
    chunk = 16 // c.x.dtype.size
    whole = c.per_group == 1 and c.outputs % chunk == 0 and all(x.aligned for x in operands)
    return chunk if whole else 1


def _runs(c: Convolution) -> int:
    return c.rows // c.result[-2] * divide_up(c.result[-2], _RUN)


def _launch_depthwise(
    planner: GpuPlanner,
    c: Convolution,
    function: str,
    operands: list[Operand],
    tasks: int,
    piece: int,
) -> None:
    """There are that many `tasks` for each channel."""
    g, width = c.geometry, _channels_per_thread(c, *operands)
    mode = "Sliding" if g.stride[-1] == g.dilation[-1] == 1 else "Strided"
    shader = kernels.depthwise(
        function, c.x.dtype.name, width > 1, "Spaced" if c.is_spaced else mode
    )
    block = pack(
        "DepthwiseParams",
        patch=_patch(c, _RUN), spacing=_divisors(*c.sizes()["spacing"]), piece=piece,
        multiplier=_divisor(c.per_group), runs=_runs(c), length=c.result[-2], outputs=c.outputs,
    )  # fmt: skip
    planner.count(32 * c.rows * c.outputs * c.taps, c.x.dtype)
    planner.launch(shader, block, operands, divide_up(tasks * c.outputs // width, THREADS))


def _depthwise(planner: GpuPlanner, c: Convolution) -> None:
    operands = [c.x, convolution.by_taps(planner, c), c.out]
    _launch_depthwise(planner, c, "depthwise", operands, _runs(c), 0)


def _depthwise_weights(planner: GpuPlanner, c: Convolution) -> None:
    parts = c.taps // c.weights[-2] * divide_up(c.weights[-2], _TAPS)
    threads = parts * c.outputs // _channels_per_thread(c, c.x, c.other)
    piece = max(4, divide_up(_runs(c) * threads, _THREADS_PER_CORE * planner.driver.cores))
    sums = planner.scratch(float32, (divide_up(_runs(c), piece), c.taps, c.outputs))
    operands = [c.x, c.other, sums]
    _launch_depthwise(planner, c, "depthwise_weights", operands, sums.shape[0] * parts, piece)
    convolution.add_up_by_taps(planner, sums, c.out)


def _has_few_channels(c: Convolution) -> bool:
    """A pixel is no whole chunks, as in a first layer, and a line of taps has few elements."""
    g, channels = c.geometry, c.x.shape[-1]
    short = c.weights[-2] * channels <= max(32, 2 * g.stride[-1] * channels)
    plain = c.groups == g.dilation[-1] == 1 and not c.is_spaced and _counts_in_32_bits(c)
    return plain and short and channels * c.x.dtype.size % 16 != 0 and c.rows >= _LEAST_FOLDED


def _folded(planner: GpuPlanner, c: Convolution) -> tuple[Operand, Operand, Operand, Any]:
    """With the last axis's taps as more channels: the input, room for the weights, the part of that
    which `c` has, and the geometry."""
    g, (*outer, length, channels), outputs = c.geometry, c.x.shape, c.result[-2]
    chunk, used = 16 // c.x.dtype.size, c.weights[-2] * channels
    width = divide_up(used, chunk) * chunk
    x = planner.scratch(c.x.dtype, (*outer, outputs, width))
    block = pack(
        "FoldParams",
        lines=math.prod(outer), length=length * channels, outputs=outputs, used=used, width=width,
        stride=g.stride[-1] * channels, padding=g.padding[-1] * channels,
    )  # fmt: skip
    shader = kernels.fold_taps(x.dtype.size, index_type(c.x, x))
    planner.launch(shader, block, [c.x, x], divide_up(x.size // chunk, THREADS))
    w = planner.scratch(x.dtype, (*c.weights[:-2], 1, width))
    own = w.part(c.weights, 0, (*w.strides[:-2], channels, 1))
    return x, w, own, g._replace(stride=(*g.stride[:-1], 1), padding=(*g.padding[:-1], 0))


def _few_channels(planner: GpuPlanner, c: Convolution) -> None:
    x, w, own, geometry = _folded(planner, c)
    planner.clear(w)
    planner.copy(c.other, own)
    planner.run("Convolution", [x, w], [c.out], geometry)


def _few_channels_weights(planner: GpuPlanner, c: Convolution) -> None:
    x, w, own, geometry = _folded(planner, c)
    planner.run("ConvolutionWeights", [x, c.other], [w], geometry._replace(lengths=w.shape[1:-1]))
    planner.copy(own, c.out)


def _as_matmul(planner: GpuPlanner, c: Convolution) -> None:
    g, x = c.other.part((c.rows, c.outputs)), c.x.part((c.rows, c.depth))
    planner.run("Matmul", [g.mT, x], [c.out.part((c.outputs, c.depth))])


def _has_depthwise_weights(c: Convolution) -> bool:
    return not c.is_spaced and _is_depthwise(c)


SPECIAL = [
    convolution.MATMUL,
    Candidate("depthwise", _depthwise, _is_depthwise, convolution.unformed, FLOATS),
    Candidate("folded taps", _few_channels, _has_few_channels, convolution.unformed, FLOATS),
]
SPECIAL_WEIGHTS = [
    Candidate("matmul", _as_matmul, Convolution.is_matmul, backward),
    Candidate("depthwise", _depthwise_weights, _has_depthwise_weights, backward, FLOATS),
    Candidate("folded taps", _few_channels_weights, _has_few_channels, backward, FLOATS),
]
GENERAL = [
    transposed.BY_PHASES,
    Candidate("implicit GEMM", _implicit, _is_implicit, forward, FLOATS),
    convolution.IM2COL,
]
GENERAL_WEIGHTS = [
    transposed.EXCHANGED,
    Candidate("implicit GEMM", _implicit_weights, _is_implicit, backward, FLOATS),
    convolution.IM2COL_WEIGHTS,
]
CANDIDATES = {
    "Convolution": SPECIAL + GENERAL,
    "ConvolutionWeights": SPECIAL_WEIGHTS + GENERAL_WEIGHTS,
    "Im2col": [Candidate("gather", _im2col)],
}
