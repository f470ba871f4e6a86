"""The checks, by name. Each raises if something is wrong."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import nuvec as mx
from nuvec.backends.gpu.shader import by_family
from nuvec.core import device
from nuvec.doctor.cases import CASES, sample

Case = Callable[[Any], Any]


def _on(place: Any, case: Case) -> np.ndarray:
    with mx.stream(place):
        return np.array(case(mx.array(sample())))


def _agrees(place: Any, case: Case, in_numpy: Case | None, tolerance: float) -> None:
    """Without a form in NumPy, the CPU gives what is expected."""
    found = _on(place, case).astype(np.float64)
    wanted = in_numpy(sample()) if in_numpy else _on(mx.cpu, case)
    worst = np.max(abs(found - wanted) / np.maximum(1, abs(wanted)))
    if not worst <= tolerance:
        raise ArithmeticError(f"the result is off by {worst:.2g}")


def _chain(x: Any) -> Any:
    return (x * x + x) * x - x


def _gram(x: Any) -> Any:
    return x @ x.T


def _users_kernel(a: mx.array) -> mx.array:
    """It needs all that `metal_kernel` declares before a user's source."""
    source = """
        const uint i = thread_position_in_grid.x + grid_origin.x;
        const complex64_t z(x[i], 1.0f);
        out[i] = (z * z).imag + float(fmin(abs(bfloat16_t(-2.0f)), Limits<bfloat16_t>::max));
    """
    sizes: dict[str, Any] = {"grid": (a.size, 1, 1), "threadgroup": (64, 1, 1)}
    kernel = mx.fast.metal_kernel("doctor", ["x"], ["out"], source)
    return kernel(inputs=[a], output_shapes=[a.shape], output_dtypes=[a.dtype], **sizes)[0]


def listed(gpu: mx.Device | None, full: bool) -> dict[str, Callable[[], None]]:
    found: dict[str, Callable[[], None]] = {
        "CPU: GEMM": partial(_agrees, mx.cpu, _gram, _gram, 1e-5),
        "CPU: functions": partial(
            _agrees, mx.cpu, lambda a: mx.exp(a).sum(1), lambda x: np.exp(x).sum(1), 1e-5
        ),
        "CPU: fusion keeps every bit": partial(_agrees, mx.cpu, _chain, _chain, 0),
    }
    if gpu is None:
        return found
    driver = device.backend(gpu).driver
    driver.kernels.always_wait = True
    for shaders in by_family(driver.catalogue() if full else ()).values():
        name = f"GPU: the {len(shaders)} kernels of {shaders[0].files[-1]} compile"
        found[name] = partial(driver.compile_together, shaders)
    found["GPU: fusion keeps every bit"] = partial(_agrees, gpu, _chain, _chain, 0)
    found["GPU: a user's kernel"] = partial(_agrees, gpu, _users_kernel, lambda x: 2 * x + 2, 1e-6)
    return found | {
        f"GPU: {name}": partial(_agrees, gpu, f, None, 2e-5) for name, f in CASES.items()
    }


def problem(gpu: mx.Device | None, full: bool, name: str) -> str | None:
    """What is wrong in that check."""
    try:
        listed(gpu, full)[name]()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None
