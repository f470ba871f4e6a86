"""The workloads in MLX's API. They run on nuvec, and on MLX as a peer."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from nuvec.bench import cases, gpt, llama
from nuvec.bench.decoder import Decoder
from nuvec.bench.operations import OPERATIONS
from nuvec.bench.samples import CHECKED, Pair


class Contender:
    def __init__(self, mx: Any, device: str) -> None:
        self.mx, self.version = mx, mx.__version__
        self.peak_gpu_memory = mx.get_peak_memory
        mx.set_default_device(getattr(mx, device))
        mx.clear_cache()

    def _pair(self, work: Callable[[], Any]) -> Pair:
        return lambda: self.mx.eval(work()), lambda: self._head(work())

    def _head(self, result: Any) -> np.ndarray:
        return np.array(result.reshape(-1)[:CHECKED].astype(self.mx.float32))

    def _arrays(self, dtype: str, *values: np.ndarray) -> list[Any]:
        arrays = [self.mx.array(x).astype(getattr(self.mx, dtype)) for x in values]
        self.mx.eval(arrays)
        return arrays

    def chain(self, values: np.ndarray) -> Pair:
        x = self.mx.array(values)
        return self._pair(lambda: cases.chain(x))

    def gelu(self, values: np.ndarray) -> Pair:
        x = self.mx.array(values)
        return self._pair(lambda: cases.gelu(self.mx.tanh, x))

    def adam(self, start: np.ndarray, slope: np.ndarray) -> Pair:
        optimizer = gpt.companion(self.mx, "optimizers").Adam(cases.RATE, bias_correction=True)
        model, gradients = {"w": self.mx.array(start)}, {"w": self.mx.array(slope)}
        optimizer.update(model, dict(model))

        def step() -> Any:
            optimizer.update(model, gradients)
            self.mx.eval(model, optimizer.state)
            return model["w"]

        return step, lambda: self._head(step())

    def total(self, values: np.ndarray, axis: int) -> Pair:
        x = self.mx.array(values)
        return self._pair(lambda: x.sum(axis))

    def matmul(self, left: np.ndarray, right: np.ndarray, dtype: str) -> Pair:
        a, b = self._arrays(dtype, left, right)
        return self._pair(lambda: a @ b)

    def attention(self, qkv: list[np.ndarray], dtype: str) -> Pair:
        work = functools.partial(
            self.mx.fast.scaled_dot_product_attention,
            *self._arrays(dtype, *qkv),
            scale=qkv[0].shape[-1] ** -0.5,
            mask="causal",
        )
        return lambda: self.mx.eval(work()), lambda: self._head(work()[0, 0, ::-1])

    def operation(self, name: str, *values: Any) -> Pair:
        mx, call = self.mx, OPERATIONS[name].call
        inputs = [mx.array(x) if isinstance(x, np.ndarray) else x for x in values]

        def checked() -> np.ndarray:
            result = call(mx, *inputs)
            result = result[0] if isinstance(result, list) else result
            return self._head(result[: 10**6].std() if name == "normal" else result)

        return lambda: mx.eval(call(mx, *inputs)), checked

    def from_list(self, values: np.ndarray) -> Pair:
        rows = values.tolist()
        return self._pair(lambda: self.mx.array(rows))

    def to_list(self, values: np.ndarray) -> Pair:
        x = self.mx.array(values)
        return x.tolist, lambda: np.array(x.tolist()[0])

    def training(self, start: list[list[np.ndarray]], *batch: np.ndarray) -> Pair:
        mx, (x, y) = self.mx, self._arrays("float32", *batch)
        gradient = mx.grad(functools.partial(cases.mlp_loss, lambda a: mx.maximum(a, 0)))
        step = mx.compile(lambda layers, x, y: cases.descended(layers, gradient(layers, x, y)))
        layers = [self._arrays("float32", *layer) for layer in start]
        return (
            lambda: mx.eval(step(layers, x, y)),
            lambda: self._head(step(layers, x, y)[0][0] - layers[0][0]),
        )

    def _copies(self, count: int, dtype: str, values: list[np.ndarray]) -> list[list[Any]]:
        first = self._arrays(dtype, *values)
        copies = [[a * 1 for a in first] for _ in range(count)]
        self.mx.eval(copies)
        return copies

    def _decoder(self, weights: llama.Weights, capacity: int, batch: int) -> Decoder:
        layers = self._copies(weights.model.layers, "bfloat16", weights.layer)
        (table,) = self._arrays("bfloat16", weights.table)
        return Decoder(self.mx, weights.model, table, layers, capacity, batch)

    def decode(self, weights: llama.Weights, batch: int, compiled: bool, quantized: bool) -> Pair:
        decoder, trial = self._decoder(weights, llama.CAPACITY, batch), llama.TRIAL
        if quantized:
            decoder.quantize()
        if compiled:
            decoder.compile()
        self.mx.eval(decoder.logits(decoder.tokens(0, trial), 0), decoder.cache)
        return (
            lambda: decoder.decode(llama.PROMPT, llama.DECODED),
            lambda: self._head(decoder.step(decoder.tokens(trial, trial + 1), trial)[1]),
        )

    decode_eagerly = decode

    def prompt(self, weights: llama.Weights) -> Pair:
        decoder = self._decoder(weights, llama.LONG_PROMPT, 1)
        tokens = decoder.tokens(0, llama.LONG_PROMPT)
        return self._pair(lambda: decoder.logits(tokens, 0))

    def gpt2(self, setup: gpt.Setup) -> Pair:
        mx, tokens, shares = (
            self.mx,
            self.mx.array(setup.tokens),
            self.mx.array(setup.shares(False)),
        )
        parameters = {
            "outer": self._arrays(setup.dtype, *setup.outer),
            "blocks": self._copies(gpt.BLOCKS, setup.dtype, setup.block),
        }
        step, optimizer = gpt.trainer(mx, parameters)
        mx.eval(step(tokens, mx.array(setup.shares(True))), parameters, optimizer.state)
        moment = self._head(optimizer.state["outer"][1]["m"][0, : gpt.TRIAL_FEATURES])
        return (
            lambda: mx.eval(step(tokens, shares), parameters, optimizer.state),
            lambda: moment / (1 - gpt.MOMENTUM),
        )
