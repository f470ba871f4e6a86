"""Groups of processes, and the choice of the library that links them."""

import operator
import threading
from typing import Any

from nuvec.base import config
from nuvec.core import device
from nuvec.core.device import Stream
from nuvec.distributed import mpi
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.lowering.communication import Channel

_BACKENDS = ("any", "mpi", "nccl", "jaccl", "ring")
_groups: dict[str, "Group"] = {}
_opening = threading.Lock()


class Group:
    """The processes that take part in an operation. `init` and `split` give one."""

    # MPI's channel serves every array. A GPU's own, where there is one, serves that GPU's.
    _host: mpi.MpiChannel | None = None
    _gpu: tuple[device.Device, Channel] | None = None
    _latest: array | None = None  # the operation that the next one must follow

    def __repr__(self) -> str:
        return f"Group(rank={self.rank()}, size={self.size()})"

    def __deepcopy__(self, memo: Any) -> "Group":
        return self

    def __hash__(self) -> int:
        """To `compile` it is a constant."""
        return id(self)

    def rank(self) -> int:
        """This process's number in the group."""
        return self._host.rank if self._host else 0

    def size(self) -> int:
        """How many processes the group has."""
        return self._host.size if self._host else 1

    def split(self, color: int, key: int = -1) -> "Group":
        """The processes that give the same `color`, in the order of their keys, or of their ranks.

        Every process of this group must call it. With `group.split(group.rank() // 4)`, each four
        neighbours form a group. A group of one cannot be split.
        """
        if self._host is None:
            raise RuntimeError("[distributed] A group of one cannot be split.")
        color, key = operator.index(color), operator.index(key)
        if not (0 <= color < 2**31 and key < 2**31):
            raise ValueError(f"[split] The color {color} or the key {key} is not from 0 to 2^31.")
        calls.evaluate(self._latest, False)
        part = self._host.split(color, key if key >= 0 else self.rank())
        return _joined(part, self._gpu and self._gpu[0])

    def _route(self, stream: Stream) -> tuple[Channel | None, Stream]:
        """The channel for an operation on `stream`, and the stream that it runs on."""
        if self._gpu and self._gpu[0] == stream.device:
            return self._gpu[1], stream
        return self._host if self.size() > 1 else None, device.default_stream(device.cpu)


def _joined(host: mpi.MpiChannel, gpu: device.Device | None) -> Group:
    group = Group()
    group._host = host
    if gpu is not None:
        channel = device.backend(gpu).driver.channel(host.rank, host.size, host.gather)
        channel.agreement, group._gpu = host.agreement, (gpu, channel)
    return group


def _gpu_for_nccl() -> tuple[device.Device | None, str]:
    """This rank's GPU and its identity, or else None and the reason."""
    current = device.default_device()
    try:
        gpu = current if current.type is device.gpu else device.default_stream(device.gpu).device
        return gpu, device.backend(gpu).driver.channel_identity()
    except RuntimeError as error:
        return None, str(error)


def _launched(backend: str) -> Group:
    host = mpi.world()
    wanted = backend == "nccl" or (backend == "any" and device.default_device().type is device.gpu)
    gpu, identity = _gpu_for_nccl() if wanted else (None, "")
    every = host.gather((gpu is not None, identity))
    reasons = [f"On rank {rank}: {why}" for rank, (able, why) in enumerate(every) if not able]
    if backend == "nccl" and reasons:
        raise RuntimeError(f"[distributed] The backend nccl cannot be used. {reasons[0]}")
    # NCCL refuses ranks that share a GPU.
    fits = backend == "nccl" or (not reasons and 1 < len(set(every)) == host.size)
    return _joined(host, gpu if fits else None)


def is_available(backend: str = "any") -> bool:
    """Whether that backend, "mpi" or "nccl", is installed and can join several processes."""
    if backend not in ("any", "mpi", "nccl") or not mpi.is_installed():
        return False
    return backend != "nccl" or _gpu_for_nccl()[0] is not None


def init(strict: bool = False, backend: str = "any", *, all_gather_factory: Any = None) -> Group:
    """The group of all processes that the launcher started. Every one of them must call it.

    Without a launcher that is a group of one or, with `strict`, an error. With the backend "any",
    CUDA arrays use NCCL if each rank has a GPU of its own, and all others MPI. "ring" and "jaccl",
    MLX's own transports, mean the same as "any" here, and `all_gather_factory` is ignored.
    """
    if backend not in _BACKENDS:
        raise ValueError(f"[distributed] The backend {backend!r} is not one of {_BACKENDS}.")
    backend = backend if backend in ("mpi", "nccl") else "any"
    if strict and not config.is_launched():
        raise RuntimeError(
            "[distributed] No launcher started this program, so it is a group of one. Start it "
            "with: mpirun -n 2 python ..."
        )
    with _opening:
        if backend not in _groups:
            _groups[backend] = _launched(backend) if config.is_launched() else Group()
            _groups.setdefault("any", _groups[backend])
        return _groups[backend]
