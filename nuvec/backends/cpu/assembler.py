"""From a program to the code of the tile interpreter (`kernels/interpreter.h`)."""

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

from nuvec.backends.cpu import library
from nuvec.backends.cpu.expressions import Call, joined, needed
from nuvec.base.elementwise import MOVES
from nuvec.core.dtype import Dtype
from nuvec.lowering.operands import LOAD, Binding, Dims, Instruction, Operand, Program, collapse
from nuvec.lowering.planner import accumulator

_HEADER = struct.Struct("8q")
_LITERAL = struct.Struct("Q2i")
_ACCESS = struct.Struct("4i2q")
_TERM = struct.Struct("3q")
_ROLES = ("coordinate", "offsets", "array", "")
_INSTRUCTION = struct.Struct("Q5h6x")


class Code(NamedTuple):
    data: bytes
    buffers: list[Binding]
    literals: list[tuple[int, int]]  # a slot, and its position in `data`
    results: list[int]  # the registers of the values that were asked for


class _Translation:
    """A program as calls of loops over virtual registers, each written once.

    A half-precision value has two forms: its stored bits and the float that they widen to. An
    operation computes in float and rounds to both, of which what is not read is dropped later.
    """

    def __init__(self, program: Program) -> None:
        self.dtypes = program.dtypes
        self.stored = list(range(len(program.inputs)))
        self.constant = {i for i, x in enumerate(program.inputs) if x.literal}
        self.uniform = {i for i, x in enumerate(program.inputs) if x.literal or not any(x.strides)}
        self._repeated = {
            i
            for i, x in enumerate(program.inputs)
            if not x.role and any(n > 1 and not s for n, s in zip(x.shape, x.strides, strict=True))
        }
        self.calls: list[Call] = []
        self.chosen: dict[int, Dims] = {}  # by register, the arguments of a LOAD
        self._widened: dict[int, int] = {}
        self._from_bits: dict[int, Call] = {}  # by rounded register, another way to it
        self._shared: set[int] = set()  # the values that have another's register
        self._count = len(self.stored)
        for instruction in program.instructions:
            self.stored.append(self._translate(instruction))

    def _call(self, loop: str, *args: int) -> int:
        if self.uniform.issuperset(args):
            self.uniform.add(self._count)
        self.calls.append(Call(loop, self._count, list(args)))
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

    def written(self, value: int) -> int:
        """A register with `value` that a loop writes, which can be straight into an output."""
        if self.stored[value] in self.chosen or value in self._shared:
            return self._moved("Copy", self.dtypes[value], (value,))
        return self.stored[value]

    def _moved(self, loop: str, dtype: Dtype, args: Dims) -> int:
        bits = f"uint{8 * dtype.size}" if dtype.size <= 8 else dtype.name
        return self._call(f"{loop}.{bits}", *(self.stored[a] for a in args))

    def _translate(self, instruction: Instruction) -> int:
        op, dtype, args = instruction
        if op == LOAD:
            self.chosen[self._count] = args
            self._count += 1
            return self._count - 1
        # An output may lie over an input, so a copy of what is in memory must be made in its turn.
        # But none lies over one that is broadcast.
        if op in MOVES and (
            args[0] in self._repeated or any(c.out == self.stored[args[0]] for c in self.calls)
        ):
            self._shared.add(len(self.stored))
            if args[0] in self._widened:
                self._widened[len(self.stored)] = self._widened[args[0]]
            return self.stored[args[0]]
        if op in MOVES or op == "Select":
            return self._moved("Select" if op == "Select" else "Copy", dtype, args)
        source, target = accumulator(self.dtypes[args[0]]), accumulator(dtype)
        operands = [self.computed(a) for a in args]
        if op == "Square" and source.name == "float32":
            op, operands = "Multiply", operands * 2
        if op != "AsType":
            result = self._call(f"{op}.{source.name}", *operands)
        elif source is target and target is not dtype:
            result = operands[0]
        elif source is target and source is not self.dtypes[args[0]]:
            self._shared.add(len(self.stored))
            result = operands[0]
        else:
            result = self._call(f"AsType.{source.name}.{target.name}", *operands)
        if target is dtype:
            return result
        bits = self._call(f"narrow.{dtype.name}", result)
        rounded = self._widened[len(self.stored)] = self._call(f"round.{dtype.name}", result)
        self._from_bits[rounded] = Call(f"widen.{dtype.name}", rounded, [bits])
        return bits

    def finished(self, kept: list[int]) -> tuple[list[Call], list[Call]]:
        """The calls that `kept` needs: those on literals alone, and the others."""
        prologue = [call for call in self.calls if call.out in self.constant]
        calls = needed([call for call in self.calls if call.out not in self.constant], kept)
        made = {call.out for call in calls}
        # A value whose bits are made anyway need not be rounded a second time.
        widenings = {out: call for out, call in self._from_bits.items() if call.args[0] in made}
        calls = [widenings.get(call.out, call) for call in calls]
        return joined(prologue, [*self.constant], ()), needed(
            joined(calls, kept, self.uniform), kept
        )


