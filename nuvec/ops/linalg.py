"""Norms, dense decompositions, and what is solved with them."""

import math
from collections.abc import Sequence
from typing import Any

from nuvec.core.device import backend, cpu
from nuvec.core.dtype import at_least_float, promote, real_dtype, uint32
from nuvec.core.primitive import Primitive
from nuvec.frontend.array import array
from nuvec.ops import decompositions as d
from nuvec.ops import math as m
from nuvec.ops import reduce
from nuvec.ops.arrange import pad
from nuvec.ops.common import Axes, Place, as_array, integers, joint_shape, on, one_axis
from nuvec.ops.creation import arange, eye, ones, tril, triu
from nuvec.ops.dtypes import finfo
from nuvec.ops.primitive import apply
from nuvec.ops.shape import broadcast_to, moveaxis, stack
from nuvec.ops.sorting import argsort


def matrices(a: array, name: str, square: bool = True) -> array:
    a = as_array(a, f"linalg.{name}")
    if a.dtype.kind not in "fc" or a.itemsize < 4:
        raise ValueError(f"[linalg.{name}] Needs floats of at least 32 bits, not {a.dtype.name}.")
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        raise ValueError(
            f"[linalg.{name}] Needs {'square ' * square}matrices, not shape {a.shape}."
        )
    return a


def cholesky(a: array, upper: bool = False, *, stream: Place = None) -> array:
    """The lower L with L @ Lᴴ = a, or the upper U with Uᴴ @ U = a, from that triangle.

    Matrices are the last two axes, here and in all of `linalg`, and the others are a batch. One
    that is not positive definite raises when the result is read.

    >>> mx.linalg.cholesky(mx.array([[4.0, 2.0], [2.0, 2.0]])).tolist()
    [[2.0, 0.0], [1.0, 1.0]]
    """
    a = matrices(a, "cholesky")
    with on(stream):
        return d.adjoint(cholesky(d.adjoint(a))) if upper else apply(d.CHOLESKY, [a])


def _solved(primitive: Primitive, a: array, b: array, name: str, params: Any) -> array:
    a, b = as_array(a, f"linalg.{name}"), as_array(b, f"linalg.{name}")
    a = matrices(a.astype(promote(a.dtype, b.dtype)), name)
    if b.ndim == 1:
        return _solved(primitive, a, b[:, None], name, params)[..., 0]
    if b.ndim == 0 or b.shape[-2] != a.shape[-1]:
        raise ValueError(
            f"[linalg.{name}] Right-hand sides {b.shape} do not fit matrices {a.shape}."
        )
    batch = joint_shape([a.shape[:-2], b.shape[:-2]], f"linalg.{name}")
    return d.solved(primitive, a, broadcast_to(b.astype(a.dtype), batch + b.shape[-2:]), params)


def solve(a: array, b: array, *, stream: Place = None) -> array:
    """The x with a @ x = b, where `b` is one vector or else matrices.

    `a` is (..., n, n), and `b` and x are (n,) or (..., n, k). A singular matrix raises when the
    result is read.

    >>> mx.linalg.solve(mx.array([[2.0, 0.0], [1.0, 1.0]]), mx.array([2.0, 4.0])).tolist()
    [1.0, 3.0]
    """
    with on(stream):
        return _solved(d.SOLVE, a, b, "solve", d.Named("solve"))


def solve_triangular(a: array, b: array, *, upper: bool = False, stream: Place = None) -> array:
    """`solve` for the lower triangle of `a`, or for the `upper` one.

    >>> a = mx.array([[2.0, 9.0], [1.0, 1.0]])  # the 9 is not read
    >>> mx.linalg.solve_triangular(a, mx.array([2.0, 4.0])).tolist()
    [1.0, 3.0]
    """
    with on(stream):
        return _solved(d.SOLVE_TRIANGULAR, a, b, "solve_triangular", d.Triangle(bool(upper)))


def _identity(a: array) -> array:
    """On the CPU where the device lacks the dtype, as what is solved for it will be."""
    lacking = backend(None).lacks_float64 and real_dtype(a.dtype).size == 8
    return eye(a.shape[-1], dtype=a.dtype, stream=cpu if lacking else None)


def inv(a: array, *, stream: Place = None) -> array:
    """The inverse.

    To multiply by it, `solve` is faster and more exact.

    >>> mx.linalg.inv(mx.array([[2.0, 1.0], [1.0, 1.0]])).tolist()
    [[1.0, -1.0], [-1.0, 2.0]]
    """
    a = matrices(a, "inv")
    with on(stream):
        return _solved(d.SOLVE, a, _identity(a), "inv", d.Named("inv"))


