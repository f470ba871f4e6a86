"""What the scheduler asks a back end to plan."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

from nuvec.base.elementwise import OPS
from nuvec.core.builtin import Dims as Dims
from nuvec.core.dtype import Dtype

Binding = tuple[int, int, str, int]
# Whether a GPU is to use SIMD groups and threadgroup memory; None leaves it to the planner.
Strategy = tuple[bool, bool] | None
_SHORT_NAMES = {"subtract": "sub", "multiply": "mul", "divide": "div"}
# The instruction that finds stored elements. `loads.py` describes its arguments.
LOAD = "Load"


def divide_up(a: int, b: int) -> int:
    return -(-a // b)


def power_of_two(n: int) -> int:
    """The least power of two that is at least `n`."""
    return 1 << (max(n, 1) - 1).bit_length()


def around(shape: Dims, axis: int) -> tuple[int, int, int]:
    """`shape` as [outer, length, inner]."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def row_major(shape: Sequence[int]) -> Dims:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def memory_order(strides: Sequence[int]) -> list[int]:
    """The axes from the largest stride to the smallest."""
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def collapse(shape: Sequence[int], *layouts: Sequence[int]) -> tuple[Dims, list[Dims]]:
    """The fewest axes (at least one) that walk each of `layouts` in the same order."""
    lengths: list[int] = []
    merged: list[list[int]] = [[] for _ in layouts]
    for axis, length in enumerate(shape):
        if length == 1:
            continue
        if lengths and all(m[-1] == s[axis] * length for m, s in zip(merged, layouts, strict=True)):
            length *= lengths.pop()
            for strides in merged:
                strides.pop()
        lengths.append(length)
        for strides, layout in zip(merged, layouts, strict=True):
            strides.append(layout[axis])
    return tuple(lengths) or (1,), [tuple(strides) or (1,) for strides in merged]


class Operand(NamedTuple):
    """A strided array in one of a plan's slots."""

    slot: int
    dtype: Dtype
    shape: Dims
    strides: Dims  # in elements
    aligned: bool = True  # whether the first element is at a multiple of 16 bytes
    literal: bool = False  # whether it is one value, which a step may take as a parameter
    offset: int = 0  # bytes from the first element of the slot's own array
    unread: bool = False  # whether it is an output that nobody reads
    # Only a LOAD reads an array, offsets or a coordinate. A kernel supplies what is "given".
    role: Literal["", "array", "offsets", "coordinate", "given"] = ""
    limit: int = 0  # of an array, the elements that can be chosen; of a coordinate, its bound

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_row_major(self) -> bool:
        return collapse(self.shape, self.strides)[1] == [(1,)]

    @property
    def extent(self) -> int:
        """The largest distance in elements between two of its positions."""
        return sum(abs(s) * (n - 1) for n, s in zip(self.shape, self.strides, strict=True))

    def in_chunks(self, chunk: int) -> bool:
        """Whether each row starts at a multiple of that many elements."""
        outer = zip(self.shape[:-1], self.strides, strict=False)
        return self.aligned and all(stride % chunk == 0 or n == 1 for n, stride in outer)

    @property
    def mT(self) -> "Operand":
        return self.permuted([*range(len(self.shape) - 2), -1, -2])

    def permuted(self, axes: Iterable[int]) -> "Operand":
        order = list(axes)
        return self._replace(
            shape=tuple(self.shape[a] for a in order), strides=tuple(self.strides[a] for a in order)
        )

    def broadcast(self, shape: Dims) -> "Operand":
        kept = tuple(s if n != 1 else 0 for n, s in zip(self.shape, self.strides, strict=True))
        return self._replace(shape=shape, strides=(0,) * (len(shape) - len(kept)) + kept)

    def part(self, shape: Dims, first: int = 0, strides: Dims | None = None) -> "Operand":
        """Its memory from element `first` on, in another shape: row-major unless `strides` says."""
        skipped = first * self.dtype.size
        return self._replace(
            shape=shape,
            strides=row_major(shape) if strides is None else strides,
            aligned=self.aligned and skipped % 16 == 0,
            offset=self.offset + skipped,
        )

    def split(self, shape: Dims) -> "Operand":
        """In a shape that only splits its axes, and adds or drops those of length 1."""
        axes = ((n, s) for n, s in zip(self.shape, self.strides, strict=True) if n != 1)
        rest, stride, strides = 1, 0, []
        for n in shape:
            if rest == 1 < n:
                rest, stride = next(axes)
            rest //= n
            strides.append(stride * rest if n > 1 else 0)
        return self._replace(shape=shape, strides=tuple(strides))

    def bind(self, access: str) -> Binding:
        """Its entry in a step's list of buffers. An array's offset can lie outside its buffer."""
        if self.role == "array":
            return self.slot, 0, access, min(self.size, self.limit) * self.dtype.size
        distinct = math.prod(n for n, s in zip(self.shape, self.strides, strict=True) if s)
        return self.slot, self.offset, access, distinct * self.dtype.size


