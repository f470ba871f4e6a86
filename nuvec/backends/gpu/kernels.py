"""The kernels that are written by hand, each with the list of its instantiations.

Dtypes are given by name, and `index` is the type of offsets: "int" or "long". Nothing here needs a
compiled module, so that the build can read the list.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from nuvec.backends.gpu.shader import SIMD, THREADS, Shader, call, label
from nuvec.base.elementwise import STORED_TYPES, VALUE_TYPES

FLOATS_16 = ("float16", "bfloat16")
FLOATS = ("float32", *FLOATS_16)
WIDE = tuple(name for name in STORED_TYPES if name.endswith(("32", "64", "128")))
COMPLEXES = ("complex64", "complex128")
POSITIONS, KEYS = ("int32", "uint32", "int64", "uint64"), ("uint32", "uint64")
INDICES, BOTH, TEAMS = ("int", "long"), (False, True), (SIMD, THREADS)
OPERATORS = {
    "sum": "Sum", "add": "Sum", "prod": "Product", "multiply": "Product", "set": "Latest",
    "max": "Largest", "maximum": "Largest", "min": "Smallest", "minimum": "Smallest",
    "logsum": "LogSum",
}  # fmt: skip
BLOCK_THREADS = 4 * SIMD
# Some kernels count in 32 bits, which bounds a stride and a length.
WIDEST_STEP, LONGEST = 2**23, 2**29
# Each format, as `params.metal` numbers them, with each of its widths.
PACKINGS = (*((0, bits) for bits in range(1, 9)), (1, 4), (1, 8), (2, 4))

Maker = TypeVar("Maker", bound=Callable[..., Shader])
_GRIDS: list[tuple[Callable[..., Shader], tuple[Iterable[Any], ...]]] = []


def instances(*options: Iterable[Any]) -> Callable[[Maker], Maker]:
    """Lists a kernel in the catalogue, with each combination of these arguments."""

    def listed(make: Maker) -> Maker:
        _GRIDS.append((make, options))
        return make

    return listed


def catalogue(float64: bool) -> Iterator[Shader]:
    """Every instantiation that a planner can ask for."""
    for make, options in _GRIDS:
        for chosen in itertools.product(*options):
            if float64 or not {"float64", "complex128"}.intersection(chosen):
                yield make(*chosen)


# Rows

SHORT_TEAM = 8
GRADIENTS_RESIDENT = 2  # threadgroups of a norm's gradient on one core
_NORM_GRADIENT_FILES = "rows.metal norm_gradient.metal"
_PER_SIMD_GROUP = ("float", "kThreads / kSimd")


def _row_label(family: str, dtype: str, team: int, aligned: bool, index: str) -> str:
    variant = {SHORT_TEAM: "short", SIMD: "simd"}.get(team, "looped")
    return label(family, variant, dtype, "aligned" * aligned, index=index)


@instances(FLOATS, BOTH)
def short_softmax(dtype: str, aligned: bool) -> Shader:
    t = STORED_TYPES[dtype]
    return call(
        label("softmax", "simd", dtype, "aligned" * aligned),
        "rows.metal", "short_softmax", (t, aligned),
        reads=[t], writes=[t], params="NormParams", scratch=_PER_SIMD_GROUP,
    )  # fmt: skip


@instances(FLOATS, (4, 16), BOTH)
def held_softmax(dtype: str, chunks: int, aligned: bool) -> Shader:
    t = STORED_TYPES[dtype]
    return call(
        label("softmax", f"held{chunks}", dtype, "aligned" * aligned),
        "rows.metal", "held_softmax", (t, chunks, aligned),
        reads=[t], writes=[t], params="NormParams", scratch=_PER_SIMD_GROUP,
    )  # fmt: skip


@instances(FLOATS, ("totals", "pieces", "looped"), BOTH)
def long_softmax(dtype: str, part: str, aligned: bool) -> Shader:
    """The `part` "looped" does the work of the other two."""
    t = STORED_TYPES[dtype]
    return call(
        label("softmax", part, dtype, "aligned" * aligned),
        "rows.metal long_softmax.metal", "long_softmax",
        (t, aligned, part != "pieces", part != "totals"),
        reads=[t], writes=["float", t], params="NormParams", scratch=_PER_SIMD_GROUP,
    )  # fmt: skip


@instances(FLOATS, TEAMS, BOTH, INDICES)
def cross_entropy(dtype: str, team: int, aligned: bool, index: str) -> Shader:
    t = STORED_TYPES[dtype]
    return call(
        _row_label("cross_entropy", dtype, team, aligned, index),
        "rows.metal", "cross_entropy", (t, team, aligned, index),
        reads=[t, "uint"], writes=["float", "float", "float", "long", "int"],
        params="EntropyParams", scratch=_PER_SIMD_GROUP,
    )  # fmt: skip


@instances(BOTH, FLOATS, (SHORT_TEAM, *TEAMS), BOTH, INDICES)
def norm(centred: bool, dtype: str, team: int, aligned: bool, index: str) -> Shader:
    t, family = STORED_TYPES[dtype], "layer_norm" if centred else "rms_norm"
    return call(
        _row_label(family, dtype, team, aligned, index),
        "rows.metal", "normalize", (centred, t, team, aligned, index),
        reads=[t, t, t], writes=[t], params="NormParams", scratch=_PER_SIMD_GROUP,
        waits_itself=True, resident=4 if aligned else 5,
    )  # fmt: skip


@instances(BOTH, FLOATS, (SHORT_TEAM, *TEAMS), BOTH, INDICES)
def added_norm(centred: bool, dtype: str, team: int, aligned: bool, index: str) -> Shader:
    t, family = STORED_TYPES[dtype], "add_layer_norm" if centred else "add_rms_norm"
    return call(
        _row_label(family, dtype, team, aligned, index),
        "rows.metal", "add_and_normalize", (centred, t, team, aligned, index),
        reads=[t] * 4, writes=[t, t], params="NormParams", scratch=_PER_SIMD_GROUP,
        resident=4 * aligned,
    )  # fmt: skip


@instances(BOTH, FLOATS, (SHORT_TEAM, *TEAMS), BOTH, INDICES)
def norm_gradient(centred: bool, dtype: str, team: int, aligned: bool, index: str) -> Shader:
    t, family = STORED_TYPES[dtype], "layer_norm_gradient" if centred else "rms_norm_gradient"
    return call(
        _row_label(family, dtype, team, aligned, index),
        _NORM_GRADIENT_FILES, "norm_gradient", (centred, t, team, aligned, index),
        reads=[t, t, t, t], writes=[t], params="NormParams", scratch=_PER_SIMD_GROUP,
        resident=GRADIENTS_RESIDENT * aligned,
    )  # fmt: skip


@instances(BOTH, FLOATS, (SHORT_TEAM, *TEAMS), BOTH, INDICES)
def norm_gradients(centred: bool, dtype: str, team: int, aligned: bool, index: str) -> Shader:
    t, family = STORED_TYPES[dtype], "layer_norm_gradients" if centred else "rms_norm_gradients"
    return call(
        _row_label(family, dtype, team, aligned, index),
        _NORM_GRADIENT_FILES, "norm_gradients", (centred, t, team, aligned, index, norm_band(team)),
        reads=[t, t, t, t], writes=[t, "float"], params="NormSumsParams",
        scratch=("float", f"kThreads / kSimd + {2 * norm_band(team)}"),
        resident=GRADIENTS_RESIDENT * aligned,
    )  # fmt: skip


def norm_band(team: int) -> int:
    """The rows that a threadgroup of `norm_gradients` takes at a time."""
    return max(4, THREADS // team)


@instances(FLOATS, ("", "aligned", "normed"), INDICES)
def rope(dtype: str, variant: str, index: str) -> Shader:
    t, chunk = STORED_TYPES[dtype], 4 if variant == "aligned" else 1
    return call(
        label("rope", dtype, variant, index=index),
        "rows.metal rotary.metal", "rope", (t, chunk, SHORT_TEAM * (variant == "normed"), index),
        reads=[t, "int", "float", t], writes=[t], params="RopeParams", scratch=_PER_SIMD_GROUP,
    )  # fmt: skip


DELTA_CHUNKS = (2, 4)


@instances(FLOATS, DELTA_CHUNKS, BOTH)
def gated_delta(dtype: str, chunks: int, per_column: bool) -> Shader:
    t = STORED_TYPES[dtype]
    return call(
        label("gated_delta", f"held{chunks}", "columns" * per_column, dtype),
        "delta_params.metal gated_delta.metal", "gated_delta",
        (t, chunks, per_column, BLOCK_THREADS), reads=[t, t, t, "float", "float", "float"],
        writes=[t, "float"], params="DeltaParams", threads=BLOCK_THREADS,
    )  # fmt: skip


SELECTIVE_TEAMS = (16, 32)


@instances(SELECTIVE_TEAMS)
def selective_scan(team: int) -> Shader:
    return call(
        label("selective_scan", team, "float32"), "selective_params.metal selective_scan.metal",
        "selective_scan", (team,), reads=["float"] * 6, writes=["float"] * 2,
        params="SelectiveParams", scratch=("float", "1"), resident=2,
    )  # fmt: skip


# Indexing, scans and sorts


def _unit(size: int) -> str:
    return "Bits128" if size == 16 else STORED_TYPES[f"uint{8 * size}"]


@instances((1, 2, 4, 8, 16), POSITIONS, INDICES)
def gather(item_size: int, index_dtype: str, index: str) -> Shader:
    t, i = _unit(item_size), STORED_TYPES[index_dtype]
    return call(
        label("gather", f"bits{8 * item_size}", index_dtype, index=index),
        "indexing.metal", "gather", (t, i, index),
        reads=[t, i], writes=[t, "int"], params="IndexParams",
    )  # fmt: skip


@instances(POSITIONS)
def row_offsets(index_dtype: str) -> Shader:
    i = STORED_TYPES[index_dtype]
    return call(
        label("row_offsets", index_dtype), "indexing.metal", "row_offsets", (i,),
        reads=[i], writes=["long", "int"], params="IndexParams",
    )  # fmt: skip


@instances(KEYS)
def scatter_keys(dtype: str) -> Shader:
    k = STORED_TYPES[dtype]
    return call(
        label("scatter_keys", dtype), "indexing.metal", "scatter_keys", (k,),
        reads=["long"], writes=[k], params="IndexParams",
    )  # fmt: skip


@instances(("int32", "uint32"), POSITIONS, INDICES)
def scatter_atomic(dtype: str, index_dtype: str, index: str) -> Shader:
    t, i = STORED_TYPES[dtype], STORED_TYPES[index_dtype]
    return call(
        label("scatter_atomic", dtype, index_dtype, index=index),
        "indexing.metal", "scatter_atomic", (t, i, index),
        reads=[t, i], writes=[t, "int"], params="IndexParams",
    )  # fmt: skip


@instances(("int32", "int64", "float32", "float64"), INDICES)
def arange(dtype: str, index: str) -> Shader:
    t = STORED_TYPES[dtype]
    return call(
        label("arange", dtype, index=index), "indexing.metal", "range", (t, index),
        writes=[t], params=f"RangeParams<{t}>",
    )  # fmt: skip


@instances(("uint32", "float32"), INDICES)
def random_bits(dtype: str, index: str) -> Shader:
    t = STORED_TYPES[dtype]
    return call(
        label("random", "bits" if dtype == "uint32" else "normal", index=index),
        "indexing.metal", "random_bits", (t, index),
        reads=["uint"], writes=[t], params="RandomParams",
    )  # fmt: skip


@instances(["poisson"], ["float32"])
@instances(["gamma"], ("float32", "float64"))
def draws(distribution: str, dtype: str) -> Shader:
    f = STORED_TYPES[dtype]
    t = "int" if distribution == "poisson" else f
    return call(
        label("random", distribution, dtype), "statistics.metal sampling.metal draws.metal",
        "draws", (f"{distribution.title()}Draw", f, t),
        reads=["uint", f], writes=[t, "int"], params="SamplingParams",
    )  # fmt: skip


@instances(["logsum"], ("float32", "float64", *COMPLEXES), BOTH)
@instances(("sum", "prod", "max", "min"), WIDE, BOTH)
def scan(op: str, dtype: str, by_rows: bool) -> Shader:
    t, function = STORED_TYPES[dtype], "scan_rows" if by_rows else "scan_columns"
    return call(
        label(function, op, dtype), "scan.metal", function, (OPERATORS[op], t),
        reads=[t, t], writes=[t], params="PieceParams",
    )  # fmt: skip


@instances(("short", "count", "move"), KEYS)
def sort(stage: str, dtype: str) -> Shader:
    k = STORED_TYPES[dtype]
    reads, writes, scratch = {
        "short": ([k, "uint"], ["uint"], (f"Keyed<{k}>", "kSortTile")),
        "count": ([k], ["uint"], ("uint", "kDigits")),
        "move": (
            [k, "uint", "uint"],
            [k, "uint"],
            (k, f"kSortTile + 4 * kSortCounters / sizeof({k})"),
        ),
    }[stage]
    return call(
        label("sort", stage, dtype), "scan.metal sort.metal", f"sort_{stage}", (k,),
        reads=reads, writes=writes, params="RadixParams", scratch=scratch,
    )  # fmt: skip


_PARTITION = "scan.metal partition_keys.metal partition.metal"
HELD_KEYS = (4, 16)


@instances((*KEYS, *FLOATS), HELD_KEYS)
def partition_short(dtype: str, held: int) -> Shader:
    t, k = STORED_TYPES[dtype], "ulong" if dtype == "uint64" else "uint"
    return call(
        label("partition", f"held{held}", dtype), _PARTITION, "partition_short", (t, k, held),
        reads=[t], writes=["uint"], params="PartitionParams",
    )  # fmt: skip


@instances((*KEYS, *FLOATS))
def partition_long(dtype: str) -> Shader:
    t, k = STORED_TYPES[dtype], "ulong" if dtype == "uint64" else "uint"
    return call(
        label("partition", "radix", dtype), _PARTITION, "partition_long", (t, k),
        reads=[t, "uint"], writes=["uint"], params="SelectionParams",
        scratch=("ulong", "kThreads / kSimd + 2 + kDigitValues / 2"),
    )  # fmt: skip


# Matmuls, convolutions and pooling


@instances(BOTH, FLOATS, (1, 4), BOTH, INDICES)
def gemv(transposed: bool, dtype: str, rows: int, aligned: bool, index: str) -> Shader:
    t, variant = STORED_TYPES[dtype], "nt" if transposed else "nn"
    function, scratch = ("gemv_dots", "1") if transposed else ("gemv_sums", "4 * kThreads")
    return call(
        label("gemv", variant, dtype, f"r{rows}", "aligned" * aligned, index=index),
        "gemv.metal", function, (t, rows, aligned, index),
        reads=[t, t, "uint"], writes=[t], params="GemmParams", scratch=("float", scratch),
        waits_itself=transposed, takes_epilogue=True,
        resident=5 * (transposed and aligned and rows == 1),
    )  # fmt: skip


@instances()
def list_rows() -> Shader:
    return call(
        label("list_rows"), "groups.metal", "list_rows", ("int",),
        reads=["uint", "uint"], writes=["uint", "long"], params="GroupsParams",
    )  # fmt: skip


@instances()
def find_rows() -> Shader:
    return call(
        label("find_rows"), "groups.metal", "find_rows", ("int",), reads=["uint"],
        writes=["uint", "long"], params="GroupsParams", scratch=("uint", "1 + kThreads / kSimd"),
    )  # fmt: skip


@instances((*FLOATS, "float64", "complex64"))
def join_pieces(dtype: str) -> Shader:
    v = VALUE_TYPES[dtype]
    return call(
        label("join_pieces", dtype), "pieces.metal", "join_pieces", (v,),
        reads=[v], writes=[STORED_TYPES[dtype]], params="PiecesParams", takes_epilogue=v == "float",
    )  # fmt: skip


@instances(FLOATS)
def join_many_pieces(dtype: str) -> Shader:
    t = STORED_TYPES[dtype]
    return call(
        label("join_many_pieces", dtype), "pieces.metal", "join_many_pieces", (t,),
        reads=["float"], writes=[t], params="PiecesParams", scratch=("float", "kThreads"),
    )  # fmt: skip


@instances((2, 4, 8, 16), INDICES)
def im2col(unit: int, index: str) -> Shader:
    t = _unit(unit)
    return call(
        label("im2col", f"bits{8 * unit}", index=index), "im2col.metal", "im2col", (t, index),
        reads=[t], writes=[t], params="Im2colParams",
    )  # fmt: skip


@instances((2, 4), INDICES)
def fold_taps(unit: int, index: str) -> Shader:
    t = _unit(unit)
    return call(
        label("fold_taps", f"bits{8 * unit}", index=index), "im2col.metal", "fold_taps", (t, index),
        reads=[t], writes=[t], params="FoldParams",
    )  # fmt: skip


@instances(["depthwise_weights"], FLOATS, BOTH, ("Sliding", "Strided"))
@instances(["depthwise"], FLOATS, BOTH, ("Sliding", "Strided", "Spaced"))
def depthwise(function: str, dtype: str, aligned: bool, mode: str) -> Shader:
    t, chunk = STORED_TYPES[dtype], (4 if dtype == "float32" else 8) if aligned else 1
    return call(
        label(function, mode.lower(), dtype, "aligned" * aligned),
        "patches.metal depthwise.metal", function, (t, chunk, f"k{mode}"),
        reads=[t, t], writes=[t if function == "depthwise" else "float"], params="DepthwiseParams",
    )  # fmt: skip


@instances(("pool", "pool_gradient"), ("max", "mean"), FLOATS, BOTH, INDICES)
def pool(function: str, mode: str, dtype: str, aligned: bool, index: str) -> Shader:
    t, chunk = STORED_TYPES[dtype], (4 if dtype == "float32" else 8) if aligned else 1
    reads, writes = ([t], [t, "ushort"]) if function == "pool" else ([t, t, t, "ushort"], [t])
    return call(
        label(function, mode, dtype, "aligned" * aligned, index=index),
        "windows.metal pooling.metal", function, (t, chunk, mode == "max", index),
        reads=reads, writes=writes, params="PoolParams",
    )  # fmt: skip


@instances(FLOATS, BOTH, INDICES)
def resample(dtype: str, aligned: bool, index: str) -> Shader:
    t, chunk = STORED_TYPES[dtype], 8 if aligned and dtype != "float32" else 4
    return call(
        label("resample", dtype, "aligned" * aligned, index=index),
        "bands.metal resampling.metal", "resample", (t, chunk, aligned, index),
        reads=[t, "int"], writes=[t], params="ResampleParams",
    )  # fmt: skip


# Small matrices

MATRIX_THREADS = 4 * SIMD
REAL_PARTS = {"float32": "float", "float64": "double", "complex64": "float", "complex128": "double"}


def tile_capacity(dtype: str) -> int:
    """The elements of all tiles of a threadgroup."""
    return 4096 if dtype == "float32" else 2048


def over_matrices(dtype: str) -> dict[str, Any]:
    """The buffers and parameters of a kernel over `matrices.metal`."""
    t = STORED_TYPES[dtype]
    writes = [t, REAL_PARTS[dtype], "uint", "uint", "int"]
    return {"reads": [t, t, "int"], "writes": writes, "params": "MatrixParams"}


@instances(("Cholesky", "Solve", "SolveTriangular", "LU"), REAL_PARTS)
@instances(("Determinant", "LogDeterminant"), REAL_PARTS)
def small_matrices(job: str, dtype: str) -> Shader:
    t = STORED_TYPES[dtype]
    return call(
        label("small", job.lower(), dtype), "matrices.metal decompositions.metal",
        "small_matrices", (f"k{job}", t, REAL_PARTS[dtype], MATRIX_THREADS),
        scratch=(t, str(tile_capacity(dtype))), threads=MATRIX_THREADS, **over_matrices(dtype),
    )  # fmt: skip


TINY_SIDES = (4, 8)


@instances(TINY_SIDES)
def tiny_solve(side: int) -> Shader:
    return call(
        label("tiny_solve", side, "float32"), "matrices.metal decompositions.metal", "tiny_solve",
        (side,), reads=["float", "float"], writes=["float", "int"], params="MatrixParams",
    )  # fmt: skip


# Quantized matrices

_QUANTIZED = "packed.metal quantized.metal"


def packed_inputs(dtype: str) -> list[str]:
    """x, the words, the scales, the biases and the choices."""
    return [STORED_TYPES[dtype], "uint", "uchar", STORED_TYPES[dtype], "uint"]


def packing_name(format: int, bits: int) -> str:
    return ("int", "mxfp", "nvfp")[format] + str(bits)


@instances(FLOATS)
def quantize(dtype: str) -> Shader:
    t = STORED_TYPES[dtype]
    return call(
        label("quantize", dtype), "affine.metal quantize.metal", "quantize", (t,),
        reads=[t], writes=["uchar", t, t], params="QuantizeParams",
    )  # fmt: skip


@instances(FLOATS, PACKINGS)
def dequantize(dtype: str, packing: tuple[int, int]) -> Shader:
    t = STORED_TYPES[dtype]
    return call(
        label("dequantize", packing_name(*packing), dtype), _QUANTIZED, "dequantize", (t, *packing),
        reads=["uint", "uchar", t], writes=[t], params="QuantizedParams",
    )  # fmt: skip


@instances(FLOATS, PACKINGS)
def quantized_gemv(dtype: str, packing: tuple[int, int]) -> Shader:
    t = STORED_TYPES[dtype]
    return call(
        label("qmv", packing_name(*packing), dtype), _QUANTIZED, "quantized_gemv", (t, *packing),
        reads=packed_inputs(dtype), writes=[t], params="QuantizedParams", scratch=("float", "1"),
        waits_itself=True, takes_epilogue=True,
    )  # fmt: skip


@instances(FLOATS, PACKINGS, BOTH)
def quantized_thin(dtype: str, packing: tuple[int, int], transposed: bool) -> Shader:
    t, function = STORED_TYPES[dtype], "thin_dots" if transposed else "thin_sums"
    return call(
        label("qmv", function, packing_name(*packing), dtype), "packed.metal quantized_thin.metal",
        function, (t, *packing), reads=packed_inputs(dtype), writes=["float", t],
        params="QuantizedParams", scratch=("Four", "kThinPiece"), waits_itself=True,
    )  # fmt: skip


# Fourier transforms


def _fourier(function: str, dtype: str, inputs: int, params: str, *index: str) -> Shader:
    t, part = STORED_TYPES[dtype], "float" if dtype == "complex64" else "double"
    return call(
        label("fft", function, dtype, index="".join(index)), "fft.metal", function, (part, *index),
        reads=[t] * inputs, writes=[t], params=params,
    )  # fmt: skip


@instances(COMPLEXES)
def unit_roots(dtype: str) -> Shader:
    return _fourier("unit_roots", dtype, 0, "RootParams")


@instances(COMPLEXES, INDICES)
def fourier_pass(dtype: str, index: str) -> Shader:
    return _fourier("fourier_pass", dtype, 2, "FourierParams", index)


@instances(COMPLEXES)
def chirp(dtype: str) -> Shader:
    return _fourier("chirp", dtype, 2, "ChirpParams")
