"""The primitives of dense decompositions, most with forward rules.

`linalg.py` has their operations. Where vectors are not unique (equal eigenvalues or singular
values, the phase of a complex vector, the columns that complete a basis), their tangent is the one
that rotates them least.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from nuvec import ops as m
from nuvec.core.dtype import complex64, promote, real_dtype, uint32
from nuvec.core.primitive import Kind, Primitive
from nuvec.frontend.array import array
from nuvec.ops import linalg
from nuvec.ops.common import Dims, inverse
from nuvec.ops.primitive import Batch, Operation, Type, apply, over_leading_axes, require, spread

Arrays = Sequence[array]
_CHOLESKY_BLOCK = 256
_FEW_MINORS = 4  # rows. All minors together have nearly the fourth power of them.


class Named(NamedTuple):
    operation: Literal["solve", "inv"]  # for the message of a failure


class Triangle(NamedTuple):
    upper: bool


class Full(NamedTuple):
    full: bool


class Vectors(NamedTuple):
    vectors: bool


class Singular(NamedTuple):
    vectors: bool
    full: bool


class Cutoff(NamedTuple):
    cutoff: float


def _sides(a: array, square: bool = False) -> tuple[Dims, int, int, int]:
    """The batch, the rows, the columns, and the lesser of those."""
    require(a.ndim >= 2 and a.dtype.kind in "fc" and a.itemsize >= 4)
    rows, columns = a.shape[-2:]
    require(rows == columns or not square)
    return a.shape[:-2], rows, columns, min(rows, columns)


def _square(p: Any, a: array) -> Type:
    _sides(a, True)
    return a.shape, a.dtype


def _define(name: str, params: type | None = None, **rules: Any) -> Primitive:
    return Primitive(name, Kind.HOSTED, params, **{"batch": over_leading_axes, **rules})


def adjoint(a: array) -> array:
    return (m.conj(a) if a.dtype.kind == "c" else a).mT


def _diagonal(a: array) -> array:
    return m.diagonal(a, 0, -2, -1)


def _on_diagonal(values: array) -> array:
    return m.where(m.eye(values.shape[-1]), values[..., None], 0)


def _over(a: array, b: array) -> array:
    """a / b, or 0 where b is 0."""
    return m.where(b == 0, 0, a / m.where(b == 0, 1, b))


def _gaps(values: array) -> array:
    return values[..., None, :] - values[..., None]


def _from_lower(t: array) -> array:
    """The Hermitian matrix that a lower triangle stands for."""
    n = t.shape[-1]
    return m.where(m.eye(n), m.real(t), m.where(m.tri(n), t, adjoint(t)))


def _over_upper(a: array, upper: array) -> array:
    return linalg.solve_triangular(upper.mT, a.mT).mT


def _completed(basis: array, tangent: array) -> array:
    """The tangent of a basis, from that of its first columns."""
    k = tangent.shape[-1]
    if basis.shape[-1] == k:
        return tangent
    return m.concatenate([tangent, -(basis[..., :k] @ (adjoint(tangent) @ basis[..., k:]))], -1)


def _cholesky(op: Operation, tangents: Arrays) -> array:
    inner = _over_upper(linalg.solve_triangular(op.out, _from_lower(tangents[0])), adjoint(op.out))
    return op.out @ (m.tril(inner, -1) + _on_diagonal(0.5 * _diagonal(inner)))


def _cholesky_back(factor: array, g: array, smallest: int) -> array:
    """The cotangent of a Hermitian matrix from that of its factor's lower triangle, conjugated.

    It follows the factorization by blocks backwards (Murray, "Differentiation of the Cholesky
    decomposition"), which takes a fifth of the work of the formula for a whole matrix.
    """
    n, upper = factor.shape[-1], adjoint(factor)
    if n <= smallest:
        inner = _from_lower(upper @ m.tril(g))
        half = adjoint(linalg.solve_triangular(upper, inner, upper=True))
        return linalg.solve_triangular(upper, half, upper=True)
    k = n // 128 * 64
    last = _cholesky_back(factor[..., k:, k:], g[..., k:, k:], smallest)
    below = g[..., k:, :k] - last @ factor[..., k:, :k]
    corner = linalg.solve_triangular(upper[..., :k, :k], adjoint(below), upper=True)
    rest = g[..., :k, :k] - corner @ factor[..., k:, :k]
    first = _cholesky_back(factor[..., :k, :k], rest, smallest)
    rows = [m.concatenate([first, corner], -1), m.concatenate([adjoint(corner), last], -1)]
    return m.concatenate(rows, -2)


def _cholesky_vjp(op: Operation, g: array) -> list[array]:
    """The lower triangle stands for both, and so gets all of the cotangent off the diagonal."""
    n, conjugate = g.shape[-1], m.conj if g.dtype.kind == "c" else lambda x: x
    whole = conjugate(_cholesky_back(op.out, conjugate(g), max(_CHOLESKY_BLOCK, n // 6)))
    return [m.where(m.eye(n), 0.5 * m.real(whole), m.tril(whole))]


CHOLESKY = _define("Cholesky", outputs=_square, jvp=_cholesky, vjp=_cholesky_vjp)


def _solution(p: Any, a: array, b: array) -> Type:
    require(_square(p, a)[1] is b.dtype and a.shape[:-1] == b.shape[:-1])
    return b.shape, b.dtype


def solved(primitive: Primitive, a: array, b: array, params: Any) -> array:
    """The batch of `a` broadcasts to that of `b`. Systems that share a matrix are solved as one."""
    rank = b.ndim - 2
    batch = (1,) * (b.ndim - a.ndim) + a.shape[:-2]
    shared = [axis for axis in range(rank) if batch[axis] != b.shape[axis]]
    if not shared:
        return apply(primitive, [m.broadcast_to(a, batch + a.shape[-2:]), b], params)
    order = [*(axis for axis in range(rank + 1) if axis not in shared), *shared, rank + 1]
    moved = b.transpose(order)
    sides = m.flatten(moved, rank + 1 - len(shared))
    found = apply(primitive, [a.reshape(*sides.shape[:-1], a.shape[-1]), sides], params)
    return found.reshape(moved.shape).transpose(inverse(order))


def _solve_batch(b: Batch) -> array:
    sides = spread(b.inputs[1], b.flags[1], b.size)
    return solved(b.primitive, b.inputs[0], sides, b.params)


def _solve(op: Operation, g: array) -> list[array]:
    back = linalg.solve(op.inputs[0].mT, g)
    return [-(back @ op.out.mT), back]


def _solve_triangular(op: Operation, g: array) -> list[array]:
    back = linalg.solve_triangular(op.inputs[0].mT, g, upper=not op.params.upper)
    return [(m.triu if op.params.upper else m.tril)(-(back @ op.out.mT)), back]


# The forward rules solve systems, so these two have reverse rules to transpose.
SOLVE = _define("Solve", Named, outputs=_solution, vjp=_solve, batch=_solve_batch)
SOLVE_TRIANGULAR = _define(
    "SolveTriangular", Triangle, outputs=_solution, vjp=_solve_triangular, batch=_solve_batch
)


def _cofactors(op: Operation, tangents: Arrays) -> array:
    step = linalg.solve(op.inputs[0], tangents[0])
    return op.out * _diagonal(step).sum(-1)[..., None, None] - op.out @ step.mT


def _determinant(op: Operation, tangents: Arrays) -> array:
    """Minors keep a small matrix on its device."""
    (a,), n = op.inputs, op.inputs[0].shape[-1]
    if not 1 < n <= _FEW_MINORS:
        return ((apply(COFACTORS, [a]) if n > 1 else 1) * tangents[0]).sum((-2, -1))
    others = array([[j for j in range(n) if j != i] for i in range(n)])
    minors = linalg.det(a[..., others[:, None, :, None], others[:, None]])
    signs = array([[(-1) ** (i + j) for j in range(n)] for i in range(n)], a.dtype)
    return (signs * minors * tangents[0]).sum((-2, -1))


def _log_determinant(op: Operation, tangents: Arrays) -> list[array]:
    change = (linalg.inv(op.inputs[0]).mT * tangents[0]).sum((-2, -1))
    return [op.out[0] * (change - m.real(change)), m.real(change)]


COFACTORS = _define("Cofactors", outputs=_square, jvp=_cofactors)
DETERMINANT = _define(
    "Determinant", outputs=lambda p, a: (_sides(a, True)[0], a.dtype), jvp=_determinant
)
LOG_DETERMINANT = _define(
    "LogDeterminant",
    outputs=lambda p, a: [(_sides(a, True)[0], a.dtype), (a.shape[:-2], real_dtype(a.dtype))],
    jvp=_log_determinant,
)


def _lu_types(p: Any, a: array) -> list[Type]:
    """Both factors in one matrix, the row exchanged at each step, and the rows' final order."""
    batch, rows, _, k = _sides(a)
    return [(a.shape, a.dtype), ((*batch, k), uint32), ((*batch, rows), uint32)]


def _lu(op: Operation, tangents: Arrays) -> list[array | None]:
    (batch, rows, columns, k), (both, _, order) = _sides(op.inputs[0]), op.out
    # Both factors are filled up with the identity, so that they are square.
    plain = [(0, 0)] * len(batch)
    lower = m.pad(m.tril(both[..., :k], -1), [*plain, (0, 0), (0, rows - k)]) + m.eye(rows)
    upper = m.pad(m.triu(both[..., :k, :]), [*plain, (0, columns - k), (0, 0)])
    upper = upper + m.diag(m.arange(columns) >= k)
    moved = m.take_along_axis(tangents[0], order[..., None], -2)
    inner = _over_upper(linalg.solve_triangular(lower, moved), upper)
    return [lower @ m.tril(inner, -1) + m.triu(inner) @ upper, None, None]


LU = _define("LU", outputs=_lu_types, jvp=_lu)


def _qr_types(p: Full, a: array) -> list[Type]:
    batch, rows, columns, k = _sides(a)
    k = rows if p.full else k
    return [((*batch, rows, k), a.dtype), ((*batch, k, columns), a.dtype)]


def _qr(op: Operation, tangents: Arrays) -> list[array]:
    (t,), (basis, whole) = tangents, op.out
    k = min(t.shape[-2:])
    q, r = basis[..., :k], whole[..., :k, :]
    moved = _over_upper(t[..., :k], r[..., :k])
    inner = adjoint(q) @ moved
    spin = m.tril(inner, -1) - adjoint(m.tril(inner, -1))
    spin = spin + _on_diagonal(_diagonal(inner) - m.real(_diagonal(inner)))
    dr = m.concatenate([m.triu(adjoint(q) @ t - spin @ r), m.zeros_like(whole[..., k:, :])], -2)
    return [_completed(basis, q @ (spin - inner) + moved), dr]


QR = _define("QR", Full, outputs=_qr_types, jvp=_qr)


def _eigen_types(p: Vectors, a: array, hermitian: bool) -> list[Type]:
    batch, _, _, k = _sides(a, True)
    dtype = a.dtype if hermitian else promote(a.dtype, complex64)
    values = (*batch, k), real_dtype(dtype) if hermitian else dtype
    return [values, (a.shape, dtype)] if p.vectors else [values]


def _eigh(op: Operation, tangents: Arrays) -> list[array]:
    values, basis = op.out if op.params.vectors else apply(EIGH, op.inputs, Vectors(True))
    inner = adjoint(basis) @ _from_lower(tangents[0]) @ basis
    return [m.real(_diagonal(inner)), basis @ _over(inner, _gaps(values))][: len(op.out)]


def _eig(op: Operation, tangents: Arrays) -> list[array]:
    values, basis = op.out if op.params.vectors else apply(EIG, op.inputs, Vectors(True))
    inner = linalg.solve(basis, tangents[0] @ basis)
    moved = basis @ _over(inner, _gaps(values))
    return [_diagonal(inner), moved - basis * (m.conj(basis) * moved).sum(-2, True)][: len(op.out)]


EIGH = _define("Eigh", Vectors, outputs=lambda p, a: _eigen_types(p, a, True), jvp=_eigh)
EIG = _define("Eig", Vectors, outputs=lambda p, a: _eigen_types(p, a, False), jvp=_eig)


def _svd_types(p: Singular, a: array) -> list[Type]:
    batch, rows, columns, k = _sides(a)
    left = (*batch, rows, rows if p.full else k), a.dtype
    right = (*batch, columns if p.full else k, columns), a.dtype
    values = (*batch, k), real_dtype(a.dtype)
    return [left, values, right] if p.vectors else [values]


def _svd(op: Operation, tangents: Arrays) -> list[array]:
    (t,), vectors = tangents, op.params.vectors
    left, values, right = op.out if vectors else apply(SVD, op.inputs, Singular(True, False))
    k, right = values.shape[-1], adjoint(right)
    u, v, s = left[..., :k], right[..., :k], values[..., None, :]
    inner = adjoint(u) @ t @ v
    change = m.real(_diagonal(inner))
    if not vectors:
        return [change]
    even = _over(inner + adjoint(inner), 2 * (s - s.mT))
    odd = _over(inner - adjoint(inner), 2 * (s + s.mT))
    du, dv = u @ (even + odd), v @ (even - odd)
    du = du + _over(t @ v - u @ inner, s) if t.shape[-2] > k else du
    dv = dv + _over(adjoint(t) @ u - v @ adjoint(inner), s) if t.shape[-1] > k else dv
    return [_completed(left, du), change, adjoint(_completed(right, dv))]


SVD = _define("SVD", Singular, outputs=_svd_types, jvp=_svd)


def _pseudo_inverse(op: Operation, tangents: Arrays) -> array:
    """Golub and Pereyra's formula, which holds while the rank stays the same."""
    (t,), (a,), out = tangents, op.inputs, op.out
    # Written for a tall matrix, so that no square of its long side is made.
    wide = a.shape[-2] < a.shape[-1]
    t, a, out = map(adjoint, (t, a, out)) if wide else (t, a, out)
    rows, columns = out @ adjoint(out) @ adjoint(t), adjoint(t) @ adjoint(out) @ out
    change = rows - (rows @ a + out @ t) @ out + columns - out @ a @ columns
    return adjoint(change) if wide else change


PSEUDO_INVERSE = _define(
    "PseudoInverse",
    Cutoff,
    outputs=lambda p, a: (_sides(a)[0] + a.shape[:-3:-1], a.dtype),
    jvp=_pseudo_inverse,
)