def tri_inv(a: array, upper: bool = False, *, stream: Place = None) -> array:
    """The inverse of the lower triangle of `a`, or of the `upper` one.

    >>> mx.linalg.tri_inv(mx.array([[2.0, 0.0], [1.0, 1.0]])).tolist()
    [[0.5, 0.0], [-0.5, 1.0]]
    """
    a = matrices(a, "tri_inv")
    with on(stream):
        return solve_triangular(a, _identity(a), upper=upper)


def cholesky_inv(a: array, upper: bool = False, *, stream: Place = None) -> array:
    """The inverse of the matrix whose `cholesky` factor is `a`.

    >>> mx.linalg.cholesky_inv(mx.array([[2.0, 0.0], [1.0, 1.0]])).tolist()
    [[0.5, -0.5], [-0.5, 1.0]]
    """
    with on(stream):
        inverse = tri_inv(matrices(a, "cholesky_inv"), upper)
        return inverse @ d.adjoint(inverse) if upper else d.adjoint(inverse) @ inverse


def _rounding_error(a: array) -> float:
    """Of singular values, as a share of the largest. Errors along a long side mostly cancel."""
    side = max(a.shape[-2:])
    return min(side, 4 * math.sqrt(side)) * finfo(a.dtype).eps


def pinv(a: array, *, stream: Place = None) -> array:
    """The pseudo-inverse. A singular value below the others' rounding error counts as zero.

    For (..., m, n) it is (..., n, m).

    >>> mx.linalg.pinv(mx.array([[3.0, 4.0]])).round(3)
    array([[0.12],
           [0.16]], dtype=float32)
    """
    a = matrices(a, "pinv", False)
    return apply(d.PSEUDO_INVERSE, [a], d.Cutoff(_rounding_error(a)), stream)


def lstsq(
    a: array, b: array, rcond: float | None = None, *, stream: Place = None
) -> tuple[array, array, array, array]:
    """The shortest x that minimizes the length of b - a @ x, where `b` is one vector or matrices.

    It also gives that length's square for each column of `b`, the rank of `a` as int32, and its
    singular values. Those up to `rcond` times the largest count as zero; by default, those that
    rounding could have made. The derivative of x holds while the rank stays the same.

    >>> a = mx.array([[1.0, 0.0], [1.0, 1.0], [1.0, 2.0]])
    >>> x, squares, rank, values = mx.linalg.lstsq(a, mx.array([1.0, 3.0, 5.0]))
    >>> mx.round(x, 3).tolist(), rank.item()
    ([1.0, 2.0], 2)
    """
    a, b = as_array(a, "linalg.lstsq"), as_array(b, "linalg.lstsq")
    with on(stream):
        a = matrices(a.astype(promote(a.dtype, b.dtype)), "lstsq", False)
        if b.ndim == 1:
            x, squares, rank, values = lstsq(a, b[:, None], rcond)
            return x[..., 0], squares, rank, values
        if b.ndim == 0 or b.shape[-2] != a.shape[-2]:
            raise ValueError(
                f"[linalg.lstsq] Right-hand sides {b.shape} do not fit matrices {a.shape}."
            )
        joint_shape([a.shape[:-2], b.shape[:-2]], "linalg.lstsq")
        cutoff = _rounding_error(a) if rcond is None else float(rcond)
        if not cutoff >= 0:
            raise ValueError(f"[linalg.lstsq] rcond={rcond} must not be negative.")
        inverse, values = apply(d.PSEUDO_INVERSE, [a], d.Cutoff(cutoff)), svd(a, False)
        x = inverse @ b
        # The rounding of an inverse leaves a residual that a solver would not.
        x = x + inverse @ (b - a @ x)
        rank = reduce.sum(values > cutoff * values[..., :1], -1)
        return x, reduce.sum(m.square(m.abs(b - a @ x)), -2), rank, values


def _widened(a: array, name: str) -> array:
    """Without rows, a matrix has the identity's determinant."""
    a = matrices(reduce.widened(as_array(a, f"linalg.{name}")), name)
    return a if a.shape[-1] else ones((*a.shape[:-2], 1, 1), a.dtype)


def det(a: array, *, stream: Place = None) -> array:
    """The determinant.

    >>> mx.linalg.det(mx.array([[2.0, 1.0], [1.0, 3.0]])).item()
    5.0
    """
    with on(stream):
        return apply(d.DETERMINANT, [_widened(a, "det")]).astype(at_least_float(a.dtype))


def slogdet(a: array, *, stream: Place = None) -> tuple[array, array]:
    """The determinant's sign, and the logarithm of its absolute value.

    >>> sign, size = mx.linalg.slogdet(mx.array([[0.0, 1.0], [2.0, 0.0]]))
    >>> sign.item(), round(size.item(), 3)
    (-1.0, 0.693)
    """
    with on(stream):
        sign, size = apply(d.LOG_DETERMINANT, [_widened(a, "slogdet")])
        dtype = at_least_float(a.dtype)
        return sign.astype(dtype), size.astype(real_dtype(dtype))


