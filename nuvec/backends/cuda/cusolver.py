"""Dense decompositions and solves through cuSOLVER and cuBLAS, which are column-major."""

import ctypes
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from nuvec.backends.cuda import libraries
from nuvec.backends.gpu import kernels
from nuvec.backends.gpu.lowerings import decompositions as shared
from nuvec.backends.gpu.planner import GpuPlanner
from nuvec.backends.gpu.shader import SIMD, THREADS, Shader, call, label
from nuvec.base.elementwise import STORED_TYPES
from nuvec.core.dtype import bool_, int32, real_dtype, uint64
from nuvec.lowering.blocks import pack
from nuvec.lowering.candidates import Candidate, Task
from nuvec.lowering.decompositions import (
    LETTERS,
    Triangular,
    Work,
    by_library,
    column_major,
    failure,
    matrix_bytes,
)
from nuvec.lowering.operands import Instruction, Operand, Program, Reduction, divide_up
from nuvec.runtime.plan import Kernel, Step

_FILES = "matrices.metal library_matrices.h"
_ARGUMENTS = 16  # as in stream.h
# From cublas_api.h. Its sides and operations count as `right` and `transposed` do.
_LOWER, _UPPER, _NON_UNIT, _PLAIN = 0, 1, 0, 0
# With fewer multiplications, the host's LAPACK is done before the GPU's many small steps are.
LEAST_WORK = 2**23


def _finishing(dtype: str) -> Shader:
    template = STORED_TYPES[dtype], kernels.REAL_PARTS[dtype]
    name = label("finish_matrices", dtype)
    return call(name, _FILES, "finish_matrices", template, **kernels.over_matrices(dtype))


def _dividing(dtype: str) -> Shader:
    t, real = STORED_TYPES[dtype], kernels.REAL_PARTS[dtype]
    return call(
        label("over_singular_values", dtype), _FILES, "over_singular_values", (t, real),
        reads=[real], writes=[t], params="CutoffParams",
    )  # fmt: skip


_ADDRESSES = call(
    label("list_addresses"), _FILES, "list_addresses", ["ulong"],
    reads=["uchar"], writes=["ulong"], params="AddressParams",
)  # fmt: skip


def catalogue() -> Iterator[Shader]:
    yield from map(_finishing, kernels.REAL_PARTS)
    yield from map(_dividing, kernels.REAL_PARTS)
    yield _ADDRESSES


class _Pointer(NamedTuple):
    """An argument in the device's memory: a stack, of which each call takes one matrix."""

    stack: Operand
    access: str = "r"
    listed: bool = False  # whether one call takes them all, as a list of their addresses


def _count(x: Operand) -> int:
    return math.prod(x.shape[:-2])


def _in_one_call(a: Operand) -> bool:
    """The batched routines give a matrix few threadgroups, so they need many matrices."""
    return 32 * _count(a) >= max(a.shape[-1], 64)


def _per_matrix(planner: GpuPlanner, like: Operand) -> Operand:
    return planner.scratch(int32, (*like.shape[:-2], 1, 1))


