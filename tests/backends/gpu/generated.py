"""Generated kernels that hold every operation in each kind of dtype, and each reducer."""

from types import SimpleNamespace

from nuvec.backends.gpu import epilogues
from nuvec.backends.gpu.lowerings import scatter
from nuvec.backends.gpu.planner import GpuPlanner
from nuvec.base.elementwise import OPS
from nuvec.core.dtype import BY_NAME, bool_, float32, uint32
from nuvec.lowering.builder import Builder
from nuvec.lowering.loads import coordinate
from nuvec.lowering.operands import Instruction, Operand, Program, Reduction, row_major
from nuvec.lowering.region import Walk
from nuvec.runtime.plan import Kernel
from tests import devices


def _operand(slot, dtype, shape, strides=None, literal=False):
    return Operand(slot, dtype, shape, strides or row_major(shape), literal=literal)


def _every_operation(dtype, dtypes):
    shape = (6, 8)
    inputs = (
        _operand(0, dtype, shape),
        _operand(1, dtype, shape, (1, 6)),
        _operand(2, dtype, shape, (0, 0), True),
        _operand(3, bool_, shape, (0, 1)),
    )
    steps = [Instruction("AsType", target, (0,)) for target in dtypes] + [
        Instruction("Select", dtype, (3, 1, 2))
    ]
    steps += [
        Instruction(op.name, bool_ if op.promotion == "test" else dtype, (0, 1)[: op.arity])
        for op in OPS.values()
        if op.promotion != "given" and op.expression(dtype.kind)
    ]
    return Program(shape, inputs, tuple(steps), ((4 + len(dtypes), _operand(4, dtype, shape)),))


def _row_region(dtype, shape):
    """x - max(x), and the position of its minimum."""
    builder, walk = Builder(shape), Walk.along_rows(2, 1)
    x = builder.load([_operand(0, dtype, shape)])
    y = builder.apply("Subtract", dtype, (x, builder.apply("max", dtype, [x], (1,), walk)))
    found = builder.apply("argmin", uint32, [y], (1,), walk)
    return builder.region(
        [(y, _operand(1, dtype, shape)), (found, _operand(2, uint32, shape, (1, 0)))]
    )


def _loads(dtype, shape):
    """A padded array plus gathered rows."""
    builder, x = Builder(shape), _operand(0, dtype, shape)._replace(role="array", limit=99)
    window = [coordinate(shape, axis, 1, n - 2) for axis, n in enumerate(shape)]
    padded = builder.load([*window, x, _operand(1, dtype, shape, (0, 0), True)])
    offsets = _operand(2, BY_NAME["int64"], shape, (1, 0))._replace(role="offsets")
    total = builder.apply("Add", dtype, (padded, builder.load([offsets, x])))
    return builder.region([(total, _operand(3, dtype, shape))]).program


def _with_epilogues(shaders):
    """One of each family that takes an epilogue, with a residual added."""
    found = {shader.function: shader for shader in shaders if shader.takes_epilogue}
    for shader in found.values():
        x = _operand(0, float32, (96,))
        given = x._replace(slot=-1, role="given")
        program = Program(x.shape, (x, given), (Instruction("Add", float32, (0, 1)),), ((2, x),))
        in_chunks = {"tiled.metal", "staged_quantized.h"} & {*shader.files}
        rows = epilogues.Rows(8, 8) if in_chunks else None
        yield epilogues.fuse(shader, program, "int", rows)[0]


def generated_shaders(float64, catalogue):
    found = {}
    kernels = SimpleNamespace(
        is_awaited=True, promise=lambda shader: found.setdefault(shader, Kernel(shader.name, 0))
    )
    planner = GpuPlanner(5, {}, SimpleNamespace(kernels=kernels))
    dtypes = [
        dtype for name, dtype in BY_NAME.items() if float64 or name not in ("float64", "complex128")
    ]
    for dtype in dtypes:
        if devices.EVERY_CASE or dtype.name not in ("int8", "uint16", "uint32", "int32"):
            planner.map(_every_operation(dtype, dtypes))
    for shape, dtype in (((72, 72), uint32), ((67, 67), uint32), ((67, 67), BY_NAME["int64"])):
        x, out = _operand(0, dtype, shape, (1, shape[0])), _operand(1, dtype, shape)
        planner.copy(x, out)
    for op, name, sizes in [
        ("sum", "float32", (9, 4, 1)), ("prod", "complex64", (9, 9999, 1)),
        ("max", "bfloat16", (1, 99999, 1)), ("min", "bool", (2, 9999, 8)),
        ("argmax", "int64", (1, 99999, 1)), ("argmin", "float16", (2, 9999, 5)),
    ]:  # fmt: skip
        dtype = BY_NAME[name]
        out = _operand(1, uint32 if op.startswith("arg") else dtype, sizes[::2])
        planner.reduce(Program(sizes, (_operand(0, dtype, sizes),)), Reduction(op, 0, *sizes), out)
    x, sums = _operand(0, float32, (999, 8)), [_operand(i, float32, (8,)) for i in (1, 2)]
    squares = Program(x.shape, (x,), (Instruction("Square", float32, (0,)),))
    planner.reduce_together(squares, [Reduction("sum", v, 1, 999, 8) for v in (0, 1)], sums)
    for name, shape in (("float32", (9, 2048)), ("bfloat16", (9, 33)), ("float32", (1024, 9000))):
        assert planner.by_rows(_row_region(BY_NAME[name], shape), 1)
    planner.add_up(_operand(0, BY_NAME["float16"], (99,)), _operand(1, BY_NAME["float32"], ()), 3)
    planner.map(_loads(BY_NAME["bfloat16"], (9, 64)))
    planner.map(_loads(float32, (9, 333)))
    x, scale = _operand(0, float32, (1 << 14, 64)), _operand(1, float32, (1 << 14, 64), (0, 1))
    steps = Instruction("Multiply", float32, (0, 1)), Instruction("Add", float32, (3, 2))
    planner.map(Program(x.shape, (x, scale, scale._replace(slot=2)), steps, ((4, x),)))
    modes = {"set": "bool", "add": "bfloat16", "multiply": "complex64", "minimum": "int64"}
    for i, (mode, name) in enumerate(modes.items()):
        dtype = BY_NAME[name]
        table, updates = _operand(4, dtype, (5, 64)), _loads(dtype, (9, 64))._replace(outputs=())
        found[scatter.kernel(mode, updates, table, ("int", "long")[i % 2])[0]] = None
    return [*found, *_with_epilogues(catalogue)]
