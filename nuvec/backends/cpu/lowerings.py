"""The CPU's choice of kernels for the primitives that do not fuse."""

import functools
from collections.abc import Callable
from typing import Any

from nuvec.backends.cpu import hosted, library
from nuvec.backends.cpu.planner import FEW_ROWS, CpuPlanner
from nuvec.core.dtype import float32, int64, uint8
from nuvec.lowering import communication, convolution, quantized, shapes
from nuvec.lowering.operands import Operand
from nuvec.lowering.planner import accumulator
from nuvec.lowering.shapes import pack
from nuvec.runtime.plan import Step

BLAS_ROUTINES = {"float64": "dgemm", "complex64": "cgemm", "complex128": "zgemm"}
# A thread keeps its work space, so a longer row is sorted in memory that is given back.
LONG_ROW = 1 << 19


def _matmul(planner: CpuPlanner, inputs: list[Operand], out: Operand) -> None:
    p = shapes.product(planner, inputs[0], inputs[1], out, *inputs[2:])
    name = out.dtype.name
    if name not in BLAS_ROUTINES and p.n == 1 and p.m > 1 and not p.chosen:
        p = p.transposed()
    if name not in BLAS_ROUTINES and p.m <= FEW_ROWS and not p.a_transposed:
        planner.launch(f"gemv.{name}", p.params(), p.buffers, out)
    elif max(p.n, p.k, p.a_step, p.b_step) >= 1 << 31:
        raise ValueError(
            f"[matmul] BLAS takes rows of under 2^31 elements; the shapes are {p.a.shape} and "
            f"{p.b.shape}."
        )
    else:
        blas = library.blas(BLAS_ROUTINES.get(name, "sgemm"))
        planner.launch(f"gemm.{name}", p.params() + pack(*blas), p.buffers, out)


def _gather(planner: CpuPlanner, inputs: list[Operand], out: Operand, folded: bool) -> None:
    indices, table, params = shapes.indexing(planner, inputs[0], inputs[1], inputs[0], folded)
    name = f"gather.{out.dtype.size}.{indices.dtype.name}"
    given, message = (
        [shapes.touched(table, indices.size), indices],
        shapes.bad_index("gather", table, folded),
    )
    planner.launch(name, params, given, out, bad_index=message)


def _scatter(
    planner: CpuPlanner, inputs: list[Operand], out: Operand, mode: str, folded: bool
) -> None:
    count, limit = inputs[0].size, out.shape[0]
    if not count:
        return
    rounds = mode in ("add", "multiply") and accumulator(out.dtype) is not out.dtype
    # Sums of 16-bit floats are rounded once: in a wider table, or else by sorting the updates.
    if rounds and out.size < 32 * limit and limit <= 16 * count:
        wide = planner.contiguous(out, float32)
        _scatter(planner, [inputs[0], planner.contiguous(inputs[1], float32)], wide, mode, folded)
        planner.copy(wide, out)
        return
    indices, updates, params = shapes.indexing(
        planner, out, planner.contiguous(inputs[0], int64), inputs[1], folded
    )
    planner.launch(
        f"scatter.{mode}.{out.dtype.name}",
        params,
        [updates, indices],
        shapes.touched(out, count),
        access="rw",
        bad_index=shapes.bad_index("scatter", out, folded),
    )


def _arange(planner: CpuPlanner, inputs: list[Operand], out: Operand) -> None:
    literals = [(inputs[0].slot, 8), (inputs[1].slot, 16)]
    planner.launch(f"range.{out.dtype.name}", pack(out.size, 0, 0), [], out, literals=literals)


def _random_bits(planner: CpuPlanner, inputs: list[Operand], out: Operand) -> None:
    keys, _, params = shapes.random_bits(planner, inputs[0], out)
    planner.launch(f"random.{out.dtype.name}", params, [keys], out)


def _scan(planner: CpuPlanner, inputs: list[Operand], out: Operand, op: str, axis: int) -> None:
    params = pack(*shapes.around(out.shape, axis))
    planner.launch(f"scan.{op}.{out.dtype.name}", params, [planner.contiguous(inputs[0])], out)


def _argsort(planner: CpuPlanner, inputs: list[Operand], out: Operand, bits: int) -> None:
    keys, length, carries = planner.contiguous(inputs[0]), out.shape[-1], len(inputs) > 1
    buffers = [
        keys.bind("r"),
        (planner.contiguous(inputs[1]) if carries else keys).bind("r"),
        out.bind("w"),
    ]
    if length > LONG_ROW:
        buffers.append(planner.workspace(4 * keys.dtype.size * keys.size).bind("w"))
    planner.count(2048 * out.size, out.dtype)
    kernel = library.kernel(f"argsort.{keys.dtype.name}")
    planner.steps.append(Step(kernel, pack(out.size // length, length, bits, carries), buffers))


def _softmax(planner: CpuPlanner, inputs: list[Operand], out: Operand) -> None:
    (x, _, _), params = shapes.norm(planner, inputs, 0.0, False, False)
    planner.launch(f"softmax.{out.dtype.name}", params, [x], out)


def _norm(
    name: str, planner: CpuPlanner, inputs: list[Operand], out: Operand, *options: Any
) -> None:
    buffers, params = shapes.norm(planner, inputs, *options)
    planner.launch(f"{name}.{out.dtype.name}", params, buffers, out)


def _rope(planner: CpuPlanner, inputs: list[Operand], out: Operand, *options: Any) -> None:
    buffers, literals, params = shapes.rope(planner, inputs, *options)
    planner.launch(f"rope.{out.dtype.name}", params, buffers, out, literals=literals)


def _attention(planner: CpuPlanner, inputs: list[Operand], out: Operand, *options: Any) -> None:
    buffers, params = shapes.attention(planner, inputs, *options)
    planner.launch(f"attention.{out.dtype.name}", params, buffers, out)


def _load(
    planner: CpuPlanner,
    inputs: list[Operand],
    out: Operand,
    file: Any,
    position: int,
    opening: str,
    verify: Callable[[Any], None] | None,
) -> None:
    known, nbytes = file.status, out.size * out.dtype.size
    times = known.st_mtime_ns, known.st_ctime_ns
    others = known.st_size, known.st_nlink, known.st_mode, known.st_uid, known.st_gid
    texts = opening.encode(errors="replace") + b"\0" + file.path + b"\0"
    params = pack(file.fileno(), position, nbytes, *times, *others) + texts
    # The plan owns the file until its command has run; remembering it would keep the file open.
    kernel = library.kernel("read_file", file)
    planner.steps.append(Step(kernel, params, [out.bind("w")]))
    if verify:
        planner.host("crc32", verify, [], out._replace(dtype=uint8).part((nbytes,)), "rw")
    planner.provisional = True


LOWERINGS: dict[str, Callable[..., None]] = {
    **communication.LOWERINGS,
    **convolution.LOWERINGS,
    **quantized.LOWERINGS,
    **hosted.LOWERINGS,
    **dict.fromkeys(shapes.SCANS.values(), _scan),
    "ArgSort": _argsort,
    "Sort": _argsort,
    "GatherMM": _matmul,
    "Matmul": _matmul,
    "Gather": _gather,
    "Scatter": _scatter,
    "Arange": _arange,
    "RandomBits": _random_bits,
    "Softmax": _softmax,
    "RMSNorm": functools.partial(_norm, "rms_norm"),
    "LayerNorm": functools.partial(_norm, "layer_norm"),
    "RoPE": _rope,
    "ScaledDotProductAttention": _attention,
    "Load": _load,
}
