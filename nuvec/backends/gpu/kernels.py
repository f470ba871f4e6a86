"""The kernels that are written by hand, and the list of all their instantiations.

Dtypes are given by name, and `index` is the type of offsets: "int" or "long". Nothing here needs a
compiled module, so that the build can read the list.
"""

import itertools
from collections.abc import Iterator
from typing import Any

from nuvec.backends.gpu.shader import SIMD, THREADS, Shader
from nuvec.base.elementwise import STORED_TYPES, VALUE_TYPES

FLOATS_16 = ("float16", "bfloat16")
FLOATS = ("float32", *FLOATS_16)
INDICES = ("int", "long")
OPERATORS = {
    "sum": "Sum", "add": "Sum", "prod": "Product", "multiply": "Product", "set": "Latest",
    "max": "Largest", "maximum": "Largest", "min": "Smallest", "minimum": "Smallest",
    "logsum": "LogSum",
}  # fmt: skip
BLOCK = 64  # the side of a block of a product, and the queries of one threadgroup
BLOCK_THREADS = 4 * SIMD
# Attention in 16-bit floats counts in 32 bits, which bounds a stride and a length.
WIDEST_STEP, LONGEST = 2**23, 2**29
# Each format, as `params.metal` numbers them, with each of its widths.
PACKINGS = (*((0, bits) for bits in range(1, 9)), (1, 4), (1, 8), (2, 4))
_BOTH = (False, True)
_QUANTIZED = "tile packed quantized"


def label(*parts: object, index: str = "int") -> str:
    """nuvec_<family>_<variant>_<dtype>…, without the parts that are empty."""
    return "_".join(["nuvec", *(str(part) for part in parts if part)]) + "_i64" * (index == "long")


def _shader(
    name: str,
    files: str,
    function: str,
    template: tuple[object, ...],
    buffers: tuple[str, ...],
    params: str,
    scratch: tuple[str, str] | None = None,
    threads: int = THREADS,
) -> Shader:
    arguments = [*(f"b{i}" for i in range(len(buffers))), "p", *["scratch"] * bool(scratch), "at"]
    types = ", ".join(str(t).lower() if isinstance(t, bool) else str(t) for t in template)
    call = f"{function}<{types}>({', '.join(arguments)});"
    sources = tuple(f"{file}.metal" for file in files.split())
    return Shader(name, sources, buffers, params, call, scratch or ("uint", "1"), threads)


def rows(family: str, dtype: str, team: int, aligned: bool, index: str) -> Shader:
    """softmax, a norm or a norm's gradient, with `team` threads to a row."""
    t = STORED_TYPES[dtype]
    name = label(
        family, "simd" if team == SIMD else "looped", dtype, "aligned" * aligned, index=index
    )
    template: tuple[object, ...] = (t, team, aligned, index)
    scratch = (VALUE_TYPES[dtype], "kThreads / kSimd")
    if "norm" in family:
        buffers = (*[f"const {t}"] * 3, t)
        return _shader(
            name,
            "rows",
            "norm_gradient" if family.endswith("gradient") else "normalize",
            (family.startswith("layer"), *template),
            buffers,
            "NormParams",
            scratch,
        )._replace(waits_itself=family.endswith("norm"))
    return _shader(name, "rows", family, template, (f"const {t}", t), "NormParams", scratch)


def held_softmax(dtype: str, chunks: int, aligned: bool) -> Shader:
    t, name = STORED_TYPES[dtype], label("softmax", f"held{chunks}", dtype, "aligned" * aligned)
    scratch = ("float", "kThreads / kSimd")
    return _shader(
        name, "rows", "held_softmax", (t, chunks, aligned), (f"const {t}", t), "NormParams", scratch
    )


def rope(dtype: str, index: str) -> Shader:
    t = STORED_TYPES[dtype]
    buffers = (f"const {t}", "const int", "const float", t)
    return _shader(
        label("rope", dtype, index=index), "rows", "rope", (t, index), buffers, "RopeParams"
    )


