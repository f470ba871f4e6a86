"""MPI, through mpi4py.

MPI answers ranks that disagree with wrong values or an endless wait. So before any data moves they
compare what they are about to do, and a rank that exits says so in the same way.
"""

import atexit
import collections
import functools
import importlib
import sys
import types
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, ClassVar

import numpy as np

from nuvec.core import device
from nuvec.core import dtype as dtypes
from nuvec.runtime.communication import COMBINING, OPERATIONS, Channel
from nuvec.runtime.task import Operand

PIECE = 1 << 27  # elements to a call, since MPI counts in 32 bits
SENDS_IN_FLIGHT = 4
_ACTIONS = (*OPERATIONS, "split", "init", "exit")
_HEADER, _DATA = 0, 1  # tags
_channels: list["MpiChannel"] = []


def _library() -> Any:
    try:
        importlib.import_module("mpi4py").rc.initialize = False
        return importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:
        raise RuntimeError(
            f"[distributed] MPI cannot be loaded ({str(error).splitlines()[0]}). Install Open MPI "
            "(apt install openmpi-bin, or brew install open-mpi), and then: pip install mpi4py"
        ) from None


def is_installed() -> bool:
    try:
        return bool(_library())
    except RuntimeError:
        return False


def _header(action: str, x: Operand | None = None) -> np.ndarray:
    described = (list(dtypes.BY_NAME).index(x.dtype.name), x.size) if x else (0, -1)
    return np.array([_ACTIONS.index(action), *described])


def _told(header: np.ndarray) -> str:
    action, dtype, size = header
    if _ACTIONS[action] == "exit":
        return "has exited"
    operand = f" of {size:,} {list(dtypes.BY_NAME)[dtype]}" if size >= 0 else ""
    return f"is at {_ACTIONS[action]}{operand}"


def _pieces(*arrays: np.ndarray) -> list[list[np.ndarray]]:
    return [[a[i : i + PIECE] for a in arrays] for i in range(0, len(arrays[0]), PIECE)]


