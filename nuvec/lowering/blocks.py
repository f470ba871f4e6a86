"""Kernels' parameter blocks. Each is declared once, as a struct in `shaders/`, and packed by name.

Every member has 8 bytes, or is another such struct, so all compilers lay it out alike.
"""

import functools
import itertools
import re
import struct
from typing import Any

from nuvec.base import shaders

_STRUCT = re.compile(r"^struct (\w*Params|Walk) \{\n(.*?)^\};", re.MULTILINE | re.DOTALL)
_DECLARATION = re.compile(r"^ *(\w+)(?:<\w+>)? ([^;/]+);", re.MULTILINE)
_MEMBER = re.compile(r"(\w+)(?:\[(\d+)\])?")
_CODES = {"long": "q", "ulong": "Q", "Real": "f4x", "AtLaunch": "q"}


@functools.cache
def _declarations() -> dict[str, str]:
    return dict(found for name in shaders.paths() for found in _STRUCT.findall(shaders.text(name)))


class _Layout:
    def __init__(self, name: str) -> None:
        self.lengths: dict[str, int] = {}  # by member: that of an array, or 0
        codes = []
        for kind, members in _DECLARATION.findall(_declarations()[name]):
            code = _CODES.get(kind) or f"{_layout(kind).struct.size}s"
            for member, length in _MEMBER.findall(members):
                self.lengths[member] = int(length or 0)
                codes.append(code * int(length or 1))
        self.struct: struct.Struct = struct.Struct("".join(codes))
        starts = itertools.accumulate(map(struct.calcsize, codes), initial=0)
        self.offsets = dict(zip(self.lengths, starts, strict=False))


_layout = functools.cache(_Layout)


def pack(name: str, /, **members: Any) -> bytes:
    """The struct of that name. A short array ends in zeros; an inner struct is given packed."""
    layout, values = _layout(name), []
    if members.keys() != layout.lengths.keys():
        raise TypeError(f"[pack] {name} has the members {[*layout.lengths]}, not {[*members]}.")
    for member, length in layout.lengths.items():
        value = members[member]
        values += [*value, *[0] * (length - len(value))] if length else [value]
    return layout.struct.pack(*values)


def offset(name: str, member: str) -> int:
    """Where an `AtLaunch` lies, which takes the value of a literal."""
    return _layout(name).offsets[member]


def words(*values: int) -> bytes:
    """For what has no declaration in `shaders/`: addresses, and generated kernels' own blocks."""
    return struct.pack(f"{len(values)}q", *values)