def _unit(size: int) -> str:
    return "Bits128" if size == 16 else STORED_TYPES[f"uint{8 * size}"]


def gather(item_size: int, index_dtype: str, index: str) -> Shader:
    t, i = _unit(item_size), STORED_TYPES[index_dtype]
    name = label("gather", f"bits{8 * item_size}", index_dtype, index=index)
    return _shader(
        name,
        "indexing",
        "gather",
        (t, i, index),
        (f"const {t}", f"const {i}", t, "int"),
        "IndexParams",
    )


def scatter(mode: str, dtype: str, index: str) -> Shader:
    t, name = STORED_TYPES[dtype], label("scatter", mode, dtype, index=index)
    key = "uint" if index == "int" else "ulong"
    buffers = (
        f"const {t}",
        "const long",
        "const uint",
        f"const {key}",
        VALUE_TYPES[dtype],
        t,
        "int",
    )
    return _shader(
        name, "indexing", "scatter", (OPERATORS[mode], t, key, index), buffers, "ScatterParams"
    )


def scatter_keys(dtype: str) -> Shader:
    k, name = STORED_TYPES[dtype], label("scatter_keys", dtype)
    return _shader(name, "indexing", "scatter_keys", (k,), ("const long", k), "IndexParams")


def scatter_atomic(dtype: str, index_dtype: str, index: str) -> Shader:
    t, i = STORED_TYPES[dtype], STORED_TYPES[index_dtype]
    name = label("scatter_atomic", dtype, index_dtype, index=index)
    buffers = (f"const {t}", f"const {i}", t, "int")
    return _shader(name, "indexing", "scatter_atomic", (t, i, index), buffers, "IndexParams")


def scan(op: str, dtype: str, by_rows: bool) -> Shader:
    t, function = STORED_TYPES[dtype], "scan_rows" if by_rows else "scan_columns"
    name, buffers = label(function, op, dtype), (f"const {t}", f"const {t}", t)
    return _shader(name, "scan", function, (OPERATORS[op], t), buffers, "PieceParams")


def sort(stage: str, dtype: str) -> Shader:
    k, name = STORED_TYPES[dtype], label("sort", stage, dtype)
    buffers, scratch = {
        "short": (("const uint", "uint"), (f"Keyed<{k}>", "kSortTile")),
        "count": (("uint",), ("uint", "kDigits")),
        "move": (
            ("const uint", "const uint", k, "uint"),
            (k, f"kSortTile + 4 * kSortCounters / sizeof({k})"),
        ),
    }[stage]
    buffers = (f"const {k}", *buffers)
    return _shader(name, "scan sort", f"sort_{stage}", (k,), buffers, "RadixParams", scratch)


def patches(unit: int, index: str) -> Shader:
    t, name = _unit(unit), label("im2col", f"bits{8 * unit}", index=index)
    return _shader(name, "im2col", "im2col", (t, index), (f"const {t}", t), "Im2colParams")


def convolve(index: str) -> Shader:
    name, buffers = label("convolve_float32", index=index), ("const float", "const float", "float")
    scratch = ("Floats", "2 * kStage")
    return _shader(name, "convolution", "convolve", (index,), buffers, "DirectParams", scratch)


def packed_buffers(dtype: str) -> tuple[str, ...]:
    t = STORED_TYPES[dtype]
    return (f"const {t}", "const uint", "const uchar", f"const {t}", "const uint", t)


def packing_name(format: int, bits: int) -> str:
    return ("int", "mxfp", "nvfp")[format] + str(bits)


def dequantize(dtype: str) -> Shader:
    t, name = STORED_TYPES[dtype], label("dequantize", dtype)
    buffers = (*packed_buffers(dtype)[1:4], t)
    return _shader(name, _QUANTIZED, "dequantize", (t,), buffers, "QuantizedParams")


