"""Opens each device at its first use, so that `import nuvec` loads no GPU code."""

import sys

from nuvec.backends.cpu import library  # noqa: F401 (it refuses a wrong NUVEC_CPU_LEVEL at once)
from nuvec.base import late
from nuvec.core import device
from nuvec.runtime.backend import Backend


def _open(name: str, index: int) -> Backend:
    backend: Backend = late.import_module(f"nuvec.backends.{name}.backend").open(index)
    return backend


def _open_gpu(index: int) -> Backend:
    try:
        return _open("metal" if sys.platform == "darwin" else "cuda", index)
    except RuntimeError as error:
        raise RuntimeError(f"[Device] GPU {index} is not available: {error}") from None


def install() -> None:
    device.openers.update({device.cpu: lambda index: _open("cpu", index), device.gpu: _open_gpu})
