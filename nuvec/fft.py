"""Discrete Fourier transforms of any length.

Results have single precision, unless the input is complex128.

A real transform of n points keeps the n // 2 + 1 frequencies from zero on. Its inverse assumes an
even n unless one is given.

>>> mx.fft.rfft(mx.array([1.0, 0.0, -1.0, 0.0])).real
array([0, 2, 0], dtype=float32)
>>> mx.fft.irfft(mx.fft.rfft(mx.array([1.0, 2.0, 3.0])), n=3).round(3)
array([1, 2, 3], dtype=float32)
"""

# fmt: off
# isort: off
from nuvec.ops.fft import (
    fft, fft2, fftfreq, fftn, fftshift, ifft, ifft2, ifftn, ifftshift, irfft, irfft2, irfftn, rfft,
    rfft2, rfftfreq, rfftn,
)
from nuvec.ops.stft import istft, stft

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "ifft", "ifft2", "ifftn", "ifftshift", "irfft",
    "irfft2", "irfftn", "istft", "rfft", "rfft2", "rfftfreq", "rfftn", "stft",
]
# fmt: on
