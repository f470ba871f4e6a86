"""Discrete Fourier transforms, from two primitives that work on the last axes and do not scale."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from nuvec.core.dtype import Dtype, complex64, complex128, float32, promote, real_dtype
from nuvec.core.primitive import Primitive
from nuvec.frontend.array import array
from nuvec.ops.arrange import pad, roll
from nuvec.ops.common import Axes, Dims, Place, as_array, integers, named, on, one_axis
from nuvec.ops.common import inverse as undoing
from nuvec.ops.creation import arange
from nuvec.ops.math import conj, where
from nuvec.ops.math import real as real_part
from nuvec.ops.polymorphic import polymorphic
from nuvec.ops.primitive import Operation, Type, apply, over_leading_axes, require

Sizes = Sequence[int] | None


class Transform(NamedTuple):
    rank: int  # how many of the last axes it is over
    inverse: bool


class RealTransform(NamedTuple):
    rank: int
    inverse: bool  # from a half spectrum, along one axis
    length: int  # of the real array's last axis


def unscaled(a: array, rank: int, inverse: bool) -> array:
    """The transform over the last axes: of a real array, the half that is not redundant."""
    if a.dtype.kind == "c":
        return apply(FFT, [a], Transform(rank, inverse))
    return apply(REAL_FFT, [a], RealTransform(rank, False, a.shape[-1]))


def to_real(half: array, length: int) -> array:
    """The unscaled inverse, along the last axis, of the half spectrum of `length` real points."""
    return apply(REAL_FFT, [half], RealTransform(1, True, length))


def _spectrum(p: Transform, a: array) -> Type:
    require(a.dtype.kind == "c" and 0 < p.rank <= a.ndim and 0 not in a.shape[-p.rank :])
    return a.shape, a.dtype


def _half_spectrum(p: RealTransform, a: array) -> Type:
    require(0 < p.rank <= a.ndim and 0 not in a.shape[-p.rank :] and p.length > 0)
    half = p.length // 2 + 1
    if p.inverse:
        require(a.dtype.kind == "c" and (p.rank, a.shape[-1]) == (1, half))
        return (*a.shape[:-1], p.length), real_dtype(a.dtype)
    require(a.dtype.kind == "f" and a.itemsize >= 4 and a.shape[-1] == p.length)
    return (*a.shape[:-1], half), complex64 if a.dtype is float32 else complex128


def _real_vjp(op: Operation, g: array) -> list[array]:
    rank, inverse, length = op.params
    if not inverse:
        return [real_part(unscaled(resized(g, (length,)), rank, False))]
    # Each bin that is not its own mirror stands for two.
    bins = arange(length // 2 + 1)
    return [conj(unscaled(g, 1, False)) * where(2 * bins % length == 0, 1, 2)]


FFT = Primitive(
    "FFT",
    params=Transform,
    outputs=_spectrum,
    vjp=lambda op, g: [unscaled(g, *op.params)],
    batch=over_leading_axes,
)
REAL_FFT = Primitive(
    "RealFFT", params=RealTransform, outputs=_half_spectrum, vjp=_real_vjp, batch=over_leading_axes
)


def resized(a: array, sizes: Dims) -> array:
    """`a` with its last axes cut, or padded with zeros."""
    a = a[(..., *map(slice, sizes))]
    widths = [(0, n - m) for n, m in zip(a.shape[: -len(sizes)] + sizes, a.shape, strict=True)]
    return pad(a, widths) if any(after for _, after in widths) else a


def transform(
    name: str, a: array, s: Sizes, axes: Sizes, norm: str, dtype: Dtype | None = None
) -> array:
    """fft, ifft, rfft or irfft, as `name` starts, in the precision of the complex `dtype`."""
    a = as_array(a, name)
    inverse, real = name.startswith("i"), "rfft" in name
    given = None if s is None else integers(s, name)
    listed = range(-(a.ndim if given is None else len(given)), 0) if axes is None else axes
    chosen = [one_axis(axis, a.ndim, name) for axis in integers(listed, name)]
    if norm not in ("backward", "ortho", "forward"):
        raise ValueError(f'[{name}] The norm is "backward", "ortho" or "forward", not {norm!r}.')
    if a.ndim == 0 or len(set(chosen)) != len(chosen):
        raise ValueError(f"[{name}] Cannot transform the axes {chosen} of shape {a.shape}.")
    if not chosen:
        return array(a)
    sizes = tuple(a.shape[axis] for axis in chosen)
    if given is None and real and inverse:
        sizes = (*sizes[:-1], 2 * (sizes[-1] - 1))
    sizes = sizes if given is None else given
    if len(sizes) != len(chosen) or min(sizes) < 1:
        raise ValueError(f"[{name}] The axes {chosen} cannot have the lengths {sizes}.")
    dtype = dtype or promote(a.dtype, complex64)
    order, rank = [axis for axis in range(a.ndim) if axis not in chosen] + chosen, len(chosen)
    x = a.transpose(order).astype(real_dtype(dtype) if real and not inverse else dtype)
    if real and inverse:
        x = resized(x, (*sizes[:-1], sizes[-1] // 2 + 1))
        if rank > 1:
            x = unscaled(x.moveaxis(-1, -rank), rank - 1, True).moveaxis(-rank, -1)
        x = to_real(x, sizes[-1])
    else:
        x = unscaled(resized(x, sizes), rank, inverse)
    if norm == "ortho" or (norm == "backward") == inverse:
        x = x * math.prod(sizes) ** (-0.5 if norm == "ortho" else -1)
    return x.transpose(undoing(order))


_ARGUMENTS = """

