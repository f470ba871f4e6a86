"""The GGUF format, versions 2 and 3: typed metadata, a list of tensors, and their aligned bytes.

The `gguf` package's reader takes seconds over a vocabulary, and its writer needs a path. It only
unpacks the quantized types that have no equal among ours.
"""

import math
import struct
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from nuvec import ops as m
from nuvec.base import late
from nuvec.core.device import cpu
from nuvec.core.dtype import BY_NAME, float16, uint8, uint32
from nuvec.frontend.array import array
from nuvec.io.access import MAX_HEADER, Damaged, Entry, Source, checked_shape, decoded, write_all
from nuvec.ops.common import on
from nuvec.ops.exchange import raw

_TENSORS = {
    0: "float32",
    1: "float16",
    24: "int8",
    25: "int16",
    26: "int32",
    27: "int64",
    28: "float64",
    30: "bfloat16",
}
_VALUES = "uint8 int8 uint16 int16 uint32 int32 float32 bool string list uint64 int64 float64"
_KINDS = dict(enumerate(_VALUES.split()))
_NUMBERS = {name: number for number, name in _KINDS.items()}
# The types that are affine in groups of 32, with the bytes of a group.
_Q4_0, _Q4_1, _Q8_0 = 2, 3, 8
_GROUP_BYTES = {_Q4_0: 18, _Q4_1: 20, _Q8_0: 34}
_MAX_NESTING, _MAX_ITEMS, _ALIGNMENT = 8, 10_000_000, 32


class _Reader:
    def __init__(self, source: Source) -> None:
        self.source, self._items = source, 0

    def take(self, count: int) -> bytes:
        if self.source.file.tell() + count > MAX_HEADER:
            raise Damaged(f"its header would pass {MAX_HEADER:,} bytes")
        return self.source.take(count)

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def count(self) -> range:
        count = self.number(8)
        self._items += count
        if self._items > _MAX_ITEMS:
            raise Damaged(f"its header would list over {_MAX_ITEMS:,} items")
        return range(count)

    def text(self) -> str:
        # A vocabulary may hold parts of characters.
        return self.take(self.number(8)).decode(errors="surrogateescape")

    def kind(self) -> str:
        if (number := self.number(4)) not in _KINDS:
            raise Damaged(f"its metadata has the unknown type {number}")
        return _KINDS[number]

    def numbers(self, kind: str, count: int) -> array:
        values = np.frombuffer(
            self.take(count * BY_NAME[kind].size), "u1" if kind == "bool" else kind
        )
        return array(values, BY_NAME[kind])

    def value(self, kind: str, depth: int = 0) -> Any:
        if kind != "list":
            return (
                self.text() if kind == "string" else self.numbers(kind, 1).reshape((), stream=cpu)
            )
        if depth == _MAX_NESTING:
            raise Damaged(f"its metadata is nested over {_MAX_NESTING} deep")
        if (kind := self.kind()) in BY_NAME:
            return self.numbers(kind, self.number(8))
        return [self.value(kind, depth + 1) for _ in self.count()]


def _affine(name: str, code: int, blocks: array) -> dict[str, array]:
    """Blocks of bytes as the words, scales and biases of `quantize`."""
    bits, stem = 8 if code == _Q8_0 else 4, name.removesuffix(".weight")
    with on(cpu):
        scales, data = m.view(blocks[..., :2], float16)[..., 0], blocks[..., -4 * bits :]
        biases = (
            m.view(blocks[..., 2:4], float16)[..., 0]
            if code == _Q4_1
            else scales * -(2 ** (bits - 1))
        )
        if bits == 8:
            data = data ^ 128
        else:
            # A byte holds values 16 apart there, and neighbours here.
            even, odd = data[..., 0::2], data[..., 1::2]
            data = m.concatenate([even & 15 | odd << 4, even >> 4 | odd & 240], -1)
        return {
            name: m.view(m.flatten(data, -2), uint32),
            f"{stem}.scales": scales,
            f"{stem}.biases": biases,
        }


