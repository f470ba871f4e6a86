"""Fourier transforms through cuFFT."""

import ctypes
import math
from collections.abc import Callable
from contextlib import AbstractContextManager

from nuvec.backends.cuda import libraries
from nuvec.lowering.operands import Operand
from nuvec.lowering.planner import Planner
from nuvec.runtime.plan import Kernel, Step

Context = Callable[[], AbstractContextManager[None]]


class _Plan:
    def __init__(self, api: libraries.Api, current: Context) -> None:
        self._api, self._current = api, current
        self.number = api.make("cufftCreate", kind=ctypes.c_int).value

    def __del__(self) -> None:
        if hasattr(self, "number"):
            with self._current():
                self._api.library.cufftDestroy(self.number)


class Transforms:
    def __init__(self, library: ctypes.CDLL, stream: int, current: Context) -> None:
        self._api = libraries.Api(library, "status {}".format)
        self._stream, self._current = ctypes.c_void_p(stream), current

    def plan(
        self,
        planner: Planner,
        x: Operand,
        out: Operand,
        rank: int,
        inverse: bool,
        kernel: Callable[..., Kernel],
    ) -> bool:
        """Add the step for a transform of row-major arrays, unless the library has none for it."""
        sizes = (x if x.dtype.kind == "f" else out).shape[-rank:]
        if rank > 3 or 1 in sizes:
            return False
        api, plan, work = self._api, _Plan(self._api, self._current), ctypes.c_size_t()
        api("cufftSetAutoAllocation", plan.number, 0)
        one, batch = ctypes.c_int64(1), ctypes.c_int64(math.prod(out.shape[:-rank]))
        given, made = (libraries.DATA_TYPES[a.dtype.name] for a in (x, out))
        if api.library.cufftXtMakePlanMany(
            *(plan.number, rank, (ctypes.c_int64 * rank)(*sizes)),
            *(None, one, one, given, None, one, one, made),
            *(batch, ctypes.byref(work), made if out.dtype.kind == "c" else given),
        ):
            return False
        api("cufftSetStream", plan.number, self._stream)
        words = (api.address("cufftSetWorkArea"), api.address("cufftXtExec"), plan.number, inverse)
        buffers = [x.bind("rw" if out.dtype.kind == "f" else "r"), out.bind("w")]
        step = kernel(f"nuvec_cufft_{out.dtype.name}", *words, owner=plan)
        planner.steps.append(Step(step, b"", [*buffers, planner.workspace(work.value).bind("w")]))
        return True
