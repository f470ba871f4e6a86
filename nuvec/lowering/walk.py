"""Strided axes as a `Walk`, by which a kernel maps a row-major position to an offset."""

from nuvec.lowering.blocks import pack
from nuvec.lowering.operands import Operand, collapse
from nuvec.lowering.planner import Planner

MAX_RANK = 8
BATCH = slice(-2)  # the axes before a matrix's


def walk(x: Operand, axes: slice) -> bytes:
    shape, (strides,) = collapse(x.shape[axes], x.strides[axes])
    return pack("Walk", rank=len(shape), shape=shape, strides=strides)


def walkable(planner: Planner, x: Operand, axes: slice) -> Operand:
    """`x`, or a copy of it, whose `axes` fit a `Walk`."""
    fits = len(collapse(x.shape[axes], x.strides[axes])[0]) <= MAX_RANK
    return x if fits else planner.contiguous(x)
