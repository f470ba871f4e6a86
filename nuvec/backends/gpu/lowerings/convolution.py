"""Convolutions."""

import math

from nuvec.backends.gpu import kernels
from nuvec.backends.gpu.planner import GpuPlanner, index_type
from nuvec.backends.gpu.shader import THREADS
from nuvec.core.dtype import float32
from nuvec.lowering import convolution
from nuvec.lowering.blocks import pack
from nuvec.lowering.candidates import Candidate, Task
from nuvec.lowering.convolution import Convolution, Patches
from nuvec.lowering.operands import divide_up


def _im2col(planner: GpuPlanner, task: Task) -> None:
    (x,), patches = task.inputs, task.params
    unit = math.gcd(16 if x.aligned else x.dtype.size, patches.of.group_width * x.dtype.size)
    threads = patches.rows * x.shape[-1] * x.dtype.size // unit
    shader = kernels.im2col(unit, index_type(x, task.out))
    planner.launch(shader, patches.block(unit), [x, task.out], divide_up(threads, THREADS))


def _has_few_outputs(c: Convolution) -> bool:
    """Writing the patches would then cost as much as the GEMM."""
    fits = c.x.shape[-1] % 8 == c.outputs % 4 == 0 and c.outputs <= 128 and c.out.aligned
    return fits and c.groups == 1 and not c.is_pointwise


def _implicit(planner: GpuPlanner, c: Convolution) -> None:
    inputs = [x if x.aligned else planner.copied(x) for x in (c.x, c.other)]
    planner.count(2 * c.out.size * c.depth, float32)
    block = pack("DirectParams", patch=Patches(c, 0, c.rows).block(4), outputs=c.outputs)
    groups = divide_up(c.rows, THREADS) * divide_up(c.outputs, 64)
    planner.launch(kernels.convolve(index_type(*inputs, c.out)), block, [*inputs, c.out], groups)


CANDIDATES = {
    **convolution.CANDIDATES,
    "Convolution": [
        Candidate("implicit GEMM", _implicit, _has_few_outputs, convolution.forward, [float32]),
        *convolution.CANDIDATES["Convolution"],
    ],
    "Im2col": [Candidate("gather", _im2col)],
}
