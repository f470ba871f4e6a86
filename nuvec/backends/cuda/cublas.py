"""Matmuls through cuBLASLt, which is column-major and so is asked for the transpose."""

import ctypes
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nuvec.backends.cuda import libraries
from nuvec.backends.gpu.planner import GpuPlanner
from nuvec.base import config
from nuvec.lowering.candidates import Candidate, Declined, Task
from nuvec.lowering.gemm import Gemm, gemm, padded
from nuvec.lowering.operands import Operand, collapse, divide_up
from nuvec.lowering.planner import Planner, accumulator
from nuvec.runtime.plan import Kernel, Step

WORKSPACE = 32 << 20
_CHUNK = 8  # 16-bit elements

# From cublas_api.h and cublasLt.h.
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_TF32 = 68, 70, 77
_TRANSPOSE_A, _TRANSPOSE_B, _EPILOGUE, _ADD_BIAS = 3, 4, 7, 4
_BATCH_COUNT, _BATCH_STRIDE = 5, 6
_MAX_WORKSPACE, _REDUCTION_SCHEMES, _ALIGNMENT_A, _ALIGNMENT_B = 1, 3, 5, 6
_ALIGNMENT_C, _ALIGNMENT_D = 7, 8
_REDUCE_IN_COMPUTE_TYPE = 2


class _Heuristic(ctypes.Structure):
    _fields_ = [
        ("algorithm", ctypes.c_uint64 * 8),
        ("workspace", ctypes.c_size_t),
        ("rest", ctypes.c_int * 6),
    ]


class _Object:
    """One of the library's descriptors, with its attributes set."""

    def __init__(
        self, api: libraries.Api, kind: str, arguments: tuple[Any, ...], attributes: dict[int, Any]
    ) -> None:
        self._destroy, self.pointer = (
            getattr(api.library, f"cublasLt{kind}Destroy"),
            ctypes.c_void_p(),
        )
        api(f"cublasLt{kind}Create", ctypes.byref(self.pointer), *arguments)
        for number, value in attributes.items():
            size = ctypes.c_size_t(ctypes.sizeof(value))
            api(f"cublasLt{kind}SetAttribute", self.pointer, number, ctypes.byref(value), size)

    def __del__(self) -> None:
        if self.pointer:
            self._destroy(self.pointer)


def _batch_stride(p: Gemm, x: Operand) -> int | None:
    shape, (strides,) = collapse(p.batch, x.strides[:-2])
    return None if len(shape) > 1 or strides[0] < 0 else strides[0] * (shape[0] > 1)


def _has_aligned_rows(p: Gemm) -> bool:
    """The fast kernels need all rows on 16-byte boundaries, also those of the result."""
    return p.is_in_chunks and p.n % _CHUNK == 0


def _gains_from_padding(p: Gemm) -> bool:
    return not _has_aligned_rows(p) and p.repays_copies and p.out.is_row_major and p.out.aligned


