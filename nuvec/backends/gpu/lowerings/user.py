"""The steps that run a kernel which a user wrote."""

import itertools
import math
import struct
from collections.abc import Iterator

from nuvec.backends.gpu.planner import MAX_GROUPS, GpuPlanner
from nuvec.backends.gpu.user_source import Source
from nuvec.lowering.candidates import Candidate, Task
from nuvec.lowering.operands import Dims, divide_up
from nuvec.lowering.user_kernel import UserCall
from nuvec.runtime.plan import Step


def _launches(call: UserCall) -> Iterator[tuple[list[int], Dims, Dims]]:
    """The leading words of the parameters, the threadgroups and the threads of each launch."""
    if call.kernel.language != "metal":
        threads = tuple(map(min, call.grid, call.threadgroup))
        yield [0] * 16, tuple(map(divide_up, call.grid, threads)), threads
        return
    # Along each axis: the first threadgroup, their number and their size, for the whole ones and
    # for what is left over.
    axes = [
        [part for part in ((0, n // size, size), (n // size, 1, n % size)) if all(part[1:])]
        for n, size in zip(call.grid, call.threadgroup, strict=True)
    ]
    for parts in itertools.product(*axes):
        first, count, size = zip(*parts, strict=True)
        words = [*first, *count, *size, *call.threadgroup, *call.grid, 0]
        yield words, (math.prod(count), 1, 1), (math.prod(size), 1, 1)


def _launch(planner: GpuPlanner, task: Task) -> None:
    given, outputs, call = task.inputs, task.outputs, task.params
    count = len(call.kernel.inputs)
    inputs = [planner.contiguous(x) if call.kernel.row_major else x for x in given[:count]]
    for value, target in zip(given[count:], outputs, strict=False):
        if target.size:
            planner.copy(value.broadcast(target.shape), target)
    if 0 in call.grid:
        return
    source = Source(call, inputs)
    kernel = planner.driver.user_kernel(source)
    strides = [n for _, x in source.described for n in x.strides]
    shapes = [n for _, x in source.described for n in x.shape]
    layouts = struct.pack(f"{len(strides)}q{len(shapes)}i0q", *strides, *shapes)
    buffers = [x.bind("r") for x in inputs] + [x.bind("rw" if call.fills else "w") for x in outputs]
    for words, groups, threads in _launches(call):
        if groups[0] > MAX_GROUPS:
            raise ValueError(
                f"[eval] The grid {call.grid} has more threadgroups than a GPU can launch."
            )
        params = (
            call.scalars
            if call.kernel.language == "binary"
            else struct.pack("16I", *words) + layouts
        )
        planner.steps.append(Step(kernel, params, buffers, (), groups, threads))


CANDIDATES = {"UserKernel": [Candidate("the user's", _launch)]}
