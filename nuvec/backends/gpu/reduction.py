"""How a GPU shares a reduction out. It follows from the sizes and the dtype alone."""

import math
from typing import NamedTuple

import numpy as np

from nuvec.backends.gpu.codegen import Generated, Way
from nuvec.backends.gpu.kernels import OPERATORS
from nuvec.backends.gpu.shader import SIMD, THREADS, Shader, label
from nuvec.base.elementwise import STORED_TYPES, VALUE_TYPES
from nuvec.core.dtype import Dtype, float32
from nuvec.lowering.blocks import pack
from nuvec.lowering.operands import Reduction, divide_up, power_of_two
from nuvec.lowering.region import SHORT_AXIS

# With fewer threadgroups than this a large GPU has idle cores, and a long axis is split.
ENOUGH_GROUPS = 1024
# The most values that one accumulator takes in sequence, which bounds a float sum's error.
MAX_STEPS = 128
# The longest row for one thread, a thread's share of a longer one, and the shortest piece of a row.
THREAD_ROW, SHARE, ROW_PIECE = 64, 32, 8192


class Split(NamedTuple):
    """A team of threads reduces one piece of the axis; for columns, of one chunk of outputs."""

    team: int
    piece: int
    pieces: int
    groups: int


def _forced(reduction: Reduction, chunk: int, planes: bool, shared: bool) -> Split:
    """One piece, by the team that a strategy names."""
    team, chunks = THREADS if shared else SIMD if planes else 1, divide_up(reduction.inner, chunk)
    if shared and reduction.inner > 1:
        # Across columns, a threadgroup takes as many outputs as one access to memory serves.
        team = THREADS // min(SIMD, power_of_two(chunks))
    return Split(team, reduction.length, 1, divide_up(reduction.outer * chunks * team, THREADS))


def _in_pieces(tasks: int, length: int, team: int, least_steps: int) -> Split:
    """Cut the columns until the GPU is busy."""
    wanted = divide_up(ENOUGH_GROUPS * THREADS, tasks * team)
    steps = max(divide_up(length, team * wanted), least_steps * (4 if team == 1 else 1))
    piece = length if length <= 2 * least_steps * team else min(steps, MAX_STEPS) * team
    piece = min(length, piece)
    pieces = divide_up(length, piece)
    return Split(team, piece, pieces, divide_up(tasks * pieces * team, THREADS))


def _along_rows(rows: int, length: int, chunk: int) -> Split:
    """The order follows from the length alone, so a row gives the same bits in any batch."""
    team = min(max(power_of_two(divide_up(length, SHARE)), SIMD), THREADS)
    team = team if length > THREAD_ROW else 1
    piece = ROW_PIECE * divide_up(length, ROW_PIECE * ENOUGH_GROUPS)
    piece = min(length, piece, MAX_STEPS * THREADS * chunk)
    pieces = divide_up(length, piece)
    return Split(team, piece, pieces, divide_up(rows * pieces * team, THREADS))


