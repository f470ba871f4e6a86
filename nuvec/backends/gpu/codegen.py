"""From a program to the source of a kernel, for `map.metal` and `reduce.metal`.

The source depends on the instructions, the dtypes and the class of each layout. Sizes, strides and
the values of literals are parameters.
"""

import math
from typing import NamedTuple

from nuvec.base.elementwise import MOVES, OPS, STORED_TYPES, VALUE_TYPES
from nuvec.core.dtype import Dtype
from nuvec.lowering.blocks import words
from nuvec.lowering.operands import (
    Binding,
    Dims,
    Instruction,
    Operand,
    Program,
    collapse,
    row_major,
)

# A GPU may do these in half precision, which rounds just as narrowing their float result does.
_NATIVE = ("Add", "Subtract", "Multiply")


class Generated(NamedTuple):
    """The structs `Params` and `Program`, and what a step needs to launch them."""

    definitions: str
    types: tuple[str, ...]  # of the buffers
    buffers: list[Binding]
    params: bytes  # these follow the kernel's own, which are the member `head`
    literals: list[tuple[int, int]]  # a slot, and its position in `params`
    layout: str  # "c" for contiguous, or "g" and the number of axes
    rank: int  # of `shape` and `strides` in the parameters

    @property
    def construction(self) -> str:
        return f"Program{{{''.join(f'b{i}, ' for i in range(len(self.types)))}&p}}"


def statement(number: int, instruction: Instruction, dtypes: list[Dtype]) -> str:
    op, dtype, args = instruction
    stored = STORED_TYPES[dtype.name]
    if op in MOVES:
        return f"const {stored} v{number} = v{args[0]};"
    if op == "Select":
        return f"const {stored} v{number} = v{args[0]} ? v{args[1]} : v{args[2]};"
    source = dtypes[args[0]]
    if op in _NATIVE and dtype.kind == "f" and dtype.size == 2:
        return f"const {stored} v{number} = narrow_{op.lower()}(v{args[0]}, v{args[1]});"
    operands = ", ".join(f"{name} = widen(v{arg})" for name, arg in zip("abc", args, strict=False))
    return (
        f"{stored} v{number}; "
        f"{{ typedef {VALUE_TYPES[source.name]} T; typedef Wrapping<T>::type U; "
        f"typedef {VALUE_TYPES[dtype.name]} R; const T {operands}; "
        f"v{number} = narrow<{stored}>({OPS[op].expression(source.kind)}); }}"
    )


class _Access:
    """How a chunk of one operand is found in memory."""

    def __init__(self, shape: Dims, chunk: int, period: int) -> None:
        self.rank, self.chunk = len(shape), chunk
        # Chunks start at multiples of their length from each multiple of `period`.
        even = period % chunk == 0 and (self.rank == 1 or shape[-1] % chunk == 0)
        self.whole = even or self.rank == 1 or shape[-1] % period == 0
        self.regular = even or period == shape[-1]
        # In a walk over the whole shape, a row-major operand is one run, whatever its rows' length.
        self.flat = row_major(shape) if period % math.prod(shape) == 0 else (1,)

    def _address(self, n: int, strides: Dims, place: str = "place") -> str:
        if strides in ((1,), self.flat):
            return f"b{n} + position"
        return f"b{n} + offset_of({place}, p->strides[{n}])"

    def _each(self, n: int, strides: Dims, line: str) -> str:
        address = self._address(n, strides, f"place_of<{self.rank}>(p->shape, position + j)")
        return f"NUVEC_UNROLL for (int j = 0; j < kChunk; j++) {line.format(address)}"

    def _within_row(self, strides: Dims, at_once: str, each: str) -> str:
        """The first statement where the chunk lies in one row, and otherwise the second."""
        if self.whole or strides == self.flat:
            return at_once
        last = self.rank - 1
        return (
            f"if (place.at[{last}] + kChunk <= Index(p->shape[{last}])) {{ {at_once} }} else "
            f"{{ {each} }}"
        )

    def _aligned_and_step(self, n: int, x: Operand, strides: Dims) -> tuple[str, str]:
        rows_fit = self.regular and all(stride % self.chunk == 0 for stride in strides[:-1])
        aligned = x.aligned and strides[-1] == 1 and (rows_fit or strides == self.flat != (1,))
        step = (
            str(strides[-1])
            if strides[-1] in (0, 1)
            else f"Index(p->strides[{n}][{self.rank - 1}])"
        )
        return "true" if aligned and self.chunk > 1 else "false", step

    def load(self, n: int, x: Operand, strides: Dims) -> str:
        aligned, step = self._aligned_and_step(n, x, strides)
        count = "kChunk" if step == "0" else "valid"
        each = f"x{n}.at[j] = j < valid ? read({{}}) : {STORED_TYPES[x.dtype.name]}();"
        return self._within_row(
            strides,
            f"x{n} = load<kChunk, {aligned}>({self._address(n, strides)}, {step}, {count});",
            self._each(n, strides, each),
        )

    def store(self, n: int, x: Operand, strides: Dims) -> str:
        aligned, step = self._aligned_and_step(n, x, strides)
        return self._within_row(
            strides,
            f"store<{aligned}>({self._address(n, strides)}, {step}, valid, x{n});",
            self._each(n, strides, f"if (j < valid) write({{}}, x{n}.at[j]);"),
        )


