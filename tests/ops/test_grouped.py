"""`gather_mm`, `gather_qmm` and `segmented_mm`, where many rows share a matrix."""

import numpy as np
import pytest

import nuvec as mx
from nuvec import profile
from nuvec.backends.gpu import blocking
from nuvec.ops import polymorphic
from tests import devices
from tests.helpers import (
    assert_close,
    extra_peak,
    laid_out,
    launches,
    on_every_device,
    sample,
    wide,
)
from tests.ops.test_quantized import packed

pytestmark = on_every_device


def is_grouped(result):
    profile.reset()
    with profile.recording():
        mx.eval(result)
    return any("grouped GEMM" in name for row in profile.report() for name in row.candidates)


def routes(shape, experts):
    """Uneven: the first expert has about half of the rows, and the second none."""
    chosen = np.random.default_rng(1).integers(-experts, experts, shape)
    return np.where(chosen < 2, 0, chosen)


@pytest.mark.parametrize(
    "tokens, rows, experts, layout, dtype",
    [
        (50, 1, 5, "transposed", mx.bfloat16),
        (40, 1, 37, "offset", mx.float32),
        (9, 3, 4, "contiguous", mx.float32),
        (1300, 1, 1100, "contiguous", mx.float32),
    ],
    ids=str,
)
def test_routed_rows_and_their_gradients(tokens, rows, experts, layout, dtype):
    if devices.is_software() and experts != 4 and not devices.EVERY_CASE:
        pytest.skip("A software GPU takes a sample.")
    a, b = sample((tokens, 1, rows, 24), dtype), laid_out((experts, 24, 16), layout, dtype, 1)
    chosen, g = routes((tokens, 2), experts), sample((tokens, 2, rows, 16), dtype, 2)

    def routed(a, b):
        return mx.gather_mm(a, b, None, mx.array(chosen), sorted_indices=True)

    assert is_grouped(routed(a, b))
    (out,), (to_a, to_b) = mx.vjp(routed, [a, b], [g])
    expected = np.zeros(b.shape)
    np.add.at(expected, chosen, wide(a).mT @ wide(g))
    close = 8 if dtype is mx.bfloat16 else 4000
    assert_close(out, wide(a) @ wide(b)[chosen], close, dtype)
    assert_close(to_a, (wide(g) @ wide(b)[chosen].mT).sum(1, keepdims=True), close, dtype)
    assert_close(to_b, expected, close, dtype)


@pytest.mark.parametrize("mode, bits, group", [("affine", 4, 64), ("mxfp4", 4, 32)])
def test_routed_rows_through_packed_matrices(mode, bits, group):
    (words, *rest), dense = packed((6, 21, 128), mode, bits, group)
    x, chosen, g = sample((70, 1, 128)) / 8, routes(70, 6), sample((70, 1, 21), seed=1) / 8

    def routed(x):
        options = {"group_size": group, "bits": bits, "mode": mode}
        return mx.gather_qmm(x, words, *rest, rhs_indices=mx.array(chosen), **options)

    assert is_grouped(routed(x))
    (out,), (back,) = mx.vjp(routed, [x], [g])
    assert_close(out, wide(x) @ dense[chosen].mT, 256)
    assert_close(back, wide(g) @ dense[chosen], 256)


def test_the_gradient_of_routed_matrices_keeps_no_matrix_for_each_row():
    if devices.is_software():
        pytest.skip("It is too much work for a software GPU.")
    x, w, chosen = sample((2000, 1, 64)), sample((40, 64, 64)), mx.array(routes(2000, 40))
    gradient = mx.grad(lambda w: mx.gather_mm(x, w, None, chosen).square().sum())
    assert extra_peak(lambda: mx.eval(gradient(w))) < 12 * x.nbytes + 8 * w.nbytes


