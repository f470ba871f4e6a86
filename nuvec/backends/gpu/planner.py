"""A GPU's plans for element-wise programs and reductions."""

import math
from collections.abc import Sequence
from typing import Any

from nuvec.backends.gpu import codegen, epilogues, mapping, row_regions
from nuvec.backends.gpu.driver import Driver
from nuvec.backends.gpu.reduction import Pass, SharedPass, chunk_of
from nuvec.backends.gpu.shader import Shader
from nuvec.core.dtype import uint8
from nuvec.lowering.candidates import Candidates
from nuvec.lowering.convolution import Chunking
from nuvec.lowering.operands import Binding, Instruction, Operand, Program, Reduction, memory_order
from nuvec.lowering.planner import Planner, accumulator
from nuvec.lowering.region import Region
from nuvec.runtime.plan import Step

# Offsets below this are computed in 32 bits. The rest of that range is room for ragged edges.
INDEX_LIMIT = 2**31 - 2**22
# A group of fewer elements runs unfused while its kernel compiles.
SMALL = 1 << 20
MAX_PARAMS, MAX_BINDINGS = 4096, 29
MAX_GROUPS = 2**31 - 1


def index_type(*operands: Operand) -> str:
    return "int" if all(max(x.size, x.extent) < INDEX_LIMIT for x in operands) else "long"


def _map_launch(program: Program, access: str = "w") -> mapping.Launch:
    index = index_type(*(x for x in program.operands if not x.literal))
    return mapping.launch(program, index, access)


def _fuse(
    shader: Shader, pending: epilogues.Pending, rows: epilogues.Rows | None
) -> tuple[Shader, codegen.Generated]:
    program = pending.program()
    return epilogues.fuse(shader, program, index_type(*program.operands), rows)