def lu_factor(a: array, *, stream: Place = None) -> tuple[array, array]:
    """Both triangular factors in one matrix, and the row that each step exchanged its own with.

    >>> both, pivots = mx.linalg.lu_factor(mx.array([[1.0, 2.0], [2.0, 2.0]]))
    >>> both.tolist(), pivots.tolist()
    ([[2.0, 2.0], [0.5, 1.0]], [1, 1])
    """
    both, pivots, _ = apply(d.LU, [matrices(a, "lu_factor", False)], (), stream)
    return both, pivots


def lu(a: array, *, stream: Place = None) -> tuple[array, array, array]:
    """Row numbers p, a lower L with ones on its diagonal and an upper U, with L[p] @ U = a.

    >>> p, lower, upper = mx.linalg.lu(mx.array([[1.0, 2.0], [2.0, 2.0]]))
    >>> (lower[p] @ upper).tolist()
    [[1.0, 2.0], [2.0, 2.0]]
    """
    a = matrices(a, "lu", False)
    (both, _, order), k = apply(d.LU, [a], (), stream), min(a.shape[-2:])
    with on(stream):
        lower = tril(both[..., :k], -1) + eye(a.shape[-2], k, dtype=a.dtype)
        rows = argsort(order) if k else broadcast_to(arange(a.shape[-2], dtype=uint32), order.shape)
        return rows, lower, triu(both[..., :k, :])


def qr(a: array, *, stream: Place = None) -> tuple[array, array]:
    """Q with orthonormal columns and an upper R, with Q @ R = a, in their reduced shapes.

    For (..., m, n) they are (..., m, k) and (..., k, n), where k is the lesser of m and n.

    >>> q, r = mx.linalg.qr(mx.array([[3.0], [4.0]]))
    >>> q.shape, round(abs(r.item()), 3)
    ((2, 1), 5.0)
    """
    q, r = apply(d.QR, [matrices(a, "qr", False)], d.Full(False), stream)
    return q, r


def svd(a: array, compute_uv: bool = True, *, stream: Place = None) -> Any:
    """Square unitary U, descending S and square Vᴴ, with U @ diag(S) @ Vᴴ = a; or only S.

    For (..., m, n) they are (..., m, m), (..., min(m, n)) and (..., n, n).

    >>> u, s, vh = mx.linalg.svd(mx.array([[3.0, 4.0]]))
    >>> u.shape, s.round(3).tolist(), vh.shape
    ((1, 1), [5.0], (2, 2))
    """
    found = apply(d.SVD, [matrices(a, "svd", False)], d.Singular(bool(compute_uv), True), stream)
    return tuple(found) if compute_uv else found[0]


def _hermitian(a: array, triangle: str, vectors: bool, name: str) -> list[array]:
    if triangle not in ("L", "U"):
        raise ValueError(f'[linalg.{name}] UPLO is "L" or "U", not {triangle!r}.')
    a = matrices(a, name)
    return apply(d.EIGH, [a if triangle == "L" else d.adjoint(a)], d.Vectors(vectors))


def eigh(a: array, UPLO: str = "L", *, stream: Place = None) -> tuple[array, array]:
    """The ascending eigenvalues, and eigenvectors as columns, of a Hermitian matrix.

    Only the triangle that `UPLO` names is read: "L" for the lower one, or "U".

    >>> values, vectors = mx.linalg.eigh(mx.array([[2.0, 1.0], [1.0, 2.0]]))
    >>> values.round(3).tolist(), abs(vectors[:, 0]).round(2)
    ([1.0, 3.0], array([0.71, 0.71], dtype=float32))
    """
    with on(stream):
        values, vectors = _hermitian(a, UPLO, True, "eigh")
        return values, vectors


def eigvalsh(a: array, UPLO: str = "L", *, stream: Place = None) -> array:
    """The eigenvalues that `eigh` gives.

    >>> mx.linalg.eigvalsh(mx.array([[2.0, 1.0], [1.0, 2.0]])).round(3).tolist()
    [1.0, 3.0]
    """
    with on(stream):
        return _hermitian(a, UPLO, False, "eigvalsh")[0]


def eig(a: array, *, stream: Place = None) -> tuple[array, array]:
    """The complex eigenvalues, and the right eigenvectors as columns of length 1.

    They come in no particular order.

    >>> values, vectors = mx.linalg.eig(a := mx.array([[0.0, -1.0], [1.0, 0.0]]))
    >>> mx.allclose(a @ vectors, vectors * values, atol=1e-6).item()
    True
    """
    a = matrices(a, "eig")
    values, vectors = apply(d.EIG, [a], d.Vectors(True))
    return values, vectors


