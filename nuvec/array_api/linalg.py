"""The array API standard's linear algebra extension."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from nuvec import ops
from nuvec.array_api._array import lifted
from nuvec.array_api._dtypes import promoted
from nuvec.array_api._statistics import totalled
from nuvec.core.dtype import Dtype, int64
from nuvec.frontend.array import array
from nuvec.ops import decompositions as d
from nuvec.ops import linalg as core
from nuvec.ops.common import Axes, some_axes
from nuvec.ops.primitive import apply
from nuvec.ops.products import any_matmul

__all__ = [
    "cholesky", "cross", "det", "diagonal", "eigh", "eigvalsh", "inv", "matmul", "matrix_norm",
    "matrix_power", "matrix_rank", "matrix_transpose", "outer", "pinv", "qr", "slogdet", "solve",
    "svd", "svdvals", "tensordot", "trace", "vecdot", "vector_norm",
]  # fmt: skip


class Eigh(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class QR(NamedTuple):
    Q: Any
    R: Any


class Slogdet(NamedTuple):
    sign: Any
    logabsdet: Any


class SVD(NamedTuple):
    U: Any
    S: Any
    Vh: Any


@lifted
def matmul(x1: array, x2: array, /) -> array:
    """The matrix product, of integers too."""
    a, b = promoted(x1, x2)
    if a.dtype.kind in "fc":
        return a @ b
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"[matmul] Shapes {a.shape} and {b.shape} do not fit.")
    product = any_matmul(a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b)
    return product.squeeze([axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1])


@lifted
def matrix_transpose(x: array, /) -> array:
    """`x` with its last two axes swapped."""
    return ops.matrix_transpose(x)


@lifted
def tensordot(x1: array, x2: array, /, *, axes: int | Sequence[Sequence[int]] = 2) -> array:
    """The products summed over pairs of axes."""
    return ops.tensordot(x1, x2, axes)


@lifted
def vecdot(x1: array, x2: array, /, *, axis: int = -1) -> array:
    """The dot products of the conjugate of `x1` with `x2` along an axis."""
    a, b = (ops.moveaxis(x, axis, -1) for x in promoted(x1, x2))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"[vecdot] Axis {axis} of shapes {x1.shape} and {x2.shape} differs.")
    return ops.sum(ops.conj(a) * b, -1).astype(a.dtype)


@lifted
def outer(x1: array, x2: array, /) -> array:
    """The outer product of two vectors."""
    if (x1.ndim, x2.ndim) != (1, 1):
        raise ValueError(f"[outer] Needs vectors, not shapes {x1.shape} and {x2.shape}.")
    return ops.outer(x1, x2)


@lifted
def cross(x1: array, x2: array, /, *, axis: int = -1) -> array:
    """The cross product along an axis of length 3."""
    if (x1.shape[axis], x2.shape[axis]) != (3, 3):
        raise ValueError(f"[cross] Axis {axis} of {x1.shape} and {x2.shape} must have length 3.")
    return core.cross(x1, x2, axis)


@lifted
def diagonal(x: array, /, *, offset: int = 0) -> array:
    """A diagonal of each matrix."""
    return ops.diagonal(x, offset, -2, -1)


@lifted
def trace(x: array, /, *, offset: int = 0, dtype: Dtype | None = None) -> array:
    """The sum of a diagonal of each matrix."""
    return totalled(ops.sum, ops.diagonal(x, offset, -2, -1), dtype, -1)


@lifted
def cholesky(x: array, /, *, upper: bool = False) -> array:
    """The lower L with L @ Lᴴ = x, or its conjugate transpose."""
    return core.cholesky(x, upper)


@lifted
def det(x: array, /) -> array:
    """The determinant."""
    return core.det(x)


@lifted
def slogdet(x: array, /) -> Slogdet:
    """The determinant's sign, and the logarithm of its absolute value."""
    return Slogdet(*core.slogdet(x))


@lifted
def eigh(x: array, /) -> Eigh:
    """The ascending eigenvalues, and eigenvectors as columns, of a Hermitian matrix."""
    return Eigh(*core.eigh(x))


@lifted
def eigvalsh(x: array, /) -> array:
    """The eigenvalues that `eigh` gives."""
    return core.eigvalsh(x)


@lifted
def inv(x: array, /) -> array:
    """The inverse."""
    return core.inv(x)


@lifted
def solve(x1: array, x2: array, /) -> array:
    """The x with x1 @ x = x2, where `x2` is one vector or else matrices."""
    return core.solve(x1, x2)


@lifted
def qr(x: array, /, *, mode: str = "reduced") -> QR:
    """Q with orthonormal columns and an upper R. In "complete" mode Q is square."""
    if mode not in ("reduced", "complete"):
        raise ValueError(f'[qr] The mode is "reduced" or "complete", not {mode!r}.')
    return QR(*apply(d.QR, [core.matrices(x, "qr", False)], d.Full(mode == "complete")))


def _svd(x: array, full: bool) -> SVD:
    left, values, right = apply(
        d.SVD, [core.matrices(x, "svd", False)], d.Singular(True, bool(full))
    )
    return SVD(left, ops.real(values), right)


@lifted
def svd(x: array, /, *, full_matrices: bool = True) -> SVD:
    """U, descending S and Vᴴ, with U @ diag(S) @ Vᴴ = x."""
    return _svd(x, bool(full_matrices))


@lifted
def svdvals(x: array, /) -> array:
    """The singular values, descending."""
    return core.svd(x, False)


def _significant(values: array, x: array, rtol: float | array | None) -> array:
    share = max(x.shape[-2:]) * ops.finfo(x.dtype).eps if rtol is None else rtol
    return values > values[..., :1] * (share[..., None] if isinstance(share, array) else share)


@lifted
def matrix_rank(x: array, /, *, rtol: float | array | None = None) -> array:
    """How many singular values exceed `rtol` times the largest."""
    return ops.sum(_significant(core.svd(x, False), x, rtol).astype(int64), -1)


@lifted
def pinv(x: array, /, *, rtol: float | array | None = None) -> array:
    """The pseudo-inverse. Singular values up to `rtol` times the largest count as zero."""
    if rtol is None:
        return core.pinv(x)
    left, values, right = _svd(x, False)
    inverted = 1 / ops.where(_significant(values, x, rtol), values, math.inf)
    return d.adjoint((left * inverted[..., None, :]) @ right)


@lifted
def matrix_power(x: array, n: int, /) -> array:
    """`x` multiplied by itself `n` times; its inverse if `n` is negative."""
    x, n = core.matrices(x, "matrix_power"), operator.index(n)
    if n == 0:
        return ops.broadcast_to(ops.eye(x.shape[-1], dtype=x.dtype), x.shape)
    result = base = core.inv(x) if n < 0 else x
    for digit in bin(abs(n))[3:]:
        result = result @ result @ base if digit == "1" else result @ result
    return result


@lifted
def matrix_norm(x: array, /, *, keepdims: bool = False, ord: float | str = "fro") -> array:
    """The norm of each matrix. `nuvec.linalg.norm` lists the orders."""
    return core.norm(x, ord, (-2, -1), keepdims)


@lifted
def vector_norm(x: array, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> array:
    """The norm of the elements along the axes, taken as one vector."""
    return core.vector_norm(x, ord, some_axes(axis, x.ndim, "vector_norm"), keepdims)
