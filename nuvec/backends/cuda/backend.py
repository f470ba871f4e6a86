"""The back end over CUDA's driver, with the candidates that it adds."""

from collections.abc import Sequence

from nuvec.backends.cuda import (
    attention,
    cublas,
    cudnn,
    cufft,
    cusolver,
    gemm,
    panels,
    quantized,
    staged,
    thin,
)
from nuvec.backends.cuda.driver import CudaDriver
from nuvec.backends.gpu import lowerings
from nuvec.backends.gpu.backend import GpuBackend
from nuvec.backends.gpu.lowerings import convolution
from nuvec.backends.gpu.lowerings import quantized as packed
from nuvec.backends.gpu.lowerings.gemm import GEMV, GENERAL, NARROW, THIN
from nuvec.lowering.candidates import Candidate, collect


def candidates(driver: CudaDriver) -> dict[str, Sequence[Candidate]]:
    """NUVEC_PORTABLE leaves only the shared ones, and attention over the tiles of sm_80."""
    shared, cores = collect(lowerings), driver.cores
    attend = attention.candidates(
        cores, driver.scratch_bytes, driver.hopper and not driver.portable
    )
    if driver.portable:
        return {"ScaledDotProductAttention": attend}
    # A library is loaded when its predicate is first asked.
    fourier = cufft.candidate(lambda: driver.fft)
    convolve, convolve_weights = cudnn.candidates(lambda: driver.dnn)
    return {
        "ScaledDotProductAttention": attend,
        "AttentionGradient": attention.gradient_candidates(driver.scratch_bytes, driver.hopper),
        "Matmul": [
            GEMV,
            THIN,
            gemm.candidate(driver),
            NARROW,
            cublas.candidate(lambda: driver.blas),
            *GENERAL,
        ],
        "QuantizedMatmul": [
            thin.TENSOR_CORES,
            packed.THIN,
            quantized.GATHERED,
            packed.GROUPED,
            panels.candidate(lambda: driver.blas, driver.hopper),
            quantized.one_row(cores),
            staged.candidate(driver.hopper),
            quantized.ROWS,
            packed.GEMV,
            packed.TILED,
        ],
        "Convolution": [*convolution.SPECIAL, convolve, *convolution.GENERAL],
        "ConvolutionWeights": [
            *convolution.SPECIAL_WEIGHTS,
            convolve_weights,
            *convolution.GENERAL_WEIGHTS,
        ],
        "FFT": [fourier, *shared["FFT"]],
        "RealFFT": [fourier, *shared["RealFFT"]],
        **cusolver.candidates(lambda: driver.solver),
    }


def backend(index: int, driver: CudaDriver) -> GpuBackend:
    return GpuBackend(index, driver, candidates(driver))


def open(index: int) -> GpuBackend:
    return backend(index, CudaDriver(index))
