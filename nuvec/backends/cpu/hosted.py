"""Primitives that a Python library computes: LAPACK's decompositions, and Fourier transforms.

The library sees the buffers as NumPy arrays. Several results are packed along the last axis.
"""

import functools
import importlib
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from nuvec.backends.cpu import callback, library
from nuvec.lowering.operands import Operand
from nuvec.lowering.planner import Planner
from nuvec.runtime.plan import Step

# A module that is found once is still there while the interpreter exits.
_module = functools.cache(importlib.import_module)
_ITERATIVE = ("cofactors", "eigh", "eig", "svd", "pinv")


def _view(x: Operand, address: int) -> np.ndarray:
    interface = {
        "version": 3,
        "data": (address, False),
        "typestr": np.dtype(x.dtype.name).str,
        "shape": x.shape,
        "strides": tuple(stride * x.dtype.size for stride in x.strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def add_call(
    planner: Planner,
    name: str,
    function: Callable[..., None],
    inputs: list[Operand],
    out: Operand,
    access: str = "w",
) -> None:
    """Add a step that calls `function(out, *inputs)`."""
    operands = [out, *inputs]

    def run(addresses: list[int]) -> None:
        with np.errstate(all="ignore"):
            function(*map(_view, operands, addresses))

    kernel = callback.kernel(f"nuvec_{name}_{out.dtype.name}", run)
    planner.steps.append(Step(kernel, b"", [out.bind(access), *(x.bind("r") for x in inputs)]))


def _each(function: Callable[..., Any], *stacks: np.ndarray) -> list[np.ndarray]:
    """The results of a function of single matrices, stacked."""
    batch = stacks[0].shape[:-2]
    results = [function(*(stack[i] for stack in stacks)) for i in np.ndindex(batch)]
    return [np.reshape(part, batch + part[0].shape) for part in zip(*results, strict=True)]


def _lu(scipy: Any, a: np.ndarray) -> list[np.ndarray]:
    """The factors in one matrix, the rows exchanged at each step, and the rows' final order."""
    getrf = scipy.get_lapack_funcs("getrf", (a,))

    def factor(matrix: np.ndarray) -> tuple[np.ndarray, ...]:
        (factors, pivots, _), order = getrf(matrix), np.arange(len(matrix))
        for row, other in enumerate(pivots):
            order[row], order[other] = order[other], order[row]
        return factors, pivots, order

    return _each(factor, a)


def _solve_triangular(scipy: Any, a: np.ndarray, b: np.ndarray, upper: bool) -> list[np.ndarray]:
    return _each(
        lambda a, b: [scipy.solve_triangular(a, b, lower=not upper, check_finite=False)], a, b
    )


def _cofactors(a: np.ndarray) -> np.ndarray:
    """The derivative of the determinant.

    A quotient by the matrix would fail where it is singular.
    """
    u, s, vh = np.linalg.svd(a)
    others = np.where(np.eye(s.shape[-1], dtype=bool), 1, s[..., None, :]).prod(-1)
    turn = np.linalg.det(u) * np.linalg.det(vh)
    return np.asarray(turn[..., None, None] * np.conj(u * others[..., None, :] @ vh))


def _unless_infinite(function: Callable[..., Any]) -> Callable[..., Any]:
    """Iterations on NaN or an infinity may never end, so such a matrix gives NaN without them."""

    def guarded(scipy: Any, a: np.ndarray, *params: Any) -> list[np.ndarray]:
        good = np.isfinite(a).all((-2, -1))
        found = function(np.where(good[..., None, None], a, 0), *params)
        parts = found if isinstance(found, tuple) else [found]
        return [np.where(good[(..., *[None] * (x.ndim - good.ndim))], x, np.nan) for x in parts]

    return guarded


_eigh = _unless_infinite(lambda a, v: (np.linalg.eigh if v else np.linalg.eigvalsh)(a))

# By primitive: the operation's name, and a function of `scipy.linalg`, the inputs and the params.
_DECOMPOSITIONS: dict[str, tuple[str, Callable[..., Any]]] = {
    "Cholesky": ("cholesky", lambda _, a: [np.linalg.cholesky(a)]),
    "Solve": ("solve", lambda _, a, b, name: [np.linalg.solve(a, b)]),
    "SolveTriangular": ("solve_triangular", _solve_triangular),
    "Determinant": ("det", lambda _, a: [np.linalg.det(a)]),
    "Cofactors": ("cofactors", _unless_infinite(_cofactors)),
    "LogDeterminant": ("slogdet", lambda _, a: np.linalg.slogdet(a)),
    "LU": ("lu", _lu),
    "QR": ("qr", lambda _, a, full: np.linalg.qr(a, "complete" if full else "reduced")),
    "Eigh": ("eigh", lambda scipy, a, vectors: _eigh(scipy, np.tril(a), vectors)),
    "Eig": ("eig", _unless_infinite(lambda a, v: (np.linalg.eig if v else np.linalg.eigvals)(a))),
    "SVD": ("svd", _unless_infinite(lambda a, vectors, full: np.linalg.svd(a, full, vectors))),
    "PseudoInverse": ("pinv", _unless_infinite(np.linalg.pinv)),
}


def _decompose(
    name: str, function: Any, planner: Planner, inputs: list[Operand], out: Operand, *params: Any
) -> None:
    scipy, origin = _module("scipy.linalg"), planner.origin
    label = params[0] if name == "solve" else name

    def run(result: np.ndarray, *given: np.ndarray) -> None:
        try:
            parts = function(scipy, *given, *params)
        except np.linalg.LinAlgError as error:
            raise RuntimeError(f"[linalg.{label}] {error}.{origin}") from None
        except MemoryError:
            raise MemoryError(f"[linalg.{label}] The work space does not fit.{origin}") from None
        count = math.prod(given[0].shape[:-2])
        flat = [np.reshape(part, (count, -1)) for part in parts]
        np.concatenate(flat, 1, result.reshape(count, -1), casting="unsafe")

    # Small matrices cost more to call for than to decompose.
    side = max(min(inputs[0].shape[-2:]), 32)
    planner.count(
        (256 if name in _ITERATIVE else 16) * sum(x.size for x in inputs) * side, out.dtype
    )
    add_call(planner, f"lapack_{name}", run, inputs, out)
    # The message names the line that built this very array.
    planner.provisional = True


def _computed(
    planner: Planner, inputs: list[Operand], out: Operand, name: str, function: Callable[..., None]
) -> None:
    """`function(out, *inputs)` in Python, for the readers of files."""
    add_call(planner, name, function, inputs, out)
    planner.provisional = True


def _fourier(
    name: str, planner: Planner, inputs: list[Operand], out: Operand, rank: int, inverse: bool
) -> None:
    function = getattr(_module("scipy.fft"), "i" * inverse + name)
    sizes = (inputs[0] if name == "rfftn" and not inverse else out).shape[-rank:]
    workers = library.THREADS if out.size > 1 << 14 else 1
    options = {"norm": "forward" if inverse else "backward", "workers": workers}

    # SciPy takes no output, but can work in place. Our copy, unlike NumPy's, uses every thread.
    in_place = inputs[0].dtype is out.dtype

    def run(result: np.ndarray, x: np.ndarray) -> None:
        found = function(x, sizes, range(-rank, 0), overwrite_x=in_place, **options)
        if not np.may_share_memory(found, result):
            result[...] = found

    planner.count(16 * out.size * out.size.bit_length(), out.dtype)
    add_call(planner, "fft", run, [planner.copy(inputs[0], out)] if in_place else inputs, out)


LOWERINGS: dict[str, Callable[..., None]] = {
    **{name: functools.partial(_decompose, *entry) for name, entry in _DECOMPOSITIONS.items()},
    "Decode": _computed,
    "FFT": functools.partial(_fourier, "fftn"),
    "RealFFT": functools.partial(_fourier, "rfftn"),
}
