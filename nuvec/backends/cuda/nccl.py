"""NCCL, whose operations run in a GPU's stream like any kernel."""

import ctypes
from collections.abc import Callable
from typing import Any, ClassVar

from nuvec.backends.cuda import libraries
from nuvec.core import dtype as dtypes
from nuvec.lowering.communication import COMBINING, Channel
from nuvec.lowering.operands import Operand
from nuvec.runtime.plan import Kernel, Step

# From nccl.h. A complex number is summed as two real ones.
_TYPES = {
    "int8": 0, "uint8": 1, "int32": 2, "uint32": 3, "int64": 4, "uint64": 5, "float16": 6,
    "float32": 7, "complex64": 7, "float64": 8, "complex128": 8, "bfloat16": 9,
}  # fmt: skip
_REDUCTIONS = {"sum": 0, "max": 2, "min": 3}
# Each function, and its form as `run_exchange` in stream.h numbers them.
_FUNCTIONS = {
    **dict.fromkeys(COMBINING, ("ncclAllReduce", 0)),
    "sum_scatter": ("ncclReduceScatter", 0),
    "all_gather": ("ncclAllGather", 1),
    "send": ("ncclSend", 2),
    "recv": ("ncclRecv", 2),
}


class _UniqueId(ctypes.Structure):
    _fields_ = [("data", ctypes.c_ubyte * 128)]


def load(cuda: int) -> libraries.Api:
    library = libraries.find("nccl", "nccl", cuda)
    if library is None:
        wheel = f"nvidia-nccl-cu{min(cuda, libraries.MAJOR_VERSIONS[0])}"
        raise RuntimeError(f"NCCL was not found. Install it with: pip install {wheel}")
    return libraries.Api(library, libraries.explaining(library.ncclGetErrorString))


class NcclChannel(Channel):
    label, send_waits = "NCCL", True
    widened: ClassVar = {
        **dict.fromkeys((dtypes.bool_, dtypes.int16), dtypes.int32),
        dtypes.uint16: dtypes.uint32,
    }

    def __init__(
        self,
        api: libraries.Api,
        rank: int,
        size: int,
        gather: Callable[[bytes], list[bytes]],
        kernel: Callable[..., Kernel],
    ) -> None:
        """The GPU's context must be current. `gather` gives every rank's argument."""
        super().__init__(rank, size)
        self._api, self._kernel = api, kernel
        own = bytes(api.make("ncclGetUniqueId", kind=_UniqueId)) if rank == 0 else b""
        shared = _UniqueId.from_buffer_copy(gather(own)[0])
        self._comm = api.make("ncclCommInitRank", size, shared, rank)

    def add_step(self, planner: Any, op: str, peer: int, x: Operand, out: Operand) -> None:
        (function, form), counted = _FUNCTIONS[op], x if op in ("all_gather", "send") else out
        if op in COMBINING:
            count = counted.size * (2 if x.dtype.kind == "c" else 1)
            described = (count, _TYPES[x.dtype.name], _REDUCTIONS[COMBINING[op]])
        else:
            described = (counted.size * counted.dtype.size, _TYPES["uint8"], peer)
        words = (self._api.address(function), self._comm.value, form, *described)
        kernel = self._kernel(f"nuvec_nccl_{op}_{counted.dtype.name}", *words)
        buffers = [x.bind("r")] * (op != "recv") + [out.bind("w")]
        planner.steps.append(Step(kernel, b"", buffers))
