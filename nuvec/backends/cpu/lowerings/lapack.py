"""Dense decompositions, through NumPy's and SciPy's LAPACK."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from nuvec.backends.cpu import hosted
from nuvec.backends.cpu.planner import CpuPlanner
from nuvec.lowering.candidates import Candidate, Task

_ITERATIVE = ("cofactors", "eigh", "eig", "svd", "pinv")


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
    phase = np.linalg.det(u) * np.linalg.det(vh)
    return np.asarray(phase[..., None, None] * np.conj(u * others[..., None, :] @ vh))


def _unless_infinite(function: Callable[..., Any]) -> Callable[..., Any]:
    """Iterations on NaN or an infinity may never end, so such a matrix gives NaN without them."""

    def guarded(scipy: Any, a: np.ndarray, **params: Any) -> list[np.ndarray]:
        good = np.isfinite(a).all((-2, -1))
        found = function(np.where(good[..., None, None], a, 0), **params)
        parts = found if isinstance(found, tuple) else [found]
        return [np.where(good[(..., *[None] * (x.ndim - good.ndim))], x, np.nan) for x in parts]

    return guarded


_eigh = _unless_infinite(lambda a, vectors: (np.linalg.eigh if vectors else np.linalg.eigvalsh)(a))
_eig = _unless_infinite(lambda a, vectors: (np.linalg.eig if vectors else np.linalg.eigvals)(a))

# By primitive: the operation's name, and a function of `scipy.linalg`, the inputs and the params.
_DECOMPOSITIONS: dict[str, tuple[str, Callable[..., Any]]] = {
    "Cholesky": ("cholesky", lambda _, a: [np.linalg.cholesky(a)]),
    "Solve": ("solve", lambda _, a, b, operation: [np.linalg.solve(a, b)]),
    "SolveTriangular": ("solve_triangular", _solve_triangular),
    "Determinant": ("det", lambda _, a: [np.linalg.det(a)]),
    "Cofactors": ("cofactors", _unless_infinite(_cofactors)),
    "LogDeterminant": ("slogdet", lambda _, a: np.linalg.slogdet(a)),
    "LU": ("lu", _lu),
    "QR": ("qr", lambda _, a, full: np.linalg.qr(a, "complete" if full else "reduced")),
    "Eigh": ("eigh", lambda scipy, a, vectors: _eigh(scipy, np.tril(a), vectors=vectors)),
    "Eig": ("eig", _eig),
    "SVD": ("svd", _unless_infinite(lambda a, vectors, full: np.linalg.svd(a, full, vectors))),
    "PseudoInverse": ("pinv", _unless_infinite(lambda a, cutoff: np.linalg.pinv(a, cutoff))),
}


def _decompose(name: str, function: Any, planner: CpuPlanner, task: Task) -> None:
    scipy, origin = hosted.module("scipy.linalg"), planner.origin
    params = task.params._asdict() if task.params else {}
    label = params.get("operation", name)
    wanted = [i for i, x in enumerate(task.outputs) if not x.unread]

    def run(*arrays: np.ndarray) -> None:
        try:
            found = function(scipy, *arrays[len(wanted) :], **params)
        except np.linalg.LinAlgError as error:
            raise RuntimeError(f"[linalg.{label}] {error}.{origin}") from None
        except MemoryError:
            raise MemoryError(f"[linalg.{label}] The work space does not fit.{origin}") from None
        for position, target in zip(wanted, arrays, strict=False):
            np.copyto(target, found[position], "unsafe")

    # Small matrices cost more to call for than to decompose.
    a, size = task.inputs[0], sum(x.size for x in task.inputs)
    planner.count((256 if name in _ITERATIVE else 16) * size * max(min(a.shape[-2:]), 32), a.dtype)
    planner.host(f"lapack_{name}", run, task.inputs, [task.outputs[i] for i in wanted])
    # The message names the line that built this very array.
    planner.provisional = True


CANDIDATES = {
    name: [Candidate("LAPACK", functools.partial(_decompose, *entry))]
    for name, entry in _DECOMPOSITIONS.items()
}
