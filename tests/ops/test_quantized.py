"""Matmuls and unpacking against NumPy's reading of the packed bits. MLX's packing is recorded."""

import numpy as np
import pytest

import nuvec as mx
from nuvec import profile
from nuvec.ops import quantized
from tests import devices
from tests.helpers import assert_close, on_every_device, sample, values, wide

pytestmark = on_every_device
_AFFINE = [
    (1, 32),
    (2, 128),
    (3, 64),
    (4, 64),
    (5, 32),
    (6, 128),
    (7, 32),
    (8, 32),
    (4, 32),
    (1, 128),
    (8, 128),
]
FORMATS = [("affine", *pair) for pair in _AFFINE] + [
    ("mxfp4", 4, 32),
    ("mxfp8", 8, 32),
    ("nvfp4", 4, 16),
]


def e4m3(codes):
    exponent, fraction = codes >> 3 & 15, codes & 7
    size = np.where(exponent, (8 + fraction) * 2.0 ** (exponent - 10), fraction * 2.0**-9)
    return np.where(codes > 127, -size, size)


def packed(shape, mode, bits, group, dtype=mx.float32):
    """Random words with their scales, and the matrix that they stand for."""
    rng = np.random.default_rng(bits)
    codes = rng.integers(0, 2**bits, shape)
    codes[codes % 128 == 127] -= mode == "mxfp8"
    stream = (codes[..., None] >> np.arange(bits) & 1).reshape(*shape[:-1], -1)
    words = mx.array(np.packbits(stream.astype(np.uint8), -1, "little").view(np.uint32))
    groups = (*shape[:-1], shape[-1] // group)
    if mode == "affine":
        rest = [
            sample(groups, dtype, 1, -(2.0**-bits), 2.0**-bits),
            sample(groups, dtype, 2, -1, 1),
        ]
        return [words, *rest], codes * wide(rest[0]).repeat(group, -1) + wide(rest[1]).repeat(
            group, -1
        )
    fours = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes & 7] * np.where(codes & 8, -1, 1)
    scales = (
        rng.integers(0, 40, groups)
        if mode == "nvfp4"
        else rng.integers(120, 126, groups) - 6 * (bits == 8)
    )
    factors = e4m3(scales) if mode == "nvfp4" else 2.0 ** (scales - 127)
    return [words, mx.array(scales, mx.uint8)], (
        fours if bits == 4 else e4m3(codes)
    ) * factors.repeat(group, -1)


@pytest.mark.parametrize("mode, bits, group", FORMATS)
def test_each_format(mode, bits, group):
    if devices.is_software() and (mode, bits, group) not in (FORMATS[2], FORMATS[3], FORMATS[-1]):
        pytest.skip("A software GPU takes a sample.")
    options = {"group_size": group, "bits": bits, "mode": mode}
    parts, dense = packed((37, 9 * group), mode, bits, group)
    assert_close(mx.dequantize(*parts, **options, dtype=mx.float32), dense)
    for rows in (1, 3, 20):
        x = sample((rows, 9 * group)) / 8
        assert_close(mx.quantized_matmul(x, *parts, **options), wide(x) @ dense.T, 256)
    x = sample((2, 37))
    assert_close(mx.quantized_matmul(x, *parts, transpose=False, **options), wide(x) @ dense, 256)


@pytest.mark.parametrize("mode, bits, group", FORMATS)
def test_each_format_in_half_precision(mode, bits, group):
    if devices.is_software() and (mode, bits, group) not in (FORMATS[3], FORMATS[-1]):
        pytest.skip("A software GPU takes a sample.")
    dtype = mx.float16 if bits == 8 else mx.bfloat16
    parts, dense = packed((37, 9 * group), mode, bits, group, dtype)
    for rows in (1, 3, 35) if devices.is_software() else (1, 3, 35, 70):
        x = sample((rows, 9 * group), dtype) / 16
        got = mx.quantized_matmul(x, *parts, group_size=group, bits=bits, mode=mode)
        assert_close(got, wide(x) @ dense.T, 4, dtype)


def test_products_of_several_panels():
    if devices.is_software():
        pytest.skip("Panels are the CPU's.")
    parts, dense = packed((530, 1088), "affine", 3, 64)
    for transpose, matrix in ((True, dense.T), (False, dense)):
        x = sample((520, len(matrix))) / 8
        got = mx.quantized_matmul(x, *parts, transpose=transpose, bits=3)
        assert_close(got, wide(x) @ matrix, 256)


