"""Dense decompositions: our kernel, LAPACK's routines, or NumPy for those that iterate and QR."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from nuvec.backends.cpu import library
from nuvec.backends.cpu.lapack import Lapack
from nuvec.backends.cpu.planner import CpuPlanner
from nuvec.lowering.candidates import Candidate, Task
from nuvec.lowering.decompositions import PRIMITIVES, Work, by_library, by_small_kernel
from nuvec.lowering.operands import divide_up
from nuvec.runtime.plan import Step

_LANES, _MOST_SIDES = 8, 32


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

    def guarded(a: np.ndarray, **params: Any) -> list[np.ndarray]:
        good = np.isfinite(a).all((-2, -1))
        found = function(np.where(good[..., None, None], a, 0), **params)
        parts = found if isinstance(found, tuple) else [found]
        return [np.where(good[(..., *[None] * (x.ndim - good.ndim))], x, np.nan) for x in parts]

    return guarded


_eigh = _unless_infinite(lambda a, vectors: (np.linalg.eigh if vectors else np.linalg.eigvalsh)(a))
_eig = _unless_infinite(lambda a, vectors: (np.linalg.eig if vectors else np.linalg.eigvals)(a))

# By primitive: the operation's name, and a function of the input and the params.
_HOSTED: dict[str, tuple[str, Callable[..., Any]]] = {
    "Cofactors": ("cofactors", _unless_infinite(_cofactors)),
    "QR": ("qr", lambda a, full: np.linalg.qr(a, "complete" if full else "reduced")),
    "Eigh": ("eigh", lambda a, vectors: _eigh(np.tril(a), vectors=vectors)),
    "Eig": ("eig", _eig),
    "SVD": ("svd", _unless_infinite(lambda a, vectors, full: np.linalg.svd(a, full, vectors))),
    "PseudoInverse": ("pinv", _unless_infinite(lambda a, cutoff: np.linalg.pinv(a, cutoff))),
}


def _decompose(name: str, function: Any, planner: CpuPlanner, task: Task) -> None:
    origin = planner.origin
    params = task.params._asdict() if task.params else {}
    wanted = [i for i, x in enumerate(task.outputs) if not x.unread]

    def run(*arrays: np.ndarray) -> None:
        try:
            found = function(*arrays[len(wanted) :], **params)
        except np.linalg.LinAlgError as error:
            raise RuntimeError(f"[linalg.{name}] {error}.{origin}") from None
        except MemoryError:
            raise MemoryError(f"[linalg.{name}] The work space does not fit.{origin}") from None
        for position, target in zip(wanted, arrays, strict=False):
            np.copyto(target, found[position], "unsafe")

    # Small matrices cost more to call for than to decompose.
    a, size = task.inputs[0], sum(x.size for x in task.inputs)
    planner.count((16 if name == "qr" else 256) * size * max(min(a.shape[-2:]), 32), a.dtype)
    planner.host(f"lapack_{name}", run, task.inputs, [task.outputs[i] for i in wanted])
    # The message names the line that built this very array.
    planner.provisional = True


def _small(planner: CpuPlanner, work: Work) -> None:
    """A vector's lanes take several matrices, or else pieces of one matrix's right-hand sides."""
    piece = work.piece(min(divide_up(work.batch * work.sides, _LANES), _MOST_SIDES))
    block, name = work.block(piece, work.a.shape[-1] + piece), work.a.dtype.name
    kernel = library.kernel(f"small_matrices.{name}", label=f"small_{work.job.lower()}_{name}")
    planner.steps.append(Step(kernel, block, work.buffers("w"), bad_index=work.failure))


def _fits_lapack(task: Task) -> bool:
    return task.inputs[0].size > 0 and max(n for x in task.inputs for n in x.shape[-2:]) < 2**31


CANDIDATES = {
    **{
        name: [
            by_small_kernel(name, _small, None),
            by_library(name, "LAPACK", Lapack, _fits_lapack),
        ]
        for name in PRIMITIVES
    },
    **{
        name: [Candidate("LAPACK", functools.partial(_decompose, *entry))]
        for name, entry in _HOSTED.items()
    },
}
