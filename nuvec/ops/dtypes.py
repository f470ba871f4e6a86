"""Questions about dtypes: their categories and their limits."""

import enum
from dataclasses import dataclass

import numpy as np

from nuvec.core.dtype import Dtype, bfloat16, complex64, float32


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
    """Whether the dtype or category `arg1` lies within `arg2`."""
    for given in (arg1, arg2):
        if not isinstance(given, (Dtype, DtypeCategory)):
            raise TypeError(f"[issubdtype] Expected a dtype or a category, not {given!r}.")
    if isinstance(arg2, Dtype):
        return arg1 is arg2
    return (arg1.kind if isinstance(arg1, Dtype) else arg1.value) in arg2.value


@dataclass(init=False)
class finfo:
    """The limits of a float dtype, or of the parts of a complex one."""

    dtype: Dtype
    max: float
    min: float
    eps: float

    def __init__(self, dtype: Dtype) -> None:
        if not issubdtype(dtype, DtypeCategory.inexact):
            raise ValueError(f"[finfo] {dtype} is not a float or complex dtype.")
        self.dtype = float32 if dtype is complex64 else dtype
        if dtype is bfloat16:
            self.max, self.eps = (2 - 2.0**-7) * 2.0**127, 2.0**-7
        else:
            limits = np.finfo(self.dtype.name)
            self.max, self.eps = float(limits.max), float(limits.eps)
        self.min = -self.max


@dataclass(init=False)
class iinfo:
    """The limits of an integer dtype."""

    dtype: Dtype
    max: int
    min: int

    def __init__(self, dtype: Dtype) -> None:
        if not issubdtype(dtype, DtypeCategory.integer):
            raise ValueError(f"[iinfo] {dtype} is not an integer dtype.")
        limits = np.iinfo(dtype.name)
        self.dtype, self.max, self.min = dtype, limits.max, limits.min