class Blas:
    def __init__(
        self, library: ctypes.CDLL, current: libraries.Context, kernel: Callable[..., Kernel]
    ) -> None:
        self._current, self._kernel = current, kernel
        self._api = libraries.Api(library, libraries.explaining(library.cublasLtGetStatusString))
        self._handle = self._api.make("cublasLtCreate")
        self._tf32 = config.flag("NUVEC_TF32")

    def _layout(
        self, x: Operand, rows: int, columns: int, transposed: bool, step: int, p: Gemm
    ) -> _Object:
        sides = map(ctypes.c_uint64, (rows, columns) if transposed else (columns, rows))
        batch = {
            _BATCH_COUNT: ctypes.c_int32(math.prod(p.batch)),
            _BATCH_STRIDE: ctypes.c_int64(_batch_stride(p, x) or 0),
        }
        return _Object(
            self._api,
            "MatrixLayout",
            (libraries.DATA_TYPES[x.dtype.name], *sides, ctypes.c_int64(step)),
            batch,
        )

    def plan(self, planner: GpuPlanner, p: Gemm, out_step: int | None = None) -> None:
        """The rows of the result may lie further apart than they are long."""
        if None in (_batch_stride(p, p.a), _batch_stride(p, p.b)):
            a, b = (planner.contiguous(x) if _batch_stride(p, x) is None else x for x in (p.a, p.b))
            p = gemm(planner, Task([a, b], [p.out._replace(shape=(*p.batch, p.m, p.n))]))
        with self._current():
            if p.out.dtype.size == 2 and out_step is None and _gains_from_padding(p):
                self._add_padded(planner, p, planner.addend)
            else:
                self._add(planner, p, planner.addend, out_step or p.n)
        planner.drop_addend()

    def _add_padded(self, planner: Planner, p: Gemm, addend: Operand | None) -> None:
        m, n, k = (divide_up(length, _CHUNK) * _CHUNK for length in (p.m, p.n, p.k))
        m, out = m if p.a_transposed else p.m, p.out
        a = padded(planner, p.a, (m, k), p.a_transposed)
        b = padded(planner, p.b, (k, n), p.b_transposed)
        result = out.part((m, n)) if (m, n) == (p.m, p.n) else planner.scratch(out.dtype, (m, n))
        if addend:
            rows = planner.as_rows(addend)
            rows = rows if rows.strides[0] else rows.part((1, p.n))
            shape = (m if rows.shape[0] > 1 else 1, n)
            addend = padded(planner, rows, shape, False).broadcast((m, n))
        self._add(planner, gemm(planner, Task([a, b], [result])), addend, n)
        if result.slot != out.slot:
            planner.copy(result._replace(shape=(p.m, p.n)), out.part((p.m, p.n)))

    def _add(self, planner: Planner, p: Gemm, addend: Operand | None, out_step: int) -> None:
        """An addend that is one row is the library's bias. Any other is its matrix C."""
        out, is_bias = p.out, False
        if addend:
            # Its kernels for rows off 16-byte boundaries round before they add.
            if out.dtype.size == 2 and not (_has_aligned_rows(p) and out.aligned):
                raise Declined
            is_bias = addend.shape[-1] == p.n > 1 and not any(addend.strides[:-1])
            addend = addend.permuted([-1]) if is_bias else addend
            if not (addend.is_row_major and addend.aligned):
                addend = planner.copied(addend)
        name, scale = out.dtype.name, accumulator(out.dtype).name
        compute = (
            _COMPUTE_64F
            if name in ("float64", "complex128")
            else _COMPUTE_TF32
            if name == "float32" and self._tf32
            else _COMPUTE_32F
        )
        flags = {
            _TRANSPOSE_A: ctypes.c_int32(p.b_transposed),
            _TRANSPOSE_B: ctypes.c_int32(p.a_transposed),
            **({_EPILOGUE: ctypes.c_uint32(_ADD_BIAS)} if is_bias else {}),
        }
        operation = _Object(self._api, "MatmulDesc", (compute, libraries.DATA_TYPES[scale]), flags)
        b_layout = self._layout(p.b, p.k, p.n, p.b_transposed, p.b_step, p)
        a_layout = self._layout(p.a, p.m, p.k, p.a_transposed, p.a_step, p)
        strides = out.strides[: len(p.batch)]
        out_layout = self._layout(
            out._replace(strides=(*strides, p.n, 1)), p.m, p.n, False, out_step, p
        )
        limits = {
            _MAX_WORKSPACE: ctypes.c_uint64(WORKSPACE),
            _REDUCTION_SCHEMES: ctypes.c_uint32(_REDUCE_IN_COMPUTE_TYPE),
            _ALIGNMENT_A: ctypes.c_uint32(16 if p.b.aligned else out.dtype.size),
            _ALIGNMENT_B: ctypes.c_uint32(16 if p.a.aligned else out.dtype.size),
            _ALIGNMENT_C: ctypes.c_uint32(16 if out.aligned else out.dtype.size),
            _ALIGNMENT_D: ctypes.c_uint32(16 if out.aligned else out.dtype.size),
        }
        preference = _Object(self._api, "MatmulPreference", (), limits)
        objects = (operation, b_layout, a_layout, out_layout)
        best, found = _Heuristic(), ctypes.c_int()
        status = self._api.library.cublasLtMatmulAlgoGetHeuristic(
            self._handle,
            *(o.pointer for o in (*objects, out_layout, preference)),
            1,
            ctypes.byref(best),
            ctypes.byref(found),
        )
        if status or not found.value:
            raise Declined
        one = int.from_bytes(np.ones((), scale).tobytes()[:8], "little")
        words = (
            self._api.address("cublasLtMatmul"),
            self._handle.value,
            *(o.pointer.value for o in objects),
            one,
            one if addend and not is_bias else 0,
            self._api.address("cublasLtMatmulDescSetAttribute") if is_bias else 0,
            best.workspace,
            *best.algorithm,
        )
        workspace = [planner.workspace(best.workspace).bind("w")] if best.workspace else []
        step = self._kernel(f"nuvec_cublas_{p.variant}_{name}", *words, owner=objects)
        added = (addend or p.a).bind("r")
        buffers = [p.b.bind("r"), p.a.bind("r"), added, out.bind("w"), *workspace]
        planner.steps.append(Step(step, b"", buffers))


def candidate(blas: Callable[[], Blas | None]) -> Candidate:
    def applies(p: Gemm) -> bool:
        small = max(p.m, p.n, p.k, p.a_step, p.b_step, math.prod(p.batch)) < 2**31
        return small and blas() is not None

    def lower(planner: GpuPlanner, p: Gemm) -> None:
        library = blas()
        assert library is not None
        library.plan(planner, p)

    return Candidate("cuBLASLt", lower, applies, gemm)
