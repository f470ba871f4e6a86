"""The safetensors format: an 8-byte length, a JSON header of that length, and the arrays' bytes.

The `safetensors` package is not used, because it copies each array and has no bfloat16 for NumPy.
"""

import json
import math
import struct
from collections.abc import Mapping
from typing import IO, Any, NamedTuple

from nuvec import ops as m
from nuvec.core import dtype as dtypes
from nuvec.core.device import cpu
from nuvec.frontend.array import array

_CODES = "BOOL U8 U16 U32 U64 I8 I16 I32 I64 F16 BF16 F32 F64 C64"
DTYPES = dict(zip(_CODES.split(), dtypes.BY_NAME.values(), strict=False))
_METADATA = "__metadata__"
_MAX_HEADER = 100_000_000


class Entry(NamedTuple):
    dtype: dtypes.Dtype
    shape: tuple[int, ...]
    position: int  # bytes from the start of the file
    nbytes: int


class Damaged(Exception):
    """The file is not valid. The message gives the cause."""


def _naturals(values: Any) -> bool:
    return isinstance(values, list) and all(type(n) is int and n >= 0 for n in values)


def _entry(name: str, fields: Any, start: int) -> Entry:
    if not isinstance(fields, dict):
        raise Damaged(f"the entry of {name!r} is not a JSON object")
    code, shape, offsets = (fields.get(key) for key in ("dtype", "shape", "data_offsets"))
    if not isinstance(code, str) or code not in DTYPES:
        raise Damaged(f"{name!r} has the dtype {code!r}; those known are {', '.join(DTYPES)}")
    if not (
        isinstance(shape, list)
        and _naturals(shape)
        and len(shape) <= 32
        and math.prod(n or 1 for n in shape) < 2**58
    ):
        raise Damaged(f"{name!r} has the invalid shape {shape}")
    if not (isinstance(offsets, list) and _naturals(offsets) and len(offsets) == 2):
        raise Damaged(f"{name!r} has the invalid data_offsets {offsets}")
    nbytes = math.prod(shape) * DTYPES[code].size
    if offsets[1] - offsets[0] != nbytes:
        raise Damaged(
            f"{name!r} is {code} {shape}, which takes {nbytes} bytes, but its offsets {offsets} "
            f"give it {offsets[1] - offsets[0]}"
        )
    return Entry(DTYPES[code], tuple(shape), start + offsets[0], nbytes)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise Damaged(f"its header names {key!r} twice")
        found[key] = value
    return found


def read_header(file: IO[bytes], size: int) -> tuple[dict[str, Entry], dict[str, str]]:
    """The entries and the metadata of a file with `size` bytes, checked against that size."""
    opening = file.read(8)
    if len(opening) < 8:
        raise Damaged(f"it has only {size} bytes")
    if opening == b"version ":
        raise Damaged("it is a Git LFS pointer, not the file itself: run `git lfs pull`")
    (length,) = struct.unpack("<Q", opening)
    if length > min(size - 8, _MAX_HEADER):
        raise Damaged(
            f"it is truncated or not safetensors: a header of {length:,} bytes is announced in a "
            f"file of {size:,}"
        )
    try:
        header = json.loads(file.read(length).decode(), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise Damaged(f"its header is not valid JSON ({error})") from None
    if not isinstance(header, dict):
        raise Damaged("its header is not a JSON object")
    metadata = header.pop(_METADATA, None) or {}
    if not isinstance(metadata, dict):
        raise Damaged("its metadata is not a JSON object")
    entries = {name: _entry(name, fields, 8 + length) for name, fields in header.items()}
    end = 8 + length
    for name, entry in sorted(entries.items(), key=lambda pair: pair[1][2:]):
        if entry.position != end:
            raise Damaged(
                f"{name!r} starts at byte {entry.position:,}, but what precedes it ends at {end:,}"
            )
        end += entry.nbytes
        if end > size:
            raise Damaged(
                f"it is truncated: {name!r} ends at byte {end:,}, and the file at {size:,}"
            )
    if end != size:
        raise Damaged(f"its arrays end at byte {end:,}, but the file goes on to {size:,}")
    return entries, metadata


def check(arrays: Any, metadata: Any) -> None:
    """Raise unless both can be saved."""
    if not isinstance(arrays, Mapping):
        raise TypeError(
            f"[save_safetensors] Expected a dict of arrays, not {type(arrays).__name__}."
        )
    for name, value in arrays.items():
        if not isinstance(name, str) or name == _METADATA or not isinstance(value, array):
            raise ValueError(
                f"[save_safetensors] Cannot save a {type(value).__name__} under the name {name!r}."
            )
    if not (
        isinstance(metadata, Mapping)
        and all(isinstance(x, str) for pair in metadata.items() for x in pair)
    ):
        raise ValueError("[save_safetensors] The metadata must be a dict from strings to strings.")


def write(file: IO[bytes], arrays: Mapping[str, array], metadata: Mapping[str, str]) -> None:
    codes = {dtype: code for code, dtype in DTYPES.items()}
    header: dict[str, Any] = {_METADATA: dict(metadata)} if metadata else {}
    # Wider items go first, so that each array is aligned and can be mapped.
    names = sorted(arrays, key=lambda name: -arrays[name].itemsize)
    offsets, end = {}, 0
    for name in names:
        offsets[name] = [end, end + arrays[name].nbytes]
        end += arrays[name].nbytes
    for name, a in arrays.items():
        header[name] = {"dtype": codes[a.dtype], "shape": a.shape, "data_offsets": offsets[name]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % 64)
    file.write(struct.pack("<Q", len(text)) + text)
    for name in names:
        if arrays[name].size:
            flat = m.contiguous(m.flatten(arrays[name], stream=cpu), stream=cpu)
            file.write(m.view(flat, dtypes.uint8, cpu))
