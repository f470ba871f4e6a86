"""The kernels that are written by hand, and the list of all their instantiations.

Dtypes are given by name, and `index` is the type of offsets: "int" or "long". Nothing here needs a
compiled module, so that the build can read the list.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from nuvec.base.elementwise import STORED_TYPES, VALUE_TYPES
from nuvec.gpu.shader import SIMD, THREADS, Shader

FLOATS = ("float32", "float16", "bfloat16")
INDICES = ("int", "long")
OPERATORS = {
    "sum": "Sum", "add": "Sum", "prod": "Product", "multiply": "Product", "set": "Latest",
    "max": "Largest", "maximum": "Largest", "min": "Smallest", "minimum": "Smallest",
}  # fmt: skip
BLOCK = 64  # the side of a block of a product, and the queries of one threadgroup
BLOCK_THREADS = 4 * SIMD
_BOTH = (False, True)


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
    """softmax, rms_norm, layer_norm or cumsum, with `team` threads to a row."""
    t = STORED_TYPES[dtype]
    name = label(
        family, "simd" if team == SIMD else "looped", dtype, "aligned" * aligned, index=index
    )
    template: tuple[object, ...] = (t, team, aligned, index)
    scratch = (VALUE_TYPES[dtype], "kThreads / kSimd")
    if family.endswith("norm"):
        buffers = (*[f"const {t}"] * 3, t)
        return _shader(
            name,
            "rows",
            "normalize",
            (family == "layer_norm", *template),
            buffers,
            "NormParams",
            scratch,
        )
    function = "running_sum" if family == "cumsum" else family
    return _shader(name, "rows", function, template, (f"const {t}", t), "NormParams", scratch)


def rope(dtype: str, index: str) -> Shader:
    t = STORED_TYPES[dtype]
    buffers = (f"const {t}", "const int", "const float", t)
    return _shader(
        label("rope", dtype, index=index), "rows", "rope", (t, index), buffers, "RopeParams"
    )


def gather(item_size: int, index_dtype: str, index: str) -> Shader:
    t, i = STORED_TYPES[f"uint{8 * item_size}"], STORED_TYPES[index_dtype]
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
    buffers = (f"const {t}", "const long", t, "int")
    return _shader(
        name, "indexing", "scatter", (OPERATORS[mode], t, index), buffers, "ScatterParams"
    )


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


def random_bits(index: str) -> Shader:
    name = label("random_bits", index=index)
    return _shader(
        name, "indexing", "random_bits", (index,), ("const uint", "uint"), "RandomParams"
    )


def gemv(transposed: bool, dtype: str, rows: int, aligned: bool, index: str) -> Shader:
    t = STORED_TYPES[dtype]
    name = label(
        "gemv", "nt" if transposed else "nn", dtype, f"r{rows}", "aligned" * aligned, index=index
    )
    function, scratch = ("gemv_dots", "1") if transposed else ("gemv_sums", "4 * kThreads")
    buffers = (f"const {t}", f"const {t}", t)
    return _shader(
        name,
        "gemv",
        function,
        (t, rows, aligned, index),
        buffers,
        "ProductParams",
        ("float", scratch),
    )


def gemm(variant: str, dtype: str, index: str) -> Shader:
    t, name = STORED_TYPES[dtype], label("gemm", variant, dtype, index=index)
    template = (t, variant[0] == "t", variant[1] == "t", index)
    scratch = (VALUE_TYPES[dtype], "kBlock * kBlock")
    buffers = (f"const {t}", f"const {t}", t)
    return _shader(
        name, "tile gemm", "gemm", template, buffers, "ProductParams", scratch, BLOCK_THREADS
    )


def _attention_buffers(dtype: str) -> tuple[str, ...]:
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
        _attention_buffers(dtype),
        "AttentionParams",
        scratch,
        BLOCK_THREADS,
    )


def attention_decode(dtype: str, aligned: bool, index: str) -> Shader:
    chunk = (4 if dtype == "float32" else 8) if aligned else 1
    name = label("attention_decode", dtype, "aligned" * aligned, index=index)
    scratch = ("float", f"kThreads / kSimd + kDecodeWidth + {chunk} * kThreads")
    buffers = (*_attention_buffers(dtype), "float")
    return _shader(
        name,
        "tile attention",
        "attention_decode",
        (STORED_TYPES[dtype], chunk, index),
        buffers,
        "DecodeParams",
        scratch,
    )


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
    dtypes = [name for name in STORED_TYPES if float64 or name != "float64"]
    wide = [name for name in dtypes if name.endswith(("32", "64"))]
    teams = (SIMD, THREADS)
    options: dict[Callable[..., Shader], list[Any]] = {
        rows: [
            (("softmax", "rms_norm", "layer_norm"), FLOATS, teams, _BOTH),
            (["cumsum"], wide, teams, _BOTH),
        ],
        rope: [(FLOATS,)],
        gather: [((1, 2, 4, 8), ("int32", "uint32", "int64", "uint64"))],
        scatter: [(("set", "add", "multiply", "maximum", "minimum"), dtypes)],
        arange: [([name for name in wide if name.startswith(("int", "float"))],)],
        random_bits: [()],
        gemv: [(_BOTH, FLOATS, (1, 4), _BOTH)],
        gemm: [
            (
                ("nn", "nt", "tn", "tt"),
                [name for name in dtypes if "int" not in name and name != "bool"],
            )
        ],
        attention: [(FLOATS, (1, 2, 4))],
        attention_decode: [(FLOATS, _BOTH)],
    }
    for make, grids in options.items():
        for grid in grids:
            yield from itertools.starmap(make, itertools.product(*grid, INDICES))
    yield from map(attention_join, FLOATS)
