"""Each way to a decomposition, on every device: small matrices, and single or batched libraries."""

import numpy as np
import pytest
import scipy.linalg

import nuvec as mx
from nuvec import linalg, profile
from nuvec.backends.cuda import cusolver
from nuvec.core import device as registry
from nuvec.ops import decompositions
from nuvec.ops.primitive import apply
from tests import devices
from tests.helpers import EPSILON, assert_close, laid_out, need, on_every_device, sample, wide

pytestmark = on_every_device
F32, F64, C64, C128 = mx.float32, mx.float64, mx.complex64, mx.complex128
# The batch, the side, the right-hand sides, the layout and the dtype.
SYSTEMS = [
    ((), 1, 1, "contiguous", F32),
    ((2, 23), 6, 1, "reversed", F32),
    ((300,), 8, 3, "transposed", F32),
    ((3,), 17, 150, "transposed", F32),
    ((4,), 32, 32, "stepped", F32),
    ((3,), 32, 33, "contiguous", C64),
    ((5,), 7, 3, "offset", F64),
    ((2,), 9, 2, "transposed", C128),
    ((), 33, 1, "transposed", F32),
    ((), 70, 100, "offset", F64),
    ((2,), 70, 1, "contiguous", C64),
    ((2, 2), 40, 70, "reversed", F32),
    ((3,), 35, 2, "broadcast", C128),
]
each_system = pytest.mark.parametrize("batch, n, sides, layout, dtype", SYSTEMS, ids=str)
# For the small kernel, a routine per matrix, and a batched routine.
each_way = pytest.mark.parametrize("n", [5, 70, 40])


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def assert_small(residual, scale, dtype):
    """As backward stability promises, whatever the condition of the matrix."""
    assert np.abs(residual).max() <= 4 * residual.shape[-2] * EPSILON[dtype] * np.max(scale)


def relaid(values, like, layout):
    """Those values, in that layout."""
    a = mx.array(values, like.dtype)
    return {
        "transposed": mx.contiguous(a.T).T,
        "reversed": mx.contiguous(a[..., ::-1])[..., ::-1],
    }.get(layout, a)


@each_system
def test_solutions_and_determinants(batch, n, sides, layout, dtype):
    need(dtype)
    a, b = laid_out((*batch, n, n), layout, dtype), laid_out((*batch, n, sides), layout, dtype, 1)
    for x, right in ((linalg.solve(a, b), wide(b)), (linalg.inv(a), np.eye(n))):
        assert_small(wide(a) @ wide(x) - right, 2 * np.abs(wide(x)).max(), dtype)
    sign, size = np.linalg.slogdet(wide(a))
    slack = 4 * np.linalg.cond(wide(a)).max() + 4 * n
    assert_close(linalg.slogdet(a)[0], sign, slack)
    assert_close(linalg.slogdet(a)[1], size, slack)
    if size.max() < 80:
        assert_close(linalg.det(a) / mx.array(np.exp(size), dtype), sign, slack)


@each_system
def test_triangular_systems_read_only_their_triangle(batch, n, sides, layout, dtype):
    need(dtype)
    b = laid_out((*batch, n, sides), layout, dtype, 1)
    whole = wide(sample((*batch, n, n), dtype)) / n + 3 * np.eye(n)
    for upper, part in ((False, np.tril), (True, np.triu)):
        a = relaid(np.where(part(np.ones((n, n))), whole, np.nan), b, layout)
        expected = np.linalg.solve(part(wide(a)), wide(b))
        assert_close(linalg.solve_triangular(a, b, upper=upper), expected, 16)


@each_system
def test_cholesky_reads_only_its_triangle(batch, n, sides, layout, dtype):
    need(dtype)
    root = sample((*batch, n, n), dtype)
    square = wide(root) @ adjoint(wide(root)) / n + np.eye(n)
    a = relaid(np.where(np.tri(n), square, np.nan), root, layout)
    assert_close(linalg.cholesky(a), np.linalg.cholesky(square), 32)


@pytest.mark.parametrize(
    "shape", [(9, 6, 6), (3, 32, 5), (2, 16, 31), (20, 16), (2, 50, 33), (3, 40, 40), (9, 40)]
)
def test_lu_exchanges_the_rows_that_lapack_does(shape):
    a = laid_out(shape, "transposed")
    both, pivots = linalg.lu_factor(a)
    for i in np.ndindex(shape[:-2]):
        exact, exchanged, _ = scipy.linalg.lapack.dgetrf(wide(a)[i])
        assert_close(pivots[i], exchanged)
        assert_close(both[i], exact, 512)
    if devices.is_software():
        return
    p, lower, upper = linalg.lu(a)
    assert_small(wide(mx.take_along_axis(lower, p[..., None], -2)) @ wide(upper) - wide(a), 4, F32)


