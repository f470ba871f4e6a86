"""Attention and its gradient on tensor cores: the kernels, and which one serves a call."""

import itertools
from collections.abc import Iterator, Sequence

from nuvec.base.elementwise import STORED_TYPES
from nuvec.gpu.kernels import WIDEST_STEP, attention_buffers, label
from nuvec.gpu.shader import Shader
from nuvec.runtime.task import Operand, divide_up

_DTYPES = ("float16", "bfloat16")
# By the width that heads are padded to: the queries of a threadgroup. Registers set the limit.
_QUERIES = {32: 128, 64: 128, 128: 128, 256: 64}
# The same for the gradient, whose threadgroups hold queries or keys.
_OWN_ROWS = {32: 128, 64: 64, 128: 64}
_KEYS, _WALKED, _THREADS, _CHUNK = 64, 32, 128, 8
_FILES = ("tile.metal", "attention.metal", "tensor_cores.h", "tensor_attention.h")
# The kernels count positions in 32 bits.
_LONGEST = 2**29


def _shader(dtype: str, width: int, masked: bool) -> Shader:
    template = f"{STORED_TYPES[dtype]}, {width}, {_QUERIES[width] // 64}, {int(masked)}"
    return Shader(
        label("attention_tensor", dtype, f"w{width}", "masked" * masked),
        _FILES,
        attention_buffers(dtype),
        "AttentionParams",
        f"tensor_attention<{template}>(b0, b1, b2, b3, b4, b5, p, scratch, at);",
        ("Bits128", str((_QUERIES[width] + 2 * _KEYS) * (width // _CHUNK + 1))),
        _THREADS,
    )


def _gradient(dtype: str, width: int, by_keys: bool) -> Shader:
    t, rows = STORED_TYPES[dtype], _OWN_ROWS[width]
    template, given = f"{t}, {width}, {rows // 64}, {int(by_keys)}", "b0, b1, b2, b3, b4"
    return Shader(
        label("attention_gradient", "keys" if by_keys else "queries", dtype, f"w{width}"),
        (*_FILES, "tensor_attention_gradient.h"),
        (*[f"const {t}"] * 5, "Statistics", t),
        "GradientParams",
        f"attention_gradient<{template}>({given}, b5, b6, p, scratch, at);",
        ("Bits128", str((2 * rows + 4 * _WALKED) * (width // _CHUNK + 1))),
        _THREADS,
    )


def catalogue() -> Iterator[Shader]:
    for make, widths in ((_shader, _QUERIES), (_gradient, _OWN_ROWS)):
        yield from itertools.starmap(make, itertools.product(_DTYPES, widths, (False, True)))


def has_gradient(dtype: str, width: int, length: int) -> bool:
    return (
        dtype in _DTYPES and width % _CHUNK == 0 and width <= max(_OWN_ROWS) and length < _LONGEST
    )


def gradient_steps(q: Operand, k: Operand) -> Iterator[tuple[Shader, int]]:
    """The two kernels, each with its threadgroups."""
    width = next(w for w in _OWN_ROWS if w >= q.shape[3])
    for by_keys, (batch, heads, length, _) in ((False, q.shape), (True, k.shape)):
        groups = batch * heads * divide_up(length, _OWN_ROWS[width])
        yield _gradient(q.dtype.name, width, by_keys), groups


def choose(qkv: Sequence[Operand], masked: bool) -> tuple[Shader, int] | None:
    """The kernel and its threadgroups, for operands that start on a 16-byte boundary."""
    q, _, v = qkv
    width = next((w for w in _QUERIES if w >= max(q.shape[3], v.shape[3])), None)
    fits = all(
        x.shape[3] % _CHUNK == 0 and x.shape[2] < _LONGEST and abs(x.strides[2]) < WIDEST_STEP
        for x in qkv
    )
    if not (fits and width and q.dtype.name in _DTYPES):
        return None
    groups = q.shape[0] * q.shape[1] * divide_up(q.shape[2], _QUERIES[width])
    return _shader(q.dtype.name, width, masked), groups
