"""One generated kernel for all passes over a row, which a team of threads shares.

Each reduction has the team and the order of `reduce_rows`. Short rows stay in registers, and a long
one is read again from the cache. Reduced values are computed by every member of the team.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nuvec.backends.gpu.codegen import statement
from nuvec.backends.gpu.reduction import THREAD_ROW, Pass, chunk_of
from nuvec.backends.gpu.shader import SIMD, THREADS, Shader, label
from nuvec.base.elementwise import STORED_TYPES
from nuvec.lowering.blocks import words
from nuvec.lowering.operands import LOAD, Binding, Reduction, collapse, divide_up
from nuvec.lowering.planner import accumulator
from nuvec.lowering.region import Region

MOST_HELD = 384  # a thread's bytes of the inputs
AT_ONCE = 16  # of a row that is not held: the elements of each input that it has on their way
# Fewer rows of several pieces leave a GPU idle, unless each piece has a threadgroup.
FEWEST_LONG_ROWS = 64


class Launch(NamedTuple):
    shader: Shader
    params: bytes
    buffers: list[Binding]
    groups: int
    literals: list[tuple[int, int]]


class _Source:
    """The kernel's lines. Buffer n is `bn`, value n is `vn`, and `p` has the sizes and strides."""

    def __init__(self, region: Region, first_axis: int, passes: dict[int, Pass]) -> None:
        program, first = region.program, next(iter(passes.values()))
        self._region, self._passes, self._dtypes = region, passes, program.dtypes
        self._chunk, self._team, self.length = first.chunk, first.split.team, first.reduction.length
        loads = [(v, x) for v, x in enumerate(program.inputs) if not x.literal]
        self.literals = [(v, x) for v, x in enumerate(program.inputs) if x.literal]
        self.moved, self.loads = loads + list(program.outputs), len(loads)
        layouts = [x.strides for _, x in self.moved] or [program.shape]
        self.outer, self.strides = collapse(
            program.shape[:first_axis], *(s[:first_axis] for s in layouts)
        )
        self.inner, steps = collapse(program.shape[first_axis:], *(s[first_axis:] for s in layouts))
        self.steps = [step[-1] for step in steps]
        # What is the same all along a row is known outside the loops.
        self._known = {v for v, _ in self.literals} | region.lacks.keys()
        self._known |= {v for n, (v, _) in enumerate(loads) if not self.steps[n]}
        # By a gather's array, the value of its offsets.
        self.gathered = {i.args[1]: i.args[0] for i in program.instructions if i.op == LOAD}
        large = [
            n
            for n, (v, _) in enumerate(loads)
            if self.steps[n] and (any(self.strides[n]) or v in self.gathered)
        ]
        # Lengths that differ little share a kernel, whose last trips may find nothing to do.
        self._unsure = divide_up(4, self._chunk)
        trips = self._unsure * divide_up(self.length, self._team * self._chunk * self._unsure)
        held = trips * self._chunk * sum(loads[n][1].dtype.size for n in large)
        self._piece = first.split.piece if first.split.pieces > 1 else 0
        self._large, self._holds = large, held <= MOST_HELD and not self._piece
        if self._holds:
            self._trips = trips
        else:
            self._trips = self._unsure = min(trips, divide_up(AT_ONCE, self._chunk))

    def gathers_whole_rows(self) -> bool:
        return all(v not in self._known and by in self._known for v, by in self.gathered.items())

    def _type(self, value: int) -> str:
        return STORED_TYPES[self._dtypes[value].name]

    def _statement(self, value: int) -> str:
        return statement(value, self._region.program.instruction(value), self._dtypes)

    def _access(self, n: int) -> tuple[str, str]:
        """Whether buffer n moves in whole chunks, and the arguments of `load` or `store`."""
        unit, x = self.steps[n] == 1, self.moved[n][1]
        fits = self.outer == (1,) or all(s % self._chunk == 0 for s in self.strides[n])
        step = "Index(1)" if unit else f"Index(p.steps[{n}])"
        return str(unit and x.aligned and fits).lower(), f"b{n} + i * {step}, {step}, kChunk"

    def _load(self, n: int) -> str:
        return "load<kChunk, {}>({})".format(*self._access(n))

    def _over_chunks(self, body: Sequence[str], beyond: str = "continue") -> Iterator[str]:
        """A thread's next few, from `first` on. `beyond` is what to do for one past the `end`."""
        yield f"NUVEC_UNROLL for (int u = 0; u < {self._trips}; u++) {{"
        yield "  Index i = first + (Index(u) * kTeam + member) * kChunk;"
        yield f"  if (u >= {self._trips - self._unsure} && i >= end) {beyond};"
        yield from (f"  {line}" for line in body)
        yield "}"

    def _hold(self, buffers: Sequence[int]) -> Iterator[str]:
        for n in buffers:
            yield f"Chunk<{self._type(self.moved[n][0])}, kChunk> held{n}[{self._trips}];"
        yield from self._over_chunks([f"held{n}[u] = {self._load(n)};" for n in buffers], "i = 0")

    def _loop(
        self,
        roots: Sequence[int],
        each: list[str],
        before: Sequence[str] = (),
        after: Sequence[str] = (),
    ) -> Iterator[str]:
        """Computes `roots` for element j of each chunk, and then does `each`."""
        values = [v for v in self._region.under(roots, self._known) if v not in self._known]
        loaded = {v: n for n, (v, _) in enumerate(self.moved[: self.loads]) if v in values}
        chunks = [
            f"const auto x{n} = {f'held{n}[u]' if n in self._large else self._load(n)};"
            for n in loaded.values()
        ]
        body = [
            f"const {self._type(v)} v{v} = x{loaded[v]}.at[j];"
            if v in loaded
            else self._statement(v)
            for v in values
        ]
        inner = ["NUVEC_UNROLL for (int j = 0; j < kChunk; j++) {", *body, *each, "}"]
        if not self._holds:
            stride = self._trips * self._team * self._chunk
            yield f"NUVEC_ROLLED for (Index first = start; first < end; first += {stride}) {{"
            yield from self._hold([n for n in loaded.values() if n in self._large])
        yield from self._over_chunks([*chunks, *before, *inner, *after])
        yield from ["}"] * (not self._holds)

    def _reductions(self, values: Sequence[int]) -> Iterator[str]:
        """The results of a row's pieces are combined one after another, as by a second pass."""
        sources, starts, each, ends = [self._region.args(v)[0] for v in values], [], [], []
        for v, source in zip(values, sources, strict=True):
            start = f"R{v}::start({self._passes[v].identity}ul)"
            yield f"typedef {self._passes[v].reducer} R{v};"
            yield f"R{v}::State s{v}[kChunk], t{v} = {start};"
            starts.append(f"NUVEC_UNROLL for (int j = 0; j < kChunk; j++) s{v}[j] = {start};")
            lifted = f"R{v}::lift(widen(v{source}), uint(i) + j)"
            each.append(f"s{v}[j] = R{v}::apply(s{v}[j], {lifted});")
            state = f"row_result<R{v}, kTeam, kChunk>(s{v}, scratch, at)"
            ends.append(f"t{v} = {f'R{v}::apply(t{v}, {state})' if self._piece else state};")
        if self._piece:
            yield f"NUVEC_ROLLED for (Index start = 0; start < length; start += {self._piece}) {{"
            yield f"const Index end = lesser(start + {self._piece}, length);"
        yield from (*starts, *self._loop(sources, each), *ends, *["}"] * bool(self._piece))
        for v in values:
            finds, t = self._passes[v].reduction.op.startswith("arg"), self._type(v)
            yield f"const {t} v{v} = {f't{v}.step' if finds else f'narrow<{t}>(t{v})'};"

    def _start(self, index: str) -> Iterator[str]:
        yield f"typedef {index} Index; enum {{ kChunk = {self._chunk}, kTeam = {self._team} }};"
        yield "const Index row = Index(at.group) * (kThreads / kTeam) + Index(at.member / kTeam);"
        yield "const Index member = Index(at.member % kTeam);"
        yield "const Index length = Index(p.length), start = 0, first = 0, end = length;"
        # A team without a row must still reach each barrier, so it goes through row 0.
        yield "const bool live = row < Index(p.rows);"
        yield f"const auto place = place_of<{len(self.outer)}>(p.shape, live ? row : Index(0));"
        for n, (v, _) in enumerate(self.literals):
            yield f"const {self._type(v)} v{v} = Bits<{self._type(v)}>::value(p.literals[{n}]);"
        for n, (v, _) in enumerate(self.moved):
            yield f"b{n} += offset_of(place, p.strides[{n}]);"
            if n < self.loads and v in self._known:
                yield f"const {self._type(v)} v{v} = read(b{n});"
        for n, (v, _) in enumerate(self.moved[: self.loads]):
            if v in self.gathered:
                yield f"b{n} += v{self.gathered[v]};"
        if self._holds:
            yield from self._hold(self._large)

    def _end(self) -> Iterator[str]:
        outputs = [(n, v) for n, (v, _) in enumerate(self.moved)][self.loads :]
        whole = [(n, v) for n, v in outputs if v not in self._region.lacks]
        yield "if (!live) return;"
        for n, v in outputs:
            if v in self._region.lacks:
                yield f"if (!member) write(b{n}, v{v});"
        if whole:
            yield from self._loop(
                [v for _, v in whole],
                [f"y{n}.at[j] = v{v};" for n, v in whole],
                [f"Chunk<{self._type(v)}, kChunk> y{n};" for n, v in whole],
                ["store<{}>({}, y{});".format(*self._access(n), n) for n, _ in whole],
            )

    def lines(self, index: str) -> Iterator[str]:
        region, levels = self._region, self._region.levels()
        yield from self._start(index)
        for level in range(1, max(levels) + 1):
            reduced = [v for v in sorted(region.lacks) if levels[v] == level]
            yield from self._reductions([v for v in reduced if v in region.walks])
            yield from (self._statement(v) for v in reduced if v not in region.walks)
        yield from self._end()


