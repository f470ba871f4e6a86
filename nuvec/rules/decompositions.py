"""The derivatives of dense decompositions, most as forward rules.

Such a rule takes the inputs' tangents (None for zero), the output, the inputs and the parameters.
Where vectors are not unique (equal eigenvalues or singular values, the phase of a complex vector,
the columns that complete a basis), their tangent is the one that turns them least.
"""

from collections.abc import Sequence
from typing import Any

from nuvec import ops as m
from nuvec.core.dtype import uint32
from nuvec.frontend.array import array
from nuvec.ops import linalg
from nuvec.ops.arrange import parts
from nuvec.ops.linalg import adjoint, factors, result_shapes

Arrays = Sequence[array]


def _packed(like: array, *tangents: array) -> array:
    batch = like.shape[:-1]
    return m.concatenate([m.flatten(t[..., None], len(batch)) for t in tangents], -1)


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
    return m.tril(t, -1) + adjoint(m.tril(t, -1)) + _on_diagonal(m.real(_diagonal(t)))


def _over_upper(a: array, upper: array) -> array:
    return linalg.solve_triangular(upper.mT, a.mT).mT


def _completed(basis: array, tangent: array) -> array:
    """The tangent of a basis, from that of its first columns."""
    k = tangent.shape[-1]
    if basis.shape[-1] == k:
        return tangent
    return m.concatenate([tangent, -(basis[..., :k] @ (adjoint(tangent) @ basis[..., k:]))], -1)


def _cholesky(tangents: Arrays, out: array, inputs: Arrays) -> array:
    inner = _over_upper(linalg.solve_triangular(out, _from_lower(tangents[0])), adjoint(out))
    return out @ (m.tril(inner, -1) + _on_diagonal(0.5 * _diagonal(inner)))


def _solve(g: array, out: array, inputs: Arrays, name: str) -> list[array]:
    back = linalg.solve(inputs[0].mT, g)
    return [-(back @ out.mT), back]


def _solve_triangular(g: array, out: array, inputs: Arrays, upper: bool) -> list[array]:
    back = linalg.solve_triangular(inputs[0].mT, g, upper=not upper)
    return [(m.triu if upper else m.tril)(-(back @ out.mT)), back]


def _determinant(tangents: Arrays, out: array, inputs: Arrays) -> array:
    cofactors = linalg.hosted("Cofactors", list(inputs), inputs[0].shape[-2:])
    return (cofactors * tangents[0]).sum((-2, -1))


def _cofactors(tangents: Arrays, out: array, inputs: Arrays) -> array:
    step = linalg.solve(inputs[0], tangents[0])
    return out * _diagonal(step).sum(-1)[..., None, None] - out @ step.mT


def _log_determinant(tangents: Arrays, out: array, inputs: Arrays) -> array:
    change = (linalg.inv(inputs[0]).mT * tangents[0]).sum((-2, -1))
    return _packed(out, out[..., 0] * (change - m.real(change)), m.real(change))


def _lu(tangents: Arrays, out: array, inputs: Arrays) -> array:
    (a,), (rows, columns) = inputs, inputs[0].shape[-2:]
    (both, pivots, order), k = parts(out, result_shapes("LU", a)), min(rows, columns)
    # Both factors are filled up with the identity, so that they are square.
    plain = [(0, 0)] * (a.ndim - 2)
    lower = m.pad(m.tril(both[..., :k], -1), [*plain, (0, 0), (0, rows - k)]) + m.eye(rows)
    upper = m.pad(m.triu(both[..., :k, :]), [*plain, (0, columns - k), (0, 0)])
    upper = upper + m.diag(m.arange(columns) >= k)
    moved = m.take_along_axis(tangents[0], m.real(order).astype(uint32)[..., None], -2)
    inner = _over_upper(linalg.solve_triangular(lower, moved), upper)
    change = lower @ m.tril(inner, -1) + m.triu(inner) @ upper
    return _packed(out, change, m.zeros_like(pivots), m.zeros_like(order))


