"""Norms and dense decompositions, over the last two axes of any batch.

A decomposition that the device has no kernel for runs through LAPACK on the CPU. One that does not
exist for its values, such as the inverse of a singular matrix, raises RuntimeError when it is
evaluated.
"""

# fmt: off
# isort: off
from nuvec.ops.linalg import (
    cholesky, cholesky_inv, cross, det, eig, eigh, eigvals, eigvalsh, inv, lstsq, lu, lu_factor,
    norm, pinv, qr, slogdet, solve, solve_triangular, svd, tri_inv,
)
from nuvec.ops.matrix_exponential import expm

__all__ = [
    "cholesky", "cholesky_inv", "cross", "det", "eig", "eigh", "eigvals", "eigvalsh", "expm", "inv",
    "lstsq", "lu", "lu_factor", "norm", "pinv", "qr", "slogdet", "solve", "solve_triangular", "svd",
    "tri_inv",
]
# fmt: on