def _down_columns(outer: int, length: int, chunks: int, chunk: int) -> Split:
    """Where there is little work, a threadgroup takes fewer columns and shorter walks down them."""
    work = outer * chunks * length
    if work > 2**23:
        across, shortest_walk, least_steps = SIMD, 8, 32
    elif work > 2**16 or chunk == 1:
        across, shortest_walk, least_steps = 8, 8, 8
    else:
        across, shortest_walk, least_steps = 2, 2, 8
    team = min(THREADS // min(across, power_of_two(chunks)), power_of_two(length // shortest_walk))
    team = team if length > SHORT_AXIS else 1
    return _in_pieces(outer * chunks, length, team, least_steps)


def split(reduction: Reduction, chunk: int) -> Split:
    if reduction.strategy is not None:
        return _forced(reduction, chunk, *reduction.strategy)
    if reduction.inner == 1:
        return _along_rows(reduction.outer, reduction.length, chunk)
    return _down_columns(
        reduction.outer, reduction.length, divide_up(reduction.inner, chunk), chunk
    )


def identity_bits(op: str, dtype: Dtype) -> int:
    """The value that `op` leaves others unchanged with, as `Bits` reads it."""
    name = "complex64" if dtype.kind == "c" else dtype.name
    return int.from_bytes(np.array(_identity(op, dtype), name).tobytes(), "little")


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


def chunk_of(dtype: Dtype, reduction: Reduction) -> int:
    """It divides the last axis, so that every chunk is whole. A short axis is one chunk."""
    last = reduction.length if reduction.inner == 1 else reduction.inner
    # Along rows it is the same for every dtype, so that all reductions of a region can share it.
    longest = 8 if dtype.size <= 2 and reduction.inner > 1 else 4
    return last if last <= SHORT_AXIS else math.gcd(last, longest)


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
        self.identity = identity_bits(op.removeprefix("arg"), dtype)
        if op == "sum" and dtype.kind == "f":
            self.identity = 1 << 8 * dtype.size - 1  # only -0 leaves both zeros as they are

    def following(self) -> "Pass":
        """The pass over this one's pieces."""
        return Pass(self.reduction._replace(length=self.split.pieces), self.dtype, self.result, 1)

    def way(self) -> Way:
        r, s = self.reduction, self.split
        return Way(r.length, r.inner, divide_up(s.piece, s.team * (1, self.chunk)[r.inner == 1]))

    def params(self) -> bytes:
        r, s = self.reduction, self.split
        return pack(
            "ReduceParams",
            outer=r.outer, length=r.length, inner=r.inner, piece=s.piece, pieces=s.pieces,
            down=s.team, identity=self.identity,
        )  # fmt: skip

    def of_program(self, code: Generated, variant: str, index: str, count: int = 1) -> Shader:
        """For a program with that many results."""
        shader = self._shader(variant, index, code.types, code.construction(), "p.head", count)
        return shader._replace(params="Params", definitions=code.definitions)

    def of_partials(self, index: str) -> Shader:
        program = f"Partials<{self.state}, {index}>{{b0}}"
        return self._shader(
            f"{self.dtype.name}_partials", index, (f"const {self.state}",), program, "p"
        )

    def _shader(
        self,
        variant: str,
        index: str,
        inputs: tuple[str, ...],
        program: str,
        params: str,
        count: int = 1,
    ) -> Shader:
        if self.reduction.inner == 1:
            planes = self.reduction.strategy != (False, True)
            kind, template = "rows", f"{self.reducer}, {self.split.team}, {str(planes).lower()}"
            length = "kThreads / kSimd" if planes else "kThreads"
        else:
            kind, template, length = "columns", self.reducer, f"{self.chunk} * kThreads / 2"
        out = self.state if self.split.pieces > 1 else STORED_TYPES[self.result.name]
        buffers = ", ".join(f"b{len(inputs) + k}" for k in range(count))
        targets = f"Targets<{out}, {count}>{{{{{buffers}}}}}"
        return Shader(
            label(
                "reduce", self.reduction.op, f"x{count}" * (count > 1), kind, variant, index=index
            ),
            ("map.metal", "reduce.metal"),
            (*inputs, *[out] * count),
            "ReduceParams",
            f"reduce_{kind}<{template}>({program}, {targets}, {params}, scratch, at);",
            (self.state, length),
        )


class SharedPass(Pass):
    """A whole sum in one kernel, whose threadgroups each add a piece to the result."""

    def __init__(self, size: int, groups: int | None, dtype: Dtype) -> None:
        whole = Reduction("sum", 0, 1, size, 1)
        super().__init__(whole, float32, float32, chunk := chunk_of(dtype, whole))
        count = groups or min(divide_up(size, 16 * THREADS), ENOUGH_GROUPS)
        piece = chunk * divide_up(size, chunk * count)
        self.split = Split(THREADS, piece, divide_up(size, piece), divide_up(size, piece))
        self.reducer = "Adding"