class GpuPlanner(Planner):
    chunking = Chunking(1 << 27, enough_results=1 << 21)
    operations_per_byte = {2: 128, 4: 16}

    def __init__(self, slots: int, candidates: Candidates, driver: Driver) -> None:
        super().__init__(slots, candidates)
        self.driver = driver
        self._pending: epilogues.Pending | None = None

    def add(
        self,
        shader: Shader,
        params: bytes,
        buffers: list[Binding],
        groups: int,
        literals: Any = (),
        bad_index: str | Exception | None = None,
    ) -> None:
        if groups > MAX_GROUPS:
            raise ValueError(
                f"[eval] {shader.name} would need {groups:,} threadgroups, more than a GPU can "
                "launch."
            )
        kernel = self.driver.kernels.promise(shader)
        if shader.family in ("map", "reduce"):
            kernel.joins_as = shader
        self.steps.append(
            Step(
                kernel, params, buffers, literals, (groups, 1, 1), (shader.threads, 1, 1), bad_index
            )
        )

    def launch(
        self,
        shader: Shader,
        params: bytes,
        operands: Sequence[Operand],
        groups: int,
        access: str = "w",
        *,
        bad_index: str | Exception | None = None,
        literals: Any = (),
        rows: epilogues.Rows | None = None,
    ) -> None:
        """Add a step whose operands are read or written as the shader's buffer types say."""
        buffers = [
            x.bind("r" if t.startswith("const") else access)
            for x, t in zip(operands, shader.buffers, strict=False)
        ]
        pending = self._pending
        is_last = pending and shader.takes_epilogue and pending.is_filled_by(operands[-1])
        if is_last and (found := self._with_pending(shader, params, rows)):
            shader, code = found
            buffers[-1:], literals = code.buffers, code.literals_after(params)
            params += code.params
        self.add(shader, params, buffers, groups, literals, bad_index)

    def _with_pending(
        self, shader: Shader, params: bytes, rows: epilogues.Rows | None
    ) -> tuple[Shader, codegen.Generated] | None:
        """The kernel with what it takes of the pending work, which is then no longer pending."""
        pending = self._pending
        assert pending
        if pending.epilogue and (rows is None or epilogues.reads_along_rows(pending.epilogue)):
            fused, code = _fuse(shader, pending, rows)
            fits = len(fused.buffers) <= MAX_BINDINGS
            if fits and self.takes(fused, params + code.params, pending.out.size):
                self._pending = None
                return fused, code
        if pending.addend is None:
            return None
        # An epilogue can run afterwards instead, but an addend cannot.
        self.drop_addend()
        return _fuse(shader, pending._replace(epilogue=None), rows)

    def takes(self, shader: Shader, params: bytes, size: int) -> bool:
        """Whether to use a fused kernel. Small work does without while that is being compiled."""
        if len(params) > MAX_PARAMS:
            return False
        ready = self._is_ready(shader, size)
        self.provisional |= not ready
        return ready

    def _is_ready(self, shader: Shader, size: int) -> bool:
        kernels = self.driver.kernels
        return size >= SMALL or kernels.is_awaited or kernels.prepare(shader)

    def run_with_epilogue(
        self, name: str, inputs: Sequence[Operand], out: Operand, params: Any, epilogue: Program
    ) -> None:
        out = self.scratch(out.dtype, out.shape)
        self._pending = epilogues.Pending(out, epilogue)
        self.run(name, inputs, [out], params)
        if self._pending:
            self._pending, given = None, out.part(epilogue.shape)
            program = epilogue.over(epilogue.shape, lambda x: given if x.role == "given" else x)
            self.map_in_memory_order(program)

    def takes_epilogue(
        self, name: str, inputs: Sequence[Operand], out: Operand, params: Any
    ) -> bool:
        """Whether the kernel that a primitive ends in would. Nothing is compiled to find out."""
        dry = _DryRun(self._slots, self._candidates, self.driver)
        dry.run(name, inputs, [out], params)
        return any(map(epilogues.Pending(out).is_filled_by, dry.offered))

    def add_on_the_way(self, addend: Operand, out: Operand) -> None:
        """Have the kernel that next fills `out` add this to its sums."""
        self._pending = (self._pending or epilogues.Pending(out))._replace(addend=addend)

    @property
    def addend(self) -> Operand | None:
        """The one that is pending, in the shape of its output."""
        pending = self._pending
        return pending.addend.broadcast(pending.out.shape) if pending and pending.addend else None

    def drop_addend(self) -> None:
        """For a library's kernel, which has added it."""
        self._pending = self._pending and self._pending._replace(addend=None)

    def _generated(
        self,
        program: Program,
        shader: Shader,
        code: codegen.Generated,
        head: bytes,
        groups: int,
        *more: Operand,
    ) -> list[Operand] | None:
        """Add a generated kernel, or else a step per instruction and return where each value is."""
        fuses = len(program.instructions) + len(more) > 1
        if fuses and len(head + code.params) > MAX_PARAMS:
            return self._unfused(program)
        if fuses and not self._is_ready(shader, math.prod(program.shape)):
            values = self._unfused(program, until=shader)
            if values is not None:
                self.provisional = True
                return values
        buffers = code.buffers + [x.bind("w") for x in more]
        self.add(shader, head + code.params, buffers, groups, code.literals_after(head))
        return None

    def _unfused(self, program: Program, until: Shader | None = None) -> list[Operand] | None:
        """Add a step per instruction, or none if `until` is compiled before their kernels are."""
        values, stored = list(program.inputs), dict(program.outputs)
        start, kernels = self.mark(), self.driver.kernels
        for op, dtype, args in program.instructions:
            out = stored.get(len(values)) or self.scratch(dtype, program.shape)
            single = Instruction(op, dtype, tuple(range(len(args))))
            inputs = tuple(values[a] for a in args)
            launch = _map_launch(Program(program.shape, inputs, (single,), ((len(args), out),)))
            if until:
                kernels.get(launch.shader)
                if kernels.prepare(until):
                    self.undo(start)
                    return None
            self._generated(*launch)
            values.append(out)
        return values

    def map(self, program: Program, access: str = "w") -> None:
        self._generated(*_map_launch(program, access))

    def add_up(self, x: Operand, total: Operand, groups: int | None) -> None:
        """Add the step in which each threadgroup adds its part of `x` to `total`."""
        x = x.permuted(memory_order(x.strides))
        step, index = SharedPass(x.size, groups, x.dtype), index_type(x)
        code = codegen.generate(
            Program(x.shape, (x,)), "ReduceParams", index, step.chunk, x.size, "w", (0,), step.way()
        )
        shader = step.of_program(code, f"{x.dtype.name}_{code.layout}", index)
        self.add(
            shader,
            step.params() + code.params,
            [*code.buffers, total.bind("rw")],
            step.split.groups,
            code.literals_after(step.params()),
        )

    def reduce_together(
        self, program: Program, reductions: Sequence[Reduction], outs: Sequence[Operand]
    ) -> None:
        r, given = reductions[0], program.dtypes[reductions[0].value]
        first = Pass(r, accumulator(given), outs[0].dtype, chunk_of(given, r))
        index, results = index_type(*program.operands), tuple(each.value for each in reductions)
        period = r.length if r.inner == 1 else r.inner
        code = codegen.generate(
            program, "ReduceParams", index, first.chunk, period, results=results, way=first.way()
        )
        variant = f"{given.name}_{'fused' if program.instructions else code.layout}"
        shader = first.of_program(code, variant, index, len(outs))
        targets = [self._target(first, out) for out in outs]
        values = self._generated(
            program, shader, code, first.params(), first.split.groups, *targets
        )
        for result, target, out in zip(results, targets, outs, strict=True):
            if values:
                self.reduce(Program(program.shape, (values[result],)), r._replace(value=0), out)
            else:
                self._join_pieces(first, target, out)

    def _join_pieces(self, step: Pass, target: Operand, out: Operand) -> None:
        while step.split.pieces > 1:
            step, source = step.following(), target
            shader, target = step.of_partials(index_type(source)), self._target(step, out)
            self.launch(shader, step.params(), [source, target], step.split.groups)

    def by_rows(self, region: Region, first_axis: int) -> set[int] | None:
        program = region.program
        found = row_regions.launch(region, first_axis, index_type(*program.operands))
        if found is None or not self.takes(found.shader, found.params, math.prod(program.shape)):
            return None
        self.add(*found)
        return {x.slot for value, x in program.outputs if value not in region.lacks}

    def _target(self, step: Pass, out: Operand) -> Operand:
        """`out`, or room for the states of the pieces."""
        pieces = step.split.pieces
        return out if pieces == 1 else self.scratch(uint8, (out.size * pieces * step.state_size,))


class _DryRun(GpuPlanner):
    offered: tuple[Operand, ...] = ()  # the outputs of the kernels that take an epilogue

    def add(self, *step: Any, **more: Any) -> None:
        pass

    def launch(
        self, shader: Shader, params: bytes, operands: Sequence[Operand], *rest: Any, **more: Any
    ) -> None:
        self.offered += (operands[-1],) * shader.takes_epilogue
        self.drop_addend()