class MpiChannel(Channel):
    widened: ClassVar = {
        **dict.fromkeys((dtypes.float16, dtypes.bfloat16), dtypes.float32),
        # Some builds of Open MPI saturate narrow integers where nuvec wraps.
        **dict.fromkeys((dtypes.bool_, dtypes.int8, dtypes.int16), dtypes.int32),
        **dict.fromkeys((dtypes.uint8, dtypes.uint16), dtypes.uint32),
    }

    def __init__(self, comm: Any) -> None:
        super().__init__(comm.Get_rank(), comm.Get_size())
        self._comm, self._mpi = comm, _library()
        self._senders: dict[int, ThreadPoolExecutor] = {}
        self._sending: collections.deque[Future[None]] = collections.deque()
        _channels.append(self)

    def _announce(self, header: np.ndarray) -> tuple[Any, np.ndarray]:
        every = np.empty((self.size, len(header)), header.dtype)
        return self._comm.Iallgather(header, every), every

    def _agree(self, header: np.ndarray) -> None:
        request, every = self._announce(header)
        request.Wait()
        if every.tobytes() != header.tobytes() * self.size:
            other = int((every != header).any(1).argmax())
            raise RuntimeError(
                f"[distributed] Rank {self.rank} {_told(header)}, but rank {other} "
                f"{_told(every[other])}."
            )

    def gather(self, value: Any) -> list[Any]:
        """Every rank's small Python value, now."""
        device.backend(device.cpu).drain()
        self._agree(_header("init"))
        return list(self._comm.allgather(value))

    def split(self, color: int, key: int) -> "MpiChannel":
        self._agree(_header("split"))
        return MpiChannel(self._comm.Split(color, key))

    def add_step(self, planner: Any, op: str, peer: int, x: Operand, out: Operand) -> None:
        header = _header(op, out if op == "recv" else x)
        if op in COMBINING:
            run = functools.partial(
                self._combine, getattr(self._mpi, COMBINING[op].upper()), header
            )
            x, out = x.part((x.size,)), out.part((out.size,))
        else:
            run = functools.partial(getattr(self, f"_{op}"), peer, header)
            x, out = (
                a._replace(dtype=dtypes.uint8).part((a.size * a.dtype.size,)) for a in (x, out)
            )
        planner.host(f"mpi_{op}", run, [x] * (op != "recv"), out)

    def _combine(self, op: Any, header: np.ndarray, out: np.ndarray, x: np.ndarray) -> None:
        self._agree(header)
        if len(x) == len(out):
            for part, result in _pieces(x, out):
                self._comm.Allreduce(part, result, op)
        elif len(x) <= PIECE:
            self._comm.Reduce_scatter_block(x, out, op)
        else:
            for root, share in enumerate(x.reshape(self.size, -1)):
                for part, result in _pieces(share, out):
                    self._comm.Reduce(part, result if root == self.rank else None, op, root)

    def _all_gather(self, peer: int, header: np.ndarray, out: np.ndarray, x: np.ndarray) -> None:
        self._agree(header)
        if len(out) <= PIECE:
            self._comm.Allgather(x, out)
            return
        shares = out.reshape(self.size, -1)
        shares[self.rank] = x
        for root, share in enumerate(shares):
            for (part,) in _pieces(share):
                self._comm.Bcast(part, root)

    def _send(self, peer: int, header: np.ndarray, out: np.ndarray, x: np.ndarray) -> None:
        """A thread sends a copy, so that two ranks may both send before they receive."""

        def send(pieces: list[list[np.ndarray]]) -> None:
            self._comm.Send(header, peer, _HEADER)
            for (part,) in pieces:
                self._comm.Send(part, peer, _DATA)

        self._await_sends(SENDS_IN_FLIGHT * (self.size - 1))
        if self._mpi.Query_thread() != self._mpi.THREAD_MULTIPLE:
            return send(_pieces(x))
        try:
            if peer not in self._senders:
                self._senders[peer] = ThreadPoolExecutor(1, "nuvec-send")
            self._sending.append(self._senders[peer].submit(send, _pieces(x.copy())))
        except RuntimeError:
            send(_pieces(x))  # the interpreter is shutting down, and starts no more threads

    def _await_sends(self, left: int) -> None:
        while self._sending and (len(self._sending) > left or self._sending[0].done()):
            self._sending.popleft().result()

    def _recv(self, peer: int, header: np.ndarray, out: np.ndarray) -> None:
        sent = np.empty_like(header)
        self._comm.Recv(sent, peer, _HEADER)
        if _ACTIONS[sent[0]] != "send" or (sent[1:] != header[1:]).any():
            raise RuntimeError(
                f"[distributed] Rank {self.rank} {_told(header)}, but rank {peer} {_told(sent)}."
            )
        for (part,) in _pieces(out):
            self._comm.Recv(part, peer, _DATA)


def _abort() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    _library().COMM_WORLD.Abort(1)


def _leave() -> None:
    """Tell the other ranks, and end the job if one of them still waits for this one."""
    mpi, header = _library(), _header("exit")
    device.backend(device.cpu).drain()
    if mpi.Is_finalized():
        return
    for channel in _channels:
        for peer in set(range(channel.size)) - {channel.rank}:
            channel._comm.Send(header, peer, _HEADER)
    requests, answers = zip(*(channel._announce(header) for channel in _channels), strict=True)
    while (position := mpi.Request.Waitany(requests)) != mpi.UNDEFINED:
        for other in answers[position][(answers[position] != header).any(1)]:
            print(
                f"[distributed] Rank {_channels[0].rank} has exited while another {_told(other)}.",
                file=sys.stderr,
            )
            _abort()


@functools.cache
def world() -> MpiChannel:
    """The channel to all processes. From now on an uncaught error in one ends them all."""
    mpi, report = _library(), sys.excepthook
    if not mpi.Is_initialized():
        mpi.Init_thread()
        atexit.register(lambda: mpi.Is_finalized() or mpi.Finalize())

    def end_job(kind: Any, error: BaseException, trace: types.TracebackType | None) -> None:
        report(kind, error, trace)
        _abort()

    sys.excepthook = end_job
    atexit.register(_leave)
    return MpiChannel(mpi.COMM_WORLD.Dup())
