"""The sum of a value's cotangents. In 16 bits it rounds once."""

from typing import NamedTuple

from nuvec.core.dtype import Dtype
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops.common import on
from nuvec.ops.reduce import is_16_bit_float, widened


class _Terms(NamedTuple):
    """Of a sum in 16 bits. Two round once as they are, and more are added in float32."""

    first: array
    second: array | None
    dtype: Dtype


def accumulated(total: array | _Terms, g: array) -> array | _Terms:
    if not isinstance(total, _Terms):
        return _Terms(total, g, g.dtype) if is_16_bit_float(g) else total + g
    wide = total.first if total.second is None else widened(total.first) + total.second
    return _Terms(wide + g, None, total.dtype)


def settled(total: array | _Terms | None) -> array | None:
    if not isinstance(total, _Terms):
        return total
    with on(calls.node_of(total.first).stream):
        return (
            total.first.astype(total.dtype) if total.second is None else total.first + total.second
        )