def _qr(tangents: Arrays, out: array, inputs: Arrays, full: bool) -> array:
    (t,), (basis, whole) = tangents, parts(out, result_shapes("QR", inputs[0], full))
    k = min(t.shape[-2:])
    q, r = basis[..., :k], whole[..., :k, :]
    moved = _over_upper(t[..., :k], r[..., :k])
    inner = adjoint(q) @ moved
    turn = m.tril(inner, -1) - adjoint(m.tril(inner, -1))
    turn = turn + _on_diagonal(_diagonal(inner) - m.real(_diagonal(inner)))
    dr = m.concatenate([m.triu(adjoint(q) @ t - turn @ r), m.zeros_like(whole[..., k:, :])], -2)
    return _packed(out, _completed(basis, q @ (turn - inner) + moved), dr)


def _with_vectors(name: str, out: array, a: array, vectors: bool, *params: Any) -> list[array]:
    if vectors:
        return parts(out, result_shapes(name, a, True, *params))
    return factors(name, a, True, *[False] * len(params), dtype=out.dtype)


def _eigh(tangents: Arrays, out: array, inputs: Arrays, vectors: bool) -> array:
    values, basis = _with_vectors("Eigh", out, inputs[0], vectors)
    inner = adjoint(basis) @ _from_lower(tangents[0]) @ basis
    change = m.real(_diagonal(inner))
    return _packed(out, change, basis @ _over(inner, _gaps(values))) if vectors else change


def _eig(tangents: Arrays, out: array, inputs: Arrays, vectors: bool) -> array:
    values, basis = _with_vectors("Eig", out, inputs[0], vectors)
    inner = linalg.solve(basis, tangents[0] @ basis)
    if not vectors:
        return _diagonal(inner)
    moved = basis @ _over(inner, _gaps(values))
    return _packed(out, _diagonal(inner), moved - basis * (m.conj(basis) * moved).sum(-2, True))


def _svd(tangents: Arrays, out: array, inputs: Arrays, vectors: bool, full: bool) -> array:
    (t,), (left, values, right) = tangents, _with_vectors("SVD", out, inputs[0], vectors, full)
    k, right = values.shape[-1], adjoint(right)
    u, v, s = left[..., :k], right[..., :k], m.real(values)[..., None, :]
    inner = adjoint(u) @ t @ v
    change = m.real(_diagonal(inner))
    if not vectors:
        return change
    even = _over(inner + adjoint(inner), 2 * (s - s.mT))
    odd = _over(inner - adjoint(inner), 2 * (s + s.mT))
    du, dv = u @ (even + odd), v @ (even - odd)
    du = du + _over(t @ v - u @ inner, s) if t.shape[-2] > k else du
    dv = dv + _over(adjoint(t) @ u - v @ adjoint(inner), s) if t.shape[-1] > k else dv
    return _packed(out, _completed(left, du), change, adjoint(_completed(right, dv)))


def _pseudo_inverse(tangents: Arrays, out: array, inputs: Arrays, cutoff: float) -> array:
    """Golub and Pereyra's formula, which holds while the rank stays the same."""
    (t,), (a,) = tangents, inputs
    rows, columns = out @ adjoint(out) @ adjoint(t), adjoint(t) @ adjoint(out) @ out
    return rows - rows @ a @ out + columns - out @ (a @ columns + t @ out)


# The forward rules solve systems, so these two cannot be among them.
VJP: dict[str, Any] = {"Solve": _solve, "SolveTriangular": _solve_triangular}
FORWARD: dict[str, Any] = {
    "Cholesky": _cholesky,
    "Determinant": _determinant,
    "Cofactors": _cofactors,
    "LogDeterminant": _log_determinant,
    "LU": _lu,
    "QR": _qr,
    "Eigh": _eigh,
    "Eig": _eig,
    "SVD": _svd,
    "PseudoInverse": _pseudo_inverse,
}
