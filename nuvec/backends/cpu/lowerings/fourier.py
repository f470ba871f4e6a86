"""Fourier transforms, through SciPy."""

import functools

import numpy as np

from nuvec.backends.cpu import library
from nuvec.backends.cpu.planner import CpuPlanner
from nuvec.base import late
from nuvec.lowering.candidates import Candidate, Task


def _transform(name: str, planner: CpuPlanner, task: Task) -> None:
    (x,), out, rank, inverse = task.inputs, task.out, task.params.rank, task.params.inverse
    function = getattr(late.import_module("scipy.fft"), "i" * inverse + name)
    sizes = (x if x.dtype.kind == "f" else out).shape[-rank:]
    workers = library.THREADS if out.size > 1 << 14 else 1
    options = {"norm": "forward" if inverse else "backward", "workers": workers}
    # SciPy takes no output, but can work in place. Our copy, unlike NumPy's, uses every thread.
    in_place = x.dtype is out.dtype

    def run(result: np.ndarray, given: np.ndarray) -> None:
        found = function(given, sizes, range(-rank, 0), overwrite_x=in_place, **options)
        if not np.may_share_memory(found, result):
            result[...] = found

    planner.count(16 * out.size * out.size.bit_length(), out.dtype)
    planner.host("fft", run, [planner.copy(x, out) if in_place else x], [out])


CANDIDATES = {
    "FFT": [Candidate("SciPy", functools.partial(_transform, "fftn"))],
    "RealFFT": [Candidate("SciPy", functools.partial(_transform, "rfftn"))],
}
