"""Promotion, and questions about dtypes and devices."""

import functools
from typing import Any

import numpy as np

from nuvec import ops
from nuvec.array_api._array import Scalar, Where, lifted
from nuvec.core.dtype import Dtype, bool_, complex64, complex128, float32, float64, int64, promote
from nuvec.frontend.array import array
from nuvec.ops.dtypes import Kinds, NamespaceInfo

_DEFAULTS = {"b": bool_, "i": int64, "u": int64, "f": float32, "c": complex64}
_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


def default_dtype(kind: str) -> Dtype:
    """The dtype for Python values of NumPy's `kind`."""
    if kind not in _DEFAULTS:
        raise TypeError("[array_api] Expected arrays, or numbers that fit in 64 bits.")
    return _DEFAULTS[kind]


def _promote(a: Dtype, b: Dtype) -> Dtype:
    """As MLX promotes, except that a complex number does not narrow a double."""
    return complex128 if {a, b} == {float64, complex64} else promote(a, b)


def common_dtype(*operands: Any) -> Dtype:
    """A scalar keeps the arrays' precision, and can only change their kind."""
    dtypes = [
        x.dtype if isinstance(x, array) else x for x in operands if isinstance(x, (array, Dtype))
    ]
    if not dtypes:
        raise TypeError("[array_api] At least one operand must be an array of this namespace.")
    dtype = functools.reduce(_promote, dtypes)
    for x in operands:
        if isinstance(x, Scalar | np.number | np.bool_):
            kind = "i" if type(x) is int else np.result_type(x).kind
            if _RANKS[kind] > _RANKS[dtype.kind]:
                dtype = _promote(dtype, _DEFAULTS[kind])
        elif not isinstance(x, (array, Dtype)):
            raise TypeError(f"[array_api] Expected an array or a number, not {type(x).__name__}.")
    return dtype


def converted(x: Any, dtype: Dtype) -> array:
    """An array or a scalar in `dtype`. An integer that does not fit is refused."""
    if isinstance(x, array):
        return x.astype(dtype)
    if isinstance(x, (int, np.integer)) and dtype.kind in "iu":
        limits = ops.iinfo(dtype)
        if not limits.min <= x <= limits.max:
            raise OverflowError(f"[array_api] {x} does not fit in {dtype.name}.")
    with np.errstate(over="ignore"):
        return array(np.asarray(x, dtype.name) if dtype.size > 2 else x, dtype)


def promoted(*operands: Any) -> list[array]:
    dtype = common_dtype(*operands)
    return [converted(x, dtype) for x in operands]


@lifted
def astype(x: array, dtype: Dtype, /, *, copy: bool = True, device: Where = None) -> array:
    """The values converted to `dtype`, in a new array whatever `copy` says."""
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        raise TypeError(f"[astype] {dtype.name} would lose the imaginary part. Use real().")
    return x.astype(dtype)


@lifted
def can_cast(from_: Dtype | array, to: Dtype, /) -> bool:
    """Whether the standard's rules promote `from_` and `to` to `to`."""
    dtype = common_dtype(from_)
    related = dtype.kind == to.kind or dtype.kind + to.kind in ("ui", "fc")
    return related and _promote(dtype, to) is to


@lifted
def finfo(type: Dtype | array, /) -> Any:
    """The limits of a float dtype, or of the parts of a complex one."""
    return ops.finfo(common_dtype(type))


@lifted
def iinfo(type: Dtype | array, /) -> Any:
    """The limits of an integer dtype."""
    return ops.iinfo(common_dtype(type))


def isdtype(dtype: Dtype, kind: Kinds) -> bool:
    """Whether `dtype` is that dtype, of that kind, or matches any in a tuple of those."""
    return ops.isdtype(dtype, kind)


@lifted
def result_type(*arrays_and_dtypes: Any) -> Dtype:
    """The dtype that arrays, dtypes and scalars are promoted to when they meet."""
    return common_dtype(*arrays_and_dtypes)


class Info(NamespaceInfo):
    """The capabilities, devices and dtypes of the namespace."""

    def default_dtypes(self, *, device: Any = None) -> dict[str, Dtype]:
        return {**super().default_dtypes(), "integral": int64, "indexing": int64}

    def devices(self) -> Any:
        return list(super().devices())


def __array_namespace_info__() -> Info:
    """An object that tells the capabilities, devices and dtypes of the namespace."""
    return Info()