def eigvals(a: array, *, stream: Place = None) -> array:
    """The eigenvalues that `eig` gives.

    >>> mx.sort(mx.linalg.eigvals(mx.array([[0.0, -2.0], [2.0, 0.0]])).imag).round(3).tolist()
    [-2.0, 2.0]
    """
    a = matrices(a, "eigvals")
    return apply(d.EIG, [a], d.Vectors(False))[0]


def vector_norm(a: array, order: float, axes: Sequence[int] | None, keepdims: bool) -> array:
    sizes = m.abs(a.astype(at_least_float(a.dtype)))
    if math.isinf(order):
        if order > 0 and not a.size:
            return reduce.sum(sizes, axes, keepdims)
        return (reduce.max if order > 0 else reduce.min)(sizes, axes, keepdims)
    wide = reduce.widened(sizes)
    terms = (wide != 0).astype(wide.dtype) if order == 0 else wide if order == 1 else wide**order
    total = reduce.sum(terms, axes, keepdims)
    root = total if order in (0, 1) else reduce.root_of(total, order)
    return root.astype(sizes.dtype)


def _matrix_norm(a: array, order: float | str, rows: int, columns: int) -> array:
    """The norm, with both axes kept."""
    if order in ("fro", "f"):
        return vector_norm(a, 2, (rows, columns), True)
    if order in (1, -1, math.inf, -math.inf):
        inner, outer = (rows, columns) if order in (1, -1) else (columns, rows)
        return vector_norm(vector_norm(a, 1, [inner], True), math.inf * float(order), [outer], True)
    if order not in (2, -2, "nuc"):
        raise ValueError(f"[linalg.norm] There is no matrix norm of order {order!r}.")
    moved = a.transpose(*(i for i in range(a.ndim) if i not in (rows, columns)), rows, columns)
    values = svd(reduce.widened(moved), False).astype(real_dtype(at_least_float(a.dtype)))
    total = vector_norm(values, 1 if order == "nuc" else math.inf * float(order), [-1], False)
    return total.reshape([1 if i in (rows, columns) else n for i, n in enumerate(a.shape)])


def norm(
    a: array,
    /,
    ord: float | str | None = None,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    stream: Place = None,
) -> array:
    """The norm of vectors along one axis, or of matrices over two. The default is Euclidean.

    For vectors, `ord` is any power; 0 counts the non-zero elements, and ±inf gives the largest or
    smallest. For matrices it is "fro", "nuc", or the largest (if negative, the smallest) of the
    column sums for 1, the row sums for inf, and the singular values for 2.

    >>> a = mx.array([[3.0, 4.0], [0.0, 1.0]])
    >>> mx.linalg.norm(a, axis=1).tolist(), mx.linalg.norm(a, 1).item()
    ([5.0, 1.0], 5.0)
    """
    a = as_array(a, "linalg.norm")
    given = range(a.ndim) if axis is None else integers(axis, "linalg.norm")
    axes = [one_axis(i, a.ndim, "linalg.norm") for i in given]
    with on(stream):
        if ord is None and (axis is None or len(axes) <= 2):
            return vector_norm(a, 2, axes, keepdims)
        if len(axes) == 1 and not isinstance(ord, str):
            return vector_norm(a, ord or 0, axes, keepdims)
        if len(axes) != 2 or axes[0] == axes[1] or ord is None:
            raise ValueError(
                f"[linalg.norm] There is no norm of order {ord!r} over the axes {axes}."
            )
        kept = _matrix_norm(a, ord, *axes)
        return kept if keepdims else kept.squeeze(axes)


def cross(a: array, b: array, axis: int = -1, *, stream: Place = None) -> array:
    """The cross product along an axis of length 3. One of length 2 has a zero added.

    >>> mx.linalg.cross(mx.array([1, 0, 0]), mx.array([0, 1, 0])).tolist()
    [0, 0, 1]
    """
    with on(stream):
        vectors = [moveaxis(as_array(x, "linalg.cross"), axis, -1) for x in (a, b)]
        if not {x.shape[-1] for x in vectors} <= {2, 3}:
            raise ValueError(
                f"[linalg.cross] Axis {axis} of shapes {a.shape} and {b.shape} must have length 2 "
                "or 3."
            )
        a, b = (
            x if x.shape[-1] == 3 else pad(x, [(0, 0)] * (x.ndim - 1) + [(0, 1)]) for x in vectors
        )
        turns = ((1, 2), (2, 0), (0, 1))
        return stack([a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in turns], axis)
