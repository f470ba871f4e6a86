"""`debug.print`. `transforms/effects.py` carries it through traces."""

import itertools
import string
from typing import Any

import numpy as np

from nuvec.core.dtype import bfloat16, float32
from nuvec.frontend.array import array
from nuvec.frontend.trees import arrays_in
from nuvec.ops.primitive import apply
from nuvec.transforms import effects


def _escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def _numbered(format: str, args: Any, named: dict[str, Any]) -> tuple[str, list[array]]:
    """A format whose only fields are the numbers of its arrays, and those."""
    formatter, count, text, arrays = string.Formatter(), itertools.count(), "", list[array]()
    for literal, name, spec, conversion in formatter.parse(format):
        text += _escaped(literal)
        if name is None:
            continue
        value = formatter.get_field(name or str(next(count)), args, named)[0]
        options = f"{'!' + conversion if conversion else ''}:{spec}}}"
        if isinstance(value, array):
            arrays.append(value.astype(float32) if value.dtype is bfloat16 else value)
            # What cannot be formatted raises now, and not when it is computed.
            ("{0" + options).format(np.zeros([0] * value.ndim, arrays[-1].dtype.name)[()])
            text += f"{{{len(arrays) - 1}{options}"
        elif arrays_in(value):
            raise TypeError(f"a {type(value).__name__} holds arrays; give each its own field")
        else:
            text += _escaped(("{0" + options).format(value))
    return text, arrays


def print(format: str, *arrays: Any, **named: Any) -> None:
    """Print a line with the values of arrays, also inside `compile`, `vmap`, `scan` and `cond`.

    Lines come in the program's order: at each call, for each example and step, and only from a
    branch that is taken. The outermost call waits for them. A gradient does not repeat them.

    Args:
        format: A text for `str.format`, to which arrays are NumPy's. So a 0-d one takes a
            specification such as `{:.3f}`.
        *arrays: The values of its fields.
        **named: The values of its named fields.

    Example:
        >>> mx.debug.print("loss {:.2f} at {}", mx.array(0.5), mx.arange(3))
        loss 0.50 at [0 1 2]
    """
    try:
        text, found = _numbered(format, arrays, named)
    except (LookupError, ValueError, TypeError) as error:
        raise ValueError(f"[debug.print] {format!r} does not fit its values: {error}.") from None
    effects.complete(apply(effects.PRINT, [effects.token(), *found], effects.Text(text)))
