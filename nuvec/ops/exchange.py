"""Arrays from other libraries' memory, and from and to bytes."""

import math
from typing import Any

import numpy as np

from nuvec.core.device import cpu
from nuvec.core.dtype import BY_NAME, Dtype, complex64, complex128, float32, float64, uint8
from nuvec.frontend import calls, dlpack
from nuvec.frontend.array import array
from nuvec.ops.common import Dims
from nuvec.ops.creation import copy as copied
from nuvec.ops.shape import contiguous, flatten, view

# As with NumPy's arrays, double precision is kept only where it is asked for.
_NARROWED = {float64: float32, complex128: complex64}
_MLX_DTYPES = (*list(BY_NAME)[:10], "float32", "float64", "bfloat16", "complex64")


def shared(x: Any, copy: bool | None = None, dtype: Dtype | None = None) -> array:
    """An array over the memory of `x`, in its dtype; or a copy, if that is asked for or needed."""
    if not hasattr(x, "__dlpack__"):
        raise TypeError(f"[from_dlpack] A {type(x).__name__} does not have __dlpack__.")
    try:
        a = array(x) if isinstance(x, array) else calls.array_of(dlpack.borrow(x))
    except BufferError:
        if copy is False or not isinstance(x, np.ndarray):
            raise
        return array(x, dtype or BY_NAME.get(x.dtype.name))
    if dtype not in (None, a.dtype) and copy is False:
        raise ValueError(f"[asarray] Converting {a.dtype.name} to {dtype} needs a copy.")
    if dtype in (None, a.dtype) and not copy:
        return a
    if isinstance(x, array):
        return copied(a.astype(dtype or a.dtype))
    # The other library may change its memory at any time, so the copy is made now.
    stream = calls.node_of(a).stream
    a = copied(a.astype(dtype or a.dtype, stream), stream=stream)
    calls.evaluate(a, True)
    return a


def from_dlpack(x: Any, /, *, copy: bool | None = None) -> array:
    """An array that shares the memory of a NumPy, PyTorch, JAX or other array, unless `copy`.

    That memory is never written, and must not change while work on the array is outstanding.
    Double precision becomes single, in a copy, unless `copy` is False.

    >>> mx.from_dlpack(np.arange(3, dtype=np.float32))
    array([0, 1, 2], dtype=float32)
    """
    a = shared(x, None if copy else copy)
    if isinstance(x, array) or copy is False or not (copy or a.dtype in _NARROWED):
        return copied(a) if copy else a
    return shared(x, True, _NARROWED.get(a.dtype))


def foreign(x: Any, dtype: Dtype | None) -> Any:
    """A copy for `array(x)`, or `x` itself if only NumPy can read it."""
    try:
        return from_dlpack(x, copy=True) if dtype is None else shared(x, True, dtype)
    except BufferError:
        if getattr(x, "requires_grad", False):
            raise ValueError(
                "[array] The tensor requires a gradient, which no copy passes on: convert "
                "tensor.detach()."
            ) from None
        return x


def asarray(a: Any, dtype: Dtype | None = None, *, copy: bool | None = None) -> array:
    """`a` as an array, in `dtype` if that is given.

    Another library's memory is copied, unless `copy` is False: then it is shared as by
    `from_dlpack`, or else a ValueError is raised.
    """
    if isinstance(a, array):
        return shared(a, copy, dtype)
    if copy is None or copy:
        return array(a, dtype)
    try:
        return shared(a if hasattr(a, "__dlpack__") else np.asarray(memoryview(a)), False, dtype)
    except (TypeError, BufferError) as error:
        raise ValueError(f"[asarray] A {type(a).__name__} needs a copy: {error}") from None


def raw(a: array) -> array:
    """The bytes of `a` in row-major order, as a contiguous vector on the CPU."""
    return view(contiguous(flatten(a, stream=cpu), stream=cpu), uint8, cpu)


def from_bytes(name: str, shape: Dims, data: Any) -> array:
    """The inverse of `raw`. Pickles hold these three arguments, so they stay as they are."""
    dtype, given = BY_NAME[name], np.frombuffer(data, np.uint8)
    if given.size != math.prod(shape) * dtype.size:
        raise ValueError(f"[array] {given.size} bytes do not fill {name} {shape}.")
    if given.ctypes.data % dtype.size:
        given = given.copy()
    return calls.over_memory(given, given.ctypes.data, dtype, shape)


def unpickled(state: Any) -> array:
    """The array of a pickle's state. MLX's is a NumPy array, and the number of its dtype."""
    if isinstance(state[0], str):
        return from_bytes(*state)
    values, number = state
    return from_bytes(_MLX_DTYPES[number], values.shape, values.tobytes())
