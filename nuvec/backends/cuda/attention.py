"""Attention and its gradient on tensor cores: the kernels, and their candidates."""

import functools
import itertools
from collections.abc import Callable, Iterator

from nuvec.backends.cuda.compiler import HOPPER_ONLY, dynamic_bytes
from nuvec.backends.gpu import attention as shaders
from nuvec.backends.gpu import kernels
from nuvec.backends.gpu.attention import Blocked
from nuvec.backends.gpu.lowerings import attention as shared
from nuvec.backends.gpu.planner import GpuPlanner
from nuvec.backends.gpu.shader import Shader, call, label
from nuvec.base.elementwise import STORED_TYPES
from nuvec.core.dtype import BY_NAME
from nuvec.lowering.attention import Attention, attention
from nuvec.lowering.candidates import FLOATS, FLOATS_16, Candidate, Task
from nuvec.lowering.operands import Operand, divide_up

# By the width that heads are padded to: the most columns of sums that a threadgroup holds, in
# attention, in the gradient by the queries, and in that by the keys. Registers set the limit.
_SLABS = {
    32: (32, 32, 32),
    64: (64, 64, 64),
    128: (128, 128, 128),
    192: (128, 192, 96),
    256: (256, 256, 128),
    576: (256, 192, 144),
}
# The threadgroup memory that every GPU has, and that Hopper has.
_COMMON_BYTES, _MOST_BYTES = 99 << 10, 227 << 10
# With warp specialization, by width: how many matrices of 128 rows threadgroup memory holds.
_SLOTS = {64: 12, 128: 7}
_HOPPER_GRADIENT_WIDTHS = (64, 128, 256)
_QUERIES, _THREADS = (16, 64, 128), 128
_FILES = "tensor_cores.h tensor_rows.h tensor_attention.h"
_HOPPER_FILES = f"{_FILES} {HOPPER_ONLY} warpgroup_rows.h"
_DECODED = 8  # how many queries that share keys a decoding threadgroup takes
# By width, how many of those threadgroups a core holds: if they are few, and if they are many.
_DECODED_WIDTHS = {64: (2, 2), 128: (1, 2), 256: (1, 1)}
_RESIDENT = 384  # the threads of a core, as far as its registers go
_ALIGNMENT = 64  # the chunks that warpgroups need to align their rows


def _chunks(dtype: str, width: int) -> int:
    """Those of a padded row."""
    return width * BY_NAME[dtype].size // 16 + 1


def _walked(chunks: Callable[[int], int], most: int) -> int:
    """How many rows to take at a time, given the threadgroup memory that each number needs."""
    tried = ((most, _COMMON_BYTES), (32, _MOST_BYTES))
    return next((rows for rows, limit in tried if 16 * chunks(rows) <= limit), 16)


