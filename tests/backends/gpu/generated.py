"""A sample of generated kernels that holds every operation in every dtype, and each reducer."""

from types import SimpleNamespace

from nuvec.backends.gpu.planner import GpuPlanner
from nuvec.base.elementwise import OPS
from nuvec.core.dtype import BY_NAME, bool_, float32, uint32
from nuvec.lowering.operands import Instruction, Operand, Program, Reduction, row_major
from nuvec.lowering.region import Member, Walk, region
from nuvec.runtime.plan import Kernel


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
    walk, rows = Walk((1,), row_major(shape), None), (shape[0], 1)
    members = [
        Member(Instruction("max", dtype, (0,)), rows, (1,), walk),
        Member(Instruction("Subtract", dtype, (0, 1)), shape, ()),
        Member(Instruction("argmin", uint32, (2,)), rows, (1,), walk),
    ]
    outputs = [(2, _operand(1, dtype, shape)), (3, _operand(2, uint32, rows))]
    return region(shape, [_operand(0, dtype, shape)], members, outputs)


def generated_shaders(float64):
    found = {}
    kernels = SimpleNamespace(
        prepare=lambda shader: True,
        get=lambda shader: found.setdefault(shader, Kernel(shader.name, 0)),
    )
    planner = GpuPlanner(5, {}, SimpleNamespace(kernels=kernels))
    dtypes = [
        dtype for name, dtype in BY_NAME.items() if float64 or name not in ("float64", "complex128")
    ]
    for dtype in dtypes:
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
    return list(found)
