"""What the operations share: the types of their arguments, and checks of axes and shapes."""

import operator
from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

from nuvec.core.device import Device, DeviceType, Stream, ThreadLocalStream
from nuvec.core.device import stream as on
from nuvec.core.dtype import Dtype, promote
from nuvec.frontend.array import array
from nuvec.frontend.calls import as_array


@runtime_checkable
class Convertible(Protocol):
    """An object that operations accept in place of the array that it gives.

    It has a method `__mlx_array__`, without arguments, which returns that array.
    """

    def __mlx_array__(self) -> array: ...


Scalar: TypeAlias = bool | int | float | complex
ArrayLike: TypeAlias = array | Scalar | np.ndarray | np.generic
Place: TypeAlias = Stream | ThreadLocalStream | Device | DeviceType | None
Axes: TypeAlias = int | Sequence[int] | None
Shape: TypeAlias = int | Sequence[int]
Dims: TypeAlias = tuple[int, ...]

__all__ = ["as_array", "on"]


def is_foreign_array(value: Any) -> bool:
    """Whether it is another library's array, such as NumPy's or PyTorch's."""
    return not isinstance(value, (array, type)) and hasattr(value, "__dlpack__")


def as_dtype(dtype: Any, operation: str) -> Dtype:
    if not isinstance(dtype, Dtype):
        raise TypeError(f"[{operation}] Expected a dtype such as nuvec.float32, not {dtype!r}.")
    return dtype


def integers(values: Any, operation: str) -> Dims:
    """An integer, or a sequence of them, as a tuple."""
    try:
        if isinstance(values, (tuple, list, range)) or getattr(values, "ndim", 0) > 0:
            return tuple(map(operator.index, values))
        return (operator.index(values),)
    except TypeError:
        raise TypeError(f"[{operation}] Expected integers, not {values!r}.") from None


def one_axis(axis: int, ndim: int, operation: str) -> int:
    """`axis` counted from the front."""
    if type(axis) is not int:
        if not hasattr(axis, "__index__"):
            raise TypeError(f"[{operation}] The axis must be an integer, not {axis!r}.")
        axis = operator.index(axis)
    if not -ndim <= axis < ndim:
        raise IndexError(f"[{operation}] Axis {axis} is out of range for {ndim} dimensions.")
    return axis + ndim if axis < 0 else axis


def some_axes(axes: Axes, ndim: int, operation: str) -> Dims:
    """`axes` counted from the front and sorted. None stands for all."""
    if axes is None:
        return tuple(range(ndim))
    found = sorted([one_axis(axis, ndim, operation) for axis in integers(axes, operation)])
    if len(found) > 1 and len(set(found)) != len(found):
        raise ValueError(f"[{operation}] The axes {axes} name one axis twice.")
    return tuple(found)


def joint_shape(shapes: Sequence[Sequence[int]], operation: str) -> Dims:
    """The shape that all of `shapes` broadcast to."""
    joint = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, length in enumerate(shape, len(joint) - len(shape)):
            if joint[axis] == 1:
                joint[axis] = length
            elif length not in (1, joint[axis]):
                listed = " and ".join(str(tuple(s)) for s in shapes)
                raise ValueError(f"[{operation}] Shapes {listed} cannot be broadcast together.")
    return tuple(joint)


def inverse(permutation: Sequence[int]) -> list[int]:
    return sorted(range(len(permutation)), key=permutation.__getitem__)


def float_type(operation: str, *arrays: array) -> Dtype:
    dtype = arrays[0].dtype
    for a in arrays[1:]:
        dtype = promote(dtype, a.dtype)
    if dtype.kind != "f":
        raise ValueError(f"[{operation}] Needs real floats, not {dtype.name}.")
    return dtype


def named(function: Any, name: str, doc: str) -> Any:
    """`function`, which a factory made, with its public name and docstring."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function
