"""The operations of `linalg` on the CPU. `test_decompositions.py` has each device's kernels."""

import signal
import threading

import numpy as np
import pytest
import scipy.linalg

import nuvec as mx
from nuvec import linalg
from tests.helpers import assert_close, extra_peak, laid_out, sample, wide

DTYPES = pytest.mark.parametrize(
    "dtype", [mx.float32, mx.float64, mx.complex64, mx.complex128], ids=str
)


@pytest.fixture(autouse=True)
def on_the_cpu():
    with mx.stream(mx.cpu):
        yield


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


@DTYPES
def test_inverses_and_determinants(dtype):
    a = laid_out((2, 4, 4), "reversed", dtype) + 6 * mx.eye(4)
    b, exact = sample((3, 1, 4, 2), dtype), wide(a)
    assert_close(linalg.inv(a), np.linalg.inv(exact), 8, dtype)
    assert_close(linalg.solve(a, b), np.linalg.solve(exact, wide(b)), 8)
    assert_close(
        linalg.solve_triangular(a, b, upper=True), np.linalg.solve(np.triu(exact), wide(b)), 8
    )
    assert_close(linalg.det(a), np.linalg.det(exact), 16)
    sign, size = linalg.slogdet(a)
    assert_close(sign * mx.exp(size), np.linalg.det(exact), 32)
    square = a @ adjoint(a)
    assert_close(linalg.cholesky(square), np.linalg.cholesky(wide(square)), 16)
    assert_close(
        linalg.cholesky_inv(linalg.cholesky(square, True), True), np.linalg.inv(wide(square)), 8
    )


@DTYPES
@pytest.mark.parametrize("shape", [(2, 5, 3), (3, 5), (0, 2, 2), (2, 0, 3)])
def test_factors_multiply_to_the_matrix(shape, dtype):
    a, k = sample(shape, dtype), min(shape[-2:])
    q, r = linalg.qr(a)
    assert_close(q @ mx.triu(r), wide(a), 32)
    assert_close(adjoint(q) @ q, np.broadcast_to(np.eye(k), (*shape[:-2], k, k)), 16)
    p, lower, upper = linalg.lu(a)
    assert_close(mx.take_along_axis(lower, p[..., None], -2) @ upper, wide(a), 32)
    u, s, vh = linalg.svd(a)
    assert_close(u[..., :k] * s[..., None, :] @ vh[..., :k, :], wide(a), 64)
    assert_close(linalg.pinv(a), np.linalg.pinv(wide(a)), 64)


@DTYPES
def test_eigenvectors(dtype):
    a = sample((2, 4, 4), dtype)
    values, vectors = linalg.eigh(a + adjoint(a), "U")
    assert_close(vectors * values[:, None] @ adjoint(vectors), wide(a + adjoint(a)), 128)
    values, vectors = linalg.eig(a)
    assert_close(vectors * values[:, None], wide(a) @ wide(vectors), 128)


def test_the_results_of_one_decomposition_share_their_operation():
    q, r = linalg.qr(sample((3, 3)))
    assert mx.graph.id(q) == mx.graph.id(r) != mx.graph.id(linalg.qr(sample((3, 3)))[0])


def test_a_matrix_with_nan_spoils_only_its_own_results():
    a = mx.stack([mx.eye(2) * 3, mx.full((2, 2), mx.nan)])
    for function in (linalg.eigvalsh, lambda a: linalg.svd(a, False)):
        np.testing.assert_array_equal(function(a), [[3, 3], [np.nan, np.nan]])


def test_the_gradient_of_a_singular_determinant_is_its_cofactors():
    assert_close(mx.grad(linalg.det)(mx.array([[1.0, 2.0], [2.0, 4.0]])), [[4, -2], [-2, 1]], 16)


def test_equal_singular_values_have_finite_gradients():
    assert_close(mx.grad(lambda a: linalg.norm(a, "nuc"))(mx.eye(3)), np.eye(3))
    assert_close(mx.grad(lambda a: linalg.pinv(a).sum())(mx.eye(2)), -np.ones((2, 2)))


