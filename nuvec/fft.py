"""Discrete Fourier transforms of any length.

`n` or `s` cuts each axis, or pads it with zeros. `norm` names the direction that is divided by the
number of points, or is "ortho". Results have single precision, unless the input is complex128.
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
