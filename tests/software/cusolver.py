"""A stand-in for the routines of cuSOLVER and cuBLAS that nuvec calls, over SciPy.

Each function has the arguments of `cusolverDn.h` or `cublas_api.h` after the handle. Like the real
ones, it may spoil its work space and the triangle that it was not given.
"""

import ctypes
import inspect
import traceback

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs

DTYPES = {"S": np.float32, "D": np.float64, "C": np.complex64, "Z": np.complex128}
WORK = 100


def at(address, dtype, rows, columns=1, step=None):
    """The column-major matrix at that address."""
    size, step = np.dtype(dtype).itemsize, step or rows
    assert step >= rows and address % size == 0
    memory = (ctypes.c_char * (size * (step * (columns - 1) + rows))).from_address(address)
    return np.ndarray((rows, columns), dtype, memory, 0, (size, size * step))


def listed(address, count):
    return at(address, np.uint64, count)[:, 0].tolist()


def use(t, work, length=WORK):
    assert length == WORK
    at(work, t, length)[:] = np.nan


def potrf(t, upper, n, a, lda, work, length, info):
    use(t, work, length) if work else None
    a = at(a, t, n, n, lda)
    factor, status = get_lapack_funcs("potrf", dtype=t)(a, lower=not upper)
    spoilt = np.flatnonzero(np.isnan(factor.diagonal()))
    a[:] = np.where(np.tri(n, k=-1, dtype=bool) if upper else ~np.tri(n, dtype=bool), 7, factor)
    at(info, np.int32, 1)[:] = status or (spoilt[0] + 1 if spoilt.size else 0)


def potrfBatched(t, upper, n, a, lda, info, count):
    for i, address in enumerate(listed(a, count)):
        potrf(t, upper, n, address, lda, 0, 0, info + 4 * i)


def getrf(t, m, n, a, lda, work, pivots, info):
    a = at(a, t, m, n, lda)
    if work:
        use(t, work)
        a[np.isnan(a)] = 0  # The real one can drop a NaN.
    a[:], exchanged, at(info, np.int32, 1)[:] = get_lapack_funcs("getrf", dtype=t)(a)
    at(pivots, np.int32, min(m, n))[:, 0] = exchanged + 1


def getrfBatched(t, n, a, lda, pivots, info, count):
    for i, address in enumerate(listed(a, count)):
        getrf(t, n, n, address, lda, 0, pivots + 4 * n * i, info + 4 * i)


def getrs(t, transposed, n, sides, a, lda, pivots, b, ldb, info):
    b, pivots = at(b, t, n, sides, ldb), at(pivots, np.int32, n)[:, 0] - 1
    solve = get_lapack_funcs("getrs", dtype=t)
    b[:], at(info, np.int32, 1)[:] = solve(at(a, t, n, n, lda), pivots, b, transposed)


def getrsBatched(t, transposed, n, sides, a, lda, pivots, b, ldb, info, count):
    for i, (left, right) in enumerate(zip(listed(a, count), listed(b, count), strict=True)):
        getrs(t, transposed, n, sides, left, lda, pivots + 4 * n * i, right, ldb, info)


def trsm_v2(t, right, upper, transposed, unit, m, n, alpha, a, lda, b, ldb):
    a, b = at(a, t, *[n if right else m] * 2, lda), at(b, t, m, n, ldb)
    options = {"side": right, "lower": not upper, "trans_a": transposed, "diag": unit}
    b[:] = get_blas_funcs("trsm", dtype=t)(at(alpha, t, 1).item(), a, b, **options)


def trsv_v2(t, upper, transposed, unit, n, a, lda, x, stride):
    one = np.ones(1, t)
    assert stride == 1
    trsm_v2(t, 0, upper, transposed, unit, n, 1, one.ctypes.data, a, lda, x, n)


def trsmBatched(t, right, upper, transposed, unit, m, n, alpha, a, lda, b, ldb, count):
    for left, sides in zip(listed(a, count), listed(b, count), strict=True):
        trsm_v2(t, right, upper, transposed, unit, m, n, alpha, left, lda, sides, ldb)


def syevd(t, vectors, upper, n, a, lda, values, work, length, info):
    use(t, work, length)
    a = at(a, t, n, n, lda)
    assert np.isfinite(a).all()
    found, basis = np.linalg.eigh(a, "LU"[upper])
    at(values, found.dtype, n)[:, 0], a[:] = found, basis if vectors else 7
    at(info, np.int32, 1)[:] = 0


def gesvd(t, job, same, m, n, a, lda, values, u, ldu, vh, ldv, work, length, real_work, info):
    use(t, work, length)
    a = at(a, t, m, n, lda)
    assert m >= n and job == same and np.isfinite(a).all()
    left, found, right = np.linalg.svd(a, chr(job) == "A")
    if chr(job) != "N":
        at(u, t, *left.shape, ldu)[:], at(vh, t, n, n, ldv)[:] = left, right
    at(values, found.dtype, n)[:, 0], at(real_work, found.dtype, n - 1)[:], a[:] = found, 7, 7
    at(info, np.int32, 1)[:] = 0


def geqrf(t, m, n, a, lda, scales, work, length, info):
    use(t, work, length)
    a, scales = at(a, t, m, n, lda), at(scales, t, min(m, n))
    a[:], scales[:, 0], _, at(info, np.int32, 1)[:] = get_lapack_funcs("geqrf", dtype=t)(a)


def orgqr(t, m, n, k, a, lda, scales, work, length, info):
    use(t, work, length)
    a, scales = at(a, t, m, n, lda), at(scales, t, k)[:, 0]
    assert m >= n >= k
    a[:], _, at(info, np.int32, 1)[:] = get_lapack_funcs("orgqr", dtype=t)(a, scales)


heevd, ungqr = syevd, orgqr
_CUBLAS = ("getrfBatched", "getrsBatched", "trsm_v2", "trsv_v2", "trsmBatched")
# By routine: the arguments of its `_bufferSize`, between the handle and the result.
_QUERIES = {"potrf": 4, "getrf": 4, "syevd": 6, "heevd": 6, "gesvd": 2, "geqrf": 4}
_QUERIES |= {"orgqr": 6, "ungqr": 6}


class Library:
    """Takes the place of a `CDLL`."""

    def __getattr__(self, name):
        prefix = "cublas" if name.startswith("cublas") else "cusolverDn"
        if "Create" in name:
            return lambda handle: setattr(handle._obj, "value", 1)
        if "SetStream" in name:
            return lambda handle, stream: 0
        dtype, routine = DTYPES[name[len(prefix)]], name[len(prefix) + 1 :]
        assert (routine in _CUBLAS) == (prefix == "cublas")
        if routine.endswith("_bufferSize"):
            count = _QUERIES[routine.removesuffix("_bufferSize")]
            return lambda _, *given: setattr(given[count]._obj, "value", WORK)
        function = globals()[routine]

        def run(handle, *arguments):
            try:
                function(dtype, *arguments)
            except Exception:
                traceback.print_exc()
                return 3
            return 0

        words = [ctypes.c_int64] * len(inspect.signature(function).parameters)
        setattr(self, name, ctypes.CFUNCTYPE(ctypes.c_int, *words)(run))
        return getattr(self, name)
