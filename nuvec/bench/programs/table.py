"""The programs' sizes and targets, and the cases that a run makes of them."""

import math
import random
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nuvec.bench.programs import inputs

DRAWN_SHARE = 0.85  # of its target, which a program keeps on a drawn shape
COMPILE_LIMIT = 1.03  # the time with `compile` over that without

# Of an error's norm over the result's. Rounding flips some of a ReLU's gradients between 0 and 1.
_SMOOTH = {"float32": 1e-4, "float16": 5e-3, "bfloat16": 3e-2}
_THROUGH_RELU = {"float32": 3e-3, "float16": 5e-2, "bfloat16": 0.15}
_DEEP = {"float32": 3e-2, "float16": 0.1, "bfloat16": 0.15}  # through fifty of them


class Program(NamedTuple):
    sizes: dict[str, int]  # on a GPU
    cpu_sizes: dict[str, int]  # those that differ on the CPU
    volume: tuple[str, ...] = ()  # the sizes whose product is the largest array; by default all
    gpu_target: float = 1
    cpu_target: float = 1
    gpu_dtype: str = "float32"
    compiled: bool = False  # whether the target is for our time with `compile`
    tolerances: dict[str, float] = _SMOOTH  # by each dtype that it takes
    float32_only: tuple[str, ...] = ()  # results that any library loses to rounding in 16 bits
    peer: str = "torch"
    first_call: float = 0.2  # the limit, as a share of the first call of the peer's compiler


def _with_loops(sizes: dict[str, int], cpu_sizes: dict[str, int], **options: Any) -> Program:
    """Its peer is `jax.jit` of `lax.scan`. A step of an integrator is lost in 16 bits."""
    usual = Program(sizes, cpu_sizes, compiled=True, peer="jax", first_call=math.inf)
    return usual._replace(tolerances={"float32": 1e-3})._replace(**options)


def _vision(sizes: dict[str, int], cpu_sizes: dict[str, int] | None = None, **rest: Any) -> Program:
    volume = ("batch", "side", "side", "width")
    return Program(sizes, cpu_sizes or {"batch": 4}, volume, 0.95, gpu_dtype="bfloat16", **rest)


def _encoder(sizes: dict[str, int], cpu_batch: int, *tokens: str) -> Program:
    """At the base size of BERT and ViT."""
    return Program(
        sizes | {"layers": 12, "heads": 12, "head_size": 64},
        {"batch": cpu_batch, "layers": 3},
        ("batch", *tokens, "layers", "heads", "head_size"),
        gpu_target=0.95,
        gpu_dtype="bfloat16",
        compiled=True,
        tolerances=_THROUGH_RELU,
    )


