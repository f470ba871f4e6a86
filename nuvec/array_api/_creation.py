"""Making arrays. `lifted` runs each function on its `device`."""

from typing import Any

import numpy as np

from nuvec import ops
from nuvec.array_api._array import Array, Scalar, Where, lifted
from nuvec.array_api._dtypes import converted, default_dtype
from nuvec.core.device import to_stream
from nuvec.core.dtype import BY_NAME, Dtype, float32, real_dtype
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops.common import Shape
from nuvec.ops.exchange import shared


def _dtype_of(*values: Any) -> Dtype:
    return default_dtype(np.asarray(values).dtype.kind)


def _holds_arrays(obj: Any) -> bool:
    nested = isinstance(obj, (list, tuple))
    return any(map(_holds_arrays, obj)) if nested else isinstance(obj, array)


@lifted
def _made(obj: Any, dtype: Dtype | None, *, device: Where, copy: bool | None) -> array:
    if isinstance(obj, array):
        return shared(obj, None if copy else copy, dtype)
    if isinstance(obj, (np.generic, Scalar, list, tuple, range)):
        if copy is False:
            raise ValueError(f"[asarray] A {type(obj).__name__} needs a copy.")
        if _holds_arrays(obj):
            return array(obj, dtype)
        if not isinstance(obj, np.generic):
            dtype = dtype or _dtype_of(obj)
            return converted(obj, dtype)
        obj = np.asarray(obj)
    if not hasattr(obj, "__dlpack__"):
        obj = np.asarray(obj if hasattr(obj, "__array__") else memoryview(obj))
    if isinstance(obj, np.ndarray) and copy is not False:
        return array(obj, dtype or BY_NAME.get(obj.dtype.name))
    try:
        return shared(obj, copy is not False, dtype)
    except BufferError as error:
        raise ValueError(f"[asarray] A {type(obj).__name__} cannot be shared: {error}") from None


def asarray(
    obj: Any, /, *, dtype: Dtype | None = None, device: Where = None, copy: bool | None = None
) -> Array:
    """An array from numbers, nested sequences, a buffer, or another library's array.

    Foreign memory is copied unless `copy` is False. It is never written.
    """
    if isinstance(obj, Array):
        moves = device is not None and to_stream(device).device != obj.device
        if not (copy or moves) and dtype in (None, obj.dtype):
            return obj
        if copy is False:
            raise ValueError("[asarray] Another dtype or device needs a copy.")
    return _made(obj, dtype, device=device, copy=copy)


def from_dlpack(x: Any, /, *, device: Where = None, copy: bool | None = None) -> Array:
    """An array that shares the memory of `x`, on the device that holds it unless one is given."""
    if isinstance(x, Array):
        return asarray(x, device=device, copy=copy)
    native = shared(x, copy)
    home = calls.node_of(native).stream.device
    target = home if device is None else to_stream(device).device
    if copy is False and target != home:
        raise ValueError(f"[from_dlpack] Moving from {home} to {target} needs a copy.")
    return Array(native, target)


@lifted
def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: Dtype | None = None,
    device: Where = None,
) -> array:
    """The numbers from `start` up to but not including `stop`, `step` apart."""
    start, stop = (0, start) if stop is None else (start, stop)
    start, stop, step = (x.item() if isinstance(x, array) else x for x in (start, stop, step))
    return ops.arange(start, stop, step, dtype or _dtype_of(start, stop, step))


@lifted
def linspace(
    start: complex,
    stop: complex,
    /,
    num: int,
    *,
    dtype: Dtype | None = None,
    device: Where = None,
    endpoint: bool = True,
) -> array:
    """`num` evenly spaced numbers from `start` to `stop`."""
    dtype = dtype or _dtype_of(start, stop, 0.0)
    first, last = complex(start), complex(stop)

    def spaced(a: float, b: float) -> array:
        return ops.linspace(a, b, num, endpoint, real_dtype(dtype)).astype(dtype)

    real = spaced(first.real, last.real)
    return real + 1j * spaced(first.imag, last.imag) if dtype.kind == "c" else real


@lifted
def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: Dtype | None = None,
    device: Where = None,
) -> array:
    """A matrix with ones on the `k`th diagonal and zeros elsewhere."""
    return ops.eye(n_rows, n_cols, k, dtype or float32)


@lifted
def full(
    shape: Shape, fill_value: Scalar, *, dtype: Dtype | None = None, device: Where = None
) -> array:
    """An array of that shape whose elements are all `fill_value`."""
    dtype = dtype or (fill_value.dtype if isinstance(fill_value, array) else _dtype_of(fill_value))
    return ops.full(shape, converted(fill_value, dtype), dtype)


@lifted
def full_like(
    x: array, /, fill_value: Scalar, *, dtype: Dtype | None = None, device: Where = None
) -> array:
    """`full` with the shape of `x`, and by default its dtype and device."""
    return ops.full(x.shape, converted(fill_value, dtype or x.dtype), dtype or x.dtype)


@lifted
def zeros(shape: Shape, *, dtype: Dtype | None = None, device: Where = None) -> array:
    """An array of zeros."""
    return ops.zeros(shape, dtype)


@lifted
def ones(shape: Shape, *, dtype: Dtype | None = None, device: Where = None) -> array:
    """An array of ones."""
    return ops.ones(shape, dtype)


@lifted
def zeros_like(x: array, /, *, dtype: Dtype | None = None, device: Where = None) -> array:
    """Zeros with the shape of `x`, and by default its dtype and device."""
    return ops.zeros_like(x, dtype)


@lifted
def ones_like(x: array, /, *, dtype: Dtype | None = None, device: Where = None) -> array:
    """Ones with the shape of `x`, and by default its dtype and device."""
    return ops.ones_like(x, dtype)


empty, empty_like = zeros, zeros_like


@lifted
def meshgrid(*arrays: array, indexing: str = "xy") -> list[array]:
    """Coordinate arrays from coordinate vectors. "xy" swaps the first two axes; "ij" does not."""
    return list(ops.meshgrid(*arrays, indexing=indexing)) if arrays else []


@lifted
def tril(x: array, /, *, k: int = 0) -> array:
    """`x` with zeros above the `k`th diagonal."""
    return ops.tril(x, k)


@lifted
def triu(x: array, /, *, k: int = 0) -> array:
    """`x` with zeros below the `k`th diagonal."""
    return ops.triu(x, k)
