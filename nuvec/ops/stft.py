"""Short-time Fourier transforms, shaped (..., frequencies, frames).

Frames of `n_fft` samples start `hop_length` apart, by default a quarter of that. The window has
`win_length` values, ones by default, in the middle of a frame. With `center`, frame t is centred on
sample t * hop_length.
"""

import math

from nuvec import ops as m
from nuvec.frontend.array import array
from nuvec.lowering.operands import row_major
from nuvec.ops import fft
from nuvec.ops.common import Place, as_array, on


def _framing(
    n_fft: int, hop: int | None, width: int | None, window: array | None, name: str
) -> tuple[int, array]:
    hop, width = n_fft // 4 if hop is None else hop, n_fft if width is None else width
    window = m.ones(max(width, 0)) if window is None else as_array(window, name)
    if hop < 1 or not 0 < width <= n_fft or window.ndim != 1 or len(window) > n_fft:
        raise ValueError(
            f"[{name}] Frames of {n_fft} do not fit the hop {hop}, the window length {width} and a "
            f"window of shape {window.shape}."
        )
    spare = n_fft - len(window)
    return hop, m.pad(window, (spare // 2, spare - spare // 2))


def stft(
    x: array,
    n_fft: int = 2048,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: array | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    norm: str = "backward",
    onesided: bool | None = None,
    stream: Place = None,
) -> array:
    """The spectra of the frames along the last axis: `onesided` by default for real samples.

    The result is (..., frequencies, frames).

    Args:
        n_fft: The samples of a frame.
        hop_length: The distance between frames; by default a quarter of one.
        win_length: The length of the default window, which is all ones; by default a frame.
        window: A vector that multiplies each frame, such as `mx.hanning(n_fft)`. A shorter one is
            centred.
        center: Whether half a frame is first added at each end, by the `pad_mode` of `mx.pad`.
        onesided: Whether only the n_fft // 2 + 1 frequencies from zero on are kept.

    >>> mx.fft.stft(mx.ones(1024), n_fft=256, window=mx.hanning(256)).shape
    (129, 17)
    """
    x = as_array(x, "stft")
    onesided = x.dtype.kind != "c" if onesided is None else onesided
    if x.ndim == 0 or (onesided and x.dtype.kind == "c"):
        raise ValueError(f"[stft] Cannot take {x.dtype.name} {x.shape} with onesided={onesided}.")
    with on(stream):
        hop, window = _framing(n_fft, hop_length, win_length, window, "stft")
        if center:
            x = m.pad(x, [(0, 0)] * (x.ndim - 1) + [(n_fft // 2,) * 2], pad_mode)
        if x.shape[-1] < n_fft:
            raise ValueError(f"[stft] {x.shape[-1]} samples do not fill a frame of {n_fft}.")
        shape = (*x.shape[:-1], 1 + (x.shape[-1] - n_fft) // hop, n_fft)
        frames = m.as_strided(x, shape, (*row_major(x.shape)[:-1], hop, 1)) * window
        return m.matrix_transpose((fft.rfft if onesided else fft.fft)(frames, norm=norm))


def _overlapped(frames: array, hop: int) -> array:
    """The sum of the frames, each moved `hop` further than the last."""
    *batch, count, width = frames.shape
    pieces, plain = math.ceil(width / hop), [(0, 0)] * len(batch)
    cut = fft.resized(frames, (pieces * hop,)).reshape(*batch, count, pieces, hop)
    # Rows of count + pieces, read back one shorter, put each piece one place later than the last.
    rows = m.pad(m.swapaxes(cut, -2, -3), [*plain, (0, 0), (0, pieces), (0, 0)])
    length = (count + pieces - 1) * hop
    skewed = m.flatten(rows, -3)[..., : pieces * length].reshape(*batch, pieces, length)
    return skewed.sum(-2)[..., : width + (count - 1) * hop]


def istft(
    stft_matrix: array,
    n_fft: int | None = None,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: array | None = None,
    center: bool = True,
    norm: str = "backward",
    onesided: bool | None = None,
    length: int | None = None,
    stream: Place = None,
) -> array:
    """The real samples whose `stft` is nearest to the given one, cut or padded to `length`.

    The other arguments must be those that `stft` was given.

    >>> x = mx.random.normal((256,))
    >>> mx.allclose(mx.fft.istft(mx.fft.stft(x, n_fft=64)), x, atol=1e-5).item()
    True
    """
    spectra, onesided = as_array(stft_matrix, "istft"), onesided is None or onesided
    bins = spectra.shape[-2] if spectra.ndim > 1 else 0
    n_fft = (2 * (bins - 1) if onesided else bins) if n_fft is None else n_fft
    if not spectra.size or bins != (n_fft // 2 + 1 if onesided else n_fft) or (length or 0) < 0:
        raise ValueError(
            f"[istft] Shape {spectra.shape} does not fit frames of {n_fft} and the length {length}."
        )
    with on(stream):
        hop, window = _framing(n_fft, hop_length, win_length, window, "istft")
        frames = m.real((fft.irfft if onesided else fft.ifft)(spectra.mT, n_fft, norm=norm))
        weights = _overlapped(m.broadcast_to(window * window, frames.shape[-2:]), hop)
        samples = _overlapped(frames * window, hop) / m.where(weights > 1e-11, weights, 1)
        edge = n_fft // 2 * center
        wanted = samples.shape[-1] - 2 * edge if length is None else length
        return fft.resized(samples[..., edge:], (wanted,))