def quantized_gemv(dtype: str, packing: tuple[int, int]) -> Shader:
    name, template = label("qmv", packing_name(*packing), dtype), (STORED_TYPES[dtype], *packing)
    given = (packed_buffers(dtype), "QuantizedParams", ("float", "1"))
    shader = _shader(name, _QUANTIZED, "quantized_gemv", template, *given)
    return shader._replace(waits_itself=True)


def quantized_gemm(dtype: str, transposed: bool) -> Shader:
    name = label("qmm", "nt" if transposed else "nn", dtype)
    given = (packed_buffers(dtype), "QuantizedParams", ("float", "kBlock * kBlock"), BLOCK_THREADS)
    return _shader(name, _QUANTIZED, "quantized_gemm", (STORED_TYPES[dtype], transposed), *given)


def _fourier(function: str, dtype: str, inputs: int, params: str, *index: str) -> Shader:
    t, part = STORED_TYPES[dtype], "float" if dtype == "complex64" else "double"
    name = label("fft", function, dtype, index="".join(index))
    return _shader(name, "fft", function, (part, *index), (*[f"const {t}"] * inputs, t), params)


def unit_roots(dtype: str) -> Shader:
    return _fourier("unit_roots", dtype, 0, "RootParams")


def fourier_pass(dtype: str, index: str) -> Shader:
    return _fourier("fourier_pass", dtype, 2, "FourierParams", index)


def chirp(dtype: str) -> Shader:
    return _fourier("chirp", dtype, 2, "ChirpParams")


def arange(dtype: str, index: str) -> Shader:
    t = STORED_TYPES[dtype]
    return _shader(
        label("arange", dtype, index=index),
        "indexing",
        "range",
        (t, index),
        (t,),
        f"RangeParams<{t}>",
    )


def random_bits(dtype: str, index: str) -> Shader:
    t, name = (
        STORED_TYPES[dtype],
        label("random", "bits" if dtype == "uint32" else "normal", index=index),
    )
    return _shader(name, "indexing", "random_bits", (t, index), ("const uint", t), "RandomParams")


def gemv(transposed: bool, dtype: str, rows: int, aligned: bool, index: str) -> Shader:
    t = STORED_TYPES[dtype]
    name = label(
        "gemv", "nt" if transposed else "nn", dtype, f"r{rows}", "aligned" * aligned, index=index
    )
    function, scratch = ("gemv_dots", "1") if transposed else ("gemv_sums", "4 * kThreads")
    buffers = (f"const {t}", f"const {t}", "const uint", t)
    return _shader(
        name, "gemv", function, (t, rows, aligned, index), buffers, "GemmParams", ("float", scratch)
    )._replace(waits_itself=transposed)


def gemm(variant: str, dtype: str, index: str) -> Shader:
    t, name = STORED_TYPES[dtype], label("gemm", variant, dtype, index=index)
    template = (t, variant[0] == "t", variant[1] == "t", index)
    scratch = (VALUE_TYPES[dtype], "kBlock * kBlock")
    buffers = (f"const {t}", f"const {t}", "const uint", t)
    return _shader(
        name, "tile gemm", "gemm", template, buffers, "GemmParams", scratch, BLOCK_THREADS
    )


def attention_buffers(dtype: str) -> tuple[str, ...]:
    t = STORED_TYPES[dtype]
    return (*[f"const {t}"] * 3, "const uchar", "const float", t)


def attention(dtype: str, slabs: int, index: str) -> Shader:
    name = label("attention_tiled", dtype, f"v{slabs * BLOCK}", index=index)
    template, scratch = (STORED_TYPES[dtype], slabs, index), ("float", "kAttentionScratch")
    return _shader(
        name,
        "tile attention",
        "attention",
        template,
        attention_buffers(dtype),
        "AttentionParams",
        scratch,
        BLOCK_THREADS,
    )


