"""The instruction LOAD, by which a kernel reads a concatenation, padding or a gather in place.

Its arguments are inputs, which it alone reads. They form cases, and the first that holds is taken.
A case is any *coordinates*, then any *offsets*, and then an *array* or a literal:

- A coordinate is no memory, but the number that its offset and strides would address. The case
  holds where each is from 0 to below its `limit`. The last case has none.
- Offsets are int64 elements, which are added to the array's address.
"""

from collections.abc import Sequence
from typing import NamedTuple

from nuvec.core.dtype import uint8
from nuvec.lowering.operands import Dims, Operand, Program


class Case(NamedTuple):
    """By the numbers of a program's inputs."""

    coordinates: list[int]
    offsets: int | None
    source: int


def coordinate(shape: Dims, axis: int, start: int, length: int) -> Operand:
    """One that holds for `length` places of an axis, from `start` on."""
    strides = tuple(int(a == axis) for a in range(len(shape)))
    return Operand(-1, uint8, shape, strides, offset=-start, role="coordinate", limit=length)


def cases(program: Program, args: Sequence[int]) -> list[Case]:
    found, coordinates, offsets = list[Case](), list[int](), None
    for arg in args:
        role = program.inputs[arg].role
        if role == "coordinate":
            coordinates.append(arg)
        elif role == "offsets":
            offsets = arg
        else:
            found.append(Case(coordinates, offsets, arg))
            coordinates, offsets = [], None
    return found


def simplified(terms: Sequence[Operand]) -> list[Operand]:
    """Without the coordinates that always hold, and the cases that are never taken."""
    found, case, possible = list[Operand](), list[Operand](), True
    for x in terms:
        if x.role == "coordinate":
            spans = [s * (n - 1) for n, s in zip(x.shape, x.strides, strict=True)]
            low, high = (x.offset + sum(pick(s, 0) for s in spans) for pick in (min, max))
            possible &= high >= 0 and low < x.limit
            case += [x] * (low < 0 or high >= x.limit)
        elif x.role == "offsets":
            case.append(x)
        elif not possible:
            case, possible = [], True
        elif any(term.role == "coordinate" for term in case):
            found, case = [*found, *case, x], []
        else:
            return [*found, *case, x]
    # What is left of a case that never holds cannot be reached, so the one before it is the last.
    *others, last = found
    while others and others[-1].role == "coordinate":
        others.pop()
    return [*others, last]
