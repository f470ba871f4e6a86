"""A GPU's plans for Fourier transforms over the last axes. None of them scales its result."""

from nuvec.backends.gpu import kernels
from nuvec.backends.gpu.planner import GpuPlanner, index_type
from nuvec.backends.gpu.shader import THREADS
from nuvec.core.dtype import Dtype, real_dtype
from nuvec.lowering.blocks import pack
from nuvec.lowering.candidates import Candidate, Task
from nuvec.lowering.operands import Operand, Program, around, divide_up, power_of_two

MAX_RADIX = 16


def _factors(n: int) -> list[int] | None:
    """Few factors of `n`, none above MAX_RADIX, if there are such."""
    found = []
    while n > 1:
        radix = next((r for r in range(MAX_RADIX, 1, -1) if n % r == 0), None)
        if radix is None:
            return None
        found.append(radix)
        n //= radix
    return found


def _roots(planner: GpuPlanner, dtype: Dtype, count: int, squared: bool, inverse: bool) -> Operand:
    roots = planner.scratch(dtype, (count,))
    period = count * (1 + squared)
    params = pack("RootParams", count=count, period=period, squared=squared, inverse=inverse)
    planner.launch(kernels.unit_roots(dtype.name), params, [roots], divide_up(count, THREADS))
    return roots


def _along_middle(planner: GpuPlanner, x: Operand, out: Operand, inverse: bool) -> Operand:
    """Transform [outer, length, inner] into `out`."""
    (outer, length, inner), factors = x.shape, _factors(x.shape[1])
    if factors is None:
        return _by_convolution(planner, x, out, inverse)
    if not factors:
        return planner.copy(x, out)
    roots, done = _roots(planner, x.dtype, x.shape[1], False, inverse), 1
    targets = [out, planner.scratch(x.dtype, x.shape) if len(factors) > 1 else out]
    shader = kernels.fourier_pass(x.dtype.name, index_type(x))
    for left, radix in enumerate(factors, 1 - len(factors)):
        params = pack(
            "FourierParams", outer=outer, length=length, inner=inner, radix=radix, done=done
        )
        groups = divide_up(x.size // radix, THREADS)
        planner.launch(shader, params, [x, roots, targets[left % 2]], groups)
        x, done = targets[left % 2], done * radix
    return out


def _by_convolution(planner: GpuPlanner, x: Operand, out: Operand, inverse: bool) -> Operand:
    """Bluestein's method, for a length with a large prime factor."""
    (outer, n, inner), dtype = x.shape, x.dtype
    padded = power_of_two(2 * n - 1)

    def scale(source: Operand, factors: Operand, target: Operand, shrink: int = 1) -> Operand:
        params = pack(
            "ChirpParams",
            outer=target.shape[0], inner=target.shape[2], given=source.shape[1],
            length=target.shape[1], used=factors.size, mirrored=source.slot == factors.slot,
            shrink=shrink,
        )  # fmt: skip
        groups = divide_up(target.size, THREADS)
        planner.launch(kernels.chirp(dtype.name), params, [source, factors, target], groups)
        return target

    chirp = _roots(planner, dtype, n, True, inverse).part((1, n, 1))
    kernel, response = (planner.scratch(dtype, (1, padded, 1)) for _ in range(2))
    signal, spectrum = (planner.scratch(dtype, (outer, padded, inner)) for _ in range(2))
    _along_middle(planner, scale(chirp, chirp, kernel), response, False)
    _along_middle(planner, scale(x, chirp, signal), spectrum, False)
    _along_middle(planner, scale(spectrum, response, signal, padded), spectrum, True)
    return scale(spectrum, chirp, out)


def _shared(planner: GpuPlanner, x: Operand, out: Operand, rank: int, inverse: bool) -> Operand:
    targets = [out, planner.scratch(x.dtype, x.shape) if rank > 1 else out]
    for i in reversed(range(rank)):
        shape = around(out.shape, len(out.shape) - 1 - i)
        x = _along_middle(planner, x.part(shape), targets[i % 2].part(shape), inverse)
    return out


def _columns(x: Operand, first: int, count: int, step: int = 1) -> Operand:
    return x.part((x.size // x.shape[-1], count), first, (x.shape[-1], step))


def row_major_input(planner: GpuPlanner, task: Task) -> Task:
    """The form of both primitives."""
    (x,), out = task.inputs, task.out
    if out.dtype.kind == "c":
        x = planner.contiguous(x) if x.aligned or x.dtype.kind == "c" else planner.copied(x)
        return task._replace(inputs=[x])
    # A library overwrites a half spectrum, and needs the bins that are their own mirror to be real.
    x, n = planner.copied(x), out.shape[-1]
    ends = _columns(x, 0, 2 - n % 2, n // 2)
    program, value = Program(ends.shape, (ends,)).then("AsType", real_dtype(x.dtype), 0)
    program, value = program.then("AsType", x.dtype, value)
    planner.map(program._replace(outputs=((value, ends),)), "rw")
    return task._replace(inputs=[x])


def _complex(planner: GpuPlanner, task: Task) -> None:
    _shared(planner, task.inputs[0], task.out, task.params.rank, task.params.inverse)


def _from_real(planner: GpuPlanner, task: Task) -> None:
    (x,), out = task.inputs, task.out
    whole = planner.scratch(out.dtype, x.shape)
    _shared(planner, planner.contiguous(x, out.dtype), whole, task.params.rank, False)
    planner.copy(_columns(whole, 0, out.shape[-1]), _columns(out, 0, out.shape[-1]))


def _to_real(planner: GpuPlanner, task: Task) -> None:
    (x,), out, n = task.inputs, task.out, task.out.shape[-1]
    half, (whole, result) = x.shape[-1], (planner.scratch(x.dtype, out.shape) for _ in range(2))
    planner.copy(_columns(x, 0, half), _columns(whole, 0, half))
    if n > half:
        mirror = _columns(x, n - half, n - half, -1)
        program, value = Program(mirror.shape, (mirror,)).then("Conjugate", x.dtype, 0)
        planner.map(program._replace(outputs=((value, _columns(whole, half, n - half)),)), "rw")
    planner.copy(_shared(planner, whole, result, 1, True), out)


CANDIDATES = {
    "FFT": [Candidate("Stockham", _complex, form=row_major_input)],
    "RealFFT": [
        Candidate("Stockham", _from_real, lambda task: not task.params.inverse, row_major_input),
        Candidate("inverse Stockham", _to_real, lambda task: task.params.inverse, row_major_input),
    ],
}
