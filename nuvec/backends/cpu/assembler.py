"""From a program to the code of the tile interpreter (`kernels/interpreter.h`)."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from nuvec.backends.cpu import library
from nuvec.base.elementwise import MOVES
from nuvec.lowering.operands import Binding, Instruction, Operand, Program, collapse
from nuvec.lowering.planner import accumulator

_HEADER = struct.Struct("7q")
_LITERAL = struct.Struct("Q2i")
_ACCESS = struct.Struct("4iq")
_INSTRUCTION = struct.Struct("Q4h")
# These have a loop for a first operand that is the same everywhere, and one for such a second.
_WITH_UNIFORM = {f"{op}.float32" for op in ("Add", "Subtract", "Multiply", "Divide")}


class Code(NamedTuple):
    data: bytes
    buffers: list[Binding]
    literals: list[tuple[int, int]]  # a slot, and its position in `data`
    results: list[int]  # the registers of the values that were asked for


class _Call(NamedTuple):
    loop: str
    out: int
    args: list[int]


class _Translation:
    """A program as calls of loops over virtual registers, each written once.

    A half-precision value has two forms: its stored bits and, made on demand, the float that they
    widen to. An operation computes in float and narrows, which is how it rounds.
    """

    def __init__(self, program: Program) -> None:
        self.dtypes = program.dtypes
        self.stored = list(range(len(program.inputs)))
        self.constant = {i for i, x in enumerate(program.inputs) if x.literal}
        self._uniform = {i for i, x in enumerate(program.inputs) if x.literal or not any(x.strides)}
        self.calls: list[_Call] = []
        self._widened: dict[int, int] = {}
        self._count = len(self.stored)
        for instruction in program.instructions:
            self.stored.append(self._translate(instruction))

    def _call(self, loop: str, *args: int) -> int:
        same = [arg in self._uniform for arg in args]
        if all(same):
            self._uniform.add(self._count)
        if loop in _WITH_UNIFORM and any(same):
            loop += ".first" if same[0] else ".second"
        self.calls.append(_Call(loop, self._count, list(args)))
        self._count += 1
        return self._count - 1

    def computed(self, value: int) -> int:
        """The register with `value` in the dtype that it is computed in."""
        dtype = self.dtypes[value]
        if accumulator(dtype) is dtype:
            return self.stored[value]
        if value not in self._widened:
            self._widened[value] = self._call(f"widen.{dtype.name}", self.stored[value])
            if self.stored[value] in self.constant:
                self.constant.add(self._widened[value])
        return self._widened[value]

    def _translate(self, instruction: Instruction) -> int:
        op, dtype, args = instruction
        if op in MOVES or op == "Select":
            loop = "Select" if op == "Select" else "Copy"
            bits = f"uint{8 * dtype.size}" if dtype.size <= 8 else dtype.name
            return self._call(f"{loop}.{bits}", *(self.stored[a] for a in args))
        source, target = accumulator(self.dtypes[args[0]]), accumulator(dtype)
        operands = [self.computed(a) for a in args]
        if op != "AsType":
            result = self._call(f"{op}.{source.name}", *operands)
        elif source is target and target is not dtype:
            result = operands[0]
        else:
            result = self._call(f"AsType.{source.name}.{target.name}", *operands)
        return result if target is dtype else self._call(f"narrow.{dtype.name}", result)


def _allocate(calls: list[_Call], pinned: list[int]) -> dict[int, int]:
    """A real register for each virtual one. Those that are not `pinned` are reused."""
    real = {virtual: i for i, virtual in enumerate(dict.fromkeys(pinned))}
    count, kept = len(real), set(pinned)
    last_read = {arg: i for i, call in enumerate(calls) for arg in call.args}
    free: list[int] = []
    for i, call in enumerate(calls):
        if call.out not in real:
            real[call.out] = free.pop() if free else count
            count = max(count, real[call.out] + 1)
        free += [real[arg] for arg in set(call.args) - kept if last_read[arg] == i]
    return real


def assemble(program: Program, access: str = "w", results: Sequence[int] = ()) -> Code:
    """The code for `program`. The `results` stay in registers, for a reduction to read."""
    translation = _Translation(program)
    wanted = [translation.computed(value) for value in results]
    literals = [(i, x) for i, x in enumerate(program.inputs) if x.literal]
    loads = [(i, x) for i, x in enumerate(program.inputs) if not x.literal]
    stores = [(translation.stored[value], out) for value, out in program.outputs]
    prologue = [call for call in translation.calls if call.out in translation.constant]
    calls = prologue + [call for call in translation.calls if call.out not in translation.constant]
    real = _allocate(calls, [*translation.constant, *(i for i, _ in loads + stores), *wanted])

    size = program.operands[0].size
    counts = (len(literals), len(loads), len(stores), len(calls), len(prologue))
    parts = [_HEADER.pack(size, max(real.values()) + 1, *counts)]
    parts += [_LITERAL.pack(0, real[i], x.dtype.size) for i, x in literals]
    axes: list[int] = []
    for binding, (virtual, x) in enumerate(loads + stores):
        own = _axes(x)
        parts.append(
            _ACCESS.pack(binding, real[virtual], x.dtype.size, len(own) // 2, len(axes) // 2)
        )
        axes += own
    for loop, out, args in calls:
        three = [real[arg] for arg in [*args, args[0], args[0]][:3]]
        parts.append(_INSTRUCTION.pack(library.address(loop), real[out], *three))
    parts.append(struct.pack(f"{len(axes)}q", *axes))
    return Code(
        b"".join(parts),
        [x.bind("r") for _, x in loads] + [x.bind(access) for _, x in stores],
        [(x.slot, _HEADER.size + n * _LITERAL.size) for n, (_, x) in enumerate(literals)],
        [real[virtual] for virtual in wanted],
    )


def _axes(x: Operand) -> list[int]:
    shape, (strides,) = collapse(x.shape, x.strides)
    return [
        n
        for length, stride in zip(shape, strides, strict=True)
        for n in (length, stride * x.dtype.size)
    ]
