"""A few rows times thin packed matrices on tensor cores, in the formats of a KV cache."""

import itertools
from collections.abc import Iterator

from nuvec.backends.gpu import kernels
from nuvec.backends.gpu.lowerings.quantized import launch_thin
from nuvec.backends.gpu.planner import GpuPlanner
from nuvec.backends.gpu.shader import Shader, call, label
from nuvec.base.elementwise import STORED_TYPES
from nuvec.lowering.candidates import FLOATS_16, Candidate, Task
from nuvec.lowering.quantized import is_thin

_BITS, _WIDTHS, _ROWS = (4, 8), (64, 128, 256), 8


def _shader(dtype: str, bits: int, width: int, transposed: bool) -> Shader:
    t, function = STORED_TYPES[dtype], "tensor_thin_dots" if transposed else "tensor_thin_sums"
    chunks = 1 if transposed else 4 * _ROWS * (width + 4) // 4  # each SIMD group's sums
    return call(
        label("qmv", function, f"int{bits}", f"w{width}", dtype),
        "packed.metal quantized_thin.metal tensor_cores.h tensor_thin.h", function,
        (t, bits, width), reads=kernels.packed_inputs(dtype), writes=["float", t],
        params="QuantizedParams", scratch=("Bits128", str(chunks)), waits_itself=True,
        threads=128, resident=3 if width == 256 else 4,
    )  # fmt: skip


def catalogue() -> Iterator[Shader]:
    grid = itertools.product(kernels.FLOATS_16, _BITS, _WIDTHS, kernels.BOTH)
    return itertools.starmap(_shader, grid)


def _width(task: Task) -> int:
    return int(task.inputs[1].shape[-1] * 32 // task.params.format.bits)


def _applies(task: Task) -> bool:
    mode, bits, _ = task.params.format
    return mode == "affine" and bits in _BITS and _width(task) in _WIDTHS and is_thin(task)


def _lower(planner: GpuPlanner, task: Task) -> None:
    p = task.params
    shader = _shader(task.out.dtype.name, p.format.bits, _width(task), p.transposed)
    launch_thin(planner, task, shader, _ROWS)


TENSOR_CORES = Candidate("thin matrices on tensor cores", _lower, _applies, dtypes=FLOATS_16)
