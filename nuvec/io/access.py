"""Files apart from their format: when their bytes are read, and how they are replaced."""

import contextlib
import functools
import io
import math
import mmap as mapping
import os
import resource
import stat
import sys
import time
import weakref
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from nuvec.core.device import cpu
from nuvec.core.dtype import Dtype, bool_, uint8
from nuvec.core.primitive import Primitive
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops.primitive import apply, zero_derivative

File = str | os.PathLike[str] | IO[bytes]
MAX_HEADER = 100_000_000  # bytes; the largest vocabularies take a tenth of that
_COARSE_CLOCK = 5  # Linux's CLOCK_REALTIME_COARSE, by which it stamps files
_TICK = 20_000_000  # nanoseconds; twice the longest that it has


class Damaged(Exception):
    """The file is not valid. The message gives the cause."""


class Entry(NamedTuple):
    dtype: Dtype
    shape: tuple[int, ...]
    position: int  # bytes from the start of the file

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.size


def checked_shape(name: str, shape: Any) -> tuple[int, ...]:
    if not (
        isinstance(shape, (list, tuple))
        and len(shape) <= 32
        and all(type(n) is int and n >= 0 for n in shape)
        and math.prod(n or 1 for n in shape) < 2**57
    ):
        raise Damaged(f"{name!r} has the invalid shape {shape}")
    return tuple(shape)


class _Descriptor:
    """An open file, closed when the last array that is still to be read from it dies."""

    all: "weakref.WeakSet[_Descriptor]" = weakref.WeakSet()

    def __init__(self, file: IO[bytes]) -> None:
        self._number = os.dup(file.fileno())
        self.status, self.path = os.fstat(self._number), os.fsencode(os.path.realpath(file.name))
        self.all.add(self)
        # A change within the same tick of the file system's clock would not show.
        while sys.platform == "linux" and (
            0 <= self.status.st_ctime_ns - time.clock_gettime_ns(_COARSE_CLOCK) < _TICK
        ):
            time.sleep(0.0005)

    @classmethod
    def are_scarce(cls) -> bool:
        """Half of the process's descriptors are left to the rest of the program."""
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return limit != resource.RLIM_INFINITY and len(cls.all) >= limit // 2

    def fileno(self) -> int:
        return self._number

    def __del__(self, close: Any = os.close) -> None:
        if hasattr(self, "_number"):
            close(self._number)


class Checksum(NamedTuple):
    """The CRC-32 of what precedes an array's bytes, and that which they must lead to."""

    start: int
    expected: int

    def verify(self, opening: str, data: np.ndarray) -> None:
        if zlib.crc32(data.data, self.start) != self.expected:
            raise RuntimeError(f"{opening}it is damaged: its CRC-32 is wrong.")


class _Read(NamedTuple):
    file: _Descriptor
    position: int
    opening: str  # of an error's message
    verify: Callable[[np.ndarray], None] | None
    type: tuple[tuple[int, ...], Dtype]


class _Decoding(NamedTuple):
    name: str
    function: Callable[..., None]
    type: tuple[tuple[int, ...], Dtype]


_LOAD, _DECODE = (
    Primitive(
        name,
        params=params,
        unique=True,
        outputs=lambda p, *data: p.type,
        differentiable=zero_derivative,
        unexportable="it reads another file",
    )
    for name, params in (("Load", _Read), ("Decode", _Decoding))
)


def decoded(
    name: str, function: Callable[..., None], data: array, shape: Any, dtype: Dtype
) -> array:
    """The array that `function(out, data)` fills, with both in NumPy, when it is first needed."""
    return apply(_DECODE, [data], _Decoding(name, function, (tuple(shape), dtype)), cpu)


class Source:
    """A file that arrays come from: read at their first use, mapped, or already in memory."""

    def __init__(self, file: IO[bytes], label: str, backing: Any) -> None:
        self.file, self.label, self._backing = file, label, backing
        self.size = file.seek(0, os.SEEK_END)
        file.seek(0)

    @classmethod
    def over(cls, data: Any, label: str) -> "Source":
        return cls(io.BytesIO(data), label, data)

    def take(self, count: int) -> bytes:
        """The next bytes."""
        if not 0 <= count <= self.size - self.file.tell():
            raise Damaged(
                f"it is truncated: {count:,} bytes should follow byte {self.file.tell():,}"
            )
        return self.file.read(count)

    def array(self, name: str, entry: Entry, checksum: Checksum | None = None) -> array:
        if (end := entry.position + entry.nbytes) > self.size:
            raise Damaged(
                f"it is truncated: {name!r} ends at byte {end:,}, and the file at {self.size:,}"
            )
        if entry.dtype is bool_:
            # Kernels count on 0 and 1, and a file may hold any byte.
            return self.array(name, entry._replace(dtype=uint8), checksum).astype(bool_, cpu)
        opening = f"[load] Cannot read {name!r} from {self.label}: "
        if isinstance(self._backing, _Descriptor):
            verify = checksum and functools.partial(checksum.verify, opening)
            kind = tuple(entry.shape), entry.dtype
            return apply(
                _LOAD, [], _Read(self._backing, entry.position, opening, verify, kind), cpu
            )
        part = np.frombuffer(self._backing, np.uint8, entry.nbytes, entry.position)
        if checksum:
            checksum.verify(opening, part)
        if part.ctypes.data % entry.dtype.size:
            part = part.copy()
        # A GPU can read a mapping in place, and knows it by its owner.
        mapped = isinstance(self._backing, mapping.mmap) and part.base is not None
        return calls.over_memory(
            self._backing if mapped else part, part.ctypes.data, entry.dtype, entry.shape
        )


