"""Attention: for a few queries, tiled, and its gradient. Vendors add faster tiles."""

from collections.abc import Callable, Sequence

from nuvec.backends.gpu import attention as shaders
from nuvec.backends.gpu import kernels
from nuvec.backends.gpu.attention import Blocked, Spread
from nuvec.backends.gpu.planner import GpuPlanner
from nuvec.backends.gpu.shader import SIMD, THREADS, Shader
from nuvec.core.dtype import float32, uint8
from nuvec.lowering.attention import Attention, attention, gradient, has_elements
from nuvec.lowering.blocks import pack
from nuvec.lowering.candidates import FLOATS, Candidate, Task
from nuvec.lowering.operands import Operand, divide_up

# Up to this many queries, a block of 64 would be mostly empty.
FEW_QUERIES = 8
# From this many scores on, reading the keys takes longer than starting a kernel.
MANY_SCORES = 1 << 16
_CHUNK = 8


def in_16_byte_rows(x: Operand) -> bool:
    whole = x.shape[3] % _CHUNK == 0 and x.strides[3] == 1 and x.in_chunks(16 // x.dtype.size)
    return whole and abs(x.strides[2]) < kernels.WIDEST_STEP


def _is_countable(*operands: Operand) -> bool:
    return all(max(x.shape[2:]) < kernels.LONGEST for x in operands)


def is_aligned(p: Attention) -> bool:
    """Whether the vendors' tiles can read it."""
    return _is_countable(*p[:3]) and all(map(in_16_byte_rows, p[:3]))


def _near(planner: GpuPlanner, x: Operand) -> Operand:
    """`x`, or a copy, whose rows are contiguous and a 32-bit step apart."""
    near = abs(x.strides[2]) < kernels.LONGEST
    return planner.with_contiguous_rows(x) if near else planner.copied(x)


def summarized(planner: GpuPlanner, p: Attention) -> Attention:
    """With a summary of its mask, by which a kernel skips blocks, where that repays a launch."""
    mask, side = p.mask, shaders.SUMMARIZED
    if mask is None or mask.shape[3] <= 2 * side or mask.shape[2] <= FEW_QUERIES:
        return p
    distinct = tuple(n if step else 1 for n, step in zip(mask.shape, mask.strides, strict=True))
    batch, heads, queries, keys = distinct
    out = planner.scratch(uint8, (batch, heads, divide_up(queries, side), divide_up(keys, side)))
    aligned = mask.strides[3] == 1 and keys % _CHUNK == 0 and mask.in_chunks(_CHUNK)
    planner.launch(
        shaders.summary("bool" if mask.dtype.kind == "b" else mask.dtype.name, aligned),
        pack("SummaryParams", heads=heads, queries=queries, keys=keys, mask=mask.strides),
        [mask, out],
        out.size // out.shape[3],
    )
    return p._replace(summary=out.broadcast(out.shape))


def in_spans(
    planner: GpuPlanner, p: Attention, shader: Shader, groups: int, wanted: int, *more: Operand,
    least: int = 0,
) -> None:  # fmt: skip
    """Long keys are split for about `wanted` threadgroups, at the price of a second kernel.

    A threadgroup takes at least `least` keys, or else one for each of its threads.
    """
    keys, (*queries, width) = p.k.shape[2], p.out.shape
    least, unit = least or shader.threads, shaders.SUMMARIZED
    spans = max(1, min(wanted // groups, THREADS)) if keys > 3 * max(least, unit) else 1
    span = divide_up(max(divide_up(keys, spans), least), unit) * unit
    spans, block, results = divide_up(keys, span), p.block(span), p.outputs
    partials = p.out if spans == 1 else planner.scratch(float32, (*queries, spans, width + 2))
    planner.launch(shader, block, [*p.inputs, *more, *results, partials], groups * spans)
    if spans > 1:
        groups = p.statistics.size // 2 * max(divide_up(width, SIMD), 1)
        planner.launch(shaders.join(p.out.dtype.name), block, [partials, *results], groups)


def _groups(planner: GpuPlanner, x: Operand, kernel: Blocked, width: int) -> int:
    """How many threadgroups give that many columns for the rows of `x`."""
    batch, heads, length, _ = x.shape
    count = batch * heads * divide_up(length, kernel.rows) * max(divide_up(width, kernel.slab), 1)
    return min(count, planner.driver.cores) if kernel.persistent else count


def attend(planner: GpuPlanner, p: Attention, kernel: Blocked, wanted: int = 0) -> None:
    groups = _groups(planner, p.q, kernel, p.v.shape[3])
    in_spans(planner, p, kernel.shader, groups, wanted, p.summary or p.q)


def _over_panels(
    planner: GpuPlanner, x: Operand, width: int, slabs: Sequence[int], by_keys: bool | None = None
) -> Blocked:
    slab = next((slab for slab in slabs if slab >= width), slabs[-1])
    return shaders.over_panels(planner.driver.tilings, x.dtype.name, slab, by_keys)


def _tiled(planner: GpuPlanner, p: Attention) -> None:
    p = Attention._make([*(_near(planner, x) for x in p[:3]), *p[3:]])
    attend(planner, summarized(planner, p), _over_panels(planner, p.q, p.v.shape[3], shaders.SLABS))


def _spread(p: Attention) -> Spread | None:
    spreads = shaders.SPREADS if is_aligned(p) else [shaders.UNALIGNED]
    return next((spread for spread in spreads if spread.widest >= p.widest), None)


def _has_few_queries(p: Attention) -> bool:
    return p.q.shape[2] <= FEW_QUERIES and _is_countable(p.k) and _spread(p) is not None


def _decode(planner: GpuPlanner, p: Attention) -> None:
    (batch, heads, queries, _), (_, key_heads, keys, _), spread = p.q.shape, p.k.shape, _spread(p)
    assert spread is not None
    if heads == key_heads or batch * heads * queries * keys < MANY_SCORES:
        spread = spread._replace(heads=1)
    groups = batch * key_heads * queries * divide_up(heads // key_heads, spread.heads)
    wanted = planner.driver.cores * (4 if spread.heads == 1 else 2)
    in_spans(planner, p, shaders.decode(p.out.dtype.name, spread), groups, wanted)


def differentiate(
    planner: GpuPlanner,
    task: Task,
    readable: Callable[[Operand], Operand],
    kernel: Callable[[bool], Blocked],
) -> None:
    """`kernel(by_keys)` gives each half."""
    p = gradient(planner, task, readable)
    p = p._replace(forward=summarized(planner, p.forward))
    known = planner.scratch(float32, (*p.by_q.shape[:2], 3, divide_up(p.by_q.shape[2], 64) * 64))

    def launch(by_keys: bool, width: int, *targets: Operand) -> None:
        chosen, reads = kernel(by_keys), [*p.inputs, p.forward.summary or p.g]
        buffers = [x.bind("r") for x in reads] + [known.bind("r" if by_keys else "w")]
        buffers += [x.bind("w") for x in targets]
        planner.add(chosen.shader, p.block(), buffers, _groups(planner, targets[0], chosen, width))

    launch(False, p.by_q.shape[3], p.by_q, p.by_q, p.by_sinks or p.by_q)
    if not (p.by_k.unread and p.by_v.unread):
        launch(True, p.forward.widest, p.by_k, p.by_v, p.by_v)


def widest(task: Task) -> int:
    return max(x.shape[3] for x in task.inputs[:3])


def _tiled_gradient(planner: GpuPlanner, task: Task) -> None:
    def kernel(by_keys: bool) -> Blocked:
        return _over_panels(planner, task.out, widest(task), shaders.GRADIENT_SLABS, by_keys)

    differentiate(planner, task, lambda x: _near(planner, x), kernel)


def has_gradient(task: Task) -> bool:
    return has_elements(task) and _is_countable(*task.inputs[:3])


DECODE = Candidate("split keys", _decode, _has_few_queries, attention, FLOATS)
TILED = Candidate("tiled", _tiled, lambda p: _is_countable(*p[:3]), attention, FLOATS)
TILED_GRADIENT = Candidate("tiled", _tiled_gradient, has_gradient, dtypes=FLOATS)
CANDIDATES = {"ScaledDotProductAttention": [DECODE, TILED], "AttentionGradient": [TILED_GRADIENT]}
