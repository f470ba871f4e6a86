"""The description of one GPU kernel, from which a driver writes the entry point for its target."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from nuvec.base import shaders

THREADS = 256
SIMD = 32
COMMON = ("scalar.metal", "special.metal", "complex.metal", "params.metal", "common.metal")


class Shader(NamedTuple):
    """A call of a function template in `shaders/`, with the types of all that it is given."""

    name: str
    files: tuple[str, ...]
    buffers: tuple[str, ...]  # element types, with "const " for those that are only read
    params: str
    call: str  # statements that see the buffers b0, b1, …, `p`, `scratch` and `at`
    scratch: tuple[str, str] = ("uint", "1")  # threadgroup memory: its type and its length
    threads: int = THREADS
    definitions: str = ""  # generated code
    waits_itself: bool = False  # whether it calls `await_predecessor`, after some prefetches
    takes_epilogue: bool = False  # whether it only calls `put` on its last buffer plus a position
    resident: int = 0  # if given, CUDA shares a core's registers among that many threadgroups
    cluster: int = 1  # Hopper runs that many neighbouring threadgroups at once
    tasks: tuple[int, ...] = ()  # if one launch runs many: how many at most, and each one's bytes

    @property
    def function(self) -> str:
        """The template that it calls."""
        return self.call.partition("<")[0]

    @property
    def family(self) -> str:
        """Kernels with the same last file are compiled together."""
        return self.files[-1].partition(".")[0]


def label(*parts: object, index: str = "int") -> str:
    """nuvec_<family>_<variant>_<dtype>…, without the parts that are empty."""
    return "_".join(["nuvec", *(str(part) for part in parts if part)]) + "_i64" * (index == "long")


def call(
    name: str,
    files: str,
    function: str,
    template: Sequence[object],
    *,
    reads: Sequence[str] = (),
    writes: Sequence[str],
    params: str,
    **launch: Any,
) -> Shader:
    """The kernel `function<template>(reads…, writes…, params, scratch if it has any, position)`."""
    buffers = (*(f"const {t}" for t in reads), *writes)
    arguments = [*(f"b{i}" for i in range(len(buffers))), "p", *{"scratch"} & launch.keys(), "at"]
    types = ", ".join(str(t).lower() if isinstance(t, bool) else str(t) for t in template)
    statement = f"{function}<{types}>({', '.join(arguments)});"
    return Shader(name, tuple(files.split()), buffers, params, statement, **launch)


def by_family(kernels: Iterable[Shader]) -> dict[str, list[Shader]]:
    found: dict[str, list[Shader]] = {}
    for shader in kernels:
        found.setdefault(shader.family, []).append(shader)
    return found


def read(name: str) -> str:
    """A file of `shaders/`, marked so that a compiler's messages name it."""
    return f'#line 1 "{name}"\n{shaders.text(name)}'


def in_namespace(files: Iterable[str], definitions: str) -> str:
    """The shared files, then those given, then generated code. There is no include path."""
    seldom = ["statistics.metal"] * ("statistics::" in definitions)
    texts = "".join(read(name) for name in dict.fromkeys((*COMMON, *seldom, *files)))
    return f'namespace nuvec {{\n{texts}#line 1 "generated"\n{definitions}}}\n'
