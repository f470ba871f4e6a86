"""NumPy's formats: .npy for one array, and .npz for a zip archive of those.

bfloat16, which NumPy lacks, is stored as two raw bytes ("V2"), as MLX does.
"""

import functools
import io
import struct
import tokenize
import types
import warnings
import zipfile
import zlib
from collections.abc import Mapping
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from nuvec import ops as m
from nuvec.base import config
from nuvec.core.device import cpu
from nuvec.core.dtype import BY_NAME, Dtype, bfloat16, real_dtype, uint8
from nuvec.frontend.array import array
from nuvec.io.access import Checksum, Damaged, Entry, Source, checked_shape, write_all
from nuvec.ops.common import on
from nuvec.ops.exchange import from_bytes, raw

_MAX_HEADER = 10_000
_PIECE = 1 << 24


class _Header(NamedTuple):
    entry: Entry  # the array as it lies in the file, from the header's start
    swapped: bool
    transposed: bool

    def arranged(self, stored: array) -> array:
        with on(cpu):
            if self.swapped:
                words = m.view(m.flatten(stored), uint8).reshape(-1, real_dtype(stored.dtype).size)
                stored = m.view(m.flatten(words[:, ::-1]), stored.dtype).reshape(stored.shape)
            return stored.T if self.transposed else stored


# A model repeats a few headers many times.
@functools.lru_cache(64)
def _parsed(text: bytes, width: int) -> tuple[tuple[int, ...], bool, np.dtype]:
    read = npy.read_array_header_1_0 if width == 2 else npy.read_array_header_2_0
    with warnings.catch_warnings(action="ignore"):
        return read(io.BytesIO(text))


class _NoNumbers(Damaged):
    """Its arguments are the message and NumPy's dtype."""

    def __str__(self) -> str:
        return str(self.args[0])


def _read_header(file: Any, name: str) -> _Header:
    opening = file.read(12)
    if opening[:6] != npy.MAGIC_PREFIX or len(opening) < 12 or opening[6] not in (1, 2, 3):
        raise Damaged(f"{name} does not start like a .npy file")
    width = 2 if opening[6] == 1 else 4
    length = int.from_bytes(opening[8 : 8 + width], "little")
    if length > _MAX_HEADER:
        raise Damaged(f"{name} announces a header of {length:,} bytes, above {_MAX_HEADER:,}")
    try:
        shape, transposed, stored = _parsed(
            opening[8:] + file.read(max(width + length - 4, 0)), width
        )
    except (
        ValueError,
        TypeError,
        LookupError,
        SyntaxError,
        RecursionError,
        tokenize.TokenError,
    ) as error:
        raise Damaged(f"the header of {name} is not valid ({error})") from None
    dtype = bfloat16 if stored.str == "|V2" and stored.names is None else BY_NAME.get(stored.name)
    if dtype is None:
        message = f"{name} holds {stored}, and only numbers are read: nothing is ever unpickled"
        raise _NoNumbers(message, stored)
    shape = checked_shape(name, shape)
    entry = Entry(dtype, shape[::-1] if transposed else shape, 8 + width + length)
    return _Header(entry, not stored.isnative, transposed)


def read_array(source: Source) -> array:
    header = _read_header(source.file, "it")
    return header.arranged(source.array("the array", header.entry))


def next_array(file: IO[bytes]) -> bytes:
    """The bytes of one array, since another may follow it. What is wrong with them shows later."""
    pieces: list[bytes] = []

    def read(count: int) -> bytes:
        first = len(pieces)
        while count > 0 and (piece := file.read(min(count, _PIECE))):
            pieces.append(piece)
            count -= len(piece)
        return b"".join(pieces[first:])

    try:
        read(_read_header(types.SimpleNamespace(read=read), "it").entry.nbytes)
    except Damaged:
        read(16)
    return b"".join(pieces)


def _inflated(file: IO[bytes], entry: Entry) -> array:
    # Untouched pages cost nothing, so a size that is a lie takes no memory.
    data, done = np.empty(entry.nbytes, np.uint8), 0
    while piece := file.read(min(_PIECE, len(data) - done)):
        data[done : done + len(piece)] = np.frombuffer(piece, np.uint8)
        done += len(piece)
    if done != len(data):
        raise EOFError(f"{done:,} of {len(data):,} bytes are there")
    return from_bytes(
        entry.dtype.name, entry.shape, np.minimum(data, 1) if entry.dtype.kind == "b" else data
    )


def _member(source: Source, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Any:
    name = repr(info.filename)
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or info.flag_bits & 1:
        raise Damaged(f"{name} is encrypted, or compressed by another method than deflate")
    with archive.open(info) as file:
        try:
            header = _read_header(file, name)
        except _NoNumbers as error:
            if error.args[1].hasobject:
                raise
            file.seek(0)
            return npy.read_array(io.BytesIO(file.read()), max_header_size=_MAX_HEADER)
        entry = header.entry
        if entry.position + entry.nbytes != info.file_size:
            raise Damaged(
                f"{name} has {info.file_size:,} bytes, which do not fit {entry.dtype.name} "
                f"{entry.shape}"
            )
        if info.compress_type == zipfile.ZIP_DEFLATED:
            return header.arranged(_inflated(file, entry))
    source.file.seek(info.header_offset)
    start = info.header_offset + 30 + sum(struct.unpack("<26x2H", source.take(30)))
    source.file.seek(start)
    checksum = Checksum(zlib.crc32(source.take(entry.position)), info.CRC)
    entry = entry._replace(position=start + entry.position)
    return header.arranged(source.array(info.filename, entry, checksum))


def read_archive(source: Source) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(source.file) as archive:
            members = [info for info in archive.infolist() if not info.filename.endswith("/")]
            total = sum(
                info.file_size for info in members if info.compress_type != zipfile.ZIP_STORED
            )
            # Deflate shrinks by at most 1,032 to 1.
            if total > (limit := min(config.physical_memory(), 1032 * source.size)):
                raise Damaged(f"it would inflate to {total:,} bytes, above the limit of {limit:,}")
            found = {
                info.filename.removesuffix(".npy"): _member(source, archive, info)
                for info in members
            }
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        NotImplementedError,
        ValueError,
        OverflowError,
    ) as error:
        raise Damaged(f"it is truncated or no valid zip archive ({error})") from None
    if len(found) != len(members):
        raise Damaged("it names an array twice")
    return found


def _description(dtype: Dtype) -> str:
    return "<V2" if dtype is bfloat16 else np.dtype(dtype.name).str


def write_array(file: IO[bytes], a: array) -> None:
    npy.write_array_header_1_0(
        file, {"descr": _description(a.dtype), "fortran_order": False, "shape": a.shape}
    )
    write_all(file, raw(a))


def write_archive(file: IO[bytes], arrays: Mapping[str, array], compressed: bool) -> None:
    with zipfile.ZipFile(
        file, "w", zipfile.ZIP_DEFLATED if compressed else zipfile.ZIP_STORED
    ) as archive:
        for name, a in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=a.nbytes > 1 << 30) as member:
                write_array(member, a)
