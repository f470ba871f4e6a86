"""Fast forms of mlx-lm's recurrent layers, for the devices on which it has no kernel.

mlx-lm has its kernels only on Metal, and elsewhere calls a slow function. When the module of such a
function is imported, one that computes the same takes its place. So `metal.is_available()` stays
truthful, for clients that ask for other ends.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any, NamedTuple

from nuvec import ops as m
from nuvec.core.dtype import float32, promote
from nuvec.frontend.array import array
from nuvec.nn.activations import silu
from nuvec.ops.gated_delta import gated_delta_update
from nuvec.ops.norms import rms_norm
from nuvec.ops.primitive import apply
from nuvec.ops.reduce import widened
from nuvec.ops.selective_scan import SELECTIVE_SCAN
from nuvec.transforms.control import associative_scan

Result = tuple[array, Any]


def _gated_delta(q: array, k: array, v: array, *rest: Any) -> Result:
    out, state = gated_delta_update(q, k, v, *rest)
    return out.astype(q.dtype), state


def _state_space_step(
    x: array, log_rates: array, into: array, out_of: array, skip: array, dt: array, dt_bias: array,
    state: array | None, limits: Sequence[float], mask: array | None, lengths: array | None, _: int,
) -> Result | None:  # fmt: skip
    """One token of Mamba-2, which would otherwise go through the matmuls that serve a prompt."""
    if x.shape[1] != 1 or state is None or mask is not None or lengths is not None:
        return None
    (batch, _, heads, width), groups = x.shape, into.shape[2]
    by_group = (batch, groups, heads // groups, -1, 1)
    step = m.clip(m.logaddexp(dt.astype(float32) + dt_bias, 0), limits[0], limits[1])
    decay = m.exp(-step * m.exp(log_rates)).reshape(by_group)
    inflow = (step[..., None] * x).reshape(by_group)
    into, out_of = (a.reshape(batch, groups, 1, 1, -1) for a in (into, out_of))
    moved = decay * state.reshape(*by_group[:3], width, -1) + inflow * into
    out = (moved * out_of).sum(-1).reshape(x.shape).astype(x.dtype)
    return out + x * skip[:, None], moved.reshape(state.shape)


def _gated_recurrence(x: array, decay: array, state: array | None) -> Result | None:
    """Griffin's h = decay * h + x, in logarithmic depth."""
    if x.shape[1] == 1:
        return None
    terms = widened(decay), widened(x)
    left, states = associative_scan(lambda a, b: (a[0] * b[0], b[0] * a[1] + b[1]), terms, 1)
    states = (states if state is None else states + left * state[:, None]).astype(x.dtype)
    return states, states[:, -1]


def _selective_scan(
    layer: Any,
    norms: Sequence[Callable[[array], array]],
    x: array,
    rates: array,
    state: array | None,
) -> Result:
    """Mamba-1 over x of (batch, length, channels). Its three projections have those norms."""
    rank, dtype = layer.time_step_rank, promote(x.dtype, rates.dtype)
    parts = m.split(layer.x_proj(x), [rank, rank + layer.ssm_state_size], -1)
    step, into, out_of = (norm(a) for norm, a in zip(norms, parts, strict=True))
    step = m.logaddexp(widened(layer.dt_proj(step)), 0)
    state = m.zeros((len(x), *rates.shape)) if state is None else state
    inputs = [a.astype(promote(dtype, float32)) for a in (x, step, into, out_of, rates, state)]
    out, state = apply(SELECTIVE_SCAN, inputs)
    return (out + layer.D * x).astype(dtype), state.astype(dtype)


def _jamba(layer: Any, x: array, rates: array, state: array | None) -> Result | None:
    norms = layer.dt_layernorm, layer.b_layernorm, layer.c_layernorm
    return None if x.shape[1] < 2 else _selective_scan(layer, norms, x, rates, state)


def _mamba(layer: Any, given: array, window: array | None, state: array | None) -> Result | None:
    """The whole block, since its loop is in no function of its own."""
    if given.shape[1] < 2:
        return None

    def norm(a: array) -> array:
        return rms_norm(a, None, layer.args.mixer_rms_eps) if layer.use_bcdt_rms else a

    (x, gate), kept = m.split(layer.in_proj(given), 2, -1), layer.conv_kernel_size - 1
    before = m.zeros((len(x), kept, x.shape[2]), x.dtype) if window is None else window
    seen = m.concatenate([before, x], 1)
    x, rates = silu(layer.conv1d(seen)), -m.exp(layer.A_log)
    y, state = _selective_scan(layer, [norm] * 3, x, rates, state)
    return layer.out_proj(silu(gate) * y), (m.copy(seen[:, given.shape[1] :]), state)


class _Replacement(NamedTuple):
    name: str  # of a function, or of a class and its method
    parameters: str  # a release whose function has others keeps it
    function: Callable[..., Result | None]  # it gives None to leave a call to mlx-lm


_REPLACEMENTS = {
    "mlx_lm.models.gated_delta": _Replacement(
        "gated_delta_ops", "q k v g beta state mask", _gated_delta
    ),
    "mlx_lm.models.ssm": _Replacement(
        "ssm_attn",
        "x A_log B C D dt dt_bias state time_step_limit mask lengths step",
        _state_space_step,
    ),
    "mlx_lm.models.mamba": _Replacement(
        "MambaBlock._process_sequence", "self x conv_cache state_cache", _mamba
    ),
    "mlx_lm.models.jamba": _Replacement("JambaMambaMixer.ssm_step", "self x A state", _jamba),
    "mlx_lm.models.recurrent_gemma": _Replacement("rnn_scan", "x a h0", _gated_recurrence),
}


def _replace(module: ModuleType, new: _Replacement) -> None:
    kind, _, name = new.name.rpartition(".")
    owner, parameters = getattr(module, kind, None) if kind else module, new.parameters.split()
    old = getattr(owner, name, None)
    if not old or [*(signature := inspect.signature(old)).parameters] != parameters:
        return
    defaults = {key: parameter.default for key, parameter in signature.parameters.items()}

    @functools.wraps(old)
    def call(*args: Any, **kwargs: Any) -> Result:
        rest = (kwargs.get(key, defaults[key]) for key in parameters[len(args) :])
        return new.function(*args, *rest) or old(*args, **kwargs)

    setattr(owner, name, call)


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _replace(module, _REPLACEMENTS[self.name])


class _Finder(MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _REPLACEMENTS else None
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = _Loader(name, spec.loader.path)
        return spec


def install() -> None:
    sys.meta_path.insert(0, _Finder())
