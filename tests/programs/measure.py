"""Counts each program's kernels and peak bytes: `python -m tests.programs.measure [--print]`.

Without `--print` it rewrites `table.csv`. The GPUs are the software ones, so CUDA lacks its
libraries. They plan every kernel and run none, since no count depends on a value.
"""

import csv
import ctypes
import os
import sys
from pathlib import Path

# The bands of a convolution depend on the number of threads.
os.environ["NUVEC_NUM_THREADS"] = "2"
sys.path.append(str(Path(__file__).parents[2] / "examples"))

import nuvec as mx  # noqa: E402
from nuvec.backends.cpu import library  # noqa: E402
from nuvec.backends.gpu.cache import KernelCache  # noqa: E402
from nuvec.core import device as registry  # noqa: E402
from nuvec.runtime.plan import Kernel  # noqa: E402
from tests import devices  # noqa: E402
from tests.helpers import extra_peak  # noqa: E402
from tests.programs.programs import PROGRAMS  # noqa: E402

TABLE = Path(__file__).with_name("table.csv")
BACK_ENDS = {"cpu": "cpu", "cuda": "software-cuda", "metal": "software-metal"}
WARM_UP = 4  # calls, after which a compiled one has its script
_clock = ctypes.c_double()


def run_nothing(backend):
    stamp = library.address("stamp"), ctypes.addressof(_clock)
    backend.driver.kernels = KernelCache(lambda shader: Kernel(shader.name, *stamp))
    backend.driver.kernels.always_wait = True
    if join := backend.join:
        backend.join = lambda *kernel: (Kernel("task", *stamp), *join(*kernel)[1:])


def counts(name, compiled):
    step, arguments, state = PROGRAMS[name]()
    step = mx.compile(step, state, state) if compiled else step
    mx.eval(arguments, state)
    for _ in range(WARM_UP):
        mx.eval(step(*arguments), state)
    before = registry.backend(None).launches
    peak = extra_peak(lambda: mx.eval(step(*arguments), state))
    return registry.backend(None).launches - before, peak


def rows(labels):
    for label in labels:
        with mx.stream(place := devices.find(BACK_ENDS[label])):
            if place.type is mx.gpu:
                run_nothing(registry.backend(place))
            for name in PROGRAMS:
                yield name, label, *counts(name, False), *counts(name, True)


def write(file, labels):
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(
        ["program", "back end", "kernels", "bytes", "compiled kernels", "compiled bytes"]
    )
    writer.writerows(sorted(rows(labels)))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--print"]:
        write(sys.stdout, sys.argv[2:] or BACK_ENDS)
    else:
        with TABLE.open("w") as table:
            write(table, BACK_ENDS)
