"""The statements by which a generated kernel finds a chunk of each operand in memory."""

import math
from collections.abc import Mapping, Sequence

from nuvec.base.elementwise import STORED_TYPES
from nuvec.lowering.loads import Case
from nuvec.lowering.operands import Dims, Operand, collapse, row_major

_EACH = "NUVEC_UNROLL for (int j = 0; j < kChunk; j++)"


class Access:
    """Operand n has the buffer `bn` and row n of the strides. `place` is where the chunk starts."""

    def __init__(self, shape: Dims, operands: Sequence[Operand], chunk: int, period: int) -> None:
        self.operands, self.chunk = operands, chunk
        shape, self.layouts = collapse(shape, *(x.strides for x in operands))
        self.shape, self.rank = shape, len(shape)
        self.has_starts = any(x.role for x in operands)
        # Chunks start at multiples of their length from each multiple of `period`.
        even = period % chunk == 0 and (self.rank == 1 or shape[-1] % chunk == 0)
        self._whole = even or self.rank == 1 or shape[-1] % period == 0
        self._regular = even or period == shape[-1]
        # A row-major operand is one run, whatever its rows' length.
        self._flat = row_major(shape)
        self._flat_is_aligned = period % chunk == 0 or period % math.prod(shape) == 0
        self._in_row = f"place.at[{self.rank - 1}] + kChunk <= Index(p->shape[{self.rank - 1}])"
        self._each_place = f"const auto place = place_of<{self.rank}>(p->shape, position + j);"

    def numbers(self) -> list[int]:
        """The parameters `shape`, `strides` and any `starts` and `limits`."""
        strides = [s for strides in self.layouts or [self.shape] for s in strides]
        starts = [x.offset // x.dtype.size for x in self.operands if self.has_starts]
        return [*self.shape, *strides, *starts, *(x.limit for x in self.operands if starts)]

    def move(self, length: int, distance: int) -> tuple[range, str]:
        """The axes that so many steps go along, and how the cursor `here` takes `steps` of them."""
        last = next(axis for axis, unit in enumerate(self._flat) if distance % unit == 0)
        exact, at = distance == self._flat[last], "here.place.at"
        onward = "here.position += steps * distance;"
        if self._flat[last] * self.shape[last] % (length * distance) == 0:
            each = "1" if exact else f"seek(distance).place.at[{last}]"
            return range(last, last + 1), f"{at}[{last}] += steps * {each}; {onward}"
        if not exact:
            return range(last + 1), "here = seek(here.position + steps * distance);"
        row = f"const auto row = place_of<{last + 1}>(p->shape, here.position / distance + steps);"
        places = "".join(f"{at}[{axis}] = row.at[{axis}]; " for axis in range(last + 1))
        return range(last + 1), f"{row} {places}{onward}"

    def _offset(self, n: int) -> str:
        strides = self.layouts[n]
        if self.operands[n].role == "coordinate" and sorted(strides) == [0] * (self.rank - 1) + [1]:
            return f"place.at[{strides.index(1)}]"
        return f"offset_of(place, p->strides[{n}])"

    def _address(self, n: int) -> str:
        if self.operands[n].role == "array":
            return f"b{n} + (p->starts[{n}] + {self._offset(n)})"
        return f"b{n} + {self._offset(n)}"

    def _step(self, n: int) -> str:
        step = self.layouts[n][-1]
        return str(step) if step in (0, 1) else f"Index(p->strides[{n}][{self.rank - 1}])"

    def _aligned(self, n: int) -> str:
        strides = self.layouts[n]
        rows_fit = self._regular and all(stride % self.chunk == 0 for stride in strides[:-1])
        is_flat = strides == self._flat and not self.operands[n].role
        fits = strides[-1] == 1 and (self._flat_is_aligned if is_flat else rows_fit)
        return str(self.operands[n].aligned and fits and self.chunk > 1).lower()

    def _loaded(self, n: int, address: str) -> str:
        count = "kChunk" if self._step(n) == "0" else "valid"
        return f"load<kChunk, {self._aligned(n)}>({address}, {self._step(n)}, {count})"

    def _start(self, n: int) -> str:
        return f"b{n} + position" if self.layouts[n] == self._flat else self._address(n)

    def _within_row(self, n: int, at_once: str, each: str) -> str:
        """The first statement where the chunk lies in one row, and otherwise the second."""
        if self._whole or self.layouts[n] == self._flat:
            return at_once
        return f"if ({self._in_row}) {at_once} else {_EACH} {{ {self._each_place} {each} }}"

    def load(self, chunk: str, n: int) -> str:
        zero = f"{STORED_TYPES[self.operands[n].dtype.name]}()"
        return self._within_row(
            n,
            f"{chunk} = {self._loaded(n, self._start(n))};",
            f"{chunk}.at[j] = j < valid ? read({self._address(n)}) : {zero};",
        )

    def store(self, chunk: str, n: int) -> str:
        return self._within_row(
            n,
            f"store<{self._aligned(n)}>({self._start(n)}, {self._step(n)}, valid, {chunk});",
            f"if (j < valid) write({self._address(n)}, {chunk}.at[j]);",
        )

    def _test(self, function: str, n: int, at_once: bool) -> str:
        span = f"{self._step(n)} * (kChunk - 1)" if at_once else "0"
        first = f"Index(p->starts[{n}]) + {self._offset(n)}"
        return f"{function}<Index>({first}, {span}, Index(p->limits[{n}]))"

    def choose(
        self,
        chunk: str,
        stored: str,
        cases: Sequence[Case],
        numbers: Mapping[int, int],
        literals: Mapping[int, str],
    ) -> str:
        """For a LOAD. `numbers` has the operand of each input that is not among the `literals`."""
        at_once, each, missed = "", "", [] if self._whole else [self._in_row]
        for coordinates, offsets, source in cases:
            guards = [numbers[v] for v in coordinates]
            if source in literals:
                one, whole = literals[source], f"{_EACH} {chunk}.at[j] = {literals[source]};"
            else:
                address = self._address(numbers[source])
                if offsets is not None:
                    address += f" + read({self._address(numbers[offsets])})"
                    missed += ["false"] * (self._step(numbers[offsets]) != "0")
                one, whole = (
                    f"read({address})",
                    f"{chunk} = {self._loaded(numbers[source], address)};",
                )
            holds = [*missed, *(self._test("all_within", n, True) for n in guards)]
            at_once += f"if ({' && '.join(holds) or 'true'}) {{ {whole} }} else "
            missed += [f"({' || '.join(self._test('all_outside', n, True) for n in guards)})"]
            condition = " && ".join(self._test("all_within", n, False) for n in guards)
            each += f"{condition} ? {one} : " if guards else one
        return (
            f"{at_once}{_EACH} {{ {self._each_place} "
            f"{chunk}.at[j] = j >= valid ? {stored}() : {each}; }}"
        )