def test_rows_of_any_magnitude_keep_their_precision():
    parts, dense = packed((5, 512), "affine", 4, 64, mx.bfloat16)
    sizes = np.array([[1e-30], [1e30], [1], [1]])
    x = values(sample((4, 512), low=-0.1, high=0.1)) * sizes
    x[2, 7], x[3, 7] = 300, np.nan
    sizes[2] = 300
    for row, size in zip(mx.array(x, mx.bfloat16), sizes, strict=True):
        got = wide(mx.quantized_matmul(row, *parts))
        np.testing.assert_allclose(got / size, wide(row) @ dense.T / size, 2**-7, 2**-10)


@pytest.mark.parametrize("dtype", [mx.bfloat16, mx.float16], ids=str)
def test_half_precision_and_long_rows(dtype):
    if devices.is_software() and dtype is mx.float16:
        pytest.skip("A software GPU takes a sample.")
    parts, dense = packed((130, 2112), "affine", 4, 64, dtype)
    x = sample((1, 2113), dtype, low=-0.1, high=0.1)[:, 1:]
    assert_close(mx.quantized_matmul(x, *parts), wide(x) @ dense.T, 2, dtype)


def test_stacks_that_are_slices_of_a_cache():
    parts, dense = packed((2, 3, 1, 11, 64), "affine", 4, 64)
    x = sample((2, 3, 2, 1, 64))
    got = mx.quantized_matmul(x, *(a[..., 2:9, :] for a in parts))
    assert_close(got, wide(x) @ dense[..., 2:9, :].swapaxes(-1, -2), 256)


@pytest.mark.parametrize("rows", [1, 20])
def test_chosen_matrices(rows):
    parts, dense = packed((5, 7, 64), "affine", 4, 64)
    x, chosen = sample((3, 1, rows, 64)), np.array([[4, 0], [1, 1], [-1, 2]])
    got = mx.gather_qmm(x, *parts, rhs_indices=mx.array(chosen))
    assert_close(got, wide(x) @ dense[chosen].swapaxes(-1, -2), 256)


@pytest.mark.parametrize("sequences", [1, 32])
def test_decoding_never_unpacks_the_matrix(sequences):
    parts, _ = packed((64, 64), "affine", 4, 64)
    profile.reset()
    with profile.recording():
        mx.eval(mx.quantized_matmul(sample((sequences, 1, 64)), *parts))
    (row,) = profile.report()
    assert row.kernel.split("_")[1] in ("quantized", "qmv", "qmm")


@pytest.mark.parametrize("bits", [1, 7])
def test_the_widths_that_mlx_lacks_or_treats_apart_round_to_the_nearest_step(bits):
    if devices.is_software():
        pytest.skip("Quantizing is built from kernels that other tests run there.")
    w = sample((3, 64))
    parts = mx.quantize(w, 32, bits)
    error = abs(values(mx.dequantize(*parts, 32, bits)) - values(w))
    assert (error <= abs(values(parts[1])).repeat(32, -1) * (0.501 if bits == 1 else 1)).all()


def test_qqmm_rounds_both_operands_and_passes_gradients_straight_through():
    if devices.is_software():
        pytest.skip("Quantizing is built from kernels that other tests run there.")
    x, w = sample((2, 3, 32)), sample((4, 32), seed=1)
    rx, rw = (wide(mx.dequantize(*mx.quantize(a, mode="mxfp8"), mode="mxfp8")) for a in (x, w))
    (out,), (gx, gw) = mx.vjp(
        lambda x, w: mx.qqmm(x, w, mode="mxfp8"), [x, w], [mx.ones((2, 3, 4))]
    )
    assert_close(out, rx @ rw.T, 64)
    assert_close(gx, np.broadcast_to(rw.sum(0), x.shape), 16)
    assert_close(gw, np.broadcast_to(rx.sum((0, 1)), w.shape), 16)


@pytest.mark.parametrize("rows", [1, 3, 12])
@pytest.mark.parametrize(
    "dtype, bits, large",
    [(mx.float16, 4, 6e4), (mx.bfloat16, 4, 1e8), (mx.float16, 8, 6e4), (mx.float32, 3, 1e8)],
    ids=str,
)
def test_a_large_activation_whose_weight_is_zero_changes_nothing(dtype, bits, large, rows):
    if devices.takes_a_sample() and (rows > 1 or bits == 8):
        pytest.skip("A software GPU takes a sample.")
    x = sample((rows, 512), dtype)
    x[:, 0] = large
    words = np.random.default_rng(0).integers(0, 2**32, (16, 16 * bits), np.uint32)
    words[:, 0] &= 0xFFFFFF00
    codes = np.unpackbits(words.view(np.uint8), -1, bitorder="little").reshape(16, 512, bits)
    packed = mx.array(words), mx.full((16, 8), 2.0**-bits, dtype), mx.zeros((16, 8), dtype)
    expected = wide(x) @ (codes @ 2.0 ** np.arange(-bits, 0)).T
    got = mx.quantized_matmul(x, *packed, bits=bits)
    assert_close(got, expected, 2 if got.itemsize == 2 else 64)


