"""Products, gathers, rotary embeddings and attention, put into the forms that kernels take.

The parameter blocks built here are declared in `shaders/shared/params.metal`, for both back ends.
"""

import math
import struct
from typing import NamedTuple

from nuvec.core.dtype import float32, int32
from nuvec.lowering.operands import Dims, Operand, collapse
from nuvec.lowering.planner import Planner

MAX_RANK = 8
# The primitives of the running combinations. Their params are (that key, axis).
SCANS = {
    "sum": "CumSum", "prod": "CumProd", "max": "CumMax", "min": "CumMin", "logsum": "LogCumSumExp",
}  # fmt: skip


def pack(*values: int | float) -> bytes:
    """A parameter block: each integer as a `long`, each float as a `float` padded to 8 bytes."""
    return struct.pack("".join("f4x" if isinstance(v, float) else "q" for v in values), *values)


def around(shape: Dims, axis: int) -> tuple[int, int, int]:
    """`shape` as [outer, length, inner]."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def walk(shape: Dims, strides: Dims) -> list[int]:
    """A `Walk`, which maps a row-major position to an offset."""
    shape, (strides,) = collapse(shape, strides)
    unused = [0] * (MAX_RANK - len(shape))
    return [len(shape), *shape, *unused, *strides, *unused]


def walkable(planner: Planner, x: Operand, axes: slice) -> Operand:
    """`x`, or a copy of it, whose `axes` fit a `Walk`."""
    fits = len(collapse(x.shape[axes], x.strides[axes])[0]) <= MAX_RANK
    return x if fits else planner.contiguous(x)


class Product(NamedTuple):
    """out[batch, m, n] = a[batch, m, k] @ b[batch, k, n], where each matrix has a stride of 1."""

    a: Operand
    b: Operand
    batch: Dims
    m: int
    n: int
    k: int
    a_transposed: bool
    b_transposed: bool
    a_step: int  # the distance between rows or, when transposed, between columns
    b_step: int
    chosen: Operand | None = None  # for each of the batch, which matrix of `b` it takes

    @property
    def buffers(self) -> list[Operand]:
        return [self.a, self.b, self.chosen or self.a]

    @property
    def variant(self) -> str:
        return "nt"[self.a_transposed] + "nt"[self.b_transposed]

    def transposed(self) -> "Product":
        """b.T @ a.T, which has the same bytes where the result is a single row or column."""
        swap = [*range(len(self.batch)), -1, -2]
        a, b = self.b.permuted(swap), self.a.permuted(swap)
        layouts = (not self.b_transposed, not self.a_transposed, self.b_step, self.a_step)
        return Product(a, b, self.batch, self.n, self.m, self.k, *layouts)

    def params(self) -> bytes:
        """A `GemmParams`."""
        sizes = (math.prod(self.batch), self.m, self.n, self.k)
        layouts = (self.a_transposed, self.b_transposed, self.a_step, self.b_step)
        walks = (n for x in (self.a, self.b) for n in walk(x.shape[:-2], x.strides[:-2]))
        return pack(*sizes, *layouts, self.chosen is not None, *walks)


def _matrix_layout(x: Operand, prefer_transposed: bool) -> tuple[bool, int] | None:
    for transposed in (prefer_transposed, not prefer_transposed):
        slow, fast = (-1, -2) if transposed else (-2, -1)
        step = x.strides[slow] if x.shape[slow] > 1 else x.shape[fast]
        if (x.strides[fast] == 1 or x.shape[fast] == 1) and step >= x.shape[fast]:
            return transposed, step
    return None


def _matrix(
    planner: Planner, x: Operand, batch: Dims, prefer_transposed: bool
) -> tuple[Operand, bool, int]:
    if _matrix_layout(x, prefer_transposed) is None:
        x = planner.contiguous(x)
    x = walkable(planner, x.broadcast(batch + x.shape[-2:]), slice(-2))
    layout = _matrix_layout(x, prefer_transposed)
    assert layout is not None
    return x, *layout


def product(
    planner: Planner, a: Operand, b: Operand, out: Operand, chosen: Operand | None = None
) -> Product:
    batch = out.shape[:-2]
    if chosen is None and batch and math.prod(b.shape[:-2]) == 1:
        # One right-hand matrix for the whole batch: the batch is just more rows.
        a = planner.as_rows(a) if math.prod(batch) > 1 else a.permuted([-2, -1])
        b, batch = b.permuted([-2, -1]), ()
    a, a_transposed, a_step = _matrix(planner, a, batch, False)
    b, b_transposed, b_step = _matrix(planner, b, b.shape[:1] if chosen else batch, True)
    m, k, n = *a.shape[-2:], b.shape[-1]
    planner.count(2 * out.size * k, out.dtype)
    chosen = chosen and planner.contiguous(chosen.broadcast(batch))
    return Product(a, b, batch, m, n, k, a_transposed, b_transposed, a_step, b_step, chosen)


def indexing(
    planner: Planner, table: Operand, indices: Operand, part: Operand, folded: bool
) -> tuple[Operand, Operand, bytes]:
    """The indices, the strided `part` and the `IndexParams` of a gather or a scatter.

    A gather's strided part is its `table`; a scatter's is its updates.
    """
    skipped = len(part.shape) - len(table.shape) + 1
    part = walkable(planner, walkable(planner, part, slice(skipped, None)), slice(skipped))
    rows = walk(part.shape[:skipped], part.strides[:skipped])
    columns = walk(part.shape[skipped:], part.strides[skipped:])
    sizes = (indices.size, table.shape[0], math.prod(table.shape[1:]))
    return planner.contiguous(indices), part, pack(0, *sizes, folded, *rows, *columns)


def bad_index(operation: str, table: Operand, folded: bool) -> str:
    axis = "its axis" if folded else f"an axis of length {table.shape[0]}"
    return f"[{operation}] An index is out of range for {axis}."


def touched(table: Operand, count: int) -> Operand:
    """As much of a table as that many indices can name, for counting a step's bytes."""
    return table._replace(shape=(min(count, table.shape[0]), *table.shape[1:]))