def label_of(file: File) -> str:
    if isinstance(file, (str, os.PathLike)):
        return os.fspath(file)
    return str(getattr(file, "name", "the file"))


@contextlib.contextmanager
def reading(
    file: File, operation: str, mmap: bool = False, take: Callable[[IO[bytes]], bytes] | None = None
) -> Iterator[Source]:
    """The file as a source. What is wrong with it becomes a RuntimeError that names it.

    Of a file that is open, `take` reads the part that is meant; by default that is all.
    """
    label = label_of(file)
    if not (isinstance(file, (str, os.PathLike)) or hasattr(file, "read")) or isinstance(
        file, io.TextIOBase
    ):
        raise ValueError(
            f"[{operation}] Expected a path or a binary file, not {type(file).__name__}."
        )
    try:
        with contextlib.ExitStack() as stack:
            if not isinstance(file, (str, os.PathLike)):
                source = Source.over(take(file) if take else bytes(file.read()), label)
            elif not (opened := stack.enter_context(open(file, "rb"))).seekable() or (
                _Descriptor.are_scarce()
            ):
                source = Source.over(opened.read(), label)
            elif mmap and os.fstat(opened.fileno()).st_size:
                source = Source(
                    opened, label, mapping.mmap(opened.fileno(), 0, access=mapping.ACCESS_READ)
                )
                _Descriptor.all.add(source._backing)  # a mapping keeps one too
            else:
                source = Source(opened, label, _Descriptor(opened))
            if source.file.read(16) == b"version https://":
                raise Damaged("it is a Git LFS pointer, not the file itself: run `git lfs pull`")
            source.file.seek(0)
            yield source
    except Damaged as error:
        raise RuntimeError(f"[{operation}] Cannot read {label}: {error}.") from None
    except OSError as error:
        raise RuntimeError(
            f"[{operation}] Cannot read {label}: {error.strerror or error}."
        ) from error


@contextlib.contextmanager
def _replacing(path: str) -> Iterator[IO[bytes]]:
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as file:  # such as a pipe
            yield file
        return
    path = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(path), f".nuvec-{os.urandom(8).hex()}.tmp")
    old = None
    with contextlib.suppress(FileNotFoundError):
        # The rename would not ask whether the file itself may be written.
        os.close(os.open(path, os.O_WRONLY))
        old = os.stat(path)
    try:
        opener = functools.partial(os.open, mode=0o600 if old else 0o666)
        with open(temporary, "xb", opener=opener) as file:
            if old:
                # Only some users, and some file systems, can keep these.
                for owner in (old.st_uid, -1):
                    with contextlib.suppress(OSError):
                        os.fchown(file.fileno(), owner, old.st_gid)
                with contextlib.suppress(OSError):
                    os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)


@contextlib.contextmanager
def writing(file: File, suffix: str, operation: str) -> Iterator[IO[bytes]]:
    """An open file. For a path, which gets `suffix` if it lacks it, that is a new one.

    It takes the path's place once it is whole. So a failure loses nothing, and arrays loaded from
    the old file stay valid.
    """
    if not isinstance(file, (str, os.PathLike)):
        if not hasattr(file, "write") or isinstance(file, io.TextIOBase):
            raise ValueError(
                f"[{operation}] Expected a path or a binary file, not {type(file).__name__}."
            )
        yield file
        return
    path = os.fspath(file)
    path = path if path.lower().endswith(suffix) else path + suffix
    try:
        with _replacing(path) as opened:
            yield opened
    except OSError as error:
        raise RuntimeError(
            f"[{operation}] Cannot write {path}: {error.strerror or error}."
        ) from error


def write_all(file: IO[bytes], data: Any) -> None:
    """An unbuffered file may take fewer bytes than it is given."""
    rest = memoryview(data)
    while len(rest):
        count = file.write(rest)
        rest = rest[len(rest) if count is None else count :]