def launch(region: Region, first_axis: int, index: str) -> Launch | None:
    """None unless the reductions share a row out alike, and it has one stride."""
    program, dtypes, passes = region.program, region.program.dtypes, {}
    rows, length = math.prod(program.shape[:first_axis]), math.prod(program.shape[first_axis:])
    for value in region.walks:
        op, dtype, (arg,) = program.instruction(value)
        reduction = Reduction(op, arg, rows, length, 1)
        passes[value] = Pass(
            reduction, accumulator(dtypes[arg]), dtype, chunk_of(dtypes[arg], reduction)
        )
    first = next(iter(passes.values()))
    if any(step.chunk != first.chunk for step in passes.values()) or not (
        first.split.pieces <= (THREAD_ROW if rows >= FEWEST_LONG_ROWS else 1)
    ):
        return None
    source = _Source(region, first_axis, passes)
    if len(source.inner) > 1 or not source.gathers_whole_rows():
        return None
    rank, count, slots = len(source.outer), len(source.moved), max(len(source.literals), 1)
    types = tuple(
        "const " * (n < source.loads) + STORED_TYPES[x.dtype.name]
        for n, (_, x) in enumerate(source.moved)
    )
    text = [
        f"struct Params {{ long rows, length, shape[{rank}], strides[{count}][{rank}], "
        f"steps[{count}]; ulong literals[{slots}]; }};",
        f"inline void region({''.join(f'device {t}* b{n}, ' for n, t in enumerate(types))}"
        "constant Params& p, threadgroup Bits128* scratch, Position at) {",
        *(f"  {line}" for line in source.lines(index)),
        "}\n",
    ]
    ops = (step.reduction.op for step in passes.values())
    shader = Shader(
        label("rows", *ops, first.dtype.name, index=index),
        ("map.metal", "reduce.metal"),
        types,
        "Params",
        f"region({''.join(f'b{n}, ' for n in range(count))}p, scratch, at);",
        ("Bits128", str(2 * THREADS // SIMD)),
        definitions="\n".join(text),
    )
    numbers = [
        rows,
        length,
        *source.outer,
        *(s for each in source.strides for s in each),
        *source.steps,
    ]
    return Launch(
        shader,
        words(*numbers, *[0] * slots),
        [
            (x.slot, x.offset, *x.bind("r" if n < source.loads else "w")[2:])
            for n, (_, x) in enumerate(source.moved)
        ],
        divide_up(rows * first.split.team, THREADS),
        [(x.slot, 8 * (len(numbers) + n)) for n, (_, x) in enumerate(source.literals)],
    )