class Solver:
    def __init__(
        self,
        solver: ctypes.CDLL,
        blas: ctypes.CDLL,
        stream: int,
        current: libraries.Context,
        kernel: Callable[..., Kernel],
    ) -> None:
        self._current, self._kernel = current, kernel
        self._apis = {
            "cusolverDn": libraries.Api(solver, "status {}".format),
            "cublas": libraries.Api(blas, "status {}".format),
        }
        self._handles = {}
        for (prefix, api), suffix in zip(self._apis.items(), ("", "_v2"), strict=True):
            self._handles[prefix] = handle = api.make(f"{prefix}Create{suffix}")
            api(f"{prefix}SetStream{suffix}", handle, ctypes.c_void_p(stream))

    def _call(
        self, planner: GpuPlanner, prefix: str, routine: str, *arguments: Any, repeats: bool = True
    ) -> None:
        """Arguments are integers, `_Pointer`s, and NumPy arrays for what is in host memory."""
        a = next(x.stack for x in arguments if isinstance(x, _Pointer))
        values, strides, bound, buffers = [self._handles[prefix].value], [0], 0, []
        for x in arguments:
            strides.append(matrix_bytes(x.stack) if isinstance(x, _Pointer) else 0)
            if not isinstance(x, _Pointer):
                values.append(x.ctypes.data if isinstance(x, np.ndarray) else int(x))
                continue
            buffers.append(x.stack.bind(x.access))
            if x.listed:
                buffers.append(self._addresses(planner, x.stack).bind("r"))
            bound |= 1 << len(values)
            values.append(len(buffers) - 1)
        padding = [0] * (_ARGUMENTS - len(values))
        kernel = self._kernel(
            f"nuvec_{prefix[:8]}_{routine.removesuffix('_v2')}_{a.dtype.name}",
            self._apis[prefix].address(f"{prefix}{LETTERS[a.dtype.name].upper()}{routine}"),
            _count(a) if repeats else 1, bound, *values, *padding,
            *(stride % 2**64 for stride in strides), *padding, owner=arguments,
        )  # fmt: skip
        planner.steps.append(Step(kernel, b"", buffers))

    def _addresses(self, planner: GpuPlanner, x: Operand) -> Operand:
        listed = planner.scratch(uint64, (_count(x),))
        block = pack("AddressParams", count=listed.size, bytes=matrix_bytes(x))
        planner.add(
            _ADDRESSES, block, [x.bind(""), listed.bind("w")], divide_up(listed.size, THREADS)
        )
        return listed

    def _workspace(
        self, planner: GpuPlanner, routine: str, a: Operand, *arguments: int | None
    ) -> tuple[_Pointer, int]:
        """The work space that a routine asks for with those arguments, and its length."""
        length, name = ctypes.c_int(), f"cusolverDn{LETTERS[a.dtype.name].upper()}{routine}"
        with self._current():
            handle, result = self._handles["cusolverDn"], ctypes.byref(length)
            self._apis["cusolverDn"](f"{name}_bufferSize", handle, *arguments, result)
        space = planner.workspace(length.value * a.dtype.size)
        return _Pointer(space.part((2, 1, 1), 0, (0, 0, 0)), "w"), length.value

    def finish(self, planner: GpuPlanner, work: Work, rows: int, access: str) -> None:
        shader, groups = _finishing(work.a.dtype.name), divide_up(work.batch * rows * SIMD, THREADS)
        planner.add(shader, work.block(rows), work.buffers(access), groups, (), work.failure)

    def potrf(self, planner: GpuPlanner, a: Operand, out: Operand, info: Operand) -> None:
        n, found = a.shape[-1], _Pointer(info, "w")
        if _in_one_call(a):
            given = _UPPER, n, _Pointer(planner.copy(a, out).mT, "rw", True), n, found, _count(a)
            return self._call(planner, "cusolverDn", "potrfBatched", *given, repeats=False)
        # The upper triangle takes half as long again, which is more than two transposes.
        a = column_major(planner, a)
        space = self._workspace(planner, "potrf", a, _LOWER, n, None, n)
        self._call(planner, "cusolverDn", "potrf", _LOWER, n, _Pointer(a, "rw"), n, *space, found)
        planner.copy(a, out)

    def getrf(self, planner: GpuPlanner, a: Operand, pivots: Operand) -> None:
        m, n = a.shape[-2:]
        found = _Pointer(pivots, "w"), _Pointer(_per_matrix(planner, a), "w")
        if m == n and _in_one_call(a):
            arguments = n, _Pointer(a, "rw", True), n, *found, _count(a)
            return self._call(planner, "cublas", "getrfBatched", *arguments, repeats=False)
        space, _ = self._workspace(planner, "getrf", a, m, n, None, m)
        marks = _nan_marks(planner, a.mT)
        self._call(planner, "cusolverDn", "getrf", m, n, _Pointer(a, "rw"), m, space, *found)
        # This routine can drop a NaN. On the diagonal, one reaches every result.
        diagonal = a.part((marks.size, min(m, n)), 0, (m * n, m + 1))
        terms = diagonal, marks.part(diagonal.shape, 0, (1, 0))
        add = Instruction("Add", a.dtype, (0, 1))
        planner.map(Program(diagonal.shape, terms, (add,), ((2, diagonal),)), "rw")

    def getrs(self, planner: GpuPlanner, a: Operand, pivots: Operand, b: Operand) -> None:
        (n, sides), listed = b.shape[-2:], _in_one_call(a)
        given = _Pointer(a, "r", listed), n, _Pointer(pivots), _Pointer(b, "rw", listed), n
        if listed:
            arguments = _PLAIN, n, sides, *given, np.zeros(1, np.int32), _count(a)
            return self._call(planner, "cublas", "getrsBatched", *arguments, repeats=False)
        info = _Pointer(_per_matrix(planner, a), "w")
        self._call(planner, "cusolverDn", "getrs", _PLAIN, n, sides, *given, info)

    def trsm(self, planner: GpuPlanner, p: Triangular) -> None:
        listed, one = _in_one_call(p.a), np.ones(1, p.a.dtype.name)
        if not (p.right or listed):
            vector = _NON_UNIT, p.m, _Pointer(p.a), p.a_step, _Pointer(p.b, "rw"), 1
            return self._call(planner, "cublas", "trsv_v2", p.upper, p.transposed, *vector)
        arguments = p.right, p.upper, p.transposed, _NON_UNIT, p.m, p.n, one
        given = _Pointer(p.a, "r", listed), p.a_step, _Pointer(p.b, "rw", listed), p.m
        routine, rest = ("trsmBatched", [_count(p.a)]) if listed else ("trsm_v2", [])
        self._call(planner, "cublas", routine, *arguments, *given, *rest, repeats=not listed)

    def _keep_upper(self, planner: GpuPlanner, x: Operand) -> None:
        """Of row-major matrices."""
        self.finish(planner, Work("UpperTriangle", x, out=x), x.shape[-2], "rw")

    def _deliver(
        self,
        planner: GpuPlanner,
        name: str,
        marks: Operand,
        info: Operand,
        pairs: Sequence[tuple[Operand, Operand]],
    ) -> None:
        """Copy each result to its output, plus the marks of `_screen`, if the routine converged."""
        error = failure(name, "The iteration did not converge")
        self.finish(
            planner, Work("Convergence", marks, found=info, out=marks, failure=error), 1, "rw"
        )
        for source, out in pairs:
            if not out.unread:
                mark = marks.part(
                    (*marks.shape[:-2], *[1] * (len(out.shape) - len(marks.shape) + 2))
                )
                steps = (
                    Instruction("AsType", out.dtype, (1,)),
                    Instruction("Add", out.dtype, (0, 2)),
                )
                inputs = source._replace(shape=out.shape), mark.broadcast(out.shape)
                planner.map_in_memory_order(Program(out.shape, inputs, steps, ((3, out),)))

    def eigh(self, planner: GpuPlanner, task: Task) -> None:
        a = column_major(planner, task.inputs[0])
        n, vectors = a.shape[-1], task.params.vectors
        self._keep_upper(planner, a.mT)
        marks, info = _screen(planner, a.mT), _per_matrix(planner, a)
        values = planner.scratch(task.out.dtype, task.out.shape)
        routine = "heevd" if a.dtype.kind == "c" else "syevd"
        space = self._workspace(planner, routine, a, vectors, _LOWER, n, None, n, None)
        self._call(
            planner, "cusolverDn", routine, vectors, _LOWER, n, _Pointer(a, "rw"), n,
            _vectors(values), *space, _Pointer(info, "w"),
        )  # fmt: skip
        self._deliver(
            planner, "eigh", marks, info, list(zip((values, a), task.outputs, strict=False))
        )

    def svd(self, planner: GpuPlanner, task: Task) -> None:
        self._svd(planner, task.inputs[0], list(task.outputs), task.params.full)

    def _svd(self, planner: GpuPlanner, given: Operand, outputs: list[Operand], full: bool) -> None:
        """The outputs are U, S and Vᴴ, or else only S."""
        vectors = len(outputs) > 1
        if given.shape[-2] < given.shape[-1]:
            # The routine takes only tall matrices.
            given = given.mT
            outputs = [outputs[2].mT, outputs[1], outputs[0].mT] if vectors else outputs
        a, (m, n) = column_major(planner, given), given.shape[-2:]
        marks, info = _screen(planner, a.mT), _per_matrix(planner, a)
        values = planner.scratch(real_dtype(a.dtype), (*a.shape[:-2], n))
        results, job = [values], "N"
        factors: Sequence[_Pointer | int] = [0, 0]
        if vectors:
            left, right = (planner.scratch(a.dtype, x.mT.shape).mT for x in outputs[::2])
            results, job = [left, values, right], "A" if full else "S"
            factors = [_Pointer(left, "w"), _Pointer(right, "w")]
        space = self._workspace(planner, "gesvd", a, m, n)
        self._call(
            planner, "cusolverDn", "gesvd", ord(job), ord(job), m, n, _Pointer(a, "rw"), m,
            _vectors(values), factors[0], m, factors[1], n, *space,
            _vectors(planner.scratch(values.dtype, values.shape)), _Pointer(info, "w"),
        )  # fmt: skip
        self._deliver(planner, "svd", marks, info, list(zip(results, outputs, strict=True)))

    def pinv(self, planner: GpuPlanner, task: Task) -> None:
        (a,), out, (*batch, m, n) = task.inputs, task.out, task.inputs[0].shape
        k = min(m, n)
        left, right = (planner.scratch(a.dtype, (*batch, *sides)) for sides in ((m, k), (k, n)))
        values = planner.scratch(real_dtype(a.dtype), (*batch, k))
        self._svd(planner, a, [left, values, right], False)
        block = pack("CutoffParams", size=right.size, rows=k, columns=n, cutoff=task.params.cutoff)
        groups = divide_up(right.size, THREADS)
        planner.launch(_dividing(a.dtype.name), block, [values, right], groups, "rw")
        planner.run("Matmul", [right.mT, left.mT], [out])
        if a.dtype.kind == "c":
            conjugate = Instruction("Conjugate", a.dtype, (0,))
            planner.map(Program(out.shape, (out,), (conjugate,), ((1, out),)))

    def qr(self, planner: GpuPlanner, task: Task) -> None:
        (given,), (q, r), (m, n) = task.inputs, task.outputs, task.inputs[0].shape[-2:]
        k, width = min(m, n), q.shape[-1]
        # Q is made in the place of the matrix, and may be wider.
        whole = planner.scratch(q.dtype, (*q.shape[:-2], max(n, width), m)).mT
        a = planner.copy(given.mT, whole.mT._replace(shape=given.mT.shape)).mT
        scales = _vectors(planner.scratch(q.dtype, (*q.shape[:-2], k)))
        info = _Pointer(_per_matrix(planner, a), "w")
        space = self._workspace(planner, "geqrf", a, m, n, None, m)
        self._call(planner, "cusolverDn", "geqrf", m, n, _Pointer(a, "rw"), m, scales, *space, info)
        if not r.unread:
            self._keep_upper(planner, planner.copy(a._replace(shape=r.shape), r))
        if not q.unread:
            routine = "ungqr" if q.dtype.kind == "c" else "orgqr"
            space = self._workspace(planner, routine, a, m, width, k, None, m, None)
            given_again = _Pointer(whole, "rw"), m, scales._replace(access="r")
            self._call(planner, "cusolverDn", routine, m, width, k, *given_again, *space, info)
            planner.copy(whole._replace(shape=q.shape), q)


