"""The back end over Metal's driver, with the candidates that it adds."""

from nuvec.backends.gpu.backend import GpuBackend
from nuvec.backends.gpu.lowerings.attention import DECODE, TILED, attend, is_aligned, summarized
from nuvec.backends.gpu.planner import GpuPlanner
from nuvec.backends.metal.attention import WIDTHS, kernel
from nuvec.backends.metal.driver import MetalDriver
from nuvec.lowering.attention import Attention, attention
from nuvec.lowering.candidates import FLOATS_16, Candidate


def _attend(planner: GpuPlanner, p: Attention) -> None:
    width = next(width for width in WIDTHS if width >= p.widest)
    attend(planner, summarized(planner, p), kernel(p.out.dtype.name, width, p.mask is not None))


def _fits(p: Attention) -> bool:
    return p.widest <= max(WIDTHS) and is_aligned(p)


_SIMD_MATRICES = Candidate("SIMD-group matrices", _attend, _fits, attention, FLOATS_16)


def backend(index: int, driver: MetalDriver) -> GpuBackend:
    return GpuBackend(index, driver, {"ScaledDotProductAttention": [DECODE, _SIMD_MATRICES, TILED]})


def open(index: int) -> GpuBackend:
    return backend(index, MetalDriver(index))
