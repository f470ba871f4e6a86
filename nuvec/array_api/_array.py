"""The standard's array: one of nuvec's, and the device that work on it runs on."""

import functools
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nuvec import ops
from nuvec.core.device import Device, DeviceType, default_device, stream, to_stream
from nuvec.core.dtype import Dtype
from nuvec.frontend import calls
from nuvec.frontend.array import array

VERSION = "2024.12"
Function = Callable[..., Any]
Scalar = bool | int | float | complex
Where = Device | DeviceType | None


def _unwrapped(value: Any, devices: list[Device]) -> Any:
    if isinstance(value, Array):
        devices.append(value.device)
        return value.native
    if type(value) is slice:
        return slice(*_unwrapped([value.start, value.stop, value.step], []))
    if isinstance(value, (list, tuple)):
        items = [_unwrapped(item, devices) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def _wrapped(value: Any, device: Device) -> Any:
    if isinstance(value, array):
        return Array(value, device)
    if isinstance(value, (list, tuple)):
        items = [_wrapped(item, device) for item in value]
        return getattr(value, "_make", type(value))(items)
    return value


def lifted(function: Function) -> Function:
    """Makes a function of nuvec's arrays one of `Array`s, run on their device or `device`."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        devices: list[Device] = []
        args = _unwrapped(args, devices)
        kwargs = {name: _unwrapped(value, devices) for name, value in kwargs.items()}
        if kwargs.get("device") is not None:
            devices = [to_stream(kwargs["device"]).device]
        device = devices[0] if devices else default_device()
        if any(other != device for other in devices):
            raise ValueError(f"[{function.__name__}] The arrays are on several devices: {devices}.")
        with stream(device):
            return _wrapped(function(*args, **kwargs), device)

    return call


def _operator(name: str, reflected: bool = False) -> Function:
    def method(self: "Array", other: Any, /) -> Any:
        if not isinstance(other, Array | Scalar | np.number | np.bool_):
            return NotImplemented
        function = getattr(self.__array_namespace__(), name)
        return function(other, self) if reflected else function(self, other)

    return method


def _operators(name: str) -> tuple[Function, Function, Function]:
    forward = _operator(name)

    def in_place(self: "Array", other: Any, /) -> Any:
        result = forward(self, other)
        if result is NotImplemented:
            return result
        if (result.dtype, result.shape) != (self.dtype, self.shape):
            kind = TypeError if result.shape == self.shape else ValueError
            raise kind(
                f"[{name}] {self.dtype.name} {self.shape} cannot become {result.dtype.name} "
                f"{result.shape} in place."
            )
        self._native = result.native
        return self

    return forward, _operator(name, True), in_place


class Array:
    """An array of the standard. `asarray` makes one, and `native` gives nuvec's array back."""

    __slots__ = ("__weakref__", "_device", "_native")
    __array_priority__ = 100

    def __init__(self, native: array, device: Device) -> None:
        self._native, self._device = native, device

    @property
    def native(self) -> array:
        """The same values as a `nuvec.array`. Nothing is evaluated, so transforms see through."""
        return array(self._native)

    @property
    def device(self) -> Device:
        """The device that operations on it run on."""
        return self._device

    @property
    def dtype(self) -> Dtype:
        """The type of the elements."""
        return self._native.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self._native.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._native.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._native.size

    @property
    def mT(self) -> "Array":
        """The array with its last two axes exchanged."""
        return lifted(ops.matrix_transpose)(self)

    @property
    def T(self) -> "Array":
        """The transpose of a matrix."""
        if self.ndim != 2:
            raise ValueError(f"[T] Shape {self.shape} is not a matrix's. Use mT or permute_dims.")
        return self.mT

    def to_device(self, device: Device | DeviceType, /, *, stream: Any = None) -> "Array":
        """The same values on `device`. A device has one queue, so no stream is taken."""
        if stream is not None:
            raise ValueError(f"[to_device] The stream must be None, not {stream!r}.")
        return Array(self.native, to_stream(device).device)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version not in (None, "2021.12", "2022.12", "2023.12", VERSION):
            raise ValueError(f"[array_api] The edition is {VERSION}, not {api_version!r}.")
        return sys.modules["nuvec.array_api"]

    def _resident(self) -> array:
        if calls.node_of(self._native).stream.device != self._device:
            self._native = ops.copy(self._native, stream=self._device)
        return self._native

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        return self._resident().__dlpack__(
            stream=stream, max_version=max_version, dl_device=dl_device, copy=copy
        )

    def __dlpack_device__(self, /) -> tuple[int, int]:
        return self._resident().__dlpack_device__()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self._native.__array__(dtype, copy)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.__array_namespace__().asarray, (self.native,)

    def __copy__(self) -> "Array":
        return Array(self.native, self._device)

    def __deepcopy__(self, memo: Any) -> "Array":
        return self.__copy__()

    def __repr__(self) -> str:
        return "A" + repr(self._native)[1:]

    def __bool__(self, /) -> bool:
        return bool(self._native)

    def __int__(self, /) -> int:
        return int(self._native)

    def __float__(self, /) -> float:
        return float(self._native)

    def __complex__(self, /) -> complex:
        return complex(self._native)

    def __index__(self, /) -> int:
        return operator.index(self._native)

    def __iter__(self, /) -> Iterator["Array"]:
        if not self.ndim:
            raise TypeError("[iter] An array without axes cannot be iterated over.")
        return (self[i] for i in range(self.shape[0]))

    def __getitem__(self, key: Any, /) -> "Array":
        return lifted(operator.getitem)(self, key)

    def __setitem__(self, key: Any, value: Any, /) -> None:
        def setitem(target: array, key: Any, value: Any) -> array:
            target[key] = value
            return target

        self._native = lifted(setitem)(self, key, value).native

    def __abs__(self, /) -> "Array":
        return lifted(ops.abs)(self)

    def __neg__(self, /) -> "Array":
        return lifted(ops.negative)(self)

    def __pos__(self, /) -> "Array":
        return self.__copy__()

    def __invert__(self, /) -> "Array":
        return lifted(ops.bitwise_invert)(self)

    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("subtract")
    __mul__, __rmul__, __imul__ = _operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_divide")
    __mod__, __rmod__, __imod__ = _operators("remainder")
    __pow__, __rpow__, __ipow__ = _operators("pow")
    __matmul__, __rmatmul__, __imatmul__ = _operators("matmul")
    __and__, __rand__, __iand__ = _operators("bitwise_and")
    __or__, __ror__, __ior__ = _operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _operators("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _operators("bitwise_right_shift")
