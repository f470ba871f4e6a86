"""How a GPU shares a reduction out. It follows from the sizes and the dtype alone."""

from typing import NamedTuple

import numpy as np

from nuvec.backends.gpu.codegen import Generated
from nuvec.backends.gpu.kernels import OPERATORS, label
from nuvec.backends.gpu.shader import SIMD, THREADS, Shader
from nuvec.base.elementwise import STORED_TYPES, VALUE_TYPES
from nuvec.core.dtype import Dtype, float32
from nuvec.lowering.operands import Reduction, divide_up
from nuvec.lowering.shapes import pack

# With fewer threadgroups than this a large GPU has idle cores, and a long axis is split.
ENOUGH_GROUPS = 1024
# The most values that one accumulator takes in sequence, which bounds a float sum's error.
MAX_STEPS = 128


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
    _, _, outer, length, inner, strategy = reduction
    if strategy is not None:
        planes, shared = strategy
        team, chunks = THREADS if shared else SIMD if planes else 1, divide_up(inner, chunk)
        # Across columns, a threadgroup takes as many outputs as one access to memory serves.
        team = team if inner == 1 or not shared else THREADS // min(SIMD, power_of_two(chunks))
        return Split(team, length, 1, divide_up(outer * chunks * team, THREADS))
    if inner == 1:
        team = (
            1 if length <= 64 else SIMD if length <= (4096 if outer >= 4096 else 1024) else THREADS
        )
        tasks, stride, least = outer, team * chunk, 16 // min(chunk, 4)
    else:
        chunks = divide_up(inner, chunk)
        # Where there is little work, a threadgroup takes fewer columns and shorter walks down them.
        work = outer * chunks * length
        across, least = (SIMD, 32) if work > 2**23 else (8 if work > 2**16 or chunk == 1 else 2, 8)
        shortest = 2 if across == 2 else 8
        team = min(THREADS // min(across, power_of_two(chunks)), power_of_two(length // shortest))
        tasks, stride = outer * chunks, team
    wanted = divide_up(ENOUGH_GROUPS * THREADS, tasks * team)
    steps = min(max(divide_up(length, stride * wanted), least, 4 * least * (team == 1)), MAX_STEPS)
    piece = min(length, steps * stride) if length > 2 * least * stride else length
    pieces = divide_up(length, piece)
    return Split(team, piece, pieces, divide_up(tasks * pieces * team, THREADS))


def identity_bits(op: str, dtype: Dtype) -> bytes:
    """The value that `op` leaves others unchanged with, as `Bits` reads it."""
    name = "complex64" if dtype.kind == "c" else dtype.name
    return np.array(_identity(op, dtype), name).tobytes().ljust(8, b"\0")


def _identity(op: str, dtype: Dtype) -> float | complex:
    if op == "logsum":
        return -np.inf
    if op in ("sum", "prod"):
        return op == "prod"
    if dtype.kind in "ui":
        limits = np.iinfo(dtype.name)
        return int(limits.min if op == "max" else limits.max)
    if dtype.kind == "b":
        return op == "min"
    bound = -np.inf if op == "max" else np.inf
    return bound if dtype.kind == "f" else complex(bound, bound)


class Pass:
    """One kernel of a reduction, which combines in `dtype`. Only the last has a single piece."""

    def __init__(self, reduction: Reduction, dtype: Dtype, result: Dtype, chunk: int) -> None:
        self.reduction, self.dtype, self.result, self.chunk = reduction, dtype, result, chunk
        self.split = split(reduction, chunk)
        op, value = reduction.op, VALUE_TYPES[dtype.name]
        if op.startswith("arg"):
            self.reducer = f"Finding<{str(op == 'argmax').lower()}, {value}>"
            self.state_size = 2 * max(dtype.size, 4)
        else:
            self.reducer, self.state_size = f"Folding<{OPERATORS[op]}, {value}>", dtype.size
        self.state = f"{self.reducer}::State"

    def following(self) -> "Pass":
        """The pass over this one's pieces."""
        return Pass(self.reduction._replace(length=self.split.pieces), self.dtype, self.result, 1)

    def params(self) -> bytes:
        """A `ReduceParams`."""
        sizes = pack(*self.reduction[2:5], self.split.piece, self.split.pieces, self.split.team)
        return sizes + identity_bits(self.reduction.op.removeprefix("arg"), self.dtype)

    def of_program(self, code: Generated, variant: str, index: str) -> Shader:
        shader = self._shader(variant, index, code.types, code.construction, "p.head")
        return shader._replace(params="Params", definitions=code.definitions)

    def of_partials(self, index: str) -> Shader:
        program = f"Partials<{self.state}, {index}>{{b0}}"
        return self._shader(
            f"{self.dtype.name}_partials", index, (f"const {self.state}",), program, "p"
        )

    def _shader(
        self, variant: str, index: str, inputs: tuple[str, ...], program: str, params: str
    ) -> Shader:
        if self.reduction.inner == 1:
            planes = self.reduction.strategy != (False, True)
            kind, template = "rows", f"{self.reducer}, {self.split.team}, {str(planes).lower()}"
            length = "kThreads / kSimd" if planes else "kThreads"
        else:
            kind, template, length = "columns", self.reducer, f"{self.chunk} * kThreads / 2"
        return Shader(
            label("reduce", self.reduction.op, kind, variant, index=index),
            ("map.metal", "reduce.metal"),
            (*inputs, self.state if self.split.pieces > 1 else STORED_TYPES[self.result.name]),
            "ReduceParams",
            f"reduce_{kind}<{template}>({program}, b{len(inputs)}, {params}, scratch, at);",
            (self.state, length),
        )


class SharedPass(Pass):
    """A whole sum in one kernel, whose threadgroups each add a piece to the result."""

    def __init__(self, size: int, groups: int | None, chunk: int) -> None:
        super().__init__(Reduction("sum", 0, 1, size, 1), float32, float32, chunk)
        count = groups or min(divide_up(size, 16 * THREADS), ENOUGH_GROUPS)
        piece = chunk * divide_up(size, chunk * count)
        self.split = Split(THREADS, piece, divide_up(size, piece), divide_up(size, piece))
        self.reducer = "Adding"