def test_ctrl_c_inside_the_library_leaves_the_result_usable(monkeypatch, request):
    # A process that was started in the background ignores the signal.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    original, calls = np.linalg.eigvalsh, []

    def interrupted(a):
        calls.append(threading.current_thread())
        signal.raise_signal(signal.SIGINT)
        return original(a)

    monkeypatch.setattr(np.linalg, "eigvalsh", interrupted)
    result = linalg.eigvalsh(mx.eye(1) * 9)
    with pytest.raises(KeyboardInterrupt):
        mx.eval(result)
        threading.Event().wait(5)
    assert (result.item(), len(calls)) == (9, 1)


def test_a_gpu_hands_its_matrices_to_the_host_and_back(gpu):
    with mx.stream(gpu):
        a = sample((3, 3))
        assert_close(linalg.pinv(a * 2) * 2, np.linalg.inv(wide(a)), 256)


@pytest.mark.parametrize("shape", [(2000, 4), (4, 2000)])
def test_the_gradient_of_a_thin_pseudo_inverse_needs_linear_memory(shape):
    a = sample(shape)
    assert (
        extra_peak(lambda: mx.eval(mx.grad(lambda x: mx.linalg.pinv(x).sum())(a))) < 40 * a.nbytes
    )


@pytest.mark.parametrize("dtype", [mx.float32, mx.float64, mx.complex64], ids=str)
def test_expm_serves_each_norm_of_a_batch(dtype):
    scales = np.array([0, 1e-4, 0.3, 2, 9])[:, None, None]
    a = mx.array(wide(sample((5, 6, 6), dtype)) * scales, dtype)
    expected = scipy.linalg.expm(wide(a))
    size = np.abs(expected).max((1, 2), keepdims=True)
    assert_close(linalg.expm(a) / mx.array(size, dtype), expected / size, 256, dtype)


def test_expm_of_stiff_and_lopsided_matrices():
    assert linalg.expm(mx.array([[-50.0]])).item() == pytest.approx(np.exp(-50), 1e-4, 0)
    corner = linalg.expm(mx.array([[1.0, 1e5], [0, -1]]))
    np.testing.assert_allclose(corner, [[np.e, 1e5 * np.sinh(1)], [0, 1 / np.e]], 3e-5)
    rates = mx.array([[-1e7, 1e7], [3e7, -3e7]], mx.float64)
    assert np.isnan(wide(linalg.expm(rates))).all()
    np.testing.assert_allclose(linalg.expm(rates, max_squarings=30), [[0.75, 0.25]] * 2, 1e-7)
    spoilt = linalg.expm(mx.array([0, mx.nan, mx.inf])[:, None, None] * mx.ones((2, 2)))
    np.testing.assert_array_equal(spoilt, [np.eye(2), *[np.full((2, 2), np.nan)] * 2])


@pytest.mark.parametrize("dtype", [mx.float32, mx.complex128], ids=str)
@pytest.mark.parametrize("rows, columns, rank", [(9, 4, 4), (4, 9, 4), (9, 6, 3), (5, 5, 0)])
def test_lstsq_gives_the_shortest_best_solution(rows, columns, rank, dtype):
    a = sample((rows, rank), dtype) @ sample((rank, columns), dtype, 1)
    for b in (sample(rows, dtype, 2), sample((rows, 3), dtype, 2)):
        x, _, _, singular = np.linalg.lstsq(wide(a), wide(b), 1e-5)
        squares = np.atleast_1d((np.abs(wide(a) @ x - wide(b)) ** 2).sum(0))
        for got, expected in zip(linalg.lstsq(a, b), (x, squares, rank, singular), strict=True):
            assert_close(got, expected, 256)


def test_lstsq_cuts_off_where_it_is_told_and_by_default_only_rounding():
    tall = sample((200_000, 2)) * mx.array([1, 1e-3])
    x, _, rank, _ = linalg.lstsq(tall, tall @ mx.array([1.0, 2.0]))
    np.testing.assert_allclose([*x.tolist(), rank.item()], [1, 2, 2], 1e-4)
    assert linalg.lstsq(tall, tall[:, 0], 0.01)[2].item() == 1
    assert_close(linalg.pinv(tall) @ tall, np.eye(2), 2**13)
    with pytest.raises(ValueError, match=r"lstsq\] Right-hand sides \(3, 1\)"):
        linalg.lstsq(tall, mx.ones(3))


def test_lstsq_has_its_derivative_at_equal_singular_values():
    b = sample(3)
    slope = mx.grad(lambda a: linalg.lstsq(a, b)[0].sum())(mx.eye(3))
    assert_close(slope, -np.outer(np.ones(3), wide(b)))
