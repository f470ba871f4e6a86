"""Activation functions, and modules that apply them."""

import math

from nuvec import ops as m
from nuvec.frontend.array import array
from nuvec.nn.module import Module


def relu(x: array) -> array:
    """max(x, 0)."""
    return m.maximum(x, 0)


def silu(x: array) -> array:
    """x * sigmoid(x)."""
    return x * m.sigmoid(x)


def gelu(x: array) -> array:
    """x times the standard normal distribution function of x."""
    return x * (1 + m.erf(x / math.sqrt(2))) / 2


def gelu_approx(x: array) -> array:
    """`gelu` by way of tanh."""
    return 0.5 * x * (1 + m.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def gelu_fast_approx(x: array) -> array:
    """`gelu` by way of one sigmoid."""
    return x * m.sigmoid(1.702 * x)


def log_softmax(x: array, axis: int = -1) -> array:
    """The logarithm of the softmax, without overflow."""
    return x - m.logsumexp(x, axis, True)


class ReLU(Module):
    """Applies `relu`."""

    def __call__(self, x: array) -> array:
        return relu(x)


class SiLU(Module):
    """Applies `silu`."""

    def __call__(self, x: array) -> array:
        return silu(x)


class GELU(Module):
    """Applies `gelu`, or an approximation: "precise" (also "tanh") or "fast"."""

    def __init__(self, approx: str = "none") -> None:
        super().__init__()
        forms = {
            "none": gelu,
            "precise": gelu_approx,
            "tanh": gelu_approx,
            "fast": gelu_fast_approx,
        }
        if approx not in forms:
            raise ValueError(f"[GELU] approx={approx!r} is not one of: {', '.join(forms)}.")
        self._form = forms[approx]

    def __call__(self, x: array) -> array:
        return self._form(x)
