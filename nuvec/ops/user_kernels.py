"""Kernels that users write. They have no derivative, unless `custom_function` gives them one."""

import math
import struct
from collections.abc import Mapping, Sequence
from typing import Any

from nuvec import ops as m
from nuvec.core import device
from nuvec.core.dtype import Dtype, complex128
from nuvec.core.node import Node
from nuvec.core.primitive import Primitive
from nuvec.frontend.array import array
from nuvec.lowering.user_kernel import UserCall, UserKernel
from nuvec.ops.common import ArrayLike, Dims, Place, Shape, as_array, as_dtype, integers, on
from nuvec.ops.primitive import Batch, apply

_MAX_BUFFERS, _MAX_THREADS = 29, 1024


def _refuse_derivative(node: Node) -> bool:
    raise ValueError(
        f"[grad] The kernel {node.params.kernel.name} has no derivative: give it one with "
        "custom_function."
    )


def _one_by_one(b: Batch) -> list[array]:
    results = [b.apply(inputs) for inputs in zip(*b.spread(), strict=True)]
    if not results:
        return [m.zeros((0, *s), d) for s, d in zip(b.params.shapes, b.params.dtypes, strict=True)]
    return [m.stack(outputs) for outputs in zip(*results, strict=True)]


USER_KERNEL = Primitive(
    "UserKernel",
    params=UserCall,
    outputs=lambda p, *inputs: list(zip(p.shapes, p.dtypes, strict=True)),
    differentiable=_refuse_derivative,
    batch=_one_by_one,
    unexportable="a file must not bring code to run",
)


def _sizes(given: Shape, least: int, name: str) -> Dims:
    sizes = integers(given, name)
    if len(sizes) != 3 or not all(least <= n < 2**32 for n in sizes):
        raise ValueError(
            f"[{name}] A grid or threadgroup has three sizes from {least} on, not {given}."
        )
    return sizes


def _constant(value: Any, name: str) -> str | Dtype:
    if not isinstance(value, (Dtype, int)):
        raise ValueError(
            f"[{name}] A template argument is a dtype, an int or a bool, not {value!r}."
        )
    return value if isinstance(value, Dtype) else str(value).lower()


class Kernel:
    """A GPU kernel with named inputs and outputs."""

    def __init__(self, kernel: UserKernel) -> None:
        names = (*kernel.inputs, *kernel.outputs)
        if not kernel.outputs or len(names) > _MAX_BUFFERS or len(set(names)) != len(names):
            raise ValueError(
                f"[{kernel.name}] A kernel has at least one output, and up to {_MAX_BUFFERS} "
                "arrays "
                f"with different names; got {names}."
            )
        for name in (kernel.name, *names):
            if not (name.isascii() and name.isidentifier()):
                raise ValueError(f"[{kernel.name}] {name!r} is not a valid name.")
        self._kernel = kernel

    def __call__(
        self,
        *,
        inputs: Sequence[ArrayLike],
        output_shapes: Sequence[Shape],
        output_dtypes: Sequence[Dtype],
        grid: Shape,
        threadgroup: Shape,
        template: Sequence[tuple[str, bool | int | Dtype]] | None = None,
        init_value: float | None = None,
        verbose: bool = False,
        stream: Place = None,
        _scalars: bytes = b"",
    ) -> list[array]:
        """The outputs, which start as `init_value` if that is given. `grid` counts threads."""
        kernel, name = self._kernel, self._kernel.name
        arrays = [as_array(x, name) for x in inputs]
        shapes = tuple(integers(shape, name) for shape in output_shapes)
        dtypes = tuple(as_dtype(dtype, name) for dtype in output_dtypes)
        if len(arrays) != len(kernel.inputs) or not len(shapes) == len(dtypes) == len(
            kernel.outputs
        ):
            raise ValueError(
                f"[{name}] The kernel has {len(kernel.inputs)} inputs and {len(kernel.outputs)} "
                f"outputs; got {len(arrays)} inputs, {len(shapes)} shapes and {len(dtypes)} dtypes."
            )
        sizes = (_sizes(grid, 0, name), _sizes(threadgroup, 1, name))
        if math.prod(map(min, *sizes)) > _MAX_THREADS or complex128 in (
            *dtypes,
            *(a.dtype for a in arrays),
        ):
            raise ValueError(f"[{name}] A threadgroup has up to 1,024 threads, and no complex128.")
        constants = tuple((key, _constant(value, name)) for key, value in template or ())
        call = UserCall(
            kernel, shapes, dtypes, *sizes, constants, init_value is not None, _scalars, verbose
        )
        with on(stream):
            if kernel.language not in device.backend(None).languages:
                raise RuntimeError(
                    f"[{name}] {device.backend(None)!r} cannot run {kernel.language} kernels."
                )
            arrays += [array(init_value).astype(dtype) for dtype in dtypes if call.fills]
            return apply(USER_KERNEL, arrays, call)


