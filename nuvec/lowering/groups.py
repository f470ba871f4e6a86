"""Plans for what the scheduler has fused."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from nuvec.core.primitive import Kind
from nuvec.lowering.builder import Builder
from nuvec.lowering.deferred import Expansion, Member, Subgraph, View
from nuvec.lowering.dependence import separate
from nuvec.lowering.operands import Dims, Operand, Program, collapse
from nuvec.lowering.passes import Passes
from nuvec.lowering.planner import Planner
from nuvec.lowering.region import Region, Walk, kept_shape, spread
from nuvec.runtime.plan import Plan


def _common_split(shapes: Iterable[Dims]) -> Dims:
    """The shape that the axes of all of them split into. It has none of length 1, if it can."""
    cuts = {math.prod(shape[axis:]) for shape in set(shapes) for axis in range(len(shape))}
    return tuple(a // b for a, b in itertools.pairwise(sorted({1, *cuts}, reverse=True))) or (1,)


def _walk(reduction: Member, source: Member | Operand, split: Dims) -> Walk:
    """Its order follows from its own input, whatever the shape that that is `split` into."""
    parts, axes = list[Dims](), (axis for axis, n in enumerate(split) if n > 1)
    for length in source.shape:
        parts.append(())
        while math.prod(split[axis] for axis in parts[-1]) < length:
            parts[-1] += (next(axes),)
    axes_of, strategy = reduction.params.axes, reduction.params.strategy
    walk = Walk.of(source.shape, axes_of, source.strides, strategy)
    outer, reduced, inner, later = (sum((parts[axis] for axis in kind), ()) for kind in walk[:4])
    return Walk(outer, reduced, inner, later, strategy)


def _region(
    planner: Planner, graph: Subgraph, size: int, outputs: Sequence[tuple[int, Operand]]
) -> Region:
    nodes: list[Any] = [*graph.inputs, *graph.deferred, *graph.members]
    first = len(nodes) - len(graph.members)
    seen = [nodes[m.args[0]].shape if m.kind == Kind.REDUCTION else m.shape for m in graph.members]
    shape = _common_split(each for each in seen if math.prod(each) == size)
    builder, values = Builder(shape), dict[int, int]()
    expansion = Expansion(planner, graph, builder)
    for number, (node, own) in enumerate(zip(graph.members, seen, strict=True), first):
        inside = (builder.lacks(values[arg]) for arg in node.args if arg >= first)
        lacks = next(inside) if math.prod(own) < size else ()
        kept = kept_shape(shape, lacks)
        views = View(Kind.BROADCAST, own), View(Kind.RESHAPE, kept), View(Kind.BROADCAST, shape)
        if node.kind == Kind.MATMUL:
            given = Operand(-1, node.dtype, shape, (0,) * len(shape), role="given")
            values[number] = builder.load([given])
            continue
        args = [values[a] if a >= first else expansion.value(a, *views) for a in node.args]
        if node.kind == Kind.REDUCTION:
            walk = _walk(node, nodes[node.args[0]], kept)
            lacks = tuple(sorted(lacks + walk.reduced + walk.later))
            values[number] = builder.apply(node.name.lower(), node.dtype, args, lacks, walk)
        elif node.kind == Kind.ELEMENTWISE or lacks != builder.lacks(args[0]):
            op = node.name if node.kind == Kind.ELEMENTWISE else "Copy"
            values[number] = builder.apply(op, node.dtype, args, lacks)
        else:
            values[number] = args[0]
    return builder.region(
        (values[number], spread(x, shape, builder.lacks(values[number]))) for number, x in outputs
    )


def _donors(program: Program, written_last: set[int], spared: Iterable[int]) -> list[Dims]:
    """Per output, the slots that are read just where it is written, and not afterwards."""
    last_read = {
        arg: value
        for value, step in enumerate(program.instructions, len(program.inputs))
        for arg in step.args
    }
    slots = [x.slot for x in program.inputs] + list(spared)
    free = [
        (last_read[arg], x)
        for arg, x in enumerate(program.inputs)
        if arg in last_read and slots.count(x.slot) == 1 and not (x.role or x.offset or x.literal)
    ]
    return [
        tuple(
            x.slot
            for read, x in free
            if read <= value and x.dtype.size == out.dtype.size
            if out.slot in written_last
            and len(set(collapse(program.shape, x.strides, out.strides)[1])) == 1
        )
        for value, out in sorted(program.outputs, key=lambda output: output[1].slot)
    ]


def plan_group(
    planner: Planner, graph: Subgraph, size: int, outputs: Sequence[tuple[int, Operand]]
) -> Plan:
    """`size` is that of the members that are not reduced."""
    region = _region(planner, graph, size, outputs)
    first = len(planner.steps)  # after those that check indices
    matmul = next((node for node in graph.members if node.kind == Kind.MATMUL), None)
    factors = [graph.inputs[arg] for arg in matmul.args] if matmul else []
    program, known = region.program, dict(region.program.outputs)
    written_last = {x.slot for x in known.values()}
    if region.walks:
        passes = Passes.of(planner, region)
        passes.add()
        program, known, written_last = passes.program, passes.known, passes.written_last
    elif matmul is not None:
        product = Operand(-1, matmul.dtype, matmul.shape, matmul.strides)
        planner.run_with_epilogue(matmul.name, factors, product, matmul.params, program)
    else:
        planner.map_in_memory_order(program)
    plan = planner.plan()
    plan.donors = _donors(program, written_last, [x.slot for x in factors])
    if len(outputs) > 1:
        separate(plan, plan.steps[first:], program, known, [x.slot for x in factors])
    return plan


def plan_scatter(
    planner: Planner, graph: Subgraph, indices: Operand, table: Operand, params: Any
) -> Plan:
    """The updates are the last deferred node."""
    node = graph.deferred[-1]
    builder = Builder(node.shape)
    value = Expansion(planner, graph, builder).value(len(graph.inputs) + len(graph.deferred) - 1)
    prologue, updates = builder.region().program, Operand(-1, node.dtype, node.shape, node.strides)
    if builder.number(value) + 1 < len(prologue.dtypes):
        prologue, _ = prologue.then("Copy", node.dtype, builder.number(value))
    planner.run("Scatter", [indices, updates], [table], params, prologue)
    return planner.plan()
