"""Questions about dtypes: their categories and their limits."""

import enum
import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nuvec.core import device as devices
from nuvec.core.dtype import (
    BY_NAME,
    Dtype,
    bfloat16,
    complex64,
    float32,
    int32,
    promote,
    real_dtype,
)
from nuvec.frontend.array import array
from nuvec.ops.common import as_dtype


class DtypeCategory(enum.Enum):
    """A family of dtypes, for `issubdtype`. The value lists the kinds that it holds."""

    complexfloating = "c"
    floating = "f"
    inexact = "fc"
    signedinteger = "i"
    unsignedinteger = "u"
    integer = "ui"
    number = "uifc"
    generic = "buifc"


def issubdtype(arg1: Dtype | DtypeCategory, arg2: Dtype | DtypeCategory) -> bool:
    """Whether the dtype or category `arg1` lies within `arg2`.

    >>> mx.issubdtype(mx.bfloat16, mx.floating)
    True
    """
    for given in (arg1, arg2):
        if not isinstance(given, (Dtype, DtypeCategory)):
            raise TypeError(f"[issubdtype] Expected a dtype or a category, not {given!r}.")
    if isinstance(arg2, Dtype):
        return arg1 is arg2
    return (arg1.kind if isinstance(arg1, Dtype) else arg1.value) in arg2.value


# The kinds of the array API standard.
_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "ui",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "uifc",
}
Kinds = Dtype | str | tuple[Dtype | str, ...]


def isdtype(dtype: Dtype, kind: Kinds) -> bool:
    """Whether `dtype` is that dtype, of that kind, or matches any in a tuple of those.

    The kinds are "bool", "signed integer", "unsigned integer", "integral", "real floating",
    "complex floating" and "numeric".
    """
    as_dtype(dtype, "isdtype")
    if isinstance(kind, tuple):
        return any([isdtype(dtype, one) for one in kind])
    if not isinstance(kind, str):
        return dtype is as_dtype(kind, "isdtype")
    if kind not in _KINDS:
        raise ValueError(f"[isdtype] {kind!r} is not one of: {', '.join(_KINDS)}.")
    return dtype.kind in _KINDS[kind]


def result_type(*arrays_and_dtypes: array | Dtype) -> Dtype:
    """The dtype that arrays and dtypes are promoted to when they meet.

    >>> mx.result_type(mx.int32, mx.float16), mx.result_type(mx.float16, mx.bfloat16)
    (nuvec.float16, nuvec.float32)
    """
    dtypes = [x.dtype if isinstance(x, array) else x for x in arrays_and_dtypes]
    if not dtypes or not all(isinstance(dtype, Dtype) for dtype in dtypes):
        raise ValueError(f"[result_type] Expected arrays or dtypes, not {dtypes}.")
    return functools.reduce(promote, dtypes)


def can_cast(from_: array | Dtype, to: Dtype) -> bool:
    """Whether `from_` and `to` are promoted to `to`."""
    return result_type(from_, to) is to


class NamespaceInfo:
    """What the array API standard lets a library ask about nuvec's own namespace."""

    def capabilities(self) -> dict[str, bool | int]:
        """Which of the standard's optional features there are."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 32}

    def default_device(self) -> devices.Device:
        """The device that operations run on."""
        return devices.default_device()

    def devices(self) -> tuple[Any, ...]:
        """The devices that can be used."""
        kinds = (devices.cpu, devices.gpu)
        return tuple(devices.Device(k, i) for k in kinds for i in range(devices.device_count(k)))

    def default_dtypes(self, *, device: Any = None) -> dict[str, Dtype]:
        """By kind, the dtype that results have unless one is asked for."""
        inexact = {"real floating": float32, "complex floating": complex64}
        return {**inexact, "integral": int32, "indexing": int32}

    def dtypes(self, *, device: Any = None, kind: Kinds | None = None) -> dict[str, Dtype]:
        """By name, the standard's dtypes that the device has."""
        absent = ["float16", "bfloat16"]
        absent += ["float64", "complex128"] * devices.backend(device).lacks_float64
        return {
            name: dtype
            for name, dtype in BY_NAME.items()
            if name not in absent and (kind is None or isdtype(dtype, kind))
        }


@dataclass(init=False)
class finfo:
    """The limits of a float dtype, or of the parts of a complex one.

    It has `max`, `min`, `smallest_normal`, `bits`, and `eps`, the distance from 1 to the next
    float.

    >>> mx.finfo(mx.float16).max
    65504.0
    """

    dtype: Dtype
    max: float
    min: float
    eps: float
    smallest_normal: float
    bits: int

    def __init__(self, dtype: Dtype) -> None:
        if not issubdtype(dtype, DtypeCategory.inexact):
            raise ValueError(f"[finfo] {dtype} is not a float or complex dtype.")
        self.dtype = real_dtype(dtype)
        if dtype is bfloat16:
            self.max, self.eps = (2 - 2.0**-7) * 2.0**127, 2.0**-7
        else:
            limits = np.finfo(self.dtype.name)
            self.max, self.eps = float(limits.max), float(limits.eps)
        self.min, self.bits = -self.max, 8 * self.dtype.size
        self.smallest_normal = 2.0 ** (2 - math.frexp(self.max)[1])


@dataclass(init=False)
class iinfo:
    """The limits of an integer dtype: `max`, `min` and `bits`.

    >>> mx.iinfo(mx.int8).min
    -128
    """

    dtype: Dtype
    max: int
    min: int
    bits: int

    def __init__(self, dtype: Dtype) -> None:
        if not issubdtype(dtype, DtypeCategory.integer):
            raise ValueError(f"[iinfo] {dtype} is not an integer dtype.")
        limits = np.iinfo(dtype.name)
        self.dtype, self.max, self.min = dtype, limits.max, limits.min
        self.bits = limits.bits
