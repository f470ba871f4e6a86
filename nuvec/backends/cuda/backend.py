"""The back end over that driver."""

from nuvec.backends.cuda.driver import CudaDriver
from nuvec.backends.gpu.backend import GpuBackend


def open(index: int) -> GpuBackend:
    return GpuBackend(index, CudaDriver(index))