def generate(
    program: Program,
    head: str,
    index: str,
    chunk: int,
    period: int,
    access: str = "w",
    results: Dims = (),
) -> Generated:
    """Code for one chunk: `fetch` loads, and `run` computes, stores and returns the `results`."""
    dtypes = program.dtypes
    loads = [(value, x) for value, x in enumerate(program.inputs) if not x.literal]
    literals = [(value, x) for value, x in enumerate(program.inputs) if x.literal]
    moved = loads + list(program.outputs)
    shape, layouts = collapse(program.shape, *(x.strides for _, x in moved))
    how = _Access(shape, chunk, period)
    stored = [STORED_TYPES[x.dtype.name] for _, x in moved]
    types = tuple(f"const {t}" if n < len(loads) else t for n, t in enumerate(stored))
    outputs = list(enumerate(moved))[len(loads) :]
    returned = f"Chunk<{STORED_TYPES[dtypes[results[0]].name]}, kValues>" if results else "void"

    body = [
        f"const {STORED_TYPES[x.dtype.name]} v{value} = given.x{n}.at[j];"
        for n, (value, x) in enumerate(loads)
    ]
    for n, (value, x) in enumerate(literals):
        t = STORED_TYPES[x.dtype.name]
        body.append(f"const {t} v{value} = Bits<{t}>::value(p->literals[{n}]);")
    body += [
        statement(n, i, dtypes) for n, i in enumerate(program.instructions, len(program.inputs))
    ]
    body += [f"x{n}.at[j] = v{value};" for n, (value, _) in outputs]
    body += [f"result.at[{k} * kChunk + j] = v{value};" for k, value in enumerate(results)]
    rows, slots = max(len(moved), 1), max(len(literals), 1)
    place = (
        f"    const Place<Index, {len(shape)}> place = place_of<{len(shape)}>(p->shape, position);"
    )
    chunks = [f"Chunk<{t}, kChunk> x{n};" for n, t in enumerate(stored)]
    # How many chunks a thread in a loop should have on their way. Registers set the limit.
    ahead = 4 if len(loads) == 1 and len(program.instructions) <= 8 else 2 if len(loads) <= 4 else 1
    lines = [
        "struct Params "
        f"{{ {head} head; long shape[{how.rank}], strides[{rows}][{how.rank}]; "
        f"ulong literals[{slots}]; }};",
        "struct Program {",
        f"  typedef {index} Index;",
        f"  enum {{ kChunk = {chunk}, kAhead = {ahead}, kResults = {len(results)} }};",
        f"  enum {{ kValues = {chunk * len(results)} }};",
        *(f"  device {t}* b{n};" for n, t in enumerate(types)),
        "  constant Params* p;",
        f"  struct Inputs {{ {' '.join(chunks[: len(loads)])} }};",
        "  Inputs fetch(Index position, int valid) const {",
        place,
        *(f"    {declaration}" for declaration in chunks[: len(loads)]),
        *(f"    {how.load(n, x, layouts[n])}" for n, (_, x) in enumerate(loads)),
        f"    return Inputs{{{', '.join(f'x{n}' for n in range(len(loads)))}}};",
        "  }",
        f"  {returned} run(Inputs given, Index position, int valid) const {{",
        place,
        *(f"    {declaration}" for declaration in chunks[len(loads) :]),
        *[f"    {returned} result;"] * bool(results),
        "    NUVEC_UNROLL for (int j = 0; j < kChunk; j++) {",
        *(f"      {line}" for line in body),
        "    }",
        *(f"    {how.store(n, x, layouts[n])}" for n, (_, x) in outputs),
        *["    return result;"] * bool(results),
        "  }",
        "};\n",
    ]
    numbers = [*shape, *(s for strides in layouts or [shape] for s in strides)]
    return Generated(
        "\n".join(lines),
        types,
        [x.bind("r") for _, x in loads] + [x.bind(access) for _, x in program.outputs],
        words(*numbers, *[0] * slots),
        [(x.slot, 8 * (len(numbers) + n)) for n, (_, x) in enumerate(literals)],
        "c" if all(strides == (1,) for strides in layouts) else f"g{len(shape)}",
        len(shape),
    )