`{}` gives the number of points; the input is cut, or padded with zeros, to fit. `norm` names the
direction that is divided by their number: "backward", "forward", or "ortho" for both, by its root.

"""


def _family(name: str, doc: str, *examples: str) -> tuple[Any, ...]:
    def one(
        a: array, n: int | None = None, axis: int = -1, norm: str = "backward", stream: Place = None
    ) -> array:
        with on(stream):
            return transform(name, a, None if n is None else [n], [axis], norm)

    def two(
        a: array,
        s: Sizes = None,
        axes: Sizes = (-2, -1),
        norm: str = "backward",
        stream: Place = None,
    ) -> array:
        with on(stream):
            return transform(name + "2", a, s, axes, norm)

    def many(
        a: array, s: Sizes = None, axes: Sizes = None, norm: str = "backward", stream: Place = None
    ) -> array:
        with on(stream):
            return transform(name + "n", a, s, axes, norm)

    members = (
        (one, "", "along an axis", "n"),
        (two, "2", "over two axes", "s"),
        (many, "n", "over the axes, or the last len(s), or all", "s"),
    )
    return tuple(
        polymorphic(named(f, name + end, doc.format(where) + _ARGUMENTS.format(size) + example))
        for (f, end, where, size), example in zip(members, examples, strict=True)
    )


fft, fft2, fftn = _family(
    "fft",
    "The discrete Fourier transform {}.",
    ">>> mx.fft.fft(mx.array([3.0, 1.0])).tolist()\n[(4+0j), (2+0j)]",
    ">>> mx.fft.fft2(mx.ones((2, 2))).real.tolist()\n[[4.0, 0.0], [0.0, 0.0]]",
    ">>> mx.fft.fftn(mx.ones((5, 6, 7)), s=(8, 8)).shape\n(5, 8, 8)",
)
ifft, ifft2, ifftn = _family(
    "ifft",
    "The inverse discrete Fourier transform {}.",
    ">>> mx.fft.ifft(mx.array([4.0, 2.0])).real.tolist()\n[3.0, 1.0]",
    ">>> mx.fft.ifft2(mx.ones((2, 2))).real.tolist()\n[[1.0, 0.0], [0.0, 0.0]]",
    ">>> mx.fft.ifftn(mx.ones((5, 6, 7)), s=[8], axes=[0]).shape\n(8, 6, 7)",
)
rfft, rfft2, rfftn = _family(
    "rfft",
    "The Fourier transform of real values {}. Of n points along the last it keeps n // 2 + 1.",
    ">>> mx.fft.rfft(mx.ones(4)).real.tolist()\n[4.0, 0.0, 0.0]",
    ">>> mx.fft.rfft2(mx.ones((8, 8))).shape\n(8, 5)",
    ">>> mx.fft.rfftn(mx.ones((8, 8, 3)), axes=(0, 1)).shape\n(8, 5, 3)",
)
irfft, irfft2, irfftn = _family(
    "irfft",
    "The real values whose half spectrum is given {}. By default the last gets an even length.",
    ">>> mx.fft.irfft(mx.array([4.0, 0.0, 0.0])).tolist()\n[1.0, 1.0, 1.0, 1.0]",
    ">>> mx.fft.irfft2(mx.ones((8, 5))).shape\n(8, 8)",
    ">>> mx.fft.irfftn(mx.ones((8, 5)), s=(8, 9)).shape\n(8, 9)",
)


def frequencies(n: int, d: float, half: bool, dtype: Dtype) -> array:
    if n < 1 or d == 0:
        raise ValueError(f"[fftfreq] Cannot sample {n} points at a distance of {d}.")
    bins = arange(n // 2 + 1 if half else n)
    return (bins if half else where(bins < n - n // 2, bins, bins - n)).astype(dtype) / (n * d)


def fftfreq(n: int, d: float = 1.0, stream: Place = None) -> array:
    """The frequency of each result of `fft`, for `n` samples that lie `d` apart.

    >>> mx.fft.fftfreq(4)
    array([0, 0.25, -0.5, -0.25], dtype=float32)
    """
    with on(stream):
        return frequencies(n, d, False, float32)


def rfftfreq(n: int, d: float = 1.0, stream: Place = None) -> array:
    """The frequency of each result of `rfft`, for `n` samples that lie `d` apart."""
    with on(stream):
        return frequencies(n, d, True, float32)


def _shifted(a: array, axes: Axes, direction: int, stream: Place) -> array:
    a = as_array(a, "fftshift")
    given = range(a.ndim) if axes is None else integers(axes, "fftshift")
    chosen = [one_axis(axis, a.ndim, "fftshift") for axis in given]
    return roll(a, [direction * (a.shape[axis] // 2) for axis in chosen], chosen, stream=stream)


def fftshift(a: array, axes: Axes = None, stream: Place = None) -> array:
    """A spectrum with frequency zero in the middle of the axes, or of all.

    >>> mx.fft.fftshift(mx.fft.fftfreq(4))
    array([-0.5, -0.25, 0, 0.25], dtype=float32)
    """
    return _shifted(a, axes, 1, stream)


def ifftshift(a: array, axes: Axes = None, stream: Place = None) -> array:
    """The inverse of `fftshift`."""
    return _shifted(a, axes, -1, stream)
