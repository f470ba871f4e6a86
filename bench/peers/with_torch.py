"""The workloads in PyTorch, with TF32 off: eager, compiled, and on CUDA replayed as a graph."""

import functools
import runpy
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from nuvec.bench import cases, gpt, llama
from nuvec.bench.programs.table import Case
from nuvec.bench.samples import CHECKED, Pair, sampled

_MODELS = runpy.run_path(str(Path(__file__).with_name("torch_models.py")))
_PROGRAMS = runpy.run_path(str(Path(__file__).with_name("torch_programs.py")))
_CUDA_MEMORY = SimpleNamespace(
    get_active_memory=torch.cuda.memory_allocated,
    get_peak_memory=torch.cuda.max_memory_allocated,
    reset_peak_memory=torch.cuda.reset_peak_memory_stats,
)
Modes = dict[str, Pair]


def _convolution(x: Any, w: Any, g: Any) -> Any:
    """The layer and both gradients. The result is that of the weights, in MLX's order of axes."""
    functional.conv2d(x, w, padding=1)
    options = ([1, 1], [1, 1], [1, 1], False, [0, 0], 1, [True, True, False])
    return torch.ops.aten.convolution_backward(g, x, w, None, *options)[1].permute(0, 2, 3, 1)


def _repeatable_sum(table: Any, i: Any, terms: Any) -> Any:
    """As in nuvec, runs must repeat exactly. By default PyTorch adds atomically."""
    torch.use_deterministic_algorithms(True)
    try:
        return table.scatter_add(0, i, terms)
    finally:
        torch.use_deterministic_algorithms(False)


_SINGLE: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("sort", "sort-rows"), lambda x: x.sort().values),
    **dict.fromkeys(("cumsum", "cumsum-rows"), lambda x: x.cumsum(-1)),
    "take": lambda table, i: table.index_select(0, i),
    "scatter-add": lambda table, i, terms: table.index_add(0, i, terms),
    "scatter-add-flat": _repeatable_sum,
    "fft": lambda z: torch.fft.fft(z).real,
}
_COMPILED: dict[str, Callable[..., Any]] = {
    "argmax": lambda x: x.argmax(1),
    "softmax": lambda x: x.softmax(1),
    "squares": lambda a: ((a - 0.5) * (a - 0.5)).sum(1),
    "add-transposed": lambda a: a + a.T,
}
_compile = functools.partial(torch.compile, dynamic=False, fullgraph=True)
_PREPARE = {"eager": lambda function: function, "compiled": _compile}


def _head(result: Any) -> np.ndarray:
    return np.array(result.detach().ravel()[:CHECKED].float().cpu().numpy())


class _Graphed:
    """`work` as a CUDA graph, which is captured at the first call. That call runs it twice more."""

    def __init__(self, work: Callable[[], Any]) -> None:
        self.work, self.graph, self.result = work, None, None

    def __call__(self) -> Any:
        if self.graph is None:
            self.graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
            torch.cuda.synchronize()
            with torch.cuda.stream(side):
                self.work(), self.work()
            with torch.cuda.graph(self.graph, stream=side):
                self.result = self.work()
        self.graph.replay()  # type: ignore[attr-defined]
        return self.result


