"""The matrix exponential, by scaling and squaring."""

import math

from nuvec import ops as m
from nuvec.core.dtype import real_dtype
from nuvec.frontend.array import array
from nuvec.ops.common import Place, on
from nuvec.ops.linalg import matrices, solve

# By the bytes of a real number: the degree of a Padé approximant, and the norm up to which it is
# exact to rounding. From Higham's "The scaling and squaring method for the matrix exponential
# revisited".
_APPROXIMANTS = {4: (7, 3.9), 8: (13, 5.37)}


def _pade(a: array, degree: int) -> array:
    """p(a) / p(-a), from the even and the odd terms of p."""
    c = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    powers = [m.eye(a.shape[-1], dtype=a.dtype), a @ a]
    powers.append(powers[1] @ powers[1])
    powers.append(powers[2] @ powers[1])

    def in_squares(coefficients: list[float], terms: list[array]) -> array:
        parts = [x * term for x, term in zip(coefficients, terms, strict=False)]
        if rest := coefficients[len(terms) :]:
            parts.append(powers[-1] @ in_squares(rest, powers[1:]))
        return sum(parts[1:], parts[0])

    even, odd = in_squares(c[::2], powers), a @ in_squares(c[1::2], powers)
    return solve(even - odd, even + odd)


def expm(a: array, *, max_squarings: int = 16, stream: Place = None) -> array:
    """The matrix exponential: the sum of aᵏ / k! over all k.

    The graph cannot depend on values, so it holds `max_squarings` matmuls, of which each matrix
    uses as many as it needs. They serve a 1-norm of up to 2^(max_squarings + 1) at least. A matrix
    that would need more gives NaN.

    >>> mx.linalg.expm(mx.array([[0.0, 2.0], [0.0, 0.0]])).tolist()
    [[1.0, 2.0], [0.0, 1.0]]
    """
    a = matrices(a, "expm")
    if not isinstance(max_squarings, int) or not 0 <= max_squarings <= 120:
        raise ValueError(f"[linalg.expm] max_squarings={max_squarings!r} is not from 0 to 120.")
    degree, reach = _APPROXIMANTS[real_dtype(a.dtype).size]
    with on(stream):
        if not a.size:
            return m.copy(a)
        # The error depends on the norm of the square. Where that is small, as for a triangle with a
        # large corner, scaling by the matrix's own norm would round the diagonal away.
        sizes = m.abs(m.stop_gradient(a))
        norm = m.sqrt((sizes.sum(-2)[..., None] * sizes).sum(-2, True).max(-1, True))
        squarings = m.maximum(m.ceil(m.log2(norm / reach)), 0)
        scale = m.where(squarings <= max_squarings, 0.5**squarings, math.nan)
        result = _pade(a * scale, degree)
        for done in range(max_squarings):
            result = m.where(squarings > done, result @ result, result)
        return result