_TRAINED: dict[str, Any] = {"compiled": True, "tolerances": _DEEP, "float32_only": ("moment 0",)}
_PHOTOS = {"batch": 128, "side": 224, "classes": 1000}
_IMAGES = {"batch": 128, "height": 56, "width": 56}
PROGRAMS = {
    "norm-softmax": Program({"rows": 65_536, "columns": 2048}, {"rows": 6400}),
    "batch-norm": Program(
        _IMAGES | {"channels": 256}, {"batch": 12}, gpu_dtype="bfloat16", tolerances=_THROUGH_RELU
    ),
    "group-norm": Program(
        _IMAGES | {"groups": 32, "members": 8}, {"batch": 12}, gpu_dtype="bfloat16"
    ),
    "stencil": Program(
        {"rows": 4096, "columns": 4096}, {"rows": 1280, "columns": 1280}, cpu_target=1.5
    ),
    "forces": Program({"bodies": 16_384}, {"bodies": 5120}, ("bodies", "bodies")),
    "graph-network": Program(
        {"nodes": 170_000, "edges": 2_000_000, "width": 128, "classes": 40},
        {"nodes": 17_000, "edges": 200_000},
        ("edges", "width"),
        gpu_target=0.9,
        tolerances=_THROUGH_RELU,
    ),
    "embedding": Program(
        {"rows": 1_000_000, "width": 64, "batch": 8192, "fields": 26, "hidden": 512},
        {"rows": 100_000, "batch": 800},
        ("rows", "width"),
        gpu_target=0.9,
        tolerances=_THROUGH_RELU,
    ),
    "clipped-adamw": Program(
        {"width": 64, "classes": 1000},
        {"width": 20, "classes": 320},
        ("width", "width"),
        compiled=True,
    ),
    "gaussian-process": Program(
        {"points": 8192, "features": 8},
        {"points": 2048},
        ("points", "points"),
        gpu_target=0.95,
        cpu_target=0.95,
        tolerances={"float32": 2e-3},
    ),
    "small-solves": Program(
        {"systems": 100_000, "unknowns": 6},
        {},
        ("systems", "unknowns", "unknowns"),
        gpu_target=1.5,
        cpu_target=1.5,
        tolerances={"float32": 1e-5},
    ),
    "top-k": Program({"rows": 64, "columns": 152_000, "kept": 50}, {}, ("rows", "columns")),
    "neural-ode": _with_loops(
        {"steps": 10_000, "batch": 256, "width": 64},
        {},
        gpu_target=0.8,
        cpu_target=0.8,
        first_call=1,
    ),
    "lstm": _with_loops(
        {"batch": 64, "steps": 200, "width": 512}, {"batch": 32, "steps": 100, "width": 256}
    ),
    # Rounding can flip whether a draw is accepted.
    "hmc": _with_loops(
        {"rows": 1000, "features": 25, "chains": 64, "draws": 100, "leaps": 20},
        {},
        gpu_target=0.8,
        cpu_target=0.8,
        tolerances={"float32": 1e-2},
    ),
    "resnet-training": _vision(_PHOTOS | {"width": 64}, **_TRAINED),
    "mobilenet-training": _vision(_PHOTOS | {"width": 32}, **_TRAINED),
    "resnet-inference": _vision(_PHOTOS | {"width": 64}),
    "unet": _vision({"batch": 8, "side": 64, "width": 320}, {"batch": 1, "width": 64}),
    "vit-training": _encoder({"batch": 64, "patches": 14, "classes": 1000}, 4, *["patches"] * 2),
    "bert-training": _encoder({"batch": 32, "length": 512, "words": 30_522}, 2, "length"),
    "experts": Program(
        {"tokens": 4096, "experts": 128, "width": 2048, "hidden": 768},
        {"tokens": 512, "experts": 32},
        ("experts", "width", "hidden"),
        gpu_target=0.9,
        gpu_dtype="bfloat16",
    ),
}


class Case(NamedTuple):
    """A program at one shape."""

    name: str
    shape: str  # "usual" or "drawn"
    device: str
    sizes: dict[str, int]
    dtype: str
    target: float

    @property
    def function(self) -> str:
        """The name of its functions."""
        return self.name.replace("-", "_")

    def inputs(self, convert: Callable[[np.ndarray], Any]) -> list[Any]:
        """`convert` makes a library's array of each of NumPy's."""

        def converted(x: Any) -> Any:
            if isinstance(x, dict):
                return {name: convert(a) for name, a in x.items()}
            return convert(x) if isinstance(x, np.ndarray) else x

        return list(map(converted, getattr(inputs, self.function)(**self.sizes)))

    def shrunk(self, divisor: int) -> "Case":
        sizes = {name: max(size // divisor, min(size, 6)) for name, size in self.sizes.items()}
        return self._replace(sizes=sizes)


def usual(name: str, device: str) -> Case:
    program = PROGRAMS[name]
    if device == "gpu":
        return Case(name, "usual", device, program.sizes, program.gpu_dtype, program.gpu_target)
    sizes = program.sizes | program.cpu_sizes
    return Case(name, "usual", device, sizes, "float32", program.cpu_target)


def drawn(name: str, device: str, seed: int) -> Case:
    """Any of its dtypes, and sizes that neither 4 nor 5 divides, from half to twice the usual.

    So is the largest array, which could otherwise outgrow the device.
    """
    case, generator = usual(name, device), random.Random(f"{name} {seed}")
    dtype = generator.choice([*PROGRAMS[name].tolerances])
    volume = PROGRAMS[name].volume or case.sizes

    def near(size: int) -> int:
        while True:
            found = round(size * 2 ** generator.uniform(-1, 1))
            if found % 4 and found % 5 and 2 * found >= size:
                return found

    while True:
        sizes = {key: near(size) for key, size in case.sizes.items()}
        if 0.5 <= math.prod(sizes[key] / case.sizes[key] for key in volume) <= 2:
            return Case(name, "drawn", device, sizes, dtype, DRAWN_SHARE * case.target)
