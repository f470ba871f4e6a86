"""Convolutions through cuDNN, by those of its implicit GEMMs whose results repeat."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from nuvec.backends.cuda import libraries
from nuvec.base import config
from nuvec.lowering.candidates import FLOATS, Candidate, Declined
from nuvec.lowering.convolution import Convolution, backward, unformed
from nuvec.lowering.operands import Dims, Operand, row_major
from nuvec.lowering.planner import Planner
from nuvec.runtime.plan import Kernel, Step

# From cudnn_graph.h and cudnn_ops.h.
_TYPES = {"float32": 0, "float16": 2, "bfloat16": 9}
_CHANNELS_LAST = _CROSS_CORRELATION = _TENSOR_MATH = 1
_FMA_MATH = 3
# IMPLICIT_PRECOMP_GEMM, and ALGO_1 of each gradient.
_ALGORITHM = 1
# A workspace may be as large as the operands, or else this large.
_WORKSPACE = 64 << 20
# With patches this short, as in a first layer, cuDNN stays far below memory's limit.
_SHALLOW = 64


class Call(NamedTuple):
    """One direction of an ordinary convolution, which takes `image` to `result`."""

    direction: str  # as in the names of cuDNN's functions
    image: Operand
    weights: Operand
    result: Operand
    stride: Dims
    padding: Dims
    dilation: Dims
    groups: int

    @property
    def operands(self) -> dict[str, Operand]:
        """The two inputs and the output."""
        order = {
            "Forward": ("image", "weights", "result"),
            "BackwardData": ("weights", "result", "image"),
            "BackwardFilter": ("image", "result", "weights"),
        }
        return {name: getattr(self, name) for name in order[self.direction]}

    def is_supported(self) -> bool:
        """cuDNN pads both ends alike, and counts in 32 bits."""
        axes = zip(self.image.shape[1:], self.weights.shape[1:], *self[4:7], strict=False)
        spare = [(n + 2 * pad - (taps - 1) * gap - 1, step) for n, taps, step, pad, gap in axes]
        lengths = tuple(n // step + 1 for n, step in spare)
        small = all(x.size < 2**31 for x in self.operands.values())
        return small and min(self.padding) >= 0 and lengths == self.result.shape[1:-1]


def _as_gradient(c: Convolution) -> Call:
    """`c` as the gradient by the input of the convolution that it transposes."""
    g, w, taps = c.geometry, c.other, c.weights[1:-1]
    steps = w.strides[1:-1]
    last = sum((count - 1) * step for count, step in zip(taps, steps, strict=True))
    strides = (w.strides[-1], *(-step for step in steps), w.strides[0])
    weights = w.part((w.shape[-1], *taps, w.shape[0]), last, strides)
    sides = zip(g.dilation, taps, g.padding, strict=True)
    padding = tuple(gap * (count - 1) - before for gap, count, before in sides)
    return Call("BackwardData", c.out, weights, c.x, g.spacing, padding, g.dilation, 1)


def _convolving(c: Convolution) -> Call | None:
    g = c.geometry
    if max(g.stride) == c.groups == 1:
        call = _as_gradient(c)
        if c.is_spaced or (call.weights.is_row_major and call.is_supported()):
            return call
    call = Call("Forward", c.x, c.other, c.out, g.stride, g.padding, g.dilation, c.groups)
    return None if c.is_spaced else call


def _summing(c: Convolution) -> Call | None:
    g = c.geometry
    call = Call("BackwardFilter", c.x, c.out, c.other, g.stride, g.padding, g.dilation, c.groups)
    return None if c.is_spaced else call


def _integers(values: Sequence[int]) -> Any:
    return (ctypes.c_int * len(values))(*values)


def _channels_first(values: Dims) -> Any:
    return _integers((values[0], values[-1], *values[1:-1]))


class _Descriptor:
    def __init__(self, api: libraries.Api, kind: str, *arguments: Any) -> None:
        self._destroy = getattr(api.library, f"cudnnDestroy{kind}Descriptor")
        self.pointer = api.make(f"cudnnCreate{kind}Descriptor")
        if getattr(api.library, f"cudnnSet{kind}NdDescriptor")(self.pointer, *arguments):
            raise Declined

    def __del__(self) -> None:
        if hasattr(self, "pointer"):
            self._destroy(self.pointer)


class Convolutions:
    def __init__(
        self, library: ctypes.CDLL, current: libraries.Context, kernel: Callable[..., Kernel]
    ) -> None:
        self._current, self._kernel = current, kernel
        self._api = libraries.Api(library, libraries.explaining(library.cudnnGetErrorString))
        # A handle is for one thread at a time, and plans are made while others run.
        self._planning, self._running = (self._api.make("cudnnCreate") for _ in range(2))
        self._tf32 = config.flag("NUVEC_TF32")

    def is_faster(self, call: Call) -> bool:
        """It is with tensor cores, or where groups would leave our own tiles mostly empty."""
        depth = call.weights.size // call.weights.shape[0]
        shallow = call.direction == "Forward" and depth <= _SHALLOW
        return call.groups > 1 or ((call.image.dtype.size == 2 or self._tf32) and not shallow)

    def _array(self, role: str, x: Operand) -> _Descriptor:
        """It has two spatial axes at least."""
        shape = (x.shape[0], 1, *x.shape[1:]) if len(x.shape) == 3 else x.shape
        kind, sizes = _TYPES[x.dtype.name], (len(shape), _channels_first(shape))
        if role == "weights":
            return _Descriptor(self._api, "Filter", kind, _CHANNELS_LAST, *sizes)
        return _Descriptor(self._api, "Tensor", kind, *sizes, _channels_first(row_major(shape)))

    def _operation(self, call: Call) -> _Descriptor:
        rank, dtype = max(2, len(call.stride)), call.image.dtype
        parts = ((0, *call.padding), (1, *call.stride), (1, *call.dilation))
        sizes = (_integers(part[-rank:]) for part in parts)
        made = _Descriptor(
            self._api, "Convolution", rank, *sizes, _CROSS_CORRELATION, _TYPES["float32"]
        )
        math = _TENSOR_MATH if dtype.size == 2 or self._tf32 else _FMA_MATH
        self._api("cudnnSetConvolutionMathType", made.pointer, math)
        self._api("cudnnSetConvolutionGroupCount", made.pointer, call.groups)
        return made

    def plan(self, planner: Planner, call: Call) -> None:
        *given, out = call.operands.values()
        if not out.aligned:
            raise Declined
        with self._current():
            first, second, last = (self._array(*item) for item in call.operands.items())
            objects, needed = (first, second, self._operation(call), last), ctypes.c_size_t()
            ask = getattr(self._api.library, f"cudnnGetConvolution{call.direction}WorkspaceSize")
            status = ask(
                self._planning, *(o.pointer for o in objects), _ALGORITHM, ctypes.byref(needed)
            )
        if status or needed.value > max(
            _WORKSPACE, sum(x.size for x in (*given, out)) * out.dtype.size
        ):
            raise Declined
        inputs = [x if x.aligned and x.is_row_major else planner.copied(x) for x in given]
        functions = map(self._api.address, ("cudnnSetStream", f"cudnnConvolution{call.direction}"))
        words = (
            *functions,
            self._running.value,
            *(o.pointer.value for o in objects),
            _ALGORITHM,
            needed.value,
        )
        name = f"nuvec_cudnn_{call.direction.lower()}_{out.dtype.name}"
        buffers = [
            *(x.bind("r") for x in inputs),
            out.bind("w"),
            planner.workspace(needed.value).bind("w"),
        ]
        planner.count(2 * call.result.size * call.weights.size // call.weights.shape[0], out.dtype)
        planner.steps.append(Step(self._kernel(name, *words, owner=objects), b"", buffers))


def candidates(library: Callable[[], Convolutions | None]) -> tuple[Candidate, Candidate]:
    """For Convolution, and for ConvolutionWeights."""

    def candidate(call_of: Callable[[Convolution], Call | None], form: Any) -> Candidate:
        def applies(c: Convolution) -> bool:
            call = call_of(c)
            found = call and call.is_supported() and library()
            return bool(call and found and found.is_faster(call))

        def lower(planner: Planner, c: Convolution) -> None:
            found, call = library(), call_of(c)
            assert found and call
            found.plan(planner, call)

        return Candidate("cuDNN", lower, applies, form, FLOATS)

    return candidate(_convolving, unformed), candidate(_summing, backward)
