"""Matmuls that memory or the launch bounds, as in decoding a batch, over the sliced-K tilings.

A library's kernels cost several times as much to launch, take no epilogue and overlap no other.
"""

from nuvec.backends.gpu import blocking
from nuvec.backends.gpu.driver import Driver
from nuvec.backends.gpu.lowerings.gemm import tiled
from nuvec.lowering.candidates import FLOATS, Candidate
from nuvec.lowering.gemm import Gemm, gemm

# About the least time of a library's GEMM, by the size of an element.
_LIBRARY_CYCLES = {2: 7_000, 4: 16_000}
# The estimate for cores that take just as long as memory, over memory's time.
_OVERLAP = 1.2


def candidate(driver: Driver) -> Candidate:
    def applies(p: Gemm) -> bool:
        cut, cores = blocking.by_matrices(p.a, p.out, p.n), driver.cores
        tiling, pieces = blocking.choose(cut, blocking.takes(driver, p.out, "dense"), cores)
        bound = _OVERLAP * blocking.reading_cycles(cut, cores) + _LIBRARY_CYCLES[p.out.dtype.size]
        cycles = blocking.cycles(cut, tiling, pieces, cores)
        return p.is_in_chunks and tiling.is_sliced and cycles <= bound

    return Candidate("sliced-K", tiled, applies, gemm, FLOATS)
