"""MPI, through mpi4py."""

import atexit
import contextlib
import functools
import importlib
import sys
import threading
import time
import types
from typing import Any, ClassVar

import numpy as np

from nuvec.core import device
from nuvec.core import dtype as dtypes
from nuvec.distributed.agreement import Agreement
from nuvec.distributed.waiting import Process
from nuvec.lowering.communication import COMBINING, Channel
from nuvec.lowering.operands import Operand

PIECE = 1 << 27  # elements to a call, since MPI counts in 32 bits
UNSENT_BYTES = 1 << 28  # beyond these a send waits a second, to let the receivers catch up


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


def _pieces(*arrays: np.ndarray) -> list[list[np.ndarray]]:
    return [[a[i : i + PIECE] for a in arrays] for i in range(0, len(arrays[0]), PIECE)]


class _Outbox:
    """The sends that are under way. MPI moves their bytes only while something calls it."""

    def __init__(self) -> None:
        self._sends: list[
            tuple[Any, int, int]
        ] = []  # the request, the rank in the world, the bytes
        self._lock, self._pumping = threading.Lock(), False

    def unsent(self) -> list[tuple[Any, int, int]]:
        with self._lock:
            self._sends = [send for send in self._sends if not send[0].Test()]
            return self._sends

    def _pump(self) -> None:
        while True:
            with self._lock:
                if not self._sends:
                    self._pumping = False
                    return
            self.unsent()
            time.sleep(1e-4)

    def add(self, requests: list[Any], rank: int, nbytes: int, threads: bool) -> None:
        deadline = time.monotonic() + 1
        while sum(n for *_, n in self.unsent()) > UNSENT_BYTES and time.monotonic() < deadline:
            time.sleep(1e-4)
        with self._lock:
            self._sends = self._sends + [(r, rank, nbytes // len(requests)) for r in requests]
        if threads and self.unsent() and not self._pumping:
            self._pumping = True
            # From Python 3.12 on an interpreter that exits starts no thread. `finish` follows.
            with contextlib.suppress(RuntimeError):
                threading.Thread(target=self._pump, name="nuvec-send", daemon=True).start()

    def finish(self, process: Process) -> None:
        while any(not process.has_left(rank) for _, rank, _ in self.unsent()):
            time.sleep(1e-4)
        with self._lock:
            for request, _, _ in self._sends:
                process.keep(request)
            self._sends = []


_outbox = _Outbox()


class MpiChannel(Channel):
    label, send_waits = "MPI", False
    widened: ClassVar = {
        **dict.fromkeys((dtypes.float16, dtypes.bfloat16), dtypes.float32),
        # Some builds of Open MPI saturate 8- and 16-bit integers where nuvec wraps.
        **dict.fromkeys((dtypes.bool_, dtypes.int8, dtypes.int16), dtypes.int32),
        **dict.fromkeys((dtypes.uint8, dtypes.uint16), dtypes.uint32),
    }

    def __init__(self, comm: Any, process: Process, name: tuple[int, ...]) -> None:
        super().__init__(comm.Get_rank(), comm.Get_size())
        self._comm, self._mpi, self._splits = comm, _library(), 0
        self.agreement = Agreement(process, comm, name, comm.allgather(process.rank))

    def _meet(self, op: str) -> None:
        problem = self.agreement.reach(op)
        self.conclude()
        if problem:
            raise RuntimeError(problem)

    def gather(self, value: Any) -> list[Any]:
        """Every rank's small Python value, now."""
        self._meet("init")
        return list(self._comm.allgather(value))

    def split(self, color: int, key: int) -> "MpiChannel":
        self._meet("split")
        self._splits += 1
        name = (*self.agreement.name, self._splits, color)
        return MpiChannel(self._comm.Split(color, key), self.agreement.process, name)

    def add_step(self, planner: Any, op: str, peer: int, x: Operand, out: Operand) -> None:
        if op in COMBINING:
            run = functools.partial(self._combine, getattr(self._mpi, COMBINING[op].upper()))
            x, out = x.part((x.size,)), out.part((out.size,))
        else:
            run = functools.partial(getattr(self, f"_{op}"), peer)
            x, out = (
                a._replace(dtype=dtypes.uint8).part((a.size * a.dtype.size,)) for a in (x, out)
            )
        planner.host(f"mpi_{op}", run, [x] * (op != "recv"), [out])

    def _combine(self, op: Any, out: np.ndarray, x: np.ndarray) -> None:
        if len(x) == len(out):
            for part, result in _pieces(x, out):
                self._comm.Allreduce(part, result, op)
        elif len(x) <= PIECE:
            self._comm.Reduce_scatter_block(x, out, op)
        else:
            for root, share in enumerate(x.reshape(self.size, -1)):
                for part, result in _pieces(share, out):
                    self._comm.Reduce(part, result if root == self.rank else None, op, root)

    def _all_gather(self, peer: int, out: np.ndarray, x: np.ndarray) -> None:
        if len(out) <= PIECE:
            self._comm.Allgather(x, out)
            return
        shares = out.reshape(self.size, -1)
        shares[self.rank] = x
        for root, share in enumerate(shares):
            for (part,) in _pieces(share):
                self._comm.Bcast(part, root)

    def _send(self, peer: int, out: np.ndarray, x: np.ndarray) -> None:
        """Of a copy, so that two ranks may both send before they receive."""
        requests = [self._comm.Isend(part, peer) for (part,) in _pieces(x.copy())]
        threads = self._mpi.Query_thread() == self._mpi.THREAD_MULTIPLE
        _outbox.add(requests, self.agreement.members[peer], x.nbytes, threads)

    def _recv(self, peer: int, out: np.ndarray) -> None:
        for (part,) in _pieces(out):
            self._comm.Recv(part, peer)


def _leave(process: Process) -> None:
    """Tell the other ranks, so that one which still waits for this one raises."""
    if _library().Is_finalized():
        return
    if Agreement.unfinished and not process.failure:
        process.abort(f"[distributed] Rank {process.rank} has exited in the middle of an exchange.")
    device.backend(device.cpu).drain()
    if not process.failure:
        process.tell("has exited", None)
    _outbox.finish(process)


@functools.cache
def world() -> MpiChannel:
    """The channel to all processes. From now on an uncaught error in one ends them all."""
    mpi, report = _library(), sys.excepthook
    if not mpi.Is_initialized():
        mpi.Init_thread()
        atexit.register(lambda: mpi.Is_finalized() or mpi.Finalize())

    def end_job(kind: Any, error: BaseException, trace: types.TracebackType | None) -> None:
        report(kind, error, trace)
        process.abort()

    process = Process(mpi)
    sys.excepthook = end_job
    atexit.register(_leave, process)
    return MpiChannel(mpi.COMM_WORLD.Dup(), process, ())
