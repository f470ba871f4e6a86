"""The cases in which nuvec differs from MLX on purpose. `docs/differences.md` tells users.

Tests of the operations check these against NumPy instead.
"""

import re

# MLX raises, and nuvec gives a result.
MORE = {
    r"complex64|\bz\b|float64|b?float16\).*, i, i": "more dtypes",
    r"inner\(n, n|einsum\(.*n, n": "products of integers",
    r"empty|:0\]|median\(a, \[\]": "empty arrays",
    r"isclose|^2 (&|\||\^|<<|>>)|== None|np\.array\(\[1, 0|mx\.array\(1\):": "more operands",
    r"/= |a\[0, 0\] = |a\[(None|i, None, i|None, i)\] ": "assignments that NumPy takes",
    r"copy=False|array_equal\(odd": "arguments that NumPy takes",
    r"vecdot\(a, x|fftn\(a, \(3, 3": "forms that MLX documents",
}
# Any other outcome.
OTHER = {
    r"(uint8|int32)\) \S+ np\.": "a NumPy operand is not narrowed to an integer dtype",
    r"^2 \S+ p.astype\(mx.bfloat16|conv2d\(image, taps, \(1, 1, 1": "a ValueError for a TypeError",
    r"logsumexp\(s, 0|vecdot\(s, s": "an IndexError for a bad axis, as elsewhere",
    r"pickle.*float64|full\(2, 1.5, mx.int8|norm\(z, 1": "MLX gives the wrong dtype",
    r"a\[0, :, i\] |transpose1d\(a, a, 3, 3": "MLX's value is not NumPy's",
    r"fp8.*float64|hadamard.*(uint|complex)|1j.*linalg.eig\(": "MLX's value is wrong",
    r"floor_divide\((z|.*complex)|n.at\[i\].divide|slice_update\(x, a|flip\(a, \(0, "
    r"0|as_strided\(v, \(2,\), \(1, 1|"
    r"conv1d\(a, a\[:, :2\], 2, -1|, 8\), 6\)|stft\(z|sq, 'X'": "input without a meaning raises",
}


def reason(case, got, expected):
    def failed(result):
        return isinstance(result, str) and result.startswith("raises")

    if expected == "crashes":
        return "there is nothing to agree with"
    known = OTHER | MORE if failed(expected) and not failed(got) else OTHER
    return next((why for pattern, why in known.items() if re.search(pattern, case)), None)
