"""A GPU's choice of kernels for the primitives that do not fuse."""

import functools
import math
from collections.abc import Callable
from typing import Any

from nuvec.backends.gpu import fourier, kernels, ordering, user_launch
from nuvec.backends.gpu.kernels import BLOCK
from nuvec.backends.gpu.planner import GpuPlanner, index_type
from nuvec.backends.gpu.reduction import power_of_two
from nuvec.backends.gpu.shader import SIMD, THREADS
from nuvec.core.dtype import BY_NAME, float32
from nuvec.lowering import communication, convolution, quantized, shapes
from nuvec.lowering.operands import Instruction, Operand, Program, Reduction, divide_up
from nuvec.lowering.shapes import pack

# Up to this many rows, a product's time is that of reading the other matrix.
FEW_ROWS = 4
# Up to this many queries, a block of 64 would be mostly empty.
FEW_QUERIES = 8
DECODE_WIDTH = 256
RANDOM_PAIRS = 16
UNITS = {dtype.size: dtype for dtype in BY_NAME.values()}


def _in_chunks(chunk: int, *operands: Operand) -> bool:
    """Whether each row of each operand starts on a chunk's boundary."""
    return all(
        x.aligned
        and all(s % chunk == 0 or n == 1 for n, s in zip(x.shape[:-1], x.strides, strict=False))
        for x in operands
    )


