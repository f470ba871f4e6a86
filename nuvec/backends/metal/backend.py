"""The back end over that driver."""

from nuvec.backends.gpu.backend import GpuBackend
from nuvec.backends.metal.driver import MetalDriver


def open(index: int) -> GpuBackend:
    return GpuBackend(index, MetalDriver(index))
