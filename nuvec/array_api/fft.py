"""The array API standard's extension for discrete Fourier transforms."""

from nuvec import ops
from nuvec.array_api._array import Function, Where, lifted
from nuvec.array_api._dtypes import common_dtype
from nuvec.core.dtype import Dtype, float32
from nuvec.frontend.array import array
from nuvec.ops import fft as core
from nuvec.ops.common import Axes, named
from nuvec.ops.fft import Sizes

__all__ = [
    "fft", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifftn", "ifftshift", "ihfft", "irfft",
    "irfftn", "rfft", "rfftfreq", "rfftn",
]  # fmt: skip

_OPPOSITE = {"backward": "forward", "forward": "backward"}


def _along(name: str, x: array, n: int | None, axis: int, norm: str) -> array:
    return core.transform(name, x, None if n is None else [n], [axis], norm, common_dtype(x, 1j))


def _pair(name: str) -> list[Function]:
    def one(x: array, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> array:
        return _along(name, x, n, axis, norm)

    def many(x: array, /, *, s: Sizes = None, axes: Sizes = None, norm: str = "backward") -> array:
        if s is not None and axes is not None and len(s) == len(axes):
            s = [x.shape[axis] if n == -1 else n for n, axis in zip(s, axes, strict=True)]
        return core.transform(name + "n", x, s, axes, norm, common_dtype(x, 1j))

    titles = {one: name, many: name + "n"}
    return [lifted(named(f, title, f"As `nuvec.fft.{title}`.")) for f, title in titles.items()]


fft, fftn = _pair("fft")
ifft, ifftn = _pair("ifft")
rfft, rfftn = _pair("rfft")
irfft, irfftn = _pair("irfft")


@lifted
def hfft(x: array, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> array:
    """The real spectrum of a signal with Hermitian symmetry, of which `x` is half."""
    return _along("irfft", ops.conj(x), n, axis, _OPPOSITE.get(norm, norm))


@lifted
def ihfft(x: array, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> array:
    """The inverse of `hfft`."""
    return ops.conj(_along("rfft", x, n, axis, _OPPOSITE.get(norm, norm)))


@lifted
def fftfreq(
    n: int, /, *, d: float = 1.0, dtype: Dtype | None = None, device: Where = None
) -> array:
    """The frequency of each result of `fft`, for `n` samples that are `d` apart."""
    return core.frequencies(n, d, False, dtype or float32)


@lifted
def rfftfreq(
    n: int, /, *, d: float = 1.0, dtype: Dtype | None = None, device: Where = None
) -> array:
    """The frequency of each result of `rfft`, for `n` samples that are `d` apart."""
    return core.frequencies(n, d, True, dtype or float32)


@lifted
def fftshift(x: array, /, *, axes: Axes = None) -> array:
    """A spectrum with its zero frequency moved to the middle."""
    return core.fftshift(x, axes)


@lifted
def ifftshift(x: array, /, *, axes: Axes = None) -> array:
    """The inverse of `fftshift`."""
    return core.ifftshift(x, axes)