@each_way
def test_a_singular_matrix_raises_with_the_line_that_built_it_and_harms_nothing_else(n):
    diagonals = np.ones((2, n), np.float32)
    diagonals[1, 3] = 0
    a, b = mx.array(diagonals[:, None] * np.eye(n, dtype="f")), mx.ones((n, 2))
    for work, message in (
        (linalg.inv, r"linalg.inv\] Singular matrix"),
        (lambda a: linalg.solve(a, b), r"linalg.solve\] Singular matrix"),
        (linalg.tri_inv, r"linalg.solve_triangular\] Singular matrix"),
        (linalg.cholesky, r"linalg.cholesky\] Matrix is not positive definite"),
    ):
        bad, good = work(a), work(a[0] * 4)
        for _ in range(2):
            with pytest.raises(RuntimeError, match=message + r".*test_decompositions.py:\d+"):
                mx.eval(bad + 1, good)
        assert good[0, 0].item() == (2 if work is linalg.cholesky else 0.25)
    assert linalg.det(a).tolist() == [1, 0]
    assert [x.tolist() for x in linalg.slogdet(a)] == [[1, 0], [0, -np.inf]]
    assert_close(linalg.lu_factor(a)[0], wide(a), 0)


@pytest.mark.many_kernels
def test_a_compiled_call_raises_for_a_singular_matrix_each_time():
    step = mx.compile(lambda a: [linalg.inv(a + i * mx.eye(3)) for i in range(0, 50, 10)])
    for _ in range(4):
        assert_close(step(mx.eye(3) * 2)[0], np.eye(3) / 2)
        with pytest.raises(RuntimeError, match="Singular matrix"):
            mx.eval(step(mx.ones((3, 3))))


@each_way
def test_nan_is_no_error_and_spoils_only_its_own_matrix(n):
    given = np.stack([np.eye(n, dtype="f") * 4] * 2)
    given[1, 2, 1] = np.nan
    for work, first in ((linalg.cholesky, 2), (linalg.inv, 0.25), (linalg.tri_inv, 0.25)):
        good, bad = np.array(work(mx.array(given)))
        np.testing.assert_array_equal(good, first * np.eye(n))
        assert np.isnan(bad[2, 1:3]).any() and np.isnan(bad[-1]).any(), work
    good, bad = np.array(linalg.solve(mx.array(given), mx.ones((n, 1))))
    assert (good == 0.25).all() and np.isnan(bad[2]).all()
    assert np.isnan(np.array(linalg.slogdet(mx.array(given))[1])).tolist() == [False, True]


