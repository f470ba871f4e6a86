"""Derivatives of special functions and activations, as operations, which have derivatives too."""

import math

from nuvec import ops as m
from nuvec.base.elementwise import SATURATED
from nuvec.core.builtin import ELEMENTWISE
from nuvec.frontend import calls
from nuvec.frontend.array import array

# The Bernoulli numbers from the second to the sixteenth.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)


def trigamma(a: array) -> array:
    """The recurrence takes the argument up to where the asymptotic series holds."""
    steps, terms = (10, 8) if a.itemsize == 8 else (4, 4)
    reflected = a < 0
    x = m.where(reflected, 1 - a, a)
    r, total = 1 / (x + steps), _BERNOULLI[terms - 1] * m.ones_like(a)
    for number in reversed(_BERNOULLI[: terms - 1]):
        total = total * (r * r) + number
    total = r + r * r * (0.5 + r * total)
    for k in reversed(range(steps)):
        total = total + m.square(1 / (x + k))
    pole = math.pi / m.sin(math.pi * m.where(reflected, a - m.round(a), 0.5))
    return m.where(reflected, pole * pole - total, total)


def of_log_ndtr(out: array, a: array) -> array:
    """The density over the probability. In the lower tail, Laplace's continued fraction."""
    edge, depth = (6, 24) if a.itemsize == 8 else (3, 16)
    in_tail = a < -edge
    fraction = x = m.where(in_tail, -a, edge)
    for k in range(depth, 0, -1):
        fraction = x + k / fraction
    near = m.clip(a, -2 * edge, 40)
    plain = m.exp(-0.5 * near * near - m.where(in_tail, 0, out)) / math.sqrt(2 * math.pi)
    return m.where(in_tail, fraction, plain)


def of_i1e(out: array, a: array) -> array:
    small = m.abs(a) < 1e-15
    return m.i0e(a) - m.sign(a) * out - m.where(small, 0.5, out / m.where(small, 1, a))


def _unless_saturated(a: array) -> array:
    """As the factor of a gate's slope, whose 0 an infinity would turn into NaN."""
    return m.where(m.abs(a) < SATURATED, a, 0)


def of_silu(a: array) -> array:
    gate = m.sigmoid(a)
    return gate * (1 + _unless_saturated(a) * (1 - gate))


def of_gelu(a: array) -> array:
    return calls.unary(ELEMENTWISE["GeluSlope"], a, None)


def of_gelu_slope(a: array) -> array:
    a = m.clip(a, -SATURATED, SATURATED)
    return m.exp(-0.5 * a * a) * (2 - a * a) * (1 / math.sqrt(2 * math.pi))


def of_gelu_approx(a: array) -> array:
    a = m.clip(a, -SATURATED, SATURATED)
    linear = math.sqrt(2 / math.pi) * a
    cubic = 0.044715 * a * a * linear
    t = m.tanh(linear + cubic)
    return 0.5 * (1 + t) * (1 + (1 - t) * (linear + 3 * cubic))


def of_gelu_fast_approx(a: array) -> array:
    return of_silu(1.702 * a)