def _allocate(calls: list[Call], pinned: list[int]) -> dict[int, int]:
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


class _Memory:
    """The bindings and the axes of a program's accesses, which share the binding of their slot."""

    def __init__(self) -> None:
        self.bindings: dict[tuple[int, str], Binding] = {}
        self.axes: list[int] = []

    def bind(self, x: Operand, access: str) -> int:
        nbytes, before = x.bind(access)[3], self.bindings.get((x.slot, access), (0,))[-1]
        nbytes = max(before, nbytes) if x.role else before + nbytes
        self.bindings[x.slot, access] = x.slot, 0, access, nbytes
        return list(self.bindings).index((x.slot, access))

    def access(
        self, x: Operand, binding: int, target: int, item: int, shape: Dims, strides: Dims
    ) -> bytes:
        first = len(self.axes) // 2
        for length, stride in zip(shape, strides, strict=True):
            self.axes += length, stride * x.dtype.size
        return _ACCESS.pack(binding, target, item, len(shape), first, x.offset)

    def moved(self, x: Operand, access: str, target: int) -> bytes:
        shape, (strides,) = collapse(x.shape, x.strides)
        return self.access(x, self.bind(x, access), target, x.dtype.size, shape, strides)

    def terms(self, program: Program, args: Dims, target: int, real: dict[int, int]) -> list[bytes]:
        """Those of one LOAD."""
        terms, found = [program.inputs[arg] for arg in args], []
        shape, layouts = collapse(program.shape, *(x.strides for x in terms))
        for arg, x, strides in zip(args, terms, layouts, strict=True):
            binding = real[arg] if x.literal else x.slot if x.slot < 0 else self.bind(x, "r")
            strides = (0,) * len(shape) if x.literal else strides
            access = self.access(x, binding, target, terms[-1].dtype.size, shape, strides)
            found.append(access + _TERM.pack(_ROLES.index(x.role), x.limit, len(args)))
        return found


def assemble(
    program: Program, access: str = "w", results: Sequence[int] = (), widened: bool = True
) -> Code:
    """The code for `program`. The `results` stay in registers, for another kernel to read."""
    translation, memory = _Translation(program), _Memory()
    wanted = [translation.computed(v) if widened else translation.stored[v] for v in results]
    literals = [(i, x) for i, x in enumerate(program.inputs) if x.literal]
    loads = [(i, x) for i, x in enumerate(program.inputs) if not x.literal and not x.role]
    stores = [(translation.written(value), out) for value, out in program.outputs]
    moved = [i for i, _ in loads + stores]
    prologue, calls = translation.finished([*moved, *wanted])
    calls = prologue + calls
    real = _allocate(calls, [*translation.constant, *moved, *translation.chosen, *wanted])

    parts = [_LITERAL.pack(0, real[i], x.dtype.size) for i, x in literals]
    parts += [memory.moved(x, "r", real[i]) for i, x in loads]
    terms = [
        term
        for target, args in translation.chosen.items()
        for term in memory.terms(program, args, real[target], real)
    ]
    parts += [memory.moved(x, access, real[i]) for i, x in stores]
    for loop, out, given in calls:
        four = [real[arg] for arg in (given + given[:1] * 3)[:4]]
        parts.append(_INSTRUCTION.pack(library.address(loop), real[out], *four))
    counts = len(literals), len(loads), len(stores), len(terms), len(calls), len(prologue)
    header = _HEADER.pack(math.prod(program.shape), max(real.values()) + 1, *counts)
    return Code(
        b"".join([header, *parts, *terms, struct.pack(f"{len(memory.axes)}q", *memory.axes)]),
        list(memory.bindings.values()),
        [(x.slot, _HEADER.size + n * _LITERAL.size) for n, (_, x) in enumerate(literals)],
        [real[virtual] for virtual in wanted],
    )