@pytest.mark.parametrize("layout", ["contiguous", "transposed"])
def test_segments_may_overlap_be_empty_or_exceed_the_matrices(layout):
    bounds = [(0, 30), (7, 19), (19, 19), (25, 3), (-4, 2), (44, 99), (28, 31)]
    a, b, g = laid_out((12, 50), layout), sample((50, 8), seed=1), sample((7, 12, 8), seed=2)
    inside = np.array([[start <= k < end for k in range(50)] for start, end in bounds])
    # No segment has these rows, so nothing depends on them.
    spoiled = mx.where(mx.array(inside.any(0))[:, None], b, mx.nan)
    (out,), (to_a, to_b) = mx.vjp(
        lambda a, b: mx.segmented_mm(a, b, mx.array(bounds)), [a, spoiled], [g]
    )
    assert_close(out, np.einsum("sk,mk,kn->smn", inside, wide(a), wide(b)), 128)
    if devices.takes_a_sample():
        return  # The gradients are many kernels to compile.
    assert_close(to_a, np.einsum("sk,smn,kn->mk", inside, wide(g), wide(b)), 128)
    assert_close(to_b, np.einsum("sk,smn,mk->kn", inside, wide(g), wide(a)), 128)


def test_many_segments_need_no_copy_for_each():
    count = 8 if devices.is_software() else 100
    a, edges = sample((100 * count, 32)), np.arange(count + 1) * 100
    out = mx.segmented_mm(a.T, a, mx.array(np.stack([edges[:-1], edges[1:]], 1)))
    assert extra_peak(lambda: mx.eval(out)) < 4 * a.nbytes
    pieces = wide(a).reshape(count, 100, 32)
    assert_close(out, pieces.mT @ pieces, 512)


@pytest.mark.parametrize("tokens", [1, 3])
def test_a_routers_choices_need_no_check(tokens):
    x, w, scores = sample((tokens, 1, 1, 8)), sample((6, 8, 4), seed=1), sample((tokens, 6), seed=2)
    top = mx.argpartition(scores, -2)[:, -2:]
    out, shares = mx.gather_mm(x, w, None, top), mx.take_along_axis(scores, top, -1)
    mx.eval(top)
    assert launches(shares) <= (1 if tokens == 1 else 4) and launches(out) <= 1 + (tokens > 1)
    assert_close(out, wide(x) @ wide(w)[np.array(top)], 16)
    assert_close(shares, np.take_along_axis(wide(scores), np.array(top), -1))


def test_positions_in_a_longer_axis_are_checked():
    x, w, scores = sample((2, 1, 1, 8)), sample((6, 8, 4)), mx.arange(14.0).reshape(2, 7)
    take = polymorphic.remembered(lambda i: mx.take_along_axis(mx.zeros((2, 6)), i, -1))
    assert take(mx.argsort(scores[:, :6])[:, -2:]).tolist() == [[0, 0]] * 2
    for use in (take, lambda top: mx.gather_mm(x, w, None, top)):
        with pytest.raises(IndexError):
            mx.eval(use(mx.argsort(scores)[:, -2:]))


@pytest.mark.parametrize("mode, bits, group", [("affine", 4, 64), ("mxfp8", 8, 32)])
def test_a_batch_of_tokens_whose_experts_have_few_each(mode, bits, group):
    if devices.takes_a_sample() and bits == 8:
        pytest.skip("A software GPU takes a sample.")
    x, chosen = sample((15, 1, 1, 320), mx.bfloat16) / 16, routes((15, 3), 9)
    parts, dense = packed((9, 70, 320), mode, bits, group, mx.bfloat16)
    options = {"group_size": group, "bits": bits, "mode": mode}
    got = mx.gather_qmm(x, *parts, rhs_indices=mx.array(chosen), **options)
    assert_close(got, wide(x) @ dense[chosen].mT, 4, mx.bfloat16)


@pytest.mark.parametrize("searched", [0, 1 << 17])
def test_thousands_of_choices_are_grouped_with_or_without_a_sort(searched, monkeypatch):
    monkeypatch.setattr(blocking, "_MOST_SEARCHED", searched)
    count = 2051 + bool(searched)  # each has a plan of its own
    x, w, chosen = sample((count, 1, 4)), sample((5, 4, 4), seed=1), np.arange(count) ** 2 % 5
    assert_close(mx.gather_mm(x, w, None, mx.array(chosen)), wide(x) @ wide(w)[chosen], 16)
