"""The derivatives of the norms. A GPU has a kernel for that of the input."""

import functools
from collections.abc import Sequence

from nuvec import ops as m
from nuvec.core import device
from nuvec.core.primitive import Kind, Primitive
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops import fast
from nuvec.ops.reduce import widened


def _composed(inputs: Sequence[array], eps: float, has_weight: bool, centred: bool) -> array:
    """A few passes, which each read the inputs and store little."""
    x, g = inputs[0], inputs[-1]

    # `depends` makes a pass's values its own. Shared between passes, they would be stored.
    def read(a: array, after: array) -> array:
        return widened(m.depends(a, after))

    def deviation(after: array) -> array:
        return read(x, after) - mean if centred else read(x, after)

    def slope(after: array) -> array:
        return read(g, after) * weight if has_weight else read(g, after)

    weight = widened(inputs[1]) if has_weight else g
    mean = m.mean(widened(x), -1, True) if centred else x
    scale = m.rsqrt(m.mean(m.square(deviation(mean)), -1, True) + eps)
    along = m.mean(slope(scale) * deviation(scale), -1, True) * m.square(scale)
    last = m.mean(slope(along), -1, True) if centred else along
    moved = slope(last) - deviation(last) * along
    return ((moved - last if centred else moved) * scale).astype(g.dtype)


def input_gradient(inputs: Sequence[array], eps: float, has_weight: bool, centred: bool) -> array:
    """From the input, the weight if there is one, and the cotangent."""
    x = inputs[0]
    if device.default_device().type is device.cpu or x.itemsize > 4:
        return _composed(inputs, eps, has_weight, centred)
    primitive = Primitive("NormGradient", Kind.KERNEL, (eps, has_weight, centred))
    return calls.apply(primitive, inputs, x.shape, x.dtype)


def _norm(
    centred: bool,
    g: array,
    out: array,
    inputs: Sequence[array],
    eps: float,
    has_weight: bool,
    has_bias: bool,
) -> list[array]:
    x = inputs[0]
    found = [input_gradient([*inputs[: 1 + has_weight], g], eps, has_weight, centred)]
    if has_weight:
        plain = fast.layer_norm(x, None, None, eps) if centred else fast.rms_norm(x, None, eps)
        found.append(widened(g) * plain)
    return found + [g] * has_bias


VJP = {"RMSNorm": functools.partial(_norm, False), "LayerNorm": functools.partial(_norm, True)}
COMPOSED = {"NormGradient": _composed}
