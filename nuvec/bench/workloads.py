"""The table of what is timed, and of its targets.

A contender has one method per `kind`, which takes a case's inputs and returns a `Pair`. Where a
library has several ways to do the work, it returns a pair for each by name, and the fastest counts.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from nuvec.bench import cases, gpt, llama
from nuvec.bench.samples import Case


class Target(NamedTuple):
    """The fastest of those peers' time, over ours, must reach the ratio; and MLX's, `over_mlx`.

    A peer is a library, or another workload for nuvec to run.
    """

    ratio: float
    peers: tuple[str, ...]
    over_mlx: float | None = None
    share: float = 0  # of the machine's limit


class Workload(NamedTuple):
    kind: str
    case: Callable[[str], Case]
    tolerance: float  # of the error's norm over the result's
    cpu: Target | None
    gpu: Target | None
    repeats: int = 1  # how many times one run does the work that is reported
    portable: bool = False


# MLX is left out where it takes ten times as long as the others.
_TORCH, _COMPILERS = ("torch",), ("torch", "jax")
_ALL = ("mlx", "torch", "jax", "numpy")
_LEVEL, _NEAR = Target(1.0, _COMPILERS), Target(0.9, _TORCH)
_ONE_PASS = Target(1.0, _COMPILERS, share=0.9)


def _operation(name: str, cpu: Target, gpu: Target, tolerance: float = 1e-4) -> Workload:
    return Workload("operation", partial(cases.operation_case, name), tolerance, cpu, gpu)


def _matmul(dtype: str, tolerance: float, *peers: str) -> Workload:
    case = partial(cases.matmul_case, dtype)
    return Workload("matmul", case, tolerance, Target(0.95, peers), Target(0.97, _COMPILERS))


def _decode(cpu: Target | None, gpu: Target | None, **options: Any) -> Workload:
    return Workload("decode", partial(llama.decoding, **options), 5e-2, cpu, gpu, llama.DECODED)


_ARRAY_API = "sort sort-rows cumsum cumsum-rows take scatter-add scatter-add-flat conv2d fft"
_FAIR = Target(0.7, _TORCH, 1.0), Target(0.7, _TORCH)
_HALF_THE_TIME = Target(2.0, ("decode-16bit",))
WORKLOADS = {
    "copy": _operation("copy", Target(0.9, (*_COMPILERS, "numpy")), Target(0.9, _COMPILERS)),
    "chain": Workload(
        "chain", cases.chain_case, 1e-5, Target(3.0, ("mlx", "torch")), Target(8.0, _TORCH)
    ),
    "gelu": Workload("gelu", cases.gelu_case, 1e-5, _LEVEL, _ONE_PASS),
    "adam": Workload("adam", cases.adam_case, 1e-5, _LEVEL, _ONE_PASS),
    "sum-rows": Workload("total", partial(cases.sum_case, 1), 1e-4, Target(1.0, _ALL), _ONE_PASS),
    "sum-columns": Workload(
        "total", partial(cases.sum_case, 0), 1e-4, Target(1.0, _ALL), _ONE_PASS
    ),
    "argmax": _operation("argmax", Target(2.0, ("mlx", *_COMPILERS)), _ONE_PASS),
    "squares": _operation("squares", _LEVEL, _ONE_PASS),
    "add-transposed": _operation("add-transposed", _LEVEL, _LEVEL),
    "softmax": _operation("softmax", _LEVEL, _ONE_PASS),
    "matmul": _matmul("float32", 1e-5, *_COMPILERS, "numpy"),
    "matmul-bfloat16": _matmul("bfloat16", 1e-2, *_COMPILERS),
    "attention": Workload("attention", cases.attention_case, 2e-2, _LEVEL, _NEAR),
    "training": Workload(
        "training", cases.training_case, 1e-2, Target(1.0, ("mlx", *_COMPILERS)), _LEVEL
    ),
    "decode": _decode(Target(1.3, _TORCH), Target(3.0, _TORCH))._replace(kind="decode_eagerly"),
    "decode-compiled": _decode(Target(1.5, _TORCH), Target(1.1, _TORCH), compiled=True),
    "decode-4bit": _decode(_HALF_THE_TIME, _HALF_THE_TIME, bits=4),
    "decode-16bit": _decode(None, None, bits=16),
    "decode-batch": _decode(Target(1.0, _TORCH), _NEAR, batch=32),
    "prompt": Workload("prompt", llama.prompt, 5e-2, Target(1.0, _TORCH), _NEAR),
    "gpt2": Workload("gpt2", gpt.case, 5e-2, Target(1.0, _TORCH), _NEAR),
    **{name: _operation(name, *_FAIR) for name in _ARRAY_API.split()},
    "normal": _operation("normal", *_FAIR, 1e-2),
    "from-list": Workload("from_list", cases.list_case, 0, Target(0.8, ("numpy",)), None),
    "to-list": Workload("to_list", cases.list_case, 0, Target(0.8, ("numpy",)), None),
}
WORKLOADS |= {
    f"{name}-portable": WORKLOADS[name]._replace(cpu=None, gpu=Target(0.6, (name,)), portable=True)
    for name in ("decode", "decode-compiled", "attention")
}