def _vectors(x: Operand) -> _Pointer:
    return _Pointer(x.part((*x.shape, 1)), "w")


def _summed(planner: GpuPlanner, a: Operand, *steps: Instruction) -> Operand:
    """For each of the row-major matrices, the sum of what the steps make of its elements."""
    sums = planner.scratch(a.dtype, (*a.shape[:-2], 1, 1))
    total = Reduction("sum", len(steps), sums.size, a.size // sums.size, 1)
    planner.reduce(Program(a.shape, (a,), steps), total, sums)
    return sums


def _nan_marks(planner: GpuPlanner, a: Operand) -> Operand:
    """NaN for each matrix that has one, and otherwise zero."""
    is_nan, zero = Instruction("NotEqual", bool_, (0, 0)), Instruction("AsType", a.dtype, (1,))
    return _summed(planner, a, is_nan, zero, Instruction("Select", a.dtype, (1, 0, 2)))


def _screen(planner: GpuPlanner, a: Operand) -> Operand:
    """Set what is not finite to zero, since an iteration on it may never end.

    Returns a mark for each of the row-major matrices: NaN if it had any, and otherwise zero.
    """
    gap = Instruction("Subtract", a.dtype, (0, 0))
    marks = _summed(planner, a, gap)
    steps = (
        gap,
        Instruction("Equal", bool_, (1, 1)),
        Instruction("AsType", a.dtype, (2,)),
        Instruction("Select", a.dtype, (2, 0, 3)),
    )
    planner.map(Program(a.shape, (a,), steps, ((4, a),)))
    return marks


def _fits(task: Task) -> bool:
    """The libraries' sizes are 32-bit, and so are some of their offsets."""
    sizes = [math.prod(x.shape[-2:]) for x in (*task.inputs, *task.outputs)]
    return task.inputs[0].size > 0 and max(*sizes, math.prod(task.inputs[0].shape[:-1])) < 2**31


_WHEN_LARGE = {
    "Eigh": Solver.eigh,
    "SVD": Solver.svd,
    "QR": Solver.qr,
    "PseudoInverse": Solver.pinv,
}


def candidates(solver: Callable[[], Solver | None]) -> dict[str, Sequence[Candidate]]:
    def is_large(task: Task) -> bool:
        rows, columns = task.inputs[0].shape[-2:]
        large = rows * columns * min(rows, columns) >= LEAST_WORK
        return large and _fits(task) and solver() is not None

    def lower(method: Callable[..., None], planner: GpuPlanner, task: Task) -> None:
        (a,) = task.inputs
        planner.count(64 * a.size * min(a.shape[-2:]), a.dtype)
        method(solver(), planner, task)

    return {
        **{
            name: [*listed, by_library(name, "cuSOLVER", solver, _fits)]
            for name, listed in shared.candidates(None).items()
        },
        **{
            name: [Candidate("cuSOLVER", functools.partial(lower, method), is_large)]
            for name, method in _WHEN_LARGE.items()
        },
    }
