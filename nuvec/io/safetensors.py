"""The safetensors format: an 8-byte length, a JSON header of that length, and the arrays' bytes.

The `safetensors` package is not used, because it copies each array and has no bfloat16 for NumPy.
"""

import json
import struct
from collections.abc import Mapping
from typing import IO, Any

from nuvec.core import dtype as dtypes
from nuvec.frontend.array import array
from nuvec.io.access import MAX_HEADER, Damaged, Entry, Source, checked_shape, write_all
from nuvec.ops.exchange import raw

_CODES = "BOOL U8 U16 U32 U64 I8 I16 I32 I64 F16 BF16 F32 F64 C64"
DTYPES = dict(zip(_CODES.split(), dtypes.BY_NAME.values(), strict=False))
# These load as their bytes.
_READABLE = DTYPES | dict.fromkeys(("F8_E4M3", "F8_E8M0"), dtypes.uint8)
_METADATA = "__metadata__"


def _entry(name: str, fields: Any, start: int) -> Entry:
    if not isinstance(fields, dict):
        raise Damaged(f"the entry of {name!r} is not a JSON object")
    code, shape, offsets = (fields.get(key) for key in ("dtype", "shape", "data_offsets"))
    if not isinstance(code, str) or code not in _READABLE:
        raise Damaged(f"{name!r} has the dtype {code!r}; those known are {', '.join(_READABLE)}")
    if not (
        isinstance(offsets, list) and [type(n) for n in offsets] == [int, int] and offsets[0] >= 0
    ):
        raise Damaged(f"{name!r} has the invalid data_offsets {offsets}")
    entry = Entry(_READABLE[code], checked_shape(name, shape), start + offsets[0])
    if offsets[1] - offsets[0] != entry.nbytes:
        raise Damaged(
            f"{name!r} is {code} {shape}, which takes {entry.nbytes} bytes, but its offsets "
            f"{offsets} "
            f"give it {offsets[1] - offsets[0]}"
        )
    return entry


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise Damaged(f"its header names {key!r} twice")
        found[key] = value
    return found


def read(source: Source) -> tuple[dict[str, array], dict[str, str]]:
    """The arrays and the metadata."""
    file, size = source.file, source.size
    opening = file.read(8)
    if len(opening) < 8:
        raise Damaged(f"it has only {size} bytes")
    (length,) = struct.unpack("<Q", opening)
    if MAX_HEADER < length <= size - 8:
        raise Damaged(f"its header has {length:,} bytes, above the limit of {MAX_HEADER:,}")
    if length > size - 8:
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
    for name, entry in sorted(entries.items(), key=lambda pair: (pair[1].position, pair[1].nbytes)):
        if entry.position != end:
            raise Damaged(
                f"{name!r} starts at byte {entry.position:,}, but what precedes it ends at {end:,}"
            )
        end += entry.nbytes
    arrays = {name: source.array(name, entry) for name, entry in entries.items()}
    if end != size:
        raise Damaged(f"its arrays end at byte {end:,}, but the file goes on to {size:,}")
    return arrays, metadata


def check(arrays: Mapping[str, array], metadata: Any) -> None:
    """Raise unless the format can hold both."""
    for name, a in arrays.items():
        if name == _METADATA or a.dtype not in DTYPES.values():
            raise ValueError(
                f"[save_safetensors] Cannot save {a.dtype.name} under the name {name!r}."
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
    if len(text) > MAX_HEADER:
        raise ValueError(
            f"[save_safetensors] The names and metadata take {len(text):,} bytes, and a file with "
            f"more than {MAX_HEADER:,} would not load."
        )
    write_all(file, struct.pack("<Q", len(text)) + text)
    for name in names:
        write_all(file, raw(arrays[name]))