class contender:
    def __init__(self, device: str) -> None:
        self.version, self.peak_gpu_memory = torch.__version__, torch.cuda.max_memory_allocated
        self.device = "cpu" if device == "cpu" else "cuda" if torch.cuda.is_available() else "mps"
        self.memory = _CUDA_MEMORY if self.device == "cuda" else None
        self._wait = getattr(torch, self.device).synchronize
        torch.set_float32_matmul_precision("highest")
        torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
        torch.compiler.reset()
        torch.cuda.empty_cache()

    def _tensor(self, values: np.ndarray, dtype: str = "float32") -> Any:
        return torch.from_numpy(values).to(self.device, getattr(torch, dtype), copy=True)

    def _pair(self, work: Callable[[], Any], checked: Callable[[], Any] | None = None) -> Pair:
        return lambda: (work(), self._wait()), lambda: _head((checked or work)())

    def _ways(self, make: Callable[[Any], Callable[[], Any]], *names: str) -> dict[str, Any]:
        """By mode, what `make` gives for that mode's way to prepare a function."""
        ways = {name: make(_PREPARE[name]) for name in names or _PREPARE}
        if self.device == "cuda":
            ways |= {f"{name}, graph": _Graphed(work) for name, work in ways.items()}
        return ways

    def _modes(
        self, function: Callable[..., Any], *inputs: Any, only: tuple[str, ...] = ()
    ) -> Modes:
        ways = self._ways(lambda prepare: functools.partial(prepare(function), *inputs), *only)
        return {name: self._pair(work) for name, work in ways.items()}

    def chain(self, values: np.ndarray) -> Pair:
        x = self._tensor(values)
        return self._pair(torch.inference_mode()(lambda: cases.chain(x)))

    def gelu(self, values: np.ndarray) -> Modes:
        work = functools.partial(cases.gelu, torch.tanh)
        return self._modes(lambda x: work(x), self._tensor(values), only=("compiled",))

    def adam(self, start: np.ndarray, slope: np.ndarray) -> Modes:
        def in_place(p: Any, g: Any, m: Any, v: Any, step: Any) -> Any:
            for old, new in zip((p, m, v), cases.adam(p, g, m, v, step), strict=True):
                old.copy_(new)

        g, compiled = self._tensor(slope), _compile(in_place)
        p, q, m, v = map(self._tensor, (start, start, 0 * start, 0 * start))
        compiled(p, p.clone(), m, v, p.new_ones(()))
        second, optimizer = p.new_full((), 2), torch.optim.Adam([q], cases.RATE, fused=True)
        q.grad = q.clone()
        optimizer.step()
        q.grad = g
        return {
            "compiled": self._pair(lambda: (compiled(p, g, m, v, second), p)[1]),
            "fused": self._pair(lambda: (optimizer.step(), q)[1]),
        }

    def total(self, values: np.ndarray, axis: int) -> Modes:
        return self._modes(lambda x: x.sum(axis), self._tensor(values))

    def matmul(self, left: np.ndarray, right: np.ndarray, dtype: str) -> Modes:
        a, b = self._tensor(left, dtype), self._tensor(right, dtype)
        return self._modes(torch.matmul, a, b, only=("eager",))

    def attention(self, qkv: list[np.ndarray], dtype: str) -> Modes:
        given = [self._tensor(a, dtype) for a in qkv]
        work = functools.partial(functional.scaled_dot_product_attention, *given, is_causal=True)
        return {
            name: self._pair(way, lambda way=way: way()[0, 0].flip(0))  # type: ignore[misc]
            for name, way in self._ways(lambda _: work, "eager").items()
        }

    def operation(self, name: str, *values: Any) -> Pair | Modes:
        if name == "normal":
            draw = functools.partial(torch.randn, *values, device=self.device)
            return self._pair(draw, lambda: draw()[: 10**6].std())
        types = {"f": "float32", "c": "complex64", "i": "int64"}
        inputs = [self._tensor(x, types[x.dtype.kind]) for x in values]
        if name == "copy":
            return self._pair(functools.partial(torch.neg, *inputs, out=inputs[0].clone()))
        if name in _COMPILED:
            return self._modes(_COMPILED[name], *inputs)
        if name in _SINGLE:
            return self._pair(functools.partial(_SINGLE[name], *inputs))
        last = [x.permute(0, 3, 1, 2) for x in inputs]
        layouts = {"channels last": last, "channels first": [x.contiguous() for x in last]}
        return {
            name: self._pair(functools.partial(_convolution, *given))
            for name, given in layouts.items()
        }

    def training(self, start: list[list[np.ndarray]], *batch: np.ndarray) -> Modes:
        # As a pure function the whole step is one graph, with the backward pass and the update.
        gradient = torch.func.grad(lambda *given: cases.mlp_loss(torch.relu, *given))
        layers = [list(map(self._tensor, layer)) for layer in start]
        step = _compile(lambda layers, x, y: cases.descended(layers, gradient(layers, x, y)))
        work = functools.partial(step, layers, *map(self._tensor, batch))
        return {
            name: self._pair(way, lambda way=way: way()[0][0] - layers[0][0])  # type: ignore[misc]
            for name, way in self._ways(lambda _: work, "compiled").items()
        }

    def _decoder(self, weights: llama.Weights, batch: int) -> tuple[Any, Pair]:
        """The model with the positions before the check filled in, and eager decoding."""
        model = _MODELS["Llama"](weights, self._tensor, llama.CAPACITY, batch)
        step = torch.inference_mode()(model.step(_PREPARE["eager"]))
        step(model.tokens(0, llama.TRIAL), slice(0, llama.TRIAL))

        def decode(start: int = llama.PROMPT, count: int = llama.DECODED) -> Any:
            tokens = model.tokens(start, start + 1)
            for position in range(start, start + count):
                tokens, logits = step(tokens, slice(position, position + 1))
            return logits

        return model, self._pair(decode, lambda: decode(llama.TRIAL, 1))

    def decode_eagerly(self, weights: llama.Weights, batch: int, *_: bool) -> Modes:
        if self.device == "cpu":
            return self.decode(weights, batch)
        return {"eager": self._decoder(weights, batch)[1]}

    def decode(self, weights: llama.Weights, batch: int, *_: bool) -> Modes:
        model, eager = self._decoder(weights, batch)
        step, tokens, place = model.step(_compile), model.tokens(0, 1), model.places[:1].clone()

        def advance() -> Any:
            following, logits = step(tokens, place)
            tokens.copy_(following), place.add_(1)
            return logits

        if self.device == "cuda":
            advance = _Graphed(advance)
            place.fill_(llama.PROMPT), advance()

        def decode(start: int = llama.PROMPT, count: int = llama.DECODED) -> Any:
            tokens.copy_(model.tokens(start, start + 1)), place.fill_(start)
            return [advance() for _ in range(count)][-1]

        name = "compiled, graph" if self.device == "cuda" else "compiled"
        return {"eager": eager, name: self._pair(decode, lambda: decode(llama.TRIAL, 1))}

    def prompt(self, weights: llama.Weights) -> Modes:
        model = _MODELS["Llama"](weights, self._tensor, llama.LONG_PROMPT, 1)
        given = model.tokens(0, llama.LONG_PROMPT), slice(0, llama.LONG_PROMPT)

        def make(prepare: Any) -> Callable[[], Any]:
            step = model.step(prepare)
            return lambda: step(*given)[1]

        return {name: self._pair(work) for name, work in self._ways(make).items()}

    def _trained(self, setup: gpt.Setup, mode: str, graph: bool = False) -> Pair:
        trainer = _MODELS["Trainer"](setup, self._tensor, _PREPARE[mode])
        trainer.step(self._tensor(setup.shares(True)))
        moment = trainer.optimizer.state[trainer.outer[1]]["exp_avg"][0, : gpt.TRIAL_FEATURES]
        gradient = moment.float() / (1 - gpt.MOMENTUM)
        work = functools.partial(trainer.step, self._tensor(setup.shares(False)))
        return self._pair(_Graphed(work) if graph else work, lambda: gradient)

    def gpt2_compiled(self, setup: gpt.Setup) -> Pair:
        return self._trained(setup, "compiled")

    def gpt2(self, setup: gpt.Setup) -> Modes:
        if self.device == "cuda":
            return {"compiled, graph": self._trained(setup, "compiled", True)}
        return {mode: self._trained(setup, mode) for mode in _PREPARE}

    def program(self, case: Case, compiled: bool = False, wide: bool = False) -> Modes:
        """With `wide` it computes in float32, from the same rounded inputs."""

        def convert(x: np.ndarray) -> Any:
            if x.dtype.kind != "f":
                return self._tensor(x, "int64")
            return self._tensor(x, case.dtype).float() if wide else self._tensor(x, case.dtype)

        def sample(a: Any) -> np.ndarray:
            places = self._tensor(sampled(a.numel()), "int64")
            return a.detach().ravel()[places].float().cpu().numpy()

        def pair(work: Callable[[], Any]) -> Pair:
            return self._pair(work)[0], lambda: {k: sample(a) for k, a in (work() | kept()).items()}

        setting = _PROGRAMS["Setting"](compiled, case.dtype == "float16")
        step, kept = _PROGRAMS[case.function](setting, *case.inputs(convert))
        ways = self._ways(lambda _: step, "compiled" if compiled else "eager")
        return {name: pair(work) for name, work in ways.items()}
