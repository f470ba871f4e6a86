"""Element-wise work that a matmul's kernel does to its sums before it stores them."""

import math
from typing import NamedTuple

from nuvec.backends.gpu import codegen
from nuvec.backends.gpu.shader import Shader
from nuvec.core.dtype import float32
from nuvec.lowering.operands import Instruction, Operand, Program


class Rows(NamedTuple):
    """Of a tiled kernel's output. It stores them in chunks of 16 bytes, if those divide them."""

    length: int
    step: int


class Pending(NamedTuple):
    """What is yet to be done to a primitive's row-major output."""

    out: Operand
    epilogue: Program | None = None  # it is given the rounded output, and stores in its place
    addend: Operand | None = None  # it is added before the rounding

    def is_filled_by(self, x: Operand) -> bool:
        return (x.slot, x.offset, x.size) == (self.out.slot, self.out.offset, self.out.size)

    def program(self) -> Program:
        """Of both parts."""
        later, out = self.epilogue, self.out
        if self.addend is None:
            assert later
            return later
        shape = later.shape if later else out.shape
        sums = Operand(-1, float32, shape, (0,) * len(shape), role="given")
        steps = ("AsType", float32, (1,)), ("Add", float32, (0, 2)), ("AsType", out.dtype, (3,))
        inputs = sums, self.addend.broadcast(out.shape).split(shape)
        first = Program(shape, inputs, tuple(Instruction(*step) for step in steps), ((4, out),))
        return _joined(first, later) if later else first


def _joined(first: Program, later: Program) -> Program:
    """`later`, with the last value of `first` for what it is given."""
    kept = [v for v, x in enumerate(later.inputs) if x.role != "given"]
    count, last = len(first.inputs), len(first.dtypes) + len(kept) - 1
    own = [v + len(kept) * (v >= count) for v in range(len(first.dtypes))]
    new = [count + kept.index(v) if v in kept else last for v in range(len(later.inputs))]
    new += range(last + 1, last + 1 + len(later.instructions))
    steps = tuple(
        step._replace(args=tuple(numbers[arg] for arg in step.args))
        for numbers, program in ((own, first), (new, later))
        for step in program.instructions
    )
    inputs = (*first.inputs, *(later.inputs[v] for v in kept))
    return Program(first.shape, inputs, steps, tuple((new[v], x) for v, x in later.outputs))


def reads_along_rows(program: Program) -> bool:
    """Otherwise a kernel of its own is faster, which transposes in threadgroup memory."""
    return all(abs(x.strides[-1]) <= 1 or x.role for x in program.buffers)


def fuse(
    shader: Shader, program: Program, index: str, rows: Rows | None
) -> tuple[Shader, codegen.Generated]:
    """A kernel that `takes_epilogue`, with the program in place of its last buffer."""
    last, size = len(shader.buffers) - 1, math.prod(program.shape)
    chunk = 4 if shader.buffers[last] == "float" else 8
    if rows is None:
        code = codegen.generate(program, shader.params, index, 1, 1)
    elif rows.length % chunk:
        code = codegen.generate(program, shader.params, index, 1, 1, way=codegen.Way(size, 1, 8))
    else:
        way = codegen.Way(size // rows.step, rows.step, 16)
        code = codegen.generate(program, shader.params, index, chunk, rows.length, way=way)
    epilogue = f"Epilogue<Program>{{{code.construction(last)}, 0}}, p.head,"
    return shader._replace(
        name=f"{shader.name}_then_{program.describe()}",
        files=("map.metal", *shader.files),
        buffers=shader.buffers[:last] + code.types,
        params="Params",
        call=shader.call.replace(f"b{last}, p,", epilogue),
        definitions=code.definitions,
    ), code
