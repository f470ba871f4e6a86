"""The operations on arrays. `__all__` is their part of the public namespace."""

# fmt: off
# isort: off
from nuvec.ops import methods
from nuvec.ops import elementwise, slices, slopes  # noqa: F401 (they define rules)
from nuvec.ops.arrange import (
    as_strided, atleast_1d, atleast_2d, atleast_3d, diag, diagonal, flip, matrix_transpose,
    meshgrid, pad, roll, slice, slice_update, trace, unstack,
)
from nuvec.ops.convolution import (
    conv1d, conv2d, conv3d, conv_general, conv_transpose1d, conv_transpose2d, conv_transpose3d,
    convolve,
)
from nuvec.ops.creation import (
    arange, bartlett, blackman, copy, eye, full, full_like, hamming, hanning, identity, linspace,
    ones, ones_like, tri, tril, triu, zeros, zeros_like,
)
from nuvec.ops.dtypes import DtypeCategory, can_cast, finfo, iinfo, isdtype, issubdtype, result_type
from nuvec.ops.einstein import einsum, einsum_path
from nuvec.ops.exchange import asarray, from_dlpack
from nuvec.ops.fp8 import from_fp8, to_fp8
from nuvec.ops.hadamard import hadamard_transform
from nuvec.ops.indexing import put_along_axis, take, take_along_axis
from nuvec.ops.math import (
    abs, add, arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh, astype, bitwise_and,
    bitwise_invert, bitwise_or, bitwise_xor, ceil, clip, conj, conjugate, cos, cosh, degrees,
    digamma, divide, divmod, equal, erf, erfc, erfinv, exp, expm1, floor, floor_divide, greater,
    greater_equal, i0e, i1e, imag, isclose, isfinite, isinf, isnan, isneginf, isposinf, left_shift,
    less, less_equal, lgamma, log, log10, log1p, log2, log_ndtr, logaddexp, logical_and,
    logical_not, logical_or, logical_xor, maximum, minimum, multiply, nan_to_num, negative,
    not_equal, positive, power, radians, real, reciprocal, remainder, right_shift, round, rsqrt,
    sigmoid, sign, sin, sinh, sqrt, square, subtract, tan, tanh, trunc, where,
)
from nuvec.ops.products import (
    addmm, block_masked_mm, gather_mm, inner, kron, matmul, outer, segmented_mm, tensordot, vecdot,
)
from nuvec.ops.quantized import dequantize, quantize
from nuvec.ops.quantized_matmuls import gather_qmm, gather_qqmm, qqmm, quantized_matmul
from nuvec.ops.reduce import (
    all, allclose, any, argmax, argmin, array_equal, count_nonzero, logsumexp, max, mean, min,
    minmax, prod, softmax, std, sum, var,
)
from nuvec.ops.scan import cummax, cummin, cumprod, cumsum, diff, logcumsumexp
from nuvec.ops.shape import (
    broadcast_arrays, broadcast_shapes, broadcast_to, concatenate, contiguous, depends, expand_dims,
    flatten, moveaxis, repeat, reshape, split, squeeze, stack, stop_gradient, swapaxes, tile,
    transpose, unflatten, view,
)
from nuvec.ops.sorting import (
    argpartition, argsort, median, partition, searchsorted, sort, topk, unique,
)
from nuvec.ops.subscripts import ArrayAt, argwhere, bincount, nonzero
from nuvec.ops.system import (
    async_eval, clear_cache, device_info, eval, get_active_memory, get_array_buffer_size,
    get_cache_memory, get_memory_limit, get_peak_memory, reset_peak_memory, set_cache_limit,
    set_memory_limit, set_wired_limit, synchronize,
)

__all__ = [
    "ArrayAt", "DtypeCategory", "abs", "add", "addmm", "all", "allclose", "any", "arange", "arccos",
    "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "argmax", "argmin",
    "argpartition", "argsort", "argwhere", "array_equal", "as_strided", "asarray", "astype",
    "async_eval", "atleast_1d", "atleast_2d", "atleast_3d", "bartlett", "bincount", "bitwise_and",
    "bitwise_invert", "bitwise_or", "bitwise_xor", "blackman", "block_masked_mm",
    "broadcast_arrays", "broadcast_shapes", "broadcast_to", "can_cast", "ceil", "clear_cache",
    "clip", "concatenate", "conj", "conjugate", "contiguous", "conv1d", "conv2d", "conv3d",
    "conv_general", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "convolve", "copy",
    "cos", "cosh", "count_nonzero", "cummax", "cummin", "cumprod", "cumsum", "degrees", "depends",
    "dequantize", "device_info", "diag", "diagonal", "diff", "digamma", "divide", "divmod",
    "einsum", "einsum_path", "equal", "erf", "erfc", "erfinv", "eval", "exp", "expand_dims",
    "expm1", "eye", "finfo", "flatten", "flip", "floor", "floor_divide", "from_dlpack", "from_fp8",
    "full", "full_like", "gather_mm", "gather_qmm", "gather_qqmm", "get_active_memory",
    "get_array_buffer_size", "get_cache_memory", "get_memory_limit", "get_peak_memory", "greater",
    "greater_equal", "hadamard_transform", "hamming", "hanning", "i0e", "i1e", "identity", "iinfo",
    "imag", "inner", "isclose", "isdtype", "isfinite", "isinf", "isnan", "isneginf", "isposinf",
    "issubdtype", "kron", "left_shift", "less", "less_equal", "lgamma", "linspace", "log", "log10",
    "log1p", "log2", "log_ndtr", "logaddexp", "logcumsumexp", "logical_and", "logical_not",
    "logical_or", "logical_xor", "logsumexp", "matmul", "matrix_transpose", "max", "maximum",
    "mean", "median", "meshgrid", "min", "minimum", "minmax", "moveaxis", "multiply", "nan_to_num",
    "negative", "nonzero", "not_equal", "ones", "ones_like", "outer", "pad", "partition",
    "positive", "power", "prod", "put_along_axis", "qqmm", "quantize", "quantized_matmul",
    "radians", "real", "reciprocal", "remainder", "repeat", "reset_peak_memory", "reshape",
    "result_type", "right_shift", "roll", "round", "rsqrt", "searchsorted", "segmented_mm",
    "set_cache_limit", "set_memory_limit", "set_wired_limit", "sigmoid", "sign", "sin", "sinh",
    "slice", "slice_update", "softmax", "sort", "split", "sqrt", "square", "squeeze", "stack",
    "std", "stop_gradient", "subtract", "sum", "swapaxes", "synchronize", "take", "take_along_axis",
    "tan", "tanh", "tensordot", "tile", "to_fp8", "topk", "trace", "transpose", "tri", "tril",
    "triu", "trunc", "unflatten", "unique", "unstack", "var", "vecdot", "view", "where", "zeros",
    "zeros_like",
]
# fmt: on

methods.install()