def _by_terms(planner: GpuPlanner, p: shapes.Product, out: Operand) -> None:
    """A product as a fused sum, for elements whose blocks would not fit in threadgroup memory."""
    b, shape = p.b, (*p.batch, p.m, p.k, p.n)
    if p.chosen:
        b = planner.scratch(b.dtype, (*p.batch, p.k, p.n))
        planner.run("Gather", [p.b, p.chosen], b, False)
    a = p.a.part(shape, 0, (*p.a.strides, 0))
    b = b.part(shape, 0, (*b.strides[:-2], 0, *b.strides[-2:]))
    program = Program(shape, (a, b), (Instruction("Multiply", out.dtype, (0, 1)),))
    planner.reduce(program, Reduction("sum", 2, out.size // p.n, p.k, p.n), out)


def _matmul(planner: GpuPlanner, inputs: list[Operand], out: Operand) -> None:
    p = shapes.product(planner, inputs[0], inputs[1], out, *inputs[2:])
    name, batch, index = out.dtype.name, math.prod(p.batch), index_type(p.a, p.b, out)
    if p.n == 1 and p.m > 1 and not p.chosen:
        p = p.transposed()
    if name in kernels.FLOATS and p.m <= FEW_ROWS and not p.a_transposed:
        if p.b_transposed:
            chunk, band = 16 // out.dtype.size, THREADS // SIMD
            aligned = p.k % chunk == 0 and _in_chunks(
                chunk, p.a, p.b.permuted([*range(len(p.b.shape) - 2), -1, -2])
            )
        else:
            aligned, band = _in_chunks(4, p.b), 32
        shader = kernels.gemv(p.b_transposed, name, 1 if p.m == 1 else FEW_ROWS, aligned, index)
        planner.launch(shader, p.params(), [*p.buffers, out], batch * divide_up(p.n, band))
    elif p.chosen or not planner.driver.vendor_product(planner, p, out):
        if name == "complex128":
            return _by_terms(planner, p, out)
        groups = batch * divide_up(p.m, BLOCK) * divide_up(p.n, BLOCK)
        planner.launch(kernels.gemm(p.variant, name, index), p.params(), [*p.buffers, out], groups)


def _gather(planner: GpuPlanner, inputs: list[Operand], out: Operand, folded: bool) -> None:
    table, width = inputs[0], math.prod(inputs[0].shape[1:])
    if table.aligned and table.permuted(range(1, len(table.shape))).is_row_major:
        # Rows move in the widest units that they are made of.
        many = math.gcd(16 // out.dtype.size, width, table.strides[0])
        table = table._replace(dtype=UNITS[many * out.dtype.size])
        table = table.part((table.shape[0], width // many), 0, (table.strides[0] // many, 1))
    indices, table, params = shapes.indexing(planner, table, inputs[1], table, folded)
    shader = kernels.gather(table.dtype.size, indices.dtype.name, index_type(table, out))
    groups = divide_up(out.size * out.dtype.size // table.dtype.size, THREADS)
    operands = [shapes.touched(table, indices.size), indices, out]
    planner.launch(
        shader, params, operands, groups, bad_index=shapes.bad_index("gather", table, folded)
    )


def _arange(planner: GpuPlanner, inputs: list[Operand], out: Operand) -> None:
    shader, literals = (
        kernels.arange(out.dtype.name, index_type(out)),
        [(inputs[0].slot, 8), (inputs[1].slot, 16)],
    )
    planner.launch(
        shader, pack(out.size, 0, 0), [out], divide_up(out.size, THREADS), literals=literals
    )


def _random_bits(planner: GpuPlanner, inputs: list[Operand], out: Operand) -> None:
    keys, count, params = shapes.random_bits(planner, inputs[0], out)
    threads = count * divide_up(out.size // count, 2 * RANDOM_PAIRS)
    planner.launch(
        kernels.random_bits(out.dtype.name, index_type(out)),
        params,
        [keys, out],
        divide_up(threads, THREADS),
    )


def _rows(
    family: str, planner: GpuPlanner, inputs: list[Operand], out: Operand, *options: Any
) -> None:
    buffers, params = shapes.norm(planner, inputs, *(options or (0.0, False, False)))
    buffers = buffers if options else buffers[:1]
    rows, width = buffers[0].shape
    team = SIMD if width <= (1024 if options else 512) else THREADS
    aligned = width % 4 == 0 and _in_chunks(4, *buffers)
    if family == "softmax" and 512 < width <= 64 * THREADS:
        shader = kernels.held_softmax(out.dtype.name, 4 if width <= 16 * THREADS else 16, aligned)
        return planner.launch(shader, params, [*buffers, out], rows)
    shader = kernels.rows(
        family,
        out.dtype.name,
        team,
        aligned,
        index_type(out._replace(shape=(width,), strides=(1,))),
    )
    planner.launch(shader, params, [*buffers, out], divide_up(rows * team, THREADS))


def _norm_gradient(
    planner: GpuPlanner,
    inputs: list[Operand],
    out: Operand,
    epsilon: float,
    has_weight: bool,
    centred: bool,
) -> None:
    family = "layer_norm_gradient" if centred else "rms_norm_gradient"
    _rows(family, planner, inputs, out, epsilon, has_weight, True)  # the cotangent for a bias


def _rope(
    planner: GpuPlanner, inputs: list[Operand], out: Operand, dims: int, *options: Any
) -> None:
    buffers, literals, params = shapes.rope(planner, inputs, dims, *options)
    threads = out.size - out.size // out.shape[-1] * (dims // 2)
    shader = kernels.rope(out.dtype.name, index_type(buffers[0], out))
    planner.launch(shader, params, [*buffers, out], divide_up(threads, THREADS), literals=literals)


def _is_narrow(*operands: Operand) -> bool:
    """Whether the kernels for 16-bit floats can read these."""
    return _in_chunks(8, *operands) and all(
        x.dtype.name in kernels.FLOATS_16
        and (x.shape[3] % 8, x.strides[3]) == (0, 1)
        and x.shape[2] < kernels.LONGEST
        and abs(x.strides[2]) < kernels.WIDEST_STEP
        for x in operands
    )


def _attend_in_groups(
    planner: GpuPlanner,
    inputs: list[Operand],
    out: Operand,
    scale: float,
    causal: bool,
    has_mask: bool,
    has_sinks: bool,
) -> bool:
    """For a large batch of single queries, take the heads that share keys as one head's queries."""
    (batch, heads, queries, _), (_, key_heads, keys, _) = out.shape, inputs[1].shape
    if queries > 1 or has_sinks or batch * key_heads < planner.driver.heads_for_tiles:
        return False

    def grouped(x: Operand) -> Operand:
        group, (by_batch, by_head, _, last) = heads // key_heads, x.strides
        shape = (batch, key_heads, group, x.shape[3])
        return x.part(shape, 0, (by_batch, group * by_head, by_head, last))

    q, k, v = grouped(inputs[0]), *inputs[1:3]
    special = planner.driver.attention(q, max(q.shape[3], v.shape[3]), has_mask)
    if not (special and _is_narrow(q, k, v)):
        return False
    masks = [grouped(mask.broadcast((batch, heads, 1, keys))) for mask in inputs[3:]]
    buffers, params = shapes.attention(planner, [q, k, v, *masks], scale, False, has_mask, False)
    planner.launch(special[0], params, [*buffers, out], special[1])
    return True


def _attention(planner: GpuPlanner, inputs: list[Operand], out: Operand, *options: Any) -> None:
    if _attend_in_groups(planner, inputs, out, *options):
        return
    buffers, params = shapes.attention(planner, inputs, *options)
    q, k, v = buffers[:3]
    batch, heads, queries, value_width = out.shape
    name, index, keys = out.dtype.name, index_type(q, k, v, out), k.shape[2]
    if queries > FEW_QUERIES or max(q.shape[3], value_width) > DECODE_WIDTH:
        width = max(q.shape[3], value_width)
        if _is_narrow(q, k, v) and (special := planner.driver.attention(q, width, options[2])):
            return planner.launch(special[0], params, [*buffers, out], special[1])
        slabs = min(power_of_two(divide_up(value_width, BLOCK)), 4)
        groups = batch * heads * divide_up(queries, BLOCK) * divide_up(value_width, slabs * BLOCK)
        return planner.launch(
            kernels.attention(name, slabs, index), params, [*buffers, out], groups
        )
    rows, chunk = batch * heads * queries, 16 // out.dtype.size
    aligned = q.shape[3] % chunk == value_width % chunk == 0 and _in_chunks(chunk, k, v)
    # Long keys are split until there are enough threadgroups, at the price of a second kernel.
    steps = divide_up(keys, THREADS)
    span = THREADS * (steps if steps <= 3 else divide_up(steps, max(1, 512 // rows)))
    spans = divide_up(keys, span)
    partials = out if spans == 1 else planner.scratch(float32, (rows, spans, value_width + 2))
    params += pack(span, spans)
    planner.launch(
        kernels.attention_decode(name, aligned, index),
        params,
        [*buffers, out, partials],
        rows * spans,
    )
    if spans > 1:
        planner.launch(kernels.attention_join(name), params, [partials, out], rows)


def _attention_gradient(
    planner: GpuPlanner, inputs: list[Operand], out: Operand, scale: float, causal: bool
) -> None:
    inputs = [
        x
        if x.strides[3] == 1 and abs(x.strides[2]) < kernels.WIDEST_STEP and _in_chunks(8, x)
        else planner.copy(x, planner.scratch(x.dtype, x.shape))
        for x in inputs
    ]
    q, k, _, g, result = inputs
    params = shapes.attention(planner, inputs, scale, causal, False, False)[1]
    params += pack(*g.strides[:3], *result.strides[:3])
    statistics = planner.scratch(float32, (*q.shape[:3], 2))
    for access, (shader, groups) in zip(
        ("w", "rw"), planner.driver.attention_gradient(q, k), strict=True
    ):
        planner.launch(shader, params, [*inputs, statistics, out], groups, access)


LOWERINGS: dict[str, Callable[..., None]] = {
    **communication.LOWERINGS,
    **convolution.LOWERINGS,
    **quantized.LOWERINGS,
    "SharedSum": lambda planner, inputs, out, groups: planner.add_up(inputs[0], out, groups),
    "UserKernel": user_launch.launch,
    **fourier.LOWERINGS,
    **ordering.LOWERINGS,
    "Matmul": _matmul,
    "GatherMM": _matmul,
    "Gather": _gather,
    "Arange": _arange,
    "RandomBits": _random_bits,
    "Softmax": functools.partial(_rows, "softmax"),
    "RMSNorm": functools.partial(_rows, "rms_norm"),
    "LayerNorm": functools.partial(_rows, "layer_norm"),
    "NormGradient": _norm_gradient,
    "RoPE": _rope,
    "ScaledDotProductAttention": _attention,
    "AttentionGradient": _attention_gradient,
}
