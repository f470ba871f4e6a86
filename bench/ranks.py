"""Communication and scaling over MPI, on the CPU.

    PYTHONPATH=examples NUVEC_NUM_THREADS=1 mpirun -n 4 python bench/ranks.py

`all_sum` must reach 0.9 of bare mpi4py's rate, and data-parallel training 0.8 of linear scaling.
"""

import statistics
import sys
import time
from collections.abc import Callable

import numpy as np
import train
from mpi4py import MPI

import nuvec as mx
from nuvec.utils import tree_flatten

WORLD = MPI.COMM_WORLD


def medians(rounds: int, *works: Callable[[], object]) -> list[float]:
    """The slowest rank's median seconds for each. They take turns."""
    times: list[list[float]] = [[] for _ in works]
    for _ in range(rounds + 2):
        for work, found in zip(works, times, strict=True):
            # A rank that spins would take a core's other thread from one that is being timed.
            arrival = WORLD.Ibarrier()
            while not arrival.Test():
                time.sleep(1e-3)
            WORLD.Barrier()
            start = time.perf_counter()
            work()
            found.append(time.perf_counter() - start)
    return [WORLD.allreduce(statistics.median(found[2:]), MPI.MAX) for found in times]


def main() -> int:
    mx.set_default_device(mx.cpu)
    group = mx.distributed.init(strict=True)
    x = mx.array(np.random.default_rng(group.rank()).random(1 << 24, np.float32))
    given, result = np.array(x), np.empty(x.shape, np.float32)
    WORLD.Allreduce(given, result)
    np.testing.assert_allclose(mx.distributed.all_sum(x), result, rtol=1e-6)
    ours, bare = medians(
        20, lambda: mx.eval(mx.distributed.all_sum(x)), lambda: WORLD.Allreduce(given, result)
    )

    batch = np.random.default_rng(group.rank()).integers(0, 256, (16, 129))
    together, alone = (
        train.Trainer(train.Transformer(256, 4, 128), 1e-3, group=among)
        for among in (group, group.split(group.rank()))
    )
    shared, single = medians(
        10,
        lambda: mx.eval(together(batch), together.state),
        lambda: None if group.rank() else mx.eval(alone(batch), alone.state),
    )
    if group.rank() == 0:
        size = sum(a.nbytes for _, a in tree_flatten(alone.model.parameters()))
        print(
            f"{group.size()} ranks, threads to each: {mx.device_info()['threads']}\n"
            f"all_sum of 64 MiB: {1e3 * ours:.1f} ms, mpi4py {1e3 * bare:.1f} ms, ratio "
            f"{bare / ours:.2f}\n"
            f"a step with {size / 1e6:.1f} MB of gradients: {1e3 * shared:.0f} ms, one rank alone "
            f"{1e3 * single:.0f} ms, {single / shared:.2f} of linear"
        )
    return int(bare / ours < 0.9 or single / shared < 0.8)


if __name__ == "__main__":
    sys.exit(main())