def attention_16bit(
    dtype: str,
    variant: str,
    masked: bool,
    tiles: str,
    files: tuple[str, ...],
    scratch: tuple[str, str],
    threads: int,
) -> Shader:
    """The attention for 16-bit floats, over a vendor's `tiles`."""
    name, buffers = (
        label("attention_16bit", dtype, variant, "masked" * masked),
        attention_buffers(dtype),
    )
    template = (STORED_TYPES[dtype], tiles, masked)
    shader = _shader(
        name,
        "tile attention",
        "attention_16bit",
        template,
        buffers,
        "AttentionParams",
        scratch,
        threads,
    )
    return shader._replace(files=(*shader.files, *files))


def attention_decode(dtype: str, aligned: bool, index: str) -> Shader:
    chunk = (4 if dtype == "float32" else 8) if aligned else 1
    name = label("attention_decode", dtype, "aligned" * aligned, index=index)
    scratch = ("float", f"kThreads / kSimd + kDecodeWidth + {chunk} * kThreads")
    buffers = (*attention_buffers(dtype), "float")
    return _shader(
        name,
        "tile attention",
        "attention_decode",
        (STORED_TYPES[dtype], chunk, index),
        buffers,
        "DecodeParams",
        scratch,
    )._replace(waits_itself=True)


def attention_join(dtype: str) -> Shader:
    t = STORED_TYPES[dtype]
    return _shader(
        label("attention_join", dtype),
        "tile attention",
        "attention_join",
        (t,),
        ("const float", t),
        "DecodeParams",
    )


def catalogue(float64: bool) -> Iterator[Shader]:
    """Every instantiation that a planner can ask for."""
    dtypes = [name for name in STORED_TYPES if float64 or name not in ("float64", "complex128")]
    wide = [name for name in dtypes if name.endswith(("32", "64", "128"))]
    inexact = [name for name in dtypes if "float" in name or "complex" in name]
    complexes = [name for name in dtypes if "complex" in name]
    positions, keys = ("int32", "uint32", "int64", "uint64"), ("uint32", "uint64")
    norms = ("rms_norm", "layer_norm")
    grids: list[tuple[Any, ...]] = [
        (
            rows,
            ("softmax", *norms, *(f"{norm}_gradient" for norm in norms)),
            FLOATS,
            (SIMD, THREADS),
            _BOTH,
            INDICES,
        ),
        (rope, FLOATS, INDICES),
        (gather, (1, 2, 4, 8, 16), positions, INDICES),
        (scatter, ("set", "add", "multiply", "maximum", "minimum"), dtypes, INDICES),
        (scatter_keys, keys),
        (scatter_atomic, ("int32", "uint32"), positions, INDICES),
        (scan, ("sum", "prod", "max", "min"), wide, _BOTH),
        (scan, ["logsum"], [name for name in wide if name in inexact], _BOTH),
        (sort, ("short", "count", "move"), keys),
        (convolve, INDICES),
        (patches, (2, 4, 8, 16), INDICES),
        (dequantize, FLOATS),
        (quantized_gemv, FLOATS, PACKINGS),
        (quantized_gemm, FLOATS, _BOTH),
        (unit_roots, complexes),
        (fourier_pass, complexes, INDICES),
        (chirp, complexes),
        (arange, [name for name in wide if name.startswith(("int", "float"))], INDICES),
        (random_bits, ("uint32", "float32"), INDICES),
        (held_softmax, FLOATS, (4, 16), _BOTH),
        (gemv, _BOTH, FLOATS, (1, 4), _BOTH, INDICES),
        (
            gemm,
            ("nn", "nt", "tn", "tt"),
            [name for name in inexact if name != "complex128"],
            INDICES,
        ),
        (attention, FLOATS, (1, 2, 4), INDICES),
        (attention_decode, FLOATS, _BOTH, INDICES),
        (attention_join, FLOATS),
    ]
    for make, *options in grids:
        yield from itertools.starmap(make, itertools.product(*options))
