"""Collects the values of a region, each of them once."""

from collections.abc import Iterable, Sequence

from nuvec.core.dtype import Dtype
from nuvec.lowering.loads import simplified
from nuvec.lowering.operands import LOAD, Dims, Instruction, Operand, Program
from nuvec.lowering.region import Region, Walk


class Builder:
    """Until the region is made, instructions count up from 0, and inputs down from -1."""

    def __init__(self, shape: Dims) -> None:
        self.shape = shape
        self._inputs: list[Operand] = []
        self._steps: list[tuple[Instruction, Dims, Walk | None]] = []
        self._known: dict[object, int] = {}

    def _input(self, x: Operand) -> int:
        self._inputs.append(x.broadcast(self.shape))
        return -len(self._inputs)

    def _step(self, step: Instruction, lacks: Dims = (), walk: Walk | None = None) -> int:
        self._steps.append((step, lacks, walk))
        return len(self._steps) - 1

    def load(self, terms: Sequence[Operand]) -> int:
        """An operand's value, or that of a LOAD."""
        *others, last = simplified(terms)
        if not others and last.role == "array":
            last = last._replace(role="", limit=0)
        key = (*others, last)
        if key not in self._known:
            args = tuple(self.load([x]) if x.literal and others else self._input(x) for x in key)
            self._known[key] = (
                self._step(Instruction(LOAD, last.dtype, args)) if others else args[0]
            )
        return self._known[key]

    def apply(
        self, op: str, dtype: Dtype, args: Iterable[int], lacks: Dims = (), walk: Walk | None = None
    ) -> int:
        """An instruction's value, which is the same along the axes that it `lacks`."""
        key = Instruction(op, dtype, tuple(args)), lacks, walk
        if key not in self._known:
            self._known[key] = self._step(*key)
        return self._known[key]

    def lacks(self, value: int) -> Dims:
        return self._steps[value][1] if value >= 0 else ()

    def number(self, value: int) -> int:
        """In the region."""
        return value + len(self._inputs) if value >= 0 else ~value

    def region(self, outputs: Iterable[tuple[int, Operand]] = ()) -> Region:
        """Each output gets an instruction of its own."""
        stored: dict[int, Operand] = {}
        for value, x in outputs:
            if value < 0 or value in stored:
                value = self._step(Instruction("Copy", x.dtype, (value,)), self.lacks(value))
            stored[value] = x
        steps = dict(enumerate(self._steps, len(self._inputs)))
        program = Program(
            self.shape,
            tuple(self._inputs),
            tuple(i._replace(args=tuple(map(self.number, i.args))) for i, _, _ in self._steps),
            tuple((self.number(value), x) for value, x in stored.items()),
        )
        return Region(
            program,
            {value: lacks for value, (_, lacks, _) in steps.items() if lacks},
            {value: walk for value, (_, _, walk) in steps.items() if walk},
        )