@functools.cache
def _kernel(dtype: str, width: int, masked: bool, queries: int) -> Blocked:
    """For blocks of at most that many queries. A SIMD group has 16 or 32 of them."""
    slab = _SLABS[width][0]
    rows = min(queries, 64 if slab * BY_NAME[dtype].size > 256 else 128)
    threads = min(2 * rows, _THREADS)

    def chunks(keys: int) -> int:
        return (rows + keys) * _chunks(dtype, width) + keys * _chunks(dtype, slab)

    keys = _walked(chunks, 32 if dtype == "float32" or rows == 16 else 64)
    sizes = ", ".join(map(str, (width, slab, 2 * rows // threads, keys, threads)))
    shader = shaders.tiled(
        dtype, ("tensor", f"q{rows}", f"w{width}"), _FILES,
        f"WarpTiles<{STORED_TYPES[dtype]}, {sizes}>", masked,
        scratch=("Bits128", str(chunks(keys))), threads=threads,
    )  # fmt: skip
    return Blocked(shader, rows, slab)


@functools.cache
def _decoder(dtype: str, width: int, masked: bool, many: bool) -> Shader:
    resident = _DECODED_WIDTHS[width][many]
    return call(
        label("attention_decode_tensor", f"w{width}", f"r{resident}", dtype, "masked" * masked),
        "attention.metal tensor_cores.h tensor_decode.h", "tensor_decode",
        (STORED_TYPES[dtype], width, masked), **shaders.buffers(dtype, summary=False),
        scratch=("Bits128", str(_DECODED**2 * (width + 4) // 4)), waits_itself=True,
        resident=resident,
    )  # fmt: skip


def _specialized(dtype: str, width: int, masked: bool) -> Blocked:
    slots = _SLOTS[width]
    chunks = slots * (16 * width + 1) + 1 + _ALIGNMENT  # with the signals
    shader = call(
        label("attention_specialized", f"w{width}", dtype, "masked" * masked),
        f"{shaders.TILED_FILES} {_HOPPER_FILES} hopper_ring.h hopper_attention.h",
        "hopper_attention", (STORED_TYPES[dtype], width, slots, masked), **shaders.buffers(dtype),
        scratch=("Bits128", str(chunks)), threads=3 * _THREADS, resident=1,
    )  # fmt: skip
    return Blocked(shader, 128, width, persistent=True)


def _gradient(hopper: bool, dtype: str, width: int, masked: bool, by_keys: bool) -> Blocked:
    t, slab = STORED_TYPES[dtype], _SLABS[width][1 + by_keys]
    rows, step = 128 if width == 32 else 64, _chunks(dtype, width) - hopper

    def chunks(walked: int) -> int:
        return (2 * rows + 4 * walked) * step + 2 * 3 * walked // 4 + _ALIGNMENT * hopper

    walked = 64 if hopper else _walked(chunks, 32)
    kind = f"{'Warpgroup' if hopper else 'Warp'}Rows<{t}, {width}, {rows // 64}>"
    shader = shaders.gradient(
        dtype, ("hopper" if hopper else "tensor", f"w{width}"),
        _HOPPER_FILES if hopper else _FILES,
        f"GradientTiles<{t}, {kind}, {walked}, {slab}>", by_keys, masked,
        scratch=("Bits128", str(chunks(walked))), threads=_THREADS,
        resident=3 * ((hopper or dtype == "float32") and width == 64),
    )  # fmt: skip
    return Blocked(shader, rows, slab)


def catalogue(hopper: bool, limit: int = _MOST_BYTES) -> Iterator[Shader]:
    """The kernels for every GPU, or else those for Hopper alone, that fit in `limit` bytes."""
    both, dtypes = kernels.BOTH, kernels.FLOATS_16 if hopper else kernels.FLOATS
    if hopper:
        made = [_specialized(*each) for each in itertools.product(dtypes, _SLOTS, both)]
    else:
        made = [_kernel(*each) for each in itertools.product(dtypes, _SLABS, both, _QUERIES)]
        decoded = itertools.product(kernels.FLOATS_16, _DECODED_WIDTHS, both, both)
        yield from dict.fromkeys(itertools.starmap(_decoder, decoded))
    grid = itertools.product(dtypes, _HOPPER_GRADIENT_WIDTHS if hopper else _SLABS, both, both)
    made += [_gradient(hopper, *each) for each in grid]
    yield from dict.fromkeys(k.shader for k in made if dynamic_bytes(k.shader) <= limit)


def _chosen(p: Attention) -> Blocked:
    width, value_width = p.q.shape[3], min(p.v.shape[3], _SLABS[max(_SLABS)][0])
    padded = next(n for n, (slab, *_) in _SLABS.items() if n >= width and slab >= value_width)
    queries = next((n for n in _QUERIES if n >= p.q.shape[2]), max(_QUERIES))
    return _kernel(p.q.dtype.name, padded, p.mask is not None, queries)


def _grouped(p: Attention) -> Attention:
    """For single queries: the heads that share keys, as one head's queries."""
    key_heads, group = p.k.shape[1], p.q.shape[1] // p.k.shape[1]

    def regrouped(x: Operand) -> Operand:
        by_batch, by_head, _, last = x.strides
        shape = (x.shape[0], key_heads, group, x.shape[3])
        return x.part(shape, 0, (by_batch, group * by_head, by_head, last))

    return p._replace(
        q=regrouped(p.q), out=regrouped(p.out), mask=p.mask and regrouped(p.mask), causal=False,
        sinks=p.sinks and p.sinks.part((key_heads, group)),
    )  # fmt: skip


def _decoding_groups(p: Attention) -> int:
    (batch, heads, queries, _), key_heads = p.q.shape, p.k.shape[1]
    return batch * key_heads * divide_up(heads // key_heads * queries, _DECODED)


def _has_few_queries(cores: int, p: Attention) -> bool:
    (batch, key_heads, keys, _), queries, groups = p.k.shape, p.q.shape[2], _decoding_groups(p)
    few = queries <= _DECODED and groups <= 2 * batch * key_heads
    # Over many waves of few keys, the tiled kernel's small threadgroups are faster.
    idle = queries == 1 and keys < 160 and groups > 2 * cores
    return few and not idle and p.widest <= max(_DECODED_WIDTHS) and shared.is_aligned(p)


def _decode(planner: GpuPlanner, p: Attention) -> None:
    width = next(n for n in _DECODED_WIDTHS if n >= p.widest)
    groups, cores = _decoding_groups(p), planner.driver.cores
    shader = _decoder(p.q.dtype.name, width, p.mask is not None, 2 * groups > cores)
    shared.in_spans(planner, p, shader, groups, cores * shader.resident, least=64)


def candidates(cores: int, limit: int, hopper: bool) -> list[Candidate]:
    """`limit` is a threadgroup's memory in bytes."""

    def fits(p: Attention) -> bool:
        known = p.q.shape[3] <= max(_SLABS) and shared.is_aligned(p)
        return known and dynamic_bytes(_chosen(p).shader) <= limit

    def attend(planner: GpuPlanner, p: Attention, splits: bool) -> None:
        kernel = _chosen(p)
        resident = min(limit // dynamic_bytes(kernel.shader), _RESIDENT // kernel.shader.threads)
        shared.attend(planner, p, kernel, cores * resident * splits)

    def reads_many_keys(p: Attention) -> bool:
        """Whether single queries keep the GPU busy, by their key heads or by their spans."""
        (batch, heads, queries, _), (_, key_heads, keys, _) = p.q.shape, p.k.shape
        long = heads > key_heads and batch * heads * keys >= shared.MANY_SCORES
        return queries == 1 and (long or batch * key_heads >= 0.9 * cores) and fits(_grouped(p))

    def suits_hopper(p: Attention) -> bool:
        many = p.q.shape[2] > 64
        return many and min(_SLABS) < p.widest <= max(_SLOTS) and shared.is_aligned(p)

    def on_hopper(planner: GpuPlanner, p: Attention) -> None:
        width = next(n for n in _SLOTS if n >= p.widest)
        kernel = _specialized(p.q.dtype.name, width, p.mask is not None)
        shared.attend(planner, shared.summarized(planner, p), kernel)

    def by_groups(planner: GpuPlanner, p: Attention) -> None:
        attend(planner, _grouped(p), splits=True)

    def by_heads(planner: GpuPlanner, p: Attention) -> None:
        attend(planner, shared.summarized(planner, p), splits=p.q.shape[2] <= 64)

    few = functools.partial(_has_few_queries, cores)
    return [
        Candidate("split keys on tensor cores", _decode, few, attention, FLOATS_16),
        Candidate("grouped heads", by_groups, reads_many_keys, attention, FLOATS_16),
        shared.DECODE,
        *[Candidate("warp specialization", on_hopper, suits_hopper, attention, FLOATS_16)] * hopper,
        Candidate("tensor cores", by_heads, fits, attention, FLOATS),
        shared.TILED,
    ]


def gradient_candidates(limit: int, hopper: bool) -> list[Candidate]:
    def kernel(warpgroups: bool, task: Task, by_keys: bool) -> Blocked:
        widths = _HOPPER_GRADIENT_WIDTHS if warpgroups else _SLABS
        width = next(n for n in widths if n >= shared.widest(task))
        return _gradient(warpgroups, task.out.dtype.name, width, task.params.has_mask, by_keys)

    def fits(warpgroups: bool, task: Task) -> bool:
        least, most = (
            (min(_SLABS), max(_HOPPER_GRADIENT_WIDTHS)) if warpgroups else (0, max(_SLABS))
        )
        whole = all(x.shape[3] % 8 == 0 for x in task.inputs[:3])
        known = whole and least < shared.widest(task) <= most and shared.has_gradient(task)
        return known and dynamic_bytes(kernel(warpgroups, task, True).shader) <= limit

    def lower(warpgroups: bool, planner: GpuPlanner, task: Task) -> None:
        def readable(x: Operand) -> Operand:
            return x if shared.in_16_byte_rows(x) else planner.copied(x)

        shared.differentiate(planner, task, readable, functools.partial(kernel, warpgroups, task))

    kinds = [*[("wgmma", True, FLOATS_16)] * hopper, ("tensor cores", False, FLOATS)]
    return [
        Candidate(name, functools.partial(lower, way), functools.partial(fits, way), dtypes=dtypes)
        for name, way, dtypes in kinds
    ] + [shared.TILED_GRADIENT]
