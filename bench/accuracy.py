"""The worst error of each mathematical function in float32, in ulps: python bench/accuracy.py

It runs on the default device. The reference is NumPy or SciPy in float64. A function of one
argument gets every 1,021st float. One of two gets as many pairs, half of any bits and half of
moderate size.
"""

from collections.abc import Callable

import numpy as np
import scipy.special

import nuvec as mx

_NUMPY = """sqrt exp expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan
    arcsinh arccosh arctanh"""
_SCIPY = ["erf", "erfc", "erfinv", "digamma", "log_ndtr", "i0e", "i1e"]
UNARY: dict[str, Callable[..., np.ndarray]] = {
    **{name: getattr(np, name) for name in _NUMPY.split()},
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": scipy.special.expit,
    "lgamma": lambda x: scipy.special.gammaln(np.where(x == -np.inf, np.inf, x)),
    **{name: getattr(scipy.special, name) for name in _SCIPY},
}
BINARY = {name: getattr(np, name) for name in ("divide", "power", "arctan2", "logaddexp")}


def ulps(name: str, got: np.ndarray, exact: np.ndarray, *given: np.ndarray) -> float:
    """In units of the last place of `got`'s dtype. A wrong NaN or infinity is infinitely wrong."""
    with np.errstate(over="ignore"):
        limits, rounded = np.finfo(got.dtype), exact.astype(got.dtype)
    # Its two terms can cancel, so the larger sets the scale.
    size = np.maximum(abs(exact), abs(np.maximum(*given))) if name == "logaddexp" else abs(exact)
    if name in ("lgamma", "digamma"):
        # So can those of the reflection to a negative argument.
        size = np.where(given[0] < 0, np.fmax(size, 1 + abs(UNARY[name](1 - given[0]))), size)
    unit = np.ldexp(float(limits.eps) / 2, np.frexp(np.clip(size, limits.tiny, limits.max))[1])
    same = (got == rounded) & np.isinf(got) | np.isnan(got) & np.isnan(exact)
    errors = np.where(same, 0, abs(got - exact) / unit)
    return float(np.where(np.isnan(errors), np.inf, errors).max(initial=0))


def worst(step: int = 1021) -> dict[str, float]:
    x = np.arange(0, 2**32, step).astype(np.uint32).view(np.float32)
    rng, half = np.random.default_rng(0), len(x) // 2
    pair = [
        np.concatenate([rng.choice(x, half), rng.normal(0, 8, half).astype(np.float32)])
        for _ in range(2)
    ]
    found = {}
    with np.errstate(all="ignore"):
        for functions, given in ((UNARY, [x]), (BINARY, pair)):
            ours, wide = list(map(mx.array, given)), [a.astype(np.float64) for a in given]
            results = {name: getattr(mx, name)(*ours) for name in functions}
            for name, exact in functions.items():
                found[name] = ulps(name, np.array(results.pop(name)), exact(*wide), *wide)
    return found


if __name__ == "__main__":
    print(", ".join(f"{name} {error:.2f}" for name, error in worst().items()))