def metal_kernel(
    name: str,
    input_names: Sequence[str],
    output_names: Sequence[str],
    source: str,
    header: str = "",
    ensure_row_contiguous: bool = True,
    atomic_outputs: bool = False,
    compile_options: Mapping[str, str] | None = None,
) -> Kernel:
    """A kernel from the body of a Metal function. It runs on Metal, and on CUDA too.

    The body sees its arrays by name, Metal's positions such as `thread_position_in_grid`, and for
    an input `a`, `a_shape`, `a_strides` and `a_ndim`. A 0-d input is a value. Math is always
    "safe", whichever `math_mode` the options ask for.

    With `ensure_row_contiguous`, inputs in another layout are copied first. `header` is source that
    goes before the function. With `atomic_outputs` the outputs point to `atomic` elements. The
    kernel is called with keywords, and gives a list of its outputs:

    - `inputs`, `output_shapes` and `output_dtypes`: lists in the order of the names.
    - `grid` and `threadgroup`: the threads in all, and in each group, along up to three axes.
    - `template`: pairs of a name for the body, and a dtype, an integer or a boolean.
    - `init_value`: what the outputs hold at the start. `verbose`: whether to print the source.

    It has no derivative unless `mx.custom_function` gives it one.

    >>> body = "uint i = thread_position_in_grid.x; y[i] = 2 * x[i];"
    >>> doubled = mx.fast.metal_kernel("doubled", ["x"], ["y"], body)
    >>> if mx.default_device() == mx.gpu:
    ...     (y,) = doubled(inputs=[mx.arange(64.0)], output_shapes=[(64,)],
    ...                    output_dtypes=[mx.float32], grid=(64, 1, 1), threadgroup=(32, 1, 1))
    ...     assert y.tolist() == list(range(0, 128, 2))
    """
    for key, value in (compile_options or {}).items():
        if key != "math_mode" or value not in ("safe", "relaxed", "fast"):
            raise ValueError(f"[metal_kernel] There is no compile option {key}={value!r}.")
    names = (tuple(input_names), tuple(output_names))
    return Kernel(
        UserKernel("metal", name, *names, source, header, ensure_row_contiguous, atomic_outputs)
    )


def cuda_kernel(
    name: str,
    input_names: Sequence[str],
    output_names: Sequence[str],
    source: str,
    header: str = "",
    ensure_row_contiguous: bool = True,
    shared_memory: int = 0,
) -> Kernel:
    """A kernel from the body of a CUDA function, with that many bytes of dynamic shared memory.

    It sees its arrays as a Metal kernel does. Its grid is rounded up to whole blocks.

    The other arguments, and those of a call, are as for `metal_kernel`.

    >>> body = "int i = blockIdx.x * blockDim.x + threadIdx.x; y[i] = 2 * x[i];"
    >>> doubled = mx.fast.cuda_kernel("doubled", ["x"], ["y"], body)
    >>> if mx.default_device() == mx.gpu and mx.cuda.is_available():
    ...     (y,) = doubled(inputs=[mx.arange(64.0)], output_shapes=[(64,)],
    ...                    output_dtypes=[mx.float32], grid=(64, 1, 1), threadgroup=(32, 1, 1))
    ...     assert y.tolist() == list(range(0, 128, 2))
    """
    names = (tuple(input_names), tuple(output_names))
    return Kernel(
        UserKernel(
            "cuda", name, *names, source, header, ensure_row_contiguous, False, shared_memory
        )
    )


def precompiled_cuda_kernel(
    *,
    name: str,
    compiled_source: bytes,
    inputs: Sequence[ArrayLike],
    output_shapes: Sequence[Shape],
    output_dtypes: Sequence[Dtype],
    scalars: Sequence[bool | int | float],
    grid: Shape,
    threadgroup: Shape,
    shared_memory: int = 0,
    init_value: float | None = None,
    ensure_row_contiguous: bool = False,
    stream: Place = None,
) -> list[array]:
    """Run a kernel in PTX or a cubin, whose arguments are the inputs, the outputs and the scalars.

    A scalar is passed as a `bool`, an `int` or a `float`.

    `name` is the kernel's symbol, and `compiled_source` its bytes. The rest is as for `cuda_kernel`
    and its call.
    """
    if len(scalars) > 64 or not all(isinstance(x, (int, float)) for x in scalars):
        raise ValueError(f"[{name}] The scalars are up to 64 Python numbers, not {scalars}.")
    words = b"".join(struct.pack("f4x" if isinstance(x, float) else "i4x", x) for x in scalars)
    names = [f"a{i}" for i in range(len(inputs) + len(output_shapes))]
    split = (tuple(names[: len(inputs)]), tuple(names[len(inputs) :]))
    kernel = UserKernel(
        "binary", name, *split, compiled_source, "", ensure_row_contiguous, False, shared_memory
    )
    return Kernel(kernel)(
        inputs=inputs,
        output_shapes=output_shapes,
        output_dtypes=output_dtypes,
        grid=grid,
        threadgroup=threadgroup,
        init_value=init_value,
        stream=stream,
        _scalars=words,
    )
