"""Loading and saving: paths, open files, and when the bytes are read."""

import contextlib
import io
import mmap as mapping
import os
import shutil
from collections.abc import Iterator, Mapping
from typing import IO, Any

import numpy as np

from nuvec import ops as m
from nuvec.core.device import cpu
from nuvec.core.primitive import Kind, Primitive
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.io import safetensors
from nuvec.ops.common import Place

File = str | os.PathLike[str] | IO[bytes]
_SUFFIX = ".safetensors"


class _Descriptor:
    """An open file, closed when the last array that is still to be read from it dies."""

    def __init__(self, file: IO[bytes]) -> None:
        self._number = os.dup(file.fileno())

    def fileno(self) -> int:
        return self._number

    def __del__(self, close: Any = os.close) -> None:
        close(self._number)


def _lazy(file: _Descriptor, path: str, name: str, entry: safetensors.Entry) -> array:
    params = (file, entry.position, f"[load] Cannot read {name!r} from {path}: ")
    return calls.apply(Primitive("Load", Kind.KERNEL, params), [], entry.shape, entry.dtype, cpu)


def _over(memory: Any, entry: safetensors.Entry) -> array:
    """An array backed by `memory`, or by a copy of its part if that is misaligned."""
    part = np.frombuffer(memory, np.uint8, entry.nbytes, entry.position)
    if part.ctypes.data % entry.dtype.size:
        part = part.copy()
    # A GPU can read a mapping in place, and knows it by its owner.
    owner = memory if isinstance(memory, mapping.mmap) and part.base is not None else part
    return calls.over_memory(owner, part.ctypes.data, entry.dtype, entry.shape)


def _read(file: File, path: str, mmap: bool) -> tuple[dict[str, array], dict[str, str]]:
    memory: bytes | mapping.mmap
    if isinstance(file, (str, os.PathLike)):
        with open(file, "rb") as opened:
            entries, metadata = safetensors.read_header(opened, os.fstat(opened.fileno()).st_size)
            if not mmap:
                kept = _Descriptor(opened)
                return {name: _lazy(kept, path, name, e) for name, e in entries.items()}, metadata
            memory = mapping.mmap(opened.fileno(), 0, access=mapping.ACCESS_READ)
    else:
        memory = bytes(file.read())
        entries, metadata = safetensors.read_header(io.BytesIO(memory), len(memory))
    return {name: _over(memory, entry) for name, entry in entries.items()}, metadata


def load(
    file: File,
    /,
    format: str | None = None,
    return_metadata: bool = False,
    *,
    mmap: bool = False,
    stream: Place = None,
) -> Any:
    """The arrays of a safetensors file as a dict; with `return_metadata`, that and the metadata.

    The header is checked now, and each array is read when it is first needed. With `mmap` the
    arrays are backed by the file, without a copy; it must then not change while they live. Reading
    happens on the CPU whatever the `stream`, and an array moves to a GPU when one uses it.
    """
    named = isinstance(file, (str, os.PathLike))
    if not (named or hasattr(file, "read")):
        raise ValueError(f"[load] Expected a path or a binary file, not {type(file).__name__}.")
    path = (
        os.fspath(file)
        if isinstance(file, (str, os.PathLike))
        else str(getattr(file, "name", "the file"))
    )
    if (format or os.path.splitext(path)[1].lower()[1:]) != _SUFFIX[1:]:
        raise ValueError(
            f"[load] Cannot read {path} as {format or 'its extension says'}: the format known is "
            '"safetensors".'
        )
    try:
        arrays, metadata = _read(file, path, mmap)
    except safetensors.Damaged as error:
        raise RuntimeError(f"[load] Cannot read {path}: {error}.") from None
    except OSError as error:
        raise RuntimeError(f"[load] Cannot read {path}: {error.strerror or error}.") from error
    return (arrays, metadata) if return_metadata else arrays


@contextlib.contextmanager
def replacing(path: str) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path` once it is whole.

    So a failure loses nothing, and arrays loaded from the old file stay valid.
    """
    path = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(path), f".nuvec-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            yield file
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(path, temporary)
        os.replace(temporary, path)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)


def save_safetensors(
    file: File, arrays: Mapping[str, array], metadata: Mapping[str, str] | None = None
) -> None:
    """Save arrays by name. A path gets the extension .safetensors if it lacks it."""
    safetensors.check(arrays, metadata or {})
    m.eval(list(arrays.values()))
    if not isinstance(file, (str, os.PathLike)):
        return safetensors.write(file, arrays, metadata or {})
    path = os.fspath(file).removesuffix(_SUFFIX) + _SUFFIX
    try:
        with replacing(path) as opened:
            safetensors.write(opened, arrays, metadata or {})
    except OSError as error:
        raise RuntimeError(
            f"[save_safetensors] Cannot write {path}: {error.strerror or error}."
        ) from error
