"""Activation functions, and modules that apply them."""

from nuvec import ops as m
from nuvec.base.elementwise import SATURATED
from nuvec.core.builtin import ELEMENTWISE
from nuvec.core.dtype import at_least_float
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.nn.module import Module
from nuvec.ops.common import some_axes
from nuvec.ops.reduce import in_float32, shifted_total, widened


def relu(x: array) -> array:
    """max(x, 0)."""
    return m.maximum(x, 0)


def silu(x: array) -> array:
    """x * sigmoid(x)."""
    return calls.unary(ELEMENTWISE["Silu"], x, None)


def gelu(x: array) -> array:
    """x times the standard normal distribution function of x."""
    return calls.unary(ELEMENTWISE["Gelu"], x, None)


def gelu_approx(x: array) -> array:
    """`gelu`, approximated as x * (1 + tanh(sqrt(2 / π) * (x + 0.044715 x³))) / 2."""
    return calls.unary(ELEMENTWISE["GeluApprox"], x, None)


def gelu_fast_approx(x: array) -> array:
    """`gelu`, approximated as x * sigmoid(1.702 x)."""
    return calls.unary(ELEMENTWISE["GeluFastApprox"], x, None)


def log_softmax(x: array, axis: int = -1) -> array:
    """The logarithm of the softmax, without overflow.

    >>> nn.log_softmax(mx.array([1000.0, 0.0]))
    array([0, -1000], dtype=float32)
    """
    shift, total = shifted_total(x, some_axes(axis, x.ndim, "log_softmax"))
    return (widened(x) - shift - m.log(total)).astype(at_least_float(x.dtype))


def relu2(x: array) -> array:
    """max(x, 0)²."""
    return m.square(relu(x))


def relu6(x: array) -> array:
    """x kept between 0 and 6."""
    return m.minimum(relu(x), 6.0)


@in_float32
def leaky_relu(x: array, negative_slope: float = 0.01) -> array:
    """negative_slope * x where x is negative, and x elsewhere."""
    flat = isinstance(negative_slope, (int, float)) and not negative_slope
    return m.where(x < 0, 0.0 if flat else negative_slope * x, x)


@in_float32
def prelu(x: array, alpha: array) -> array:
    """x where it is positive, and alpha * x elsewhere."""
    return m.maximum(0, x) + alpha * m.minimum(0, x)


@in_float32
def elu(x: array, alpha: float = 1.0) -> array:
    """x where it is positive, and alpha * (exp(x) - 1) elsewhere."""
    return m.where(x > 0, x, alpha * m.expm1(m.where(x > 0, 0, x)))


@in_float32
def celu(x: array, alpha: float = 1.0) -> array:
    """`elu` with exp(x / alpha), so that its slope is continuous."""
    return m.where(x > 0, x, alpha * m.expm1(m.where(x > 0, 0, x) / alpha))


@in_float32
def selu(x: array) -> array:
    """1.0507 * elu(x, 1.67326), which keeps a mean of 0 and a variance of 1."""
    return elu(x, 1.67326) * 1.0507


def sigmoid(x: array) -> array:
    """1 / (1 + exp(-x))."""
    return m.sigmoid(x)


def tanh(x: array) -> array:
    """The hyperbolic tangent."""
    return m.tanh(x)


def softplus(x: array) -> array:
    """log(1 + exp(x))."""
    return m.logaddexp(x, 0)


def log_sigmoid(x: array) -> array:
    """The logarithm of the sigmoid, without overflow."""
    return -softplus(-x)


@in_float32
def softsign(x: array) -> array:
    """x / (1 + |x|)."""
    x = m.clip(x, -(2.0**60), 2.0**60)  # from there on it is ±1, even in float64
    return x / (1 + m.abs(x))


@in_float32
def softshrink(x: array, lambd: float = 0.5) -> array:
    """x moved towards zero by `lambd`, and no further."""
    return m.where(m.abs(x) > lambd, x - m.sign(x) * lambd, 0)


def hard_shrink(x: array, lambd: float = 0.5) -> array:
    """x where its size exceeds `lambd`, and zero elsewhere."""
    return m.where(m.abs(x) > lambd, x, 0)


def hard_tanh(x: array, min_val: float = -1.0, max_val: float = 1.0) -> array:
    """x kept between two bounds."""
    return m.clip(x, min_val, max_val)


@in_float32
def hardswish(x: array) -> array:
    """x * relu6(x + 3) / 6."""
    near = m.clip(x, -3, 3)
    return m.where(x >= 3, x, near * (near + 3) / 6)


@in_float32
def mish(x: array) -> array:
    """x * tanh(softplus(x))."""
    near = m.clip(x, -SATURATED, SATURATED)
    return m.where(x > SATURATED, x, near * m.tanh(softplus(near)))


