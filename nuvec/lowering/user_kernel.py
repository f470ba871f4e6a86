"""The description of a kernel that a user wrote."""

from typing import NamedTuple

from nuvec.core.dtype import Dtype
from nuvec.lowering.operands import Dims


class UserKernel(NamedTuple):
    language: str  # "metal", "cuda", or "binary" for PTX or a cubin
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    source: str | bytes
    header: str = ""
    row_major: bool = True  # whether the inputs are made so first
    atomic: bool = False
    shared_bytes: int = 0


class UserCall(NamedTuple):
    """The primitive's inputs are the kernel's and then, if `fills`, a first value per output."""

    kernel: UserKernel
    shapes: tuple[Dims, ...]
    dtypes: tuple[Dtype, ...]
    grid: Dims  # in threads
    threadgroup: Dims
    template: tuple[tuple[str, str | Dtype], ...]  # a dtype, or a constant's text
    fills: bool
    scalars: bytes = b""  # further arguments of a binary kernel, in 8 bytes each
    verbose: bool = False
