"""Attention on tensor cores: the kernel's instantiations, and which one serves a call."""

import itertools
from collections.abc import Iterator, Sequence

from nuvec.base.elementwise import STORED_TYPES
from nuvec.gpu.kernels import attention_buffers, label
from nuvec.gpu.shader import Shader
from nuvec.runtime.task import Operand, divide_up

_DTYPES = ("float16", "bfloat16")
# By the width that heads are padded to: the queries of a threadgroup. Registers set the limit.
_QUERIES = {64: 128, 128: 128, 256: 64}
_KEYS, _THREADS, _CHUNK = 64, 128, 8
# The kernel counts positions, and offsets within a block, in 32 bits.
_LONGEST, _WIDEST_STEP = 2**29, 2**23


def _shader(dtype: str, width: int, masked: bool) -> Shader:
    template = f"{STORED_TYPES[dtype]}, {width}, {_QUERIES[width] // 64}, {int(masked)}"
    return Shader(
        label("attention_tensor", dtype, f"w{width}", "masked" * masked),
        ("tile.metal", "attention.metal", "tensor_cores.h", "tensor_attention.h"),
        attention_buffers(dtype),
        "AttentionParams",
        f"tensor_attention<{template}>(b0, b1, b2, b3, b4, b5, p, scratch, at);",
        ("Bits128", str((_QUERIES[width] + 2 * _KEYS) * (width // _CHUNK + 1))),
        _THREADS,
    )


def catalogue() -> Iterator[Shader]:
    return itertools.starmap(_shader, itertools.product(_DTYPES, _QUERIES, (False, True)))


def choose(qkv: Sequence[Operand], masked: bool) -> tuple[Shader, int] | None:
    """The kernel and its threadgroups, for operands that start on a 16-byte boundary."""
    q, _, v = qkv
    width = next((w for w in _QUERIES if w >= max(q.shape[3], v.shape[3])), None)
    fits = all(
        x.shape[3] % _CHUNK == 0 and x.shape[2] < _LONGEST and abs(x.strides[2]) < _WIDEST_STEP
        for x in qkv
    )
    if not (fits and width and q.dtype.name in _DTYPES):
        return None
    groups = q.shape[0] * q.shape[1] * divide_up(q.shape[2], _QUERIES[width])
    return _shader(q.dtype.name, width, masked), groups
