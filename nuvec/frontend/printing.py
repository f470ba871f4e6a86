"""The text form of an array."""

import contextlib
import dataclasses
import operator
import reprlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

EDGE = 3  # an axis longer than twice this shows only its ends


@dataclasses.dataclass
class PrintOptions:
    """How arrays print: floats with `precision` decimal places or, for -1, six digits."""

    precision: int = -1


_options = PrintOptions()


def get_printoptions() -> PrintOptions:
    """A copy of the options in effect."""
    return dataclasses.replace(_options)


def set_printoptions(precision: int = -1) -> None:
    """Print floats with that many decimal places or, for -1, with six significant digits."""
    if operator.index(precision) < -1:
        raise ValueError(f"[set_printoptions] The precision, {precision}, is below -1.")
    _options.precision = precision


@contextlib.contextmanager
def printoptions(precision: int = -1) -> Iterator[None]:
    """A context manager inside which `set_printoptions(precision)` holds.

    >>> with mx.printoptions(precision=2):
    ...     print(mx.array([mx.pi]))
    array([3.14], dtype=float32)
    """
    before = _options.precision
    set_printoptions(precision)
    try:
        yield
    finally:
        _options.precision = before


def _number(value: bool | int | float | complex) -> str:
    style = "g" if _options.precision < 0 else f".{_options.precision}f"
    if isinstance(value, complex):
        return f"{value.real:{style}}{value.imag:+{style}}j"
    return f"{value:{style}}" if isinstance(value, float) else str(value)


def _nested(values: Any, indent: int) -> str:
    if values.ndim == 0:
        return _number(values.item())
    count = len(values)
    shown = range(count) if count <= 2 * EDGE else [*range(EDGE), None, *range(-EDGE, 0)]
    parts = ["..." if i is None else _nested(values[i], indent + 1) for i in shown]
    return "[" + (", " if values.ndim == 1 else ",\n" + " " * (indent + 1)).join(parts) + "]"


def text(values: np.ndarray, dtype_name: str) -> str:
    return f"array({_nested(values, len('array(')) if values.size else '[]'}, dtype={dtype_name})"


def teach_reprlib(array_type: type) -> None:
    """Until Python 3.13, `reprlib` takes any type named `array` for the standard library's."""
    theirs = reprlib.Repr.repr_array

    def repr_array(self: reprlib.Repr, x: Any, level: int) -> str:
        return (reprlib.Repr.repr_instance if isinstance(x, array_type) else theirs)(self, x, level)

    if sys.version_info < (3, 13):
        setattr(reprlib.Repr, "repr_array", repr_array)  # noqa: B010