def norm(
    planner: Planner, inputs: list[Operand], epsilon: float, has_weight: bool, has_bias: bool
) -> tuple[list[Operand], bytes]:
    """The buffers (x, weight, bias) and the `NormParams`. One that is absent is bound to x."""
    x = planner.as_rows(inputs[0])
    weight = planner.contiguous(inputs[1]) if has_weight else x
    bias = planner.contiguous(inputs[-1]) if has_bias else x
    return [x, weight, bias], pack(*x.shape, x.strides[0], has_weight, has_bias, epsilon)


def rope(
    planner: Planner, inputs: list[Operand], dims: int, traditional: bool, base: float, scale: float
) -> tuple[list[Operand], list[tuple[int, int]], bytes]:
    """The buffers (x, offsets, frequencies), literals and `RopeParams` of a rotary embedding."""
    x, offsets, *given = inputs
    x = walkable(planner, planner.with_contiguous_rows(x), slice(-1))
    frequencies = planner.contiguous(given[0], float32) if given else x
    literals = [(offsets.slot, 0)] if offsets.literal else []
    offset_step = -1 if offsets.literal else int(offsets.size > 1)
    offsets = x if offsets.literal else planner.contiguous(offsets, int32)
    length, width = x.shape[-2:]
    rows = x.size // width
    sizes = (rows, rows // x.shape[0], length, width, dims)
    options = (traditional, bool(given), math.log2(base), scale)
    params = pack(0, offset_step, *sizes, *options, *walk(x.shape[:-1], x.strides[:-1]))
    return [x, offsets, frequencies], literals, params


def attention(
    planner: Planner,
    inputs: list[Operand],
    scale: float,
    causal: bool,
    has_mask: bool,
    has_sinks: bool,
) -> tuple[list[Operand], bytes]:
    """The buffers (q, k, v, mask, sinks) and the `AttentionParams`.

    An absent mask or list of sinks is bound to the queries, and never read.
    """
    q, k, v = (planner.with_contiguous_rows(x) for x in inputs[:3])
    batch, heads, queries, width = q.shape
    planner.count(4 * q.size * k.shape[2], q.dtype)
    mask = inputs[3].broadcast((batch, heads, queries, k.shape[2])) if has_mask else q
    sinks = planner.contiguous(inputs[-1], float32) if has_sinks else q
    masking = 0 if not has_mask else 1 if mask.dtype.kind == "b" else 2
    sizes = (batch, heads, heads // k.shape[1], queries, k.shape[2], width, v.shape[3])
    strides = (*q.strides[:3], *k.strides[:3], *v.strides[:3], *mask.strides)
    return [q, k, v, mask, sinks], pack(*sizes, causal, masking, has_sinks, scale, *strides)


def random_bits(planner: Planner, keys: Operand, out: Operand) -> tuple[Operand, int, bytes]:
    """The keys as rows, how many there are, and the `RandomParams`."""
    if len(keys.shape) > 1:
        keys = planner.as_rows(keys)
    count = keys.size // 2
    return keys, count, pack(out.size // count, keys.strides[-1], count, keys.strides[0])
