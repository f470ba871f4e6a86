import numpy as np
import pytest

import nuvec as mx
from tests import devices
from tests.helpers import assert_close, laid_out, need, on_every_device, sample, wide

pytestmark = on_every_device


@pytest.mark.parametrize("n", [1, 2, 15, 16, 17, 120, 1024, 1031, 7 * 11 * 13])
def test_any_length(n):
    z = sample((3, n), mx.complex64)
    assert_close(mx.fft.fft(z, norm="ortho"), np.fft.fft(wide(z), norm="ortho"), 32)
    assert_close(mx.fft.ifft(z, norm="ortho"), np.fft.ifft(wide(z), norm="ortho"), 32)


@pytest.mark.parametrize("n", [1, 2, 9, 19, 64])
def test_real_transforms_ignore_what_no_real_signal_has(n):
    x, z = laid_out((3, n), "offset"), sample((3, n // 2 + 1), mx.complex64)
    assert_close(mx.fft.rfft(x), np.fft.rfft(wide(x)), 64)
    assert_close(mx.fft.irfft(z, n), np.fft.irfft(wide(z), n), 16, mx.float32)


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn"])
def test_several_axes(name):
    if devices.is_software() and name != "fftn":
        pytest.skip("A software GPU takes a sample.")
    a = sample((3, 2, 17, 4, 5), mx.float32 if name == "rfftn" else mx.complex64)
    for axes in ([2, 3, 4], [4, 0], [0, 1, 2, 3]):
        expected = getattr(np.fft, name)(wide(a), axes=axes, norm="ortho")
        assert_close(getattr(mx.fft, name)(a, axes=axes, norm="ortho"), expected, 64)


def test_complex128_is_accurate_to_double_precision():
    need(mx.complex128)
    z = sample(37 * 4, mx.complex128)
    assert_close(mx.fft.fft(z, norm="ortho"), np.fft.fft(wide(z), norm="ortho"), 64, mx.complex128)


def test_istft_undoes_stft():
    if devices.is_software():
        pytest.skip("It is built from kernels that other tests run there.")
    x, window = sample((2, 200)), mx.hanning(32)
    spectra = mx.fft.stft(x, 32, 6, window=window)
    assert_close(mx.fft.istft(spectra, 32, 6, window=window, length=200), wide(x), 64)
