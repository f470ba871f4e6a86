"""Every strategy of a GPU's reductions over a grid of shapes, beside the planner's pick."""

import itertools
import statistics

import nuvec as mx

SHAPES = {
    "few long rows": ((8, 2**23), 1),
    "many short rows": ((2**21, 32), 1),
    "medium rows": ((2**16, 1024), 1),
    "square rows": ((8192, 8192), 1),
    "columns": ((8192, 8192), 0),
    "few tall columns": ((2**22, 16), 0),
    "a middle axis": ((2048, 64, 512), 1),
    "everything": ((2**26,), 0),
}
_NAMES = ("thread", "threadgroup", "SIMD group", "both")
_STRATEGIES = itertools.starmap(mx.fast.ReduceStrategy, itertools.product([False, True], repeat=2))
_CONTENDERS = {"planner": None, **dict(zip(_NAMES, _STRATEGIES, strict=True))}
LIMIT = 1.1


def _seconds(a: mx.array, axis: int, strategy: mx.fast.ReduceStrategy | None) -> float:
    """The median time on the device. A strategy that is hopeless for the shape runs only twice."""
    times: list[float] = []
    while len(times) < 2 or (len(times) < 21 and times[-1] < 0.005):
        mx.profile.reset()
        with mx.profile.recording():
            # The first sum keeps the device busy while the second is launched.
            mx.eval(a.max(), mx.fast.reduce(a, "sum", axis, strategy))
        times.append(sum(row.seconds for row in mx.profile.report() if "_max_" not in row.kernel))
    return statistics.median(times[1:])


def figure() -> tuple[float, float, str]:
    """The planner's worst time over the best strategy's, its limit, and the table."""
    lines, worst = [f"{'':18}" + "".join(f"{name:>12}" for name in _CONTENDERS)], 0.0
    for name, (shape, axis) in SHAPES.items():
        a = mx.random.normal(shape)
        mx.eval(a)
        planned, *others = times = [
            _seconds(a, axis, strategy) for strategy in _CONTENDERS.values()
        ]
        worst = max(worst, planned / min(others))
        lines.append(f"{name:18}" + "".join(f"{1e3 * seconds:12.3f}" for seconds in times))
    summary = f"the planner takes up to {worst:.2f} of the best time (at most {LIMIT}); in ms:"
    return worst, LIMIT, "\n    ".join([summary, *lines])