class Instruction(NamedTuple):
    op: str
    dtype: Dtype
    args: Dims  # values: a program's inputs are numbered first, then its instructions


class Program(NamedTuple):
    """Element-wise operations over one shape, which every operand has."""

    shape: Dims
    inputs: tuple[Operand, ...]
    instructions: tuple[Instruction, ...] = ()
    outputs: tuple[tuple[int, Operand], ...] = ()  # a value, and where it is stored

    @property
    def dtypes(self) -> list[Dtype]:
        """The dtype of each value."""
        return [x.dtype for x in self.inputs] + [i.dtype for i in self.instructions]

    @property
    def operands(self) -> list[Operand]:
        return [*self.inputs, *(out for _, out in self.outputs)]

    @property
    def buffers(self) -> list[Operand]:
        """The operands that a kernel binds."""
        return [x for x in self.operands if not x.literal and x.slot >= 0]

    def instruction(self, value: int) -> Instruction:
        """The one that computes a value which is no input."""
        return self.instructions[value - len(self.inputs)]

    def permuted(self, axes: Sequence[int]) -> "Program":
        return Program(
            tuple(self.shape[a] for a in axes),
            tuple(x.permuted(axes) for x in self.inputs),
            self.instructions,
            tuple((value, out.permuted(axes)) for value, out in self.outputs),
        )

    def over(self, shape: Dims, change: Callable[[Operand], Operand] = lambda x: x) -> "Program":
        """In another shape, with each of its `operands` changed in their order."""
        inputs = tuple(change(x)._replace(shape=shape) for x in self.inputs)
        outputs = tuple((v, change(x)._replace(shape=shape)) for v, x in self.outputs)
        return Program(shape, inputs, self.instructions, outputs)

    def describe(self) -> str:
        """The family, variant and dtype of its kernel's name."""
        names = ["load" if i.op == LOAD else OPS[i.op].function for i in self.instructions]
        names = [_SHORT_NAMES.get(name, name) for name in names]
        last = self.instructions[-1]
        if len(names) > 1 or last.op == LOAD:
            return f"fused_{'_'.join(list(dict.fromkeys(names))[:4])}_{last.dtype.name}"
        family = ("unary", "binary", "select")[len(last.args) - 1]
        return f"{family}_{names[0]}_{last.dtype.name}"

    def then(self, op: str, dtype: Dtype, value: int) -> tuple["Program", int]:
        """The program with one more instruction, on `value`, and the number of its result."""
        step = Instruction(op, dtype, (value,))
        return self._replace(instructions=(*self.instructions, step)), len(self.dtypes)


class Reduction(NamedTuple):
    """A reduction of one value of a program, seen as an [outer, length, inner] array."""

    op: str  # sum, prod, max, min, argmax or argmin
    value: int
    outer: int
    length: int
    inner: int
    strategy: Strategy = None
