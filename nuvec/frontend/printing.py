"""The text form of an array."""

from typing import Any

import numpy as np

EDGE = 3  # an axis longer than twice this shows only its ends


def _number(value: bool | int | float | complex) -> str:
    if isinstance(value, complex):
        return f"{value.real:g}{value.imag:+g}j"
    return f"{value:g}" if isinstance(value, float) else str(value)


def _nested(values: Any, indent: int) -> str:
    if values.ndim == 0:
        return _number(values.item())
    count = len(values)
    shown = range(count) if count <= 2 * EDGE else [*range(EDGE), None, *range(-EDGE, 0)]
    parts = ["..." if i is None else _nested(values[i], indent + 1) for i in shown]
    return "[" + (", " if values.ndim == 1 else ",\n" + " " * (indent + 1)).join(parts) + "]"


def text(values: np.ndarray, dtype_name: str) -> str:
    return f"array({_nested(values, len('array(')) if values.size else '[]'}, dtype={dtype_name})"
