"""Attention: for a few queries, tiled, and its gradient. Vendors add kernels for 16-bit floats."""

from nuvec.backends.gpu import kernels
from nuvec.backends.gpu.kernels import BLOCK
from nuvec.backends.gpu.planner import GpuPlanner, index_type
from nuvec.backends.gpu.shader import THREADS
from nuvec.core.dtype import float32
from nuvec.lowering.attention import Attention, attention, gradient, has_elements
from nuvec.lowering.blocks import pack
from nuvec.lowering.candidates import FLOATS, Candidate, Task
from nuvec.lowering.operands import Operand, divide_up, power_of_two

# Up to this many queries, a block of 64 would be mostly empty.
FEW_QUERIES = 8
DECODE_WIDTH = 256


def in_16_byte_rows(x: Operand) -> bool:
    """Whether the kernels for 16-bit floats can read it."""
    whole = x.in_chunks(8) and x.shape[3] % 8 == 0 and x.strides[3] == 1
    return whole and x.shape[2] < kernels.LONGEST and abs(x.strides[2]) < kernels.WIDEST_STEP


def fits_16bit_tiles(p: Attention, widest: int) -> bool:
    return p.widest <= widest and all(map(in_16_byte_rows, (p.q, p.k, p.v)))


def query_blocks(p: Attention, queries: int) -> int:
    return p.q.shape[0] * p.q.shape[1] * divide_up(p.q.shape[2], queries)


def _tiled(planner: GpuPlanner, p: Attention) -> None:
    value_width = p.v.shape[3]
    slabs = min(power_of_two(divide_up(value_width, BLOCK)), 4)
    shader = kernels.attention(p.out.dtype.name, slabs, index_type(p.q, p.k, p.v, p.out))
    groups = query_blocks(p, BLOCK) * divide_up(value_width, slabs * BLOCK)
    planner.launch(shader, p.block(), [*p.inputs, p.out], groups)


def _has_few_queries(p: Attention) -> bool:
    return p.q.shape[2] <= FEW_QUERIES and p.widest <= DECODE_WIDTH


def _span(keys: int, rows: int) -> int:
    """Long keys are split until there are enough threadgroups, at the price of a second kernel."""
    steps = divide_up(keys, THREADS)
    return THREADS * (steps if steps <= 3 else divide_up(steps, max(1, 512 // rows)))


def _decode(planner: GpuPlanner, p: Attention) -> None:
    name, chunk, rows = p.out.dtype.name, 16 // p.out.dtype.size, query_blocks(p, 1)
    aligned = all(x.shape[3] % chunk == 0 and x.in_chunks(chunk) for x in (p.k, p.v))
    span = _span(p.k.shape[2], rows)
    spans = divide_up(p.k.shape[2], span)
    block = pack("DecodeParams", attention=p.block(), span=span, spans=spans)
    partials = p.out if spans == 1 else planner.scratch(float32, (rows, spans, p.v.shape[3] + 2))
    shader = kernels.attention_decode(name, aligned, index_type(p.q, p.k, p.v, p.out))
    planner.launch(shader, block, [*p.inputs, p.out, partials], rows * spans)
    if spans > 1:
        planner.launch(kernels.attention_join(name), block, [partials, p.out], rows)


def _tiled_gradient(planner: GpuPlanner, task: Task) -> None:
    def readable(x: Operand) -> Operand:
        near = abs(x.strides[2]) < kernels.WIDEST_STEP
        return planner.with_contiguous_rows(x) if near else planner.copied(x)

    p = gradient(planner, task, readable)
    statistics = planner.scratch(float32, (*p.by_q.shape[:3], 3))
    slabs = 1 if p.forward.widest <= BLOCK else 2
    for by, out in (("Queries", p.by_q), ("Keys", p.by_k), ("Values", p.by_v)):
        if (first := by == "Queries") or not out.unread:
            batch, heads, length, width = out.shape
            by_sinks = p.by_sinks or out if first else out
            planner.add(
                kernels.attention_gradient(out.dtype.name, slabs, by),
                p.block(),
                [x.bind("r") for x in p.inputs]
                + [statistics.bind("w" if first else "r"), out.bind("w"), by_sinks.bind("w")],
                batch * heads * divide_up(length, BLOCK) * divide_up(width, slabs * BLOCK),
            )


def _has_gradient(task: Task) -> bool:
    return has_elements(task) and max(x.shape[3] for x in task.inputs[:3]) < kernels.WIDEST_STEP


DECODE = Candidate("split keys", _decode, _has_few_queries, attention, FLOATS)
TILED = Candidate("tiled", _tiled, form=attention, dtypes=FLOATS)
TILED_GRADIENT = Candidate("tiled", _tiled_gradient, _has_gradient, dtypes=FLOATS)
CANDIDATES = {"ScaledDotProductAttention": [DECODE, TILED], "AttentionGradient": [TILED_GRADIENT]}
