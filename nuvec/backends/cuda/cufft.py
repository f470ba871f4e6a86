"""Fourier transforms through cuFFT."""

import ctypes
import math
from collections.abc import Callable

from nuvec.backends.cuda import libraries
from nuvec.backends.gpu.lowerings.fourier import row_major_input
from nuvec.lowering.candidates import Candidate, Declined, Task
from nuvec.lowering.operands import Dims
from nuvec.lowering.planner import Planner
from nuvec.runtime.plan import Kernel, Step


class _Plan:
    def __init__(self, api: libraries.Api, current: libraries.Context) -> None:
        self._api, self._current = api, current
        self.number = api.make("cufftCreate", kind=ctypes.c_int).value

    def __del__(self) -> None:
        if hasattr(self, "number"):
            with self._current():
                self._api.library.cufftDestroy(self.number)


def _sizes(task: Task) -> Dims:
    (x,), rank = task.inputs, task.params.rank
    return (x if x.dtype.kind == "f" else task.out).shape[-rank:]


class Transforms:
    def __init__(
        self,
        library: ctypes.CDLL,
        stream: int,
        current: libraries.Context,
        kernel: Callable[..., Kernel],
    ) -> None:
        self._kernel, self._api = kernel, libraries.Api(library, "status {}".format)
        self._stream, self._current = ctypes.c_void_p(stream), current

    def plan(self, planner: Planner, task: Task) -> None:
        with self._current():
            self._add(planner, task)

    def _add(self, planner: Planner, task: Task) -> None:
        (x,), out, sizes = task.inputs, task.out, _sizes(task)
        rank, inverse = task.params.rank, task.params.inverse
        api, plan, work = self._api, _Plan(self._api, self._current), ctypes.c_size_t()
        api("cufftSetAutoAllocation", plan.number, 0)
        one, batch = ctypes.c_int64(1), ctypes.c_int64(math.prod(out.shape[:-rank]))
        given, made = (libraries.DATA_TYPES[a.dtype.name] for a in (x, out))
        if api.library.cufftXtMakePlanMany(
            *(plan.number, rank, (ctypes.c_int64 * rank)(*sizes)),
            *(None, one, one, given, None, one, one, made),
            *(batch, ctypes.byref(work), made if out.dtype.kind == "c" else given),
        ):
            raise Declined
        api("cufftSetStream", plan.number, self._stream)
        words = (api.address("cufftSetWorkArea"), api.address("cufftXtExec"), plan.number, inverse)
        buffers = [x.bind("rw" if out.dtype.kind == "f" else "r"), out.bind("w")]
        step = self._kernel(f"nuvec_cufft_{out.dtype.name}", *words, owner=plan)
        planner.steps.append(Step(step, b"", [*buffers, planner.workspace(work.value).bind("w")]))


def candidate(transforms: Callable[[], Transforms | None]) -> Candidate:
    def applies(task: Task) -> bool:
        return task.params.rank <= 3 and 1 not in _sizes(task) and transforms() is not None

    def lower(planner: Planner, task: Task) -> None:
        library = transforms()
        assert library is not None
        library.plan(planner, task)

    return Candidate("cuFFT", lower, applies, row_major_input)
