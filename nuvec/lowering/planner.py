"""The part of planning that does not depend on the device."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from nuvec.core.dtype import Dtype, float32, uint8, uint16
from nuvec.lowering.dependence import separated
from nuvec.lowering.operands import (
    Dims,
    Instruction,
    Operand,
    Program,
    Reduction,
    Strategy,
    collapse,
    row_major,
)
from nuvec.runtime.plan import Plan, Step


def memory_order(strides: Sequence[int]) -> list[int]:
    """The axes from the largest stride to the smallest."""
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def accumulator(dtype: Dtype) -> Dtype:
    """The dtype in which values of `dtype` are combined."""
    return float32 if dtype.kind == "f" and dtype.size == 2 else dtype


class Planner:
    """Collects the steps of one plan. A back end supplies what is left open here."""

    # By primitive: a function of the planner, the inputs, the output and the primitive's params.
    lowerings: ClassVar[Mapping[str, Callable[..., None]]]
    # A convolution gathers its patches in pieces of this size, and this many at a time.
    piece_bytes: ClassVar[int]
    band_pieces: ClassVar[int] = 1
    # A last band of fewer rows would take another kernel, and its bits depend on `band_pieces`.
    shortest_band: ClassVar[int] = 1
    # How many elements a product needs to keep the device busy.
    enough_results: ClassVar[int] = 0
    # By the size of an element: about how many operations take as long as moving a byte.
    operations_per_byte: ClassVar[Mapping[int, int]] = {}

    def __init__(self, slots: int) -> None:
        self.steps: list[Step] = []
        self.provisional = False
        self.origin = ""  # a sentence that says where the user built the node, if that is known
        self._slots, self._extra_cost = slots, 0
        self._workspace: Operand | None = None
        self._scratch: list[int] = []

    def map(self, program: Program, access: str = "w") -> None:
        """Add the steps that run `program`, walking its axes in the order given."""
        raise NotImplementedError

    def reduce(self, program: Program, reduction: Reduction, out: Operand) -> None:
        """Add the steps that run `program` and reduce it into the row-major `out`."""
        raise NotImplementedError

    def patches(self, x: Operand, out: Operand, band: Any) -> None:
        """Add the step that gathers a convolution's `Patches` from the row-major `x`."""
        raise NotImplementedError

    def unpack(self, w: Any, out: Operand) -> None:
        """Add the step that writes the values of `Packed` matrices."""
        raise NotImplementedError

    def multiply_packed(
        self, x: Operand, w: Any, chosen: Operand | None, transposed: bool, out: Operand
    ) -> None:
        """Add the step for a product with `Packed` matrices, or with those `chosen` of them."""
        raise NotImplementedError

    def gains_from_unpacking(self, rows: int) -> bool:
        """Whether a product with that many rows is faster if it first unpacks its matrix."""
        return False

    def run(self, name: str, inputs: list[Operand], out: Operand, *params: Any) -> None:
        """Add the steps of a primitive."""
        self.lowerings[name](self, inputs, out, *params)

    def plan_program(self, program: Program, window: bool) -> Plan:
        """`window` says that the output is part of a buffer whose other contents stay."""
        self.map(
            program.permuted(memory_order(program.outputs[0][1].strides)), "rw" if window else "w"
        )
        return separated(self._plan(), program)

    def plan_reduction(
        self,
        program: Program,
        value: int,
        strides: Dims,
        op: str,
        axes: Dims,
        strategy: Strategy,
        out: Operand,
    ) -> Plan:
        """Reduce `value` over `axes`.

        The order of combination follows from `strides` alone: the layout that the value has, or
        would have if it were stored. So fusion does not change it.
        """
        shape = program.shape
        # A broadcast axis goes outermost: walking it gains nothing from the cache.
        order = memory_order([s or 1 << 62 for s in strides])
        reduced = [a for a in order if a in axes]
        innermost = max((order.index(a) for a in reduced if shape[a] > 1), default=len(order))
        inner = [a for a in order[innermost:] if a not in axes]
        outer = [a for a in order[:innermost] if a not in axes]
        if strategy and strategy[0]:
            outer, inner = outer + inner, []  # the lanes of a SIMD group lie along the axis
        before, length, after = (
            math.prod(shape[a] for a in part) for part in (outer, reduced, inner)
        )
        # The results come in the order of the walk, which may not be that of the output.
        kept = sorted(outer + inner)
        kept_shape = tuple(shape[a] for a in kept)
        target = out._replace(shape=kept_shape, strides=row_major(kept_shape))
        target = target.permuted(kept.index(a) for a in outer + inner)
        walked = target if target.is_row_major else self.scratch(out.dtype, target.shape)
        self.reduce(
            program.permuted(outer + reduced + inner),
            Reduction(op, value, before, length, after, strategy),
            walked,
        )
        if walked is not target:
            self.copy(walked, target)
        return separated(self._plan(), program, (value, out))

    def plan_primitive(
        self, name: str, params: tuple[Any, ...], inputs: list[Operand], out: Operand
    ) -> Plan:
        self.run(name, inputs, out, *params)
        return self._plan()

    def _plan(self) -> Plan:
        return Plan(self.steps, self._scratch, self.provisional, self._extra_cost)

    def count(self, operations: int, dtype: Dtype) -> None:
        """Note arithmetic that takes longer than moving its operands, so that waits stay short."""
        self._extra_cost += operations // self.operations_per_byte.get(dtype.size, 8)

    def scratch(self, dtype: Dtype, shape: Dims) -> Operand:
        """A row-major array that lives as long as the plan runs."""
        self._scratch.append(math.prod(shape) * dtype.size)
        return Operand(self._slots + len(self._scratch) - 1, dtype, shape, row_major(shape))

    def convolve_directly(self, x: Operand, w: Operand, out: Operand, patches: Any) -> bool:
        """Add the steps of a convolution that writes no patches, or return False."""
        return False

    def workspace(self, nbytes: int) -> Operand:
        """Room that a step needs only while it runs, and so shares with the others."""
        self._workspace = self._workspace or self.scratch(uint8, (0,))
        position = self._workspace.slot - self._slots
        self._scratch[position] = max(self._scratch[position], nbytes)
        return self._workspace

    def copy(self, source: Operand, target: Operand) -> Operand:
        op = "Copy" if source.dtype is target.dtype else "AsType"
        program, value = Program(source.shape, (source,)).then(op, target.dtype, 0)
        self.map(program._replace(outputs=((value, target),)))
        return target

    def clear(self, target: Operand) -> None:
        """Set 16-bit elements to zero."""
        bits = target._replace(dtype=uint16)
        xor = Instruction("BitwiseXor", uint16, (0, 0))
        self.map(Program(bits.shape, (bits,), (xor,), ((1, bits),)))

    def contiguous(self, x: Operand, dtype: Dtype | None = None) -> Operand:
        """`x`, or a copy of it, in row-major order and in `dtype`."""
        if x.is_row_major and dtype in (None, x.dtype):
            return x._replace(strides=row_major(x.shape))
        return self.copy(x, self.scratch(dtype or x.dtype, x.shape))

    def with_contiguous_rows(self, x: Operand) -> Operand:
        """`x`, or a copy of it, whose last axis has stride 1."""
        return x if x.strides[-1] == 1 or x.shape[-1] == 1 else self.contiguous(x)

    def as_rows(self, x: Operand) -> Operand:
        """`x`, or a copy of it, as a matrix with its last axis contiguous."""
        shape, (strides,) = collapse(x.shape[:-1], x.strides[:-1])
        if len(shape) > 1 or (x.strides[-1] != 1 and x.shape[-1] != 1):
            return self.as_rows(self.contiguous(x))
        step = strides[0] if shape[0] > 1 else x.shape[-1]
        return x._replace(shape=(shape[0], x.shape[-1]), strides=(step, 1))
