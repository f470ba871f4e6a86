"""Norms and dense decompositions, over the last two axes of any batch.

Decompositions run through LAPACK on the CPU, whatever the stream. One that does not exist for its
values, such as the inverse of a singular matrix, raises RuntimeError when it is evaluated.
"""

# fmt: off
# isort: off
from nuvec.ops.linalg import (
    cholesky, cholesky_inv, cross, det, eig, eigh, eigvals, eigvalsh, inv, lu, lu_factor, norm,
    pinv, qr, slogdet, solve, solve_triangular, svd, tri_inv,
)

__all__ = [
    "cholesky", "cholesky_inv", "cross", "det", "eig", "eigh", "eigvals", "eigvalsh", "inv", "lu",
    "lu_factor", "norm", "pinv", "qr", "slogdet", "solve", "solve_triangular", "svd", "tri_inv",
]
# fmt: on