def step(x: array, threshold: float = 0.0) -> array:
    """1 from the threshold on, and 0 below it."""
    return m.where(x >= threshold, 1, 0)


def softmax(x: array, axis: int = -1) -> array:
    """exp(x), scaled to sum to 1 along an axis."""
    return m.softmax(x, axis)


def softmin(x: array, axis: int = -1) -> array:
    """The softmax of -x."""
    return m.softmax(-x, axis)


def glu(x: array, axis: int = -1) -> array:
    """The first half of an axis times the sigmoid of the second.

    >>> nn.glu(mx.array([2.0, 6.0, 0.0, 0.0]))
    array([1, 3], dtype=float32)
    """
    return _gated(*m.split(x, 2, axis))


@in_float32
def _gated(values: array, gates: array) -> array:
    return values * m.sigmoid(gates)


class ReLU(Module):
    """Applies `relu`."""

    def __call__(self, x: array) -> array:
        return relu(x)


class ReLU2(Module):
    """Applies `relu2`."""

    def __call__(self, x: array) -> array:
        return relu2(x)


class ReLU6(Module):
    """Applies `relu6`."""

    def __call__(self, x: array) -> array:
        return relu6(x)


class SiLU(Module):
    """Applies `silu`."""

    def __call__(self, x: array) -> array:
        return silu(x)


class SELU(Module):
    """Applies `selu`."""

    def __call__(self, x: array) -> array:
        return selu(x)


class Sigmoid(Module):
    """Applies `sigmoid`."""

    def __call__(self, x: array) -> array:
        return sigmoid(x)


class Tanh(Module):
    """Applies `tanh`."""

    def __call__(self, x: array) -> array:
        return tanh(x)


class Softplus(Module):
    """Applies `softplus`."""

    def __call__(self, x: array) -> array:
        return softplus(x)


class LogSigmoid(Module):
    """Applies `log_sigmoid`."""

    def __call__(self, x: array) -> array:
        return log_sigmoid(x)


class Softsign(Module):
    """Applies `softsign`."""

    def __call__(self, x: array) -> array:
        return softsign(x)


class HardTanh(Module):
    """Applies `hard_tanh`."""

    def __call__(self, x: array) -> array:
        return hard_tanh(x)


class Hardswish(Module):
    """Applies `hardswish`."""

    def __call__(self, x: array) -> array:
        return hardswish(x)


class Mish(Module):
    """Applies `mish`."""

    def __call__(self, x: array) -> array:
        return mish(x)


class Softmax(Module):
    """Applies `softmax` along the last axis."""

    def __call__(self, x: array) -> array:
        return softmax(x)


class Softmin(Module):
    """Applies `softmin` along the last axis."""

    def __call__(self, x: array) -> array:
        return softmin(x)


class LogSoftmax(Module):
    """Applies `log_softmax` along the last axis."""

    def __call__(self, x: array) -> array:
        return log_softmax(x)


class LeakyReLU(Module):
    """Applies `leaky_relu`."""

    def __init__(self, negative_slope: float = 0.01) -> None:
        super().__init__()
        self.negative_slope = negative_slope

    def __call__(self, x: array) -> array:
        return leaky_relu(x, self.negative_slope)


class ELU(Module):
    """Applies `elu`."""

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        self.alpha = alpha

    def __call__(self, x: array) -> array:
        return elu(x, self.alpha)


class CELU(Module):
    """Applies `celu`."""

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        self.alpha = alpha

    def __call__(self, x: array) -> array:
        return celu(x, self.alpha)


class Softshrink(Module):
    """Applies `softshrink`."""

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = lambd

    def __call__(self, x: array) -> array:
        return softshrink(x, self.lambd)


class HardShrink(Module):
    """Applies `hard_shrink`."""

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = lambd

    def __call__(self, x: array) -> array:
        return hard_shrink(x, self.lambd)


class Step(Module):
    """Applies `step`."""

    def __init__(self, threshold: float = 0.0) -> None:
        super().__init__()
        self.threshold = threshold

    def __call__(self, x: array) -> array:
        return step(x, self.threshold)


class GLU(Module):
    """Applies `glu`, which halves the length of `axis`."""

    def __init__(self, axis: int = -1) -> None:
        super().__init__()
        self.axis = axis

    def __call__(self, x: array) -> array:
        return glu(x, self.axis)


class PReLU(Module):
    """Applies `prelu` with slopes that are learned.

    `weight` is (num_parameters,): one slope, or one for each channel along the last axis.

    >>> nn.PReLU()(mx.array([-4.0, 4.0]))
    array([-1, 4], dtype=float32)
    """

    def __init__(self, num_parameters: int = 1, init: float = 0.25) -> None:
        super().__init__()
        self.weight = m.full(num_parameters, init)

    def __call__(self, x: array) -> array:
        return prelu(x, self.weight)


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
