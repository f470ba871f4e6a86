"""How a GPU shares a reduction out. It follows from the sizes and the dtype alone."""

from typing import NamedTuple

import numpy as np

from nuvec.base.elementwise import VALUE_TYPES
from nuvec.core.dtype import Dtype
from nuvec.gpu.kernels import OPERATORS
from nuvec.gpu.shader import SIMD, THREADS
from nuvec.runtime.shapes import pack
from nuvec.runtime.task import Reduction

# With fewer threadgroups than this a large GPU has idle cores, and a long axis is split.
ENOUGH_GROUPS = 1024
# The most values that one accumulator takes in sequence, which bounds a float sum's error.
MAX_STEPS = 128


def divide_up(a: int, b: int) -> int:
    return -(-a // b)


def power_of_two(n: int) -> int:
    """The least power of two that is at least `n`."""
    return 1 << (max(n, 1) - 1).bit_length()


class Split(NamedTuple):
    """A team of threads reduces one piece of the axis; for columns, of one chunk of outputs."""

    team: int
    piece: int
    pieces: int
    groups: int


def split(reduction: Reduction, chunk: int) -> Split:
    _, _, outer, length, inner = reduction
    if inner == 1:
        team = (
            1 if length <= 16 else SIMD if length <= (4096 if outer >= 4096 else 1024) else THREADS
        )
        tasks, stride, least = outer, team * chunk, 16 // min(chunk, 4)
    else:
        chunks = divide_up(inner, chunk)
        team = min(THREADS // min(SIMD, power_of_two(chunks)), power_of_two(length // 8))
        tasks, stride, least = outer * chunks, team, 32
    wanted = divide_up(ENOUGH_GROUPS * THREADS, tasks * team)
    steps = min(max(divide_up(length, stride * wanted), least, 4 * least * (team == 1)), MAX_STEPS)
    piece = min(length, steps * stride) if length > 2 * least * stride else length
    pieces = divide_up(length, piece)
    return Split(team, piece, pieces, divide_up(tasks * pieces * team, THREADS))


def reducer(op: str, dtype: Dtype) -> str:
    """The C++ type that combines values of `dtype`, which is not of half precision."""
    value = VALUE_TYPES[dtype.name]
    if op.startswith("arg"):
        return f"Finding<{str(op == 'argmax').lower()}, {value}>"
    return f"Folding<{OPERATORS[op]}, {value}>"


def params(reduction: Reduction, shared: Split, dtype: Dtype) -> bytes:
    """A `ReduceParams`."""
    op = reduction.op.removeprefix("arg")
    identity: float | complex
    if op in ("sum", "prod"):
        identity = op == "prod"
    elif dtype.kind in "ui":
        identity = getattr(np.iinfo(dtype.name), "min" if op == "max" else "max")
    elif dtype.kind == "b":
        identity = op == "min"
    else:
        bound = -np.inf if op == "max" else np.inf
        identity = bound if dtype.kind == "f" else complex(bound, bound)
    sizes = pack(*reduction[2:], shared.piece, shared.pieces, shared.team)
    return sizes + np.array(identity, dtype.name).tobytes().ljust(8, b"\0")