def _blocks(
    source: Source, name: str, shape: tuple[int, ...], position: int, group: int, size: int
) -> array:
    if not shape or shape[-1] % group or len(shape) > 8:
        raise Damaged(
            f"the rows of {name!r}, with shape {shape}, do not divide into groups of {group}"
        )
    return source.array(name, Entry(uint8, (*shape[:-1], shape[-1] // group, size), position))


def _tensor(
    source: Source, name: str, shape: tuple[int, ...], code: int, position: int
) -> dict[str, array]:
    if code in _TENSORS:
        return {name: source.array(name, Entry(BY_NAME[_TENSORS[code]], shape, position))}
    if code in _GROUP_BYTES:
        return _affine(name, code, _blocks(source, name, shape, position, 32, _GROUP_BYTES[code]))
    try:
        library = late.import_module("gguf")
    except ImportError:
        raise Damaged(
            f"{name!r} has the type {code}, which needs a package: pip install gguf"
        ) from None
    if code not in library.GGML_QUANT_SIZES:
        raise Damaged(f"{name!r} has the unknown type {code}")
    kind, (group, size) = library.GGMLQuantizationType(code), library.GGML_QUANT_SIZES[code]

    def unpack(out: np.ndarray, blocks: np.ndarray) -> None:
        out[...] = library.dequantize(blocks, kind).reshape(out.shape)

    blocks = _blocks(source, name, shape, position, group, size)
    try:
        library.dequantize(np.zeros(size, np.uint8), kind)
        return {name: decoded("gguf", unpack, blocks, shape, float16)}
    except NotImplementedError:
        raise Damaged(
            f"{name!r} has the type {code}, which the gguf package cannot unpack"
        ) from None


def read(source: Source) -> tuple[dict[str, array], dict[str, Any]]:
    reader = _Reader(source)
    if source.file.read(4) != b"GGUF":
        raise Damaged("it does not start like a GGUF file")
    if (version := reader.number(4)) not in (2, 3):
        raise Damaged(
            f"it has version {version}, and only the little-endian versions 2 and 3 are known"
        )
    tensors, pairs = reader.count(), reader.count()
    metadata = {reader.text(): reader.value(reader.kind()) for _ in pairs}
    listed = []
    for _ in tensors:
        name, sides = reader.text(), reader.take(8 * reader.number(4))
        shape = checked_shape(name, np.frombuffer(sides, "<u8")[:33].tolist()[::-1])
        listed.append((name, shape, reader.number(4), reader.number(8)))
    alignment = metadata.get("general.alignment", array(_ALIGNMENT, uint32))
    if getattr(alignment, "dtype", None) is not uint32 or alignment.ndim or not alignment.item():
        raise Damaged(f"its general.alignment is {alignment}")
    start = source.file.tell() + -source.file.tell() % alignment.item()
    arrays: dict[str, array] = {}
    for name, shape, code, offset in listed:
        for key, a in _tensor(source, name, shape, code, start + offset).items():
            if arrays.setdefault(key, a) is not a:
                raise Damaged(f"it names {key!r} twice")
    return arrays, metadata


def _text(text: str) -> bytes:
    data = text.encode(errors="surrogateescape")
    return struct.pack("<Q", len(data)) + data


def _value(key: str, value: Any) -> bytes:
    if isinstance(value, str):
        return struct.pack("<I", _NUMBERS["string"]) + _text(value)
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        head = struct.pack("<IIQ", _NUMBERS["list"], _NUMBERS["string"], len(value))
        return head + b"".join(map(_text, value))
    if not isinstance(value, array) or value.ndim > 1 or value.dtype.name not in _NUMBERS:
        raise ValueError(
            f"[save_gguf] The metadata {key!r} must be a string, a list of strings, or a 0-d or "
            "1-d "
            "array of integers, booleans, float32 or float64."
        )
    kind = _NUMBERS[value.dtype.name]
    head = (
        struct.pack("<IIQ", _NUMBERS["list"], kind, value.size)
        if value.ndim
        else struct.pack("<I", kind)
    )
    return head + bytes(value)


def header(arrays: Mapping[str, array], metadata: Mapping[str, Any]) -> tuple[bytes, int]:
    """The bytes before the first tensor, and the alignment. It raises for what the format lacks."""
    codes = {name: code for code, name in _TENSORS.items()}
    given = metadata.get("general.alignment", array(_ALIGNMENT, uint32))
    if getattr(given, "dtype", None) is not uint32 or given.ndim or not given.item():
        raise ValueError(f"[save_gguf] general.alignment must be a positive uint32, not {given}.")
    parts, offset, alignment = (
        [struct.pack("<4sIQQ", b"GGUF", 3, len(arrays), len(metadata))],
        0,
        given.item(),
    )
    parts += [_text(key) + _value(key, value) for key, value in metadata.items()]
    for name, a in arrays.items():
        if a.dtype.name not in codes:
            raise RuntimeError(
                f"[save_gguf] {name!r} is {a.dtype.name}; GGUF has {', '.join(codes)}."
            )
        parts.append(
            _text(name)
            + struct.pack(f"<I{a.ndim}QIQ", a.ndim, *a.shape[::-1], codes[a.dtype.name], offset)
        )
        offset += alignment * math.ceil(a.nbytes / alignment)
    data = b"".join(parts)
    return data + bytes(-len(data) % alignment), alignment


def write(file: IO[bytes], arrays: Mapping[str, array], opening: bytes, alignment: int) -> None:
    write_all(file, opening)
    for a in arrays.values():
        write_all(file, raw(a))
        write_all(file, bytes(-a.nbytes % alignment))
