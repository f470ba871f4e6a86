"""Steps that call a Python library, which sees the buffers as NumPy arrays."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace

import numpy as np

from nuvec.backends.cpu import callback
from nuvec.lowering.operands import Operand
from nuvec.lowering.planner import Planner
from nuvec.runtime.plan import Step


def _view(x: Operand, address: int) -> np.ndarray:
    interface = {
        "version": 3,
        "data": (address, False),
        "typestr": np.dtype(x.dtype.name).str,
        "shape": x.shape,
        "strides": tuple(stride * x.dtype.size for stride in x.strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def add_call(
    planner: Planner,
    name: str,
    function: Callable[..., None],
    inputs: Sequence[Operand],
    outputs: Sequence[Operand],
    access: str = "w",
) -> None:
    """Add a step that calls `function(*outputs, *inputs)`."""
    operands = [*outputs, *inputs]

    def run(addresses: list[int]) -> None:
        with np.errstate(all="ignore"):
            function(*map(_view, operands, addresses))

    kernel = callback.kernel(f"nuvec_{name}_{outputs[0].dtype.name}", run)
    buffers = [x.bind(access) for x in outputs] + [x.bind("r") for x in inputs]
    planner.steps.append(Step(kernel, b"", buffers))