@pytest.mark.parametrize(
    "rows, columns, depth, group, dtype",
    [
        (9, 33, 2368, 32, mx.float16),
        (32, 340, 512, 128, mx.bfloat16),
        (17, 600, 128, 64, mx.bfloat16),
    ],
    ids=str,
)
def test_some_tokens_in_4_bits(rows, columns, depth, group, dtype):
    if devices.takes_a_sample() and rows in (9, 17):
        pytest.skip("A software GPU takes a sample.")
    columns *= 1 if devices.is_software() else 21  # which gives a threadgroup more of them
    parts, dense = packed((columns, depth), "affine", 4, group, dtype)
    x, residual = sample((rows, depth + 8), dtype)[:, 8:] / 32, sample((rows, columns), dtype, 1)
    got = mx.quantized_matmul(x, *parts, group_size=group) + residual
    assert_close(got, wide(x) @ dense.T + wide(residual), 4, dtype)


@pytest.mark.parametrize("transpose", [True, False])
def test_a_prompt_in_bfloat16_over_several_panels_of_the_cpu(transpose):
    with mx.stream(mx.cpu):
        parts, dense = packed((555, 576), "affine", 4, 64, mx.bfloat16)
        x = sample((45, 576 if transpose else 555), mx.bfloat16) / 32
        got = mx.quantized_matmul(x, *parts, transpose=transpose)
        assert_close(got, wide(x) @ (dense.T if transpose else dense), 2)


@pytest.mark.parametrize(
    "batch, length, width, bits, dtype",
    [
        ((2, 5, 1), 531, 192, 4, mx.float32),
        ((2, 3, 3), 531, 128, 8, mx.bfloat16),
        ((2, 3, 1), 21, 256, 4, mx.float16),
        ((2, 2, 1), 270, 64, 4, mx.bfloat16),
        ((2, 2, 1), 70, 64, 8, mx.float16),
    ],
    ids=str,
)
def test_grouped_heads_read_a_quantized_cache(batch, length, width, bits, dtype):
    parts, dense = packed((batch[0], 1, length + 8, width), "affine", bits, 64, dtype)
    parts, dense = [part[:, :, :length] for part in parts], dense[:, :, :length]
    for transpose, matrices in ((True, dense.swapaxes(2, 3)), (False, dense)):
        x = sample((*batch, matrices.shape[2] + 1), dtype, 0, -0.1, 0.1)[..., 1:]
        got = mx.quantized_matmul(x, *parts, transpose=transpose, bits=bits)
        assert_close(got, wide(x) @ matrices, 4 if got.itemsize == 2 else 128)


@pytest.mark.parametrize("bits, group", [(1, 32), (3, 64), (4, 64), (8, 128)])
def test_one_kernel_quantizes_as_the_composed_form_does(bits, group):
    dtype = mx.bfloat16 if bits == 4 else mx.float32
    w = sample((384, 6), dtype).T.at[1].set(0).at[2].set(7).at[3].add(9).at[4, 5].set(mx.nan)
    mx.eval(w := mx.contiguous(w))
    profile.reset()
    with profile.recording():
        mx.eval(parts := mx.quantize(w, group, bits))
    assert [row.calls for row in profile.report()] == [1]
    composed = quantized.QUANTIZE.composed(quantized.Format("affine", bits, group), w)
    for got, expected in zip(parts, composed, strict=True):
        np.testing.assert_array_equal(values(got), values(expected))
    given, back = (wide(a)[::5].reshape(-1, group) for a in (w, mx.dequantize(*parts, group, bits)))
    assert (abs(back - given) <= 1.1 * np.ptp(given, 1)[:, None] / (2**bits - 1)).all()


@pytest.mark.parametrize(
    "choices, columns, depth, group, dtype",
    [
        (0, 150, 2368, 64, mx.float16),
        (0, 21, 4736, 128, mx.bfloat16),
        (0, 70, 1088, 32, mx.bfloat16),
        (3, 107, 768, 64, mx.bfloat16),
    ],
    ids=str,
)
def test_one_token_in_4_bits(choices, columns, depth, group, dtype):
    columns *= 1 if devices.is_software() else 41  # which gives a threadgroup more of them
    parts, dense = packed((2,) * bool(choices) + (columns, depth), "affine", 4, group, dtype)
    x, chosen = sample((max(choices, 1), 1, depth), dtype) / 32, np.arange(1, choices + 1) % 2
    if choices:
        got = mx.gather_qmm(x, *parts, rhs_indices=mx.array(chosen), group_size=group)
    else:
        got = mx.quantized_matmul(x, *parts, group_size=group)
    assert_close(got, wide(x) @ (dense[chosen] if choices else dense).swapaxes(-1, -2), 2, dtype)