@pytest.mark.parametrize("n", [30, 60])
def test_a_determinant_survives_partial_products_out_of_range(n):
    a = mx.diag(mx.array([2.0**100] * (n // 2) + [-(2.0**-100)] * (n // 2 - 1) + [2.0**-99]))
    assert linalg.det(a).item() == 2 * (-1) ** (n // 2 - 1)
    assert linalg.det(mx.eye(n) * 1e9).item() == np.inf
    assert_close(linalg.slogdet(mx.eye(n) * 1e-30)[1], n * np.log(1e-30))


def kernels_of(*arrays):
    profile.reset()
    with profile.recording():
        mx.eval(arrays)
    return profile.report()


def test_a_batch_of_small_systems_is_one_kernel_on_the_device(device):
    (row,) = (
        r
        for r in kernels_of(linalg.solve(sample((99, 6, 6)), sample((99, 6, 1))))
        if "upload" not in r.kernel
    )
    assert "_solve_" in row.kernel and (row.device, row.calls) == (device.type.name, 1)


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.many_kernels
def test_systems_that_share_a_matrix_factor_it_once(mapped):
    a, b = sample((2, 1, 5, 5)) + 9 * mx.eye(5), sample((3, 2, 4, 5, 2), seed=1)
    x = mx.vmap(lambda b: linalg.solve(a, b))(b) if mapped else linalg.solve(a, b)
    (row,) = (row for row in kernels_of(x) if "solve" in row.kernel)
    assert row.bytes == a.nbytes + 2 * b.nbytes
    assert_close(x, np.linalg.solve(wide(a), wide(b)))


@pytest.mark.parametrize("dtype", [F32, C64], ids=str)
@pytest.mark.many_kernels
def test_the_gradient_of_cholesky_by_blocks_is_the_adjoint_of_its_differences(dtype, monkeypatch):
    monkeypatch.setattr(decompositions, "_CHOLESKY_BLOCK", 128)
    n = 140 if devices.is_software() else 300
    root, g, t = (wide(sample((n, n), dtype, seed)) for seed in range(3))
    a = root @ adjoint(root) / n + np.eye(n)
    (back,) = mx.vjp(linalg.cholesky, [mx.array(a, dtype)], [mx.array(g, dtype)])[1]
    for step in (t, np.diag(t.diagonal()), np.where(np.arange(n)[:, None] > 127, t, 0)):
        change = (np.linalg.cholesky(a + 1e-6 * step) - np.linalg.cholesky(a - 1e-6 * step)) / 2e-6
        assert np.vdot(wide(back), step).real == pytest.approx(np.vdot(g, change).real, 1e-4, 1e-3)


@pytest.fixture
def at_any_size(device, monkeypatch, request):
    if "Eigh" not in registry.backend(device).candidates or device == mx.cpu:
        pytest.skip("They are NumPy's on this device.")
    monkeypatch.setattr(cusolver, "LEAST_WORK", 1)
    request.addfinalizer(registry.backend(device).forget_plans)


@pytest.mark.parametrize(
    "shape, dtype", [((2, 9, 5), F32), ((5, 9), C64), ((3, 6, 6), F64), ((40, 33), C128)], ids=str
)
def test_cusolver_gives_qr_svd_and_eigh(at_any_size, shape, dtype):
    a, k = laid_out(shape, "reversed", dtype), min(shape[-2:])
    exact, square = wide(a), wide(a)[..., :k, :k]
    hermitian = np.tril(square, -1) + adjoint(np.tril(square, -1)) + square.real * np.eye(k)
    ignored = mx.array(np.where(np.tri(k), square, np.nan), dtype)
    results = [
        *(apply(decompositions.QR, [a], decompositions.Full(full)) for full in (False, True)),
        *(
            apply(decompositions.SVD, [a], decompositions.Singular(True, full))
            for full in (False, True)
        ),
        linalg.eigh(ignored),
        (linalg.svd(a, False), linalg.eigvalsh(ignored), linalg.qr(a)[1]),
    ]
    assert {row.device for row in kernels_of(results)} == {"gpu"}
    results = [list(map(wide, parts)) for parts in results]
    for q, r in results[:2]:
        assert_small(q @ r - exact, 4, dtype)
        assert_small(adjoint(q) @ q - np.eye(q.shape[-1]), 2, dtype)
        assert not np.tril(r, -1).any()
    for u, s, vh in results[2:4]:
        assert_small(u[..., :k] * s[..., None, :] @ vh[..., :k, :] - exact, 8, dtype)
        assert_small(adjoint(u) @ u - np.eye(u.shape[-1]), 4, dtype)
        assert_small(vh @ adjoint(vh) - np.eye(vh.shape[-2]), 4, dtype)
    values, vectors = results[4]
    assert_small(vectors * values[..., None, :] @ adjoint(vectors) - hermitian, 8, dtype)
    alone = np.linalg.svd(exact, compute_uv=False), np.linalg.eigvalsh(hermitian), results[0][1]
    for got, expected in zip(results[5], alone, strict=True):
        np.testing.assert_allclose(got, expected, 0, 32 * k * EPSILON[dtype])


@pytest.mark.parametrize("shape, dtype", [((2, 9, 5), F32), ((5, 9), C64)], ids=str)
def test_cusolver_gives_the_pseudo_inverse_of_a_lower_rank(at_any_size, shape, dtype):
    a = mx.array(wide(sample((*shape[:-1], 3), dtype)) @ wide(sample((3, shape[-1]), dtype)), dtype)
    x = apply(decompositions.PSEUDO_INVERSE, [a], decompositions.Cutoff(1e-4))
    assert {row.device for row in kernels_of(x)} == {"gpu"}
    assert_close(x, np.linalg.pinv(wide(a), 1e-4), 256)


def test_cusolver_never_iterates_on_nan(at_any_size):
    a = mx.stack([mx.eye(2) * 3, mx.array([[1, 0], [mx.nan, 1]]), mx.full((2, 2), mx.inf)])
    for function in (linalg.eigvalsh, lambda a: linalg.svd(a)[1]):
        np.testing.assert_array_equal(function(a), [[3, 3], *[[np.nan] * 2] * 2])


@pytest.mark.many_kernels
def test_expm_and_lstsq():
    a, b = sample((2, 4, 4)), sample((2, 4, 1), seed=1)
    assert_close(linalg.expm(a, max_squarings=3), scipy.linalg.expm(wide(a)), 256)
    assert_close(linalg.lstsq(a, b)[0], np.linalg.solve(wide(a), wide(b)), 256)


@pytest.mark.many_kernels
def test_matrices_without_elements():
    empty, none = mx.zeros((2, 0, 0)), mx.zeros((0, 3, 3))
    assert linalg.det(empty).tolist() == [1, 1] and linalg.slogdet(empty)[1].tolist() == [0, 0]
    assert linalg.lu(mx.zeros((3, 0)))[0].tolist() == [0, 1, 2]
    for function in (linalg.inv, linalg.cholesky, linalg.expm):
        assert (function(empty).tolist(), function(none).tolist()) == ([[], []], [])
    assert linalg.lstsq(mx.zeros((0, 2)), mx.zeros(0))[0].tolist() == [0, 0]
    assert [x.tolist() for x in linalg.lu_factor(mx.zeros((3, 0)))] == [[[]] * 3, []]


@pytest.mark.many_kernels
def test_the_derivative_of_a_small_singular_determinant_stays_on_the_device(device):
    a = mx.arange(1.0, 10).reshape(1, 3, 3)
    slopes = mx.grad(lambda a: linalg.det(a).sum())(a)
    assert not [row for row in kernels_of(slopes) if "lapack" in row.kernel]
    assert_close(slopes[0], -3 * np.outer([1, -2, 1], [1, -2, 1]), 32)
