"""The operations on arrays. `__all__` is their part of the public namespace."""

# fmt: off
# isort: off
from nuvec.ops import methods
from nuvec.ops.creation import (
    arange, asarray, copy, eye, full, identity, linspace, ones, ones_like, tri, tril, triu, zeros,
    zeros_like,
)
from nuvec.ops.dtypes import DtypeCategory, finfo, iinfo, issubdtype
from nuvec.ops.indexing import put_along_axis, take, take_along_axis
from nuvec.ops.linalg import addmm, matmul, outer
from nuvec.ops.math import (
    abs, add, arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh, bitwise_and,
    bitwise_invert, bitwise_or, bitwise_xor, ceil, clip, conj, conjugate, cos, cosh, degrees,
    divide, divmod, equal, erf, erfinv, exp, expm1, floor, floor_divide, greater, greater_equal,
    imag, isclose, isfinite, isinf, isnan, isneginf, isposinf, left_shift, less, less_equal, log,
    log10, log1p, log2, logaddexp, logical_and, logical_not, logical_or, maximum, minimum, multiply,
    nan_to_num, negative, not_equal, power, radians, real, reciprocal, remainder, right_shift,
    round, rsqrt, sigmoid, sign, sin, sinh, sqrt, square, subtract, tan, tanh, trunc, where,
)
from nuvec.ops.reduce import (
    all, allclose, any, argmax, argmin, array_equal, cumsum, logsumexp, max, mean, min, prod,
    softmax, std, sum, var,
)
from nuvec.ops.shape import (
    broadcast_arrays, broadcast_shapes, broadcast_to, concatenate, contiguous, depends, expand_dims,
    flatten, moveaxis, repeat, reshape, split, squeeze, stack, stop_gradient, swapaxes, tile,
    transpose, unflatten, view,
)
from nuvec.ops.system import (
    async_eval, clear_cache, device_info, eval, get_active_memory, get_cache_memory,
    get_peak_memory, reset_peak_memory, set_cache_limit, set_memory_limit, set_wired_limit,
    synchronize,
)

__all__ = [
    "DtypeCategory", "abs", "add", "addmm", "all", "allclose", "any", "arange", "arccos", "arccosh",
    "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "argmax", "argmin", "array_equal",
    "asarray", "async_eval", "bitwise_and", "bitwise_invert", "bitwise_or", "bitwise_xor",
    "broadcast_arrays", "broadcast_shapes", "broadcast_to", "ceil", "clear_cache", "clip",
    "concatenate", "conj", "conjugate", "contiguous", "copy", "cos", "cosh", "cumsum", "degrees",
    "depends", "device_info", "divide", "divmod", "equal", "erf", "erfinv", "eval", "exp",
    "expand_dims", "expm1", "eye", "finfo", "flatten", "floor", "floor_divide", "full",
    "get_active_memory", "get_cache_memory", "get_peak_memory", "greater", "greater_equal",
    "identity", "iinfo", "imag", "isclose", "isfinite", "isinf", "isnan", "isneginf", "isposinf",
    "issubdtype", "left_shift", "less", "less_equal", "linspace", "log", "log10", "log1p", "log2",
    "logaddexp", "logical_and", "logical_not", "logical_or", "logsumexp", "matmul", "max",
    "maximum", "mean", "min", "minimum", "moveaxis", "multiply", "nan_to_num", "negative",
    "not_equal", "ones", "ones_like", "outer", "power", "prod", "put_along_axis", "radians", "real",
    "reciprocal", "remainder", "repeat", "reset_peak_memory", "reshape", "right_shift", "round",
    "rsqrt", "set_cache_limit", "set_memory_limit", "set_wired_limit", "sigmoid", "sign", "sin",
    "sinh", "softmax", "split", "sqrt", "square", "squeeze", "stack", "std", "stop_gradient",
    "subtract", "sum", "swapaxes", "synchronize", "take", "take_along_axis", "tan", "tanh", "tile",
    "transpose", "tri", "tril", "triu", "trunc", "unflatten", "var", "view", "where", "zeros",
    "zeros_like",
]
# fmt: on

methods.install()
