"""Lazy arrays with automatic differentiation and MLX's API: `import nuvec as mx`."""

import typing as _typing
from math import e, inf, nan, pi

from numpy import euler_gamma, newaxis

from nuvec import cuda, fast, fft, graph, linalg, metal, ops, profile, random
from nuvec.base import late as _late
from nuvec.core.device import (
    Device,
    DeviceType,
    Stream,
    StreamContext,
    ThreadLocalStream,
    clear_streams,
    cpu,
    default_device,
    default_stream,
    device_count,
    gpu,
    is_available,
    new_stream,
    new_thread_local_stream,
    new_thread_unsafe_stream,
    set_default_device,
    set_default_stream,
    stream,
)
from nuvec.core.dtype import (
    Dtype,
    bfloat16,
    bool_,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from nuvec.frontend.array import ArrayIterator, array
from nuvec.frontend.printing import PrintOptions, get_printoptions, printoptions, set_printoptions
from nuvec.io import moved as _moved
from nuvec.ops import *  # noqa: F403
from nuvec.ops.common import Convertible as ArrayLike
from nuvec.ops.dtypes import NamespaceInfo as __array_namespace_info__
from nuvec.transforms.autodiff import grad, jvp, value_and_grad, vjp
from nuvec.transforms.compile import compile, disable_compile, enable_compile
from nuvec.transforms.custom import checkpoint, custom_function
from nuvec.transforms.jacobians import hessian, jacfwd, jacrev
from nuvec.transforms.vmap import vmap

__version__ = "0.1.0"

_moved.install()

complexfloating = ops.DtypeCategory.complexfloating
floating = ops.DtypeCategory.floating
generic = ops.DtypeCategory.generic
inexact = ops.DtypeCategory.inexact
integer = ops.DtypeCategory.integer
number = ops.DtypeCategory.number
signedinteger = ops.DtypeCategory.signedinteger
unsignedinteger = ops.DtypeCategory.unsignedinteger

# The array API standard's names.
acos, acosh, asin, asinh = ops.arccos, ops.arccosh, ops.arcsin, ops.arcsinh
atan, atan2, atanh = ops.arctan, ops.arctan2, ops.arctanh
bitwise_left_shift, bitwise_right_shift, pow = ops.left_shift, ops.right_shift, ops.power
concat, permute_dims, matrix_norm = ops.concatenate, ops.transpose, linalg.norm
cumulative_prod, cumulative_sum = ops.cumprod, ops.cumsum
empty, empty_like = ops.zeros, ops.zeros_like

__all__ = [
    "ArrayIterator", "ArrayLike", "Device", "DeviceType", "Dtype", "FunctionExporter",
    "PrintOptions", "Stream", "StreamContext", "ThreadLocalStream", "__array_namespace_info__",
    "acos", "acosh", "array", "asin", "asinh", "atan", "atan2", "atanh", "bfloat16",
    "bitwise_left_shift", "bitwise_right_shift", "bool_", "checkpoint", "clear_streams", "compile",
    "complex128", "complex64", "complexfloating", "concat", "cpu", "cuda", "cumulative_prod",
    "cumulative_sum", "custom_function", "default_device", "default_stream", "device_count",
    "disable_compile", "distributed", "e", "empty", "empty_like", "enable_compile", "euler_gamma",
    "export_function", "export_to_dot", "exporter", "fast", "fft", "float16", "float32", "float64",
    "floating", "generic", "get_printoptions", "gpu", "grad", "graph", "hessian", "import_function",
    "inexact", "inf", "int16", "int32", "int64", "int8", "integer", "is_available", "jacfwd",
    "jacrev", "jvp", "linalg", "load",
    "matrix_norm", "metal", "nan", "new_stream", "new_thread_local_stream",
    "new_thread_unsafe_stream", "newaxis", "number", "permute_dims", "pi", "pow", "printoptions",
    "profile", "random", "save", "save_gguf", "save_safetensors", "savez", "savez_compressed",
    "set_default_device", "set_default_stream", "set_printoptions", "signedinteger", "stream",
    "uint16", "uint32", "uint64", "uint8", "unsignedinteger", "value_and_grad", "vjp", "vmap",
]  # fmt: skip
__all__ += ["associative_scan", "cond", "debug", "scan", "while_loop"]
__all__ += ops.__all__

# Many programs need none of these, so `import nuvec` alone should not cost their time.
_LAZY = {
    "io.dot": "export_to_dot",
    "io.export": "FunctionExporter export_function exporter import_function",
    "io.files": "load save save_gguf save_safetensors savez savez_compressed",
    "transforms.control": "associative_scan cond scan while_loop",
}

if _typing.TYPE_CHECKING:
    from nuvec import as_mlx as as_mlx
    from nuvec import debug, distributed
    from nuvec.io.dot import export_to_dot
    from nuvec.io.export import FunctionExporter, export_function, exporter, import_function
    from nuvec.io.files import load, save, save_gguf, save_safetensors, savez, savez_compressed
    from nuvec.transforms.control import associative_scan, cond, scan, while_loop
else:

    def __getattr__(name: str) -> object:
        if name in ("as_mlx", "debug", "distributed"):
            return _late.import_module(f"nuvec.{name}")
        for home, names in _LAZY.items():
            if name in names.split():
                module = _late.import_module(f"nuvec.{home}")
                return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module 'nuvec' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
