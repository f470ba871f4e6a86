"""From a program to the source of a kernel, for `map.metal` and `reduce.metal`.

The source depends on the instructions, the dtypes and the class of each layout. Sizes, strides and
the values of literals are parameters.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from nuvec.backends.gpu.access import Access
from nuvec.base.elementwise import MOVES, OPS, STORED_TYPES, VALUE_TYPES
from nuvec.core.dtype import Dtype
from nuvec.lowering.blocks import words
from nuvec.lowering.loads import cases
from nuvec.lowering.operands import (
    LOAD,
    Binding,
    Dims,
    Instruction,
    Operand,
    Program,
    divide_up,
    power_of_two,
)

# A GPU may do these in half precision, which rounds just as narrowing their float result does.
_NATIVE = ("Add", "Subtract", "Multiply")
_HERE = "    const Index position = here.position; const auto place = here.place;"


class Generated(NamedTuple):
    """The structs `Params` and `Program`, and what a step needs to launch them."""

    definitions: str
    types: tuple[str, ...]  # of the buffers
    buffers: list[Binding]
    params: bytes  # these follow the kernel's own, which are the member `head`
    literals: list[tuple[int, int]]  # a slot, and its position in `params`
    layout: str  # "c" for contiguous, or "g" and the number of axes
    rank: int  # of `shape` and `strides` in the parameters

    def construction(self, first: int = 0) -> str:
        """Of the program, in a kernel that has its buffers from that one on."""
        return f"Program{{{''.join(f'b{first + i}, ' for i in range(len(self.types)))}&p}}"

    def literals_after(self, head: bytes) -> list[tuple[int, int]]:
        return [(slot, len(head) + position) for slot, position in self.literals]


class Way(NamedTuple):
    """A thread goes through at most `steps` of `length` chunks, which lie `distance` apart."""

    length: int
    distance: int
    steps: int


def statement(number: int, instruction: Instruction, dtypes: list[Dtype]) -> str:
    op, dtype, args = instruction
    stored = STORED_TYPES[dtype.name]
    if op in MOVES or op == LOAD:
        return f"const {stored} v{number} = v{args[-1]};"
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


def _literal(number: int, x: Operand) -> str:
    return f"Bits<{STORED_TYPES[x.dtype.name]}>::value(p->literals[{number}])"


def _struct(
    head: str,
    how: Access,
    index: str,
    types: Sequence[str],
    literals: int,
    ahead: int,
    results: int,
) -> list[str]:
    """`Params`, and the start of `Program`."""
    rows = max(len(how.operands), 1)
    starts = f", starts[{rows}], limits[{rows}]" * how.has_starts
    return [
        f"struct Params {{ {head} head;",
        f"  long shape[{how.rank}], strides[{rows}][{how.rank}]{starts};",
        f"  ulong literals[{max(literals, 1)}]; }};",
        "struct Program {",
        f"  typedef {index} Index;",
        f"  typedef Cursor<Index, {how.rank}> Here;",
        f"  enum {{ kChunk = {how.chunk}, kAhead = {ahead}, kResults = {results} }};",
        f"  enum {{ kValues = {how.chunk * results} }};",
        *(f"  device {t}* b{n};" for n, t in enumerate(types)),
        "  constant Params* p;",
        "  Here seek(Index position) const {",
        f"    return Here{{position, place_of<{how.rank}>(p->shape, position)}};",
        "  }",
    ]


def _fetching(signature: str, chunks: Mapping[int, str], loads: Mapping[int, str]) -> Iterator[str]:
    yield from (f"  Inputs {signature} const {{", _HERE)
    yield from (f"    {chunks[v]} {line}" for v, line in loads.items())
    yield from (f"    return Inputs{{{', '.join(f'x{v}' for v in loads)}}};", "  }")


def _ahead(loads: Sequence[Operand], instructions: int, chunk: int, steps: int) -> int:
    """How many chunks a thread in a loop should have on their way. Registers set the limit."""
    streamed = sum(chunk * x.dtype.size for x in loads if x.extent >= x.size - 1)
    registers = sum(divide_up(chunk * x.dtype.size, 4) for x in loads)
    wanted = divide_up(64 if instructions <= 8 else 128, streamed or 32)
    most = 1 if steps == 1 else 4 if steps <= 8 else 16
    return power_of_two(max(min(wanted, most, 32 // max(registers, 1)), 1) + 1) // 2


def generate(
    program: Program,
    head: str,
    index: str,
    chunk: int,
    period: int,
    access: str = "w",
    results: Dims = (),
    way: Way | None = None,
) -> Generated:
    """Code for one chunk: `fetch` loads, and `run` computes, stores and returns the `results`.

    With a `way` it has what `walk` needs. Operand n has the buffer `bn`, and value v is `vv`,
    from the chunk `xv` or into the chunk `yv`.
    """
    dtypes, inputs = program.dtypes, list(enumerate(program.inputs))
    stored = [STORED_TYPES[dtype.name] for dtype in dtypes]
    literals = {v: _literal(n, x) for n, (v, x) in enumerate(p for p in inputs if p[1].literal)}
    reads = [(v, x) for v, x in inputs if not x.literal and x.slot >= 0]
    coordinates = [(v, x) for v, x in inputs if x.role == "coordinate"]
    moved = [*reads, *program.outputs, *coordinates]
    how = Access(program.shape, [x for _, x in moved], chunk, period)
    numbers = {v: n for n, (v, _) in enumerate(moved) if v < len(inputs)}
    buffers = (*(f"const {stored[v]}" for v, _ in reads), *(stored[v] for v, _ in program.outputs))

    steps = list(enumerate(program.instructions, len(inputs)))
    fetched = {v: how.load(f"x{v}", numbers[v]) for v, x in reads if not x.role}
    for v, step in steps:
        if step.op == LOAD:
            fetched[v] = how.choose(
                f"x{v}", stored[v], cases(program, step.args), numbers, literals
            )
    given = [v for v, x in inputs if x.role == "given"]
    chunks = {v: f"Chunk<{stored[v]}, kChunk> x{v};" for v in [*fetched, *given]}
    walking, steady = list[str](), set[int]()
    if way is not None:
        axes, move = how.move(way.length, way.distance)
        moves = {v for v, n in numbers.items() if any(how.layouts[n][axis] for axis in axes)}
        moves |= {v for v, step in steps if not moves.isdisjoint(step.args)}
        steady = fetched.keys() - moves
        again = fetched | {v: f"x{v} = steady.x{v};" for v in steady}
        walking = [
            "  Here moved(Here here, Index steps, Index distance) const {",
            f"    {move} return here;",
            "  }",
            *_fetching("fetch_again(Inputs steady, Here here, int valid = kChunk)", chunks, again),
        ]
    body = [
        *(f"const {stored[v]} v{v} = given.x{v}.at[j];" for v in [*fetched, *given]),
        *(f"const {stored[v]} v{v} = {value};" for v, value in literals.items()),
        *(statement(v, step, dtypes) for v, step in steps if step.op != LOAD),
        *(f"y{v}.at[j] = v{v};" for v, _ in program.outputs),
        *(f"result.at[{k} * kChunk + j] = v{v};" for k, v in enumerate(results)),
    ]
    returned = f"Chunk<{stored[results[0]]}, kValues>" if results else "void"
    loads = [inputs[v if v < len(inputs) else program.instruction(v).args[-1]][1] for v in fetched]
    loads = [x for v, x in zip(fetched, loads, strict=True) if v not in steady]
    ahead = _ahead(loads, len(steps), chunk, way.steps if way else 2)
    lines = [
        *_struct(head, how, index, buffers, len(literals), ahead, len(results)),
        f"  struct Inputs {{ {' '.join(chunks.values())} }};",
        *(
            f"  static thread Chunk<{stored[v]}, kChunk>& given_in(thread Inputs& x)"
            f" {{ return x.x{v}; }}"
            for v in given
        ),
        *_fetching("fetch(Here here, int valid)", chunks, fetched),
        *walking,
        f"  {returned} run(Inputs given, Here here, int valid) const {{",
        _HERE,
        *(f"    Chunk<{stored[v]}, kChunk> y{v};" for v, _ in program.outputs),
        *[f"    {returned} result;"] * bool(results),
        "    NUVEC_UNROLL for (int j = 0; j < kChunk; j++) {",
        *(f"      {line}" for line in body),
        "    }",
        *(f"    {how.store(f'y{v}', n)}" for n, (v, _) in enumerate(program.outputs, len(reads))),
        *["    return result;"] * bool(results),
        "  }",
        "};\n",
    ]
    sizes = how.numbers()
    return Generated(
        "\n".join(lines),
        buffers,
        [x.bind("r") for _, x in reads] + [x.bind(access) for _, x in program.outputs],
        words(*sizes, *[0] * max(len(literals), 1)),
        [(program.inputs[v].slot, 8 * (len(sizes) + n)) for n, v in enumerate(literals)],
        "c" if all(strides == (1,) for strides in how.layouts) else f"g{how.rank}",
        how.rank,
    )
