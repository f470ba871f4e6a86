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
from nuvec.core.dtype import float32
from nuvec.frontend.array import array
from nuvec.ops.gated_delta import gated_delta_update

Result = tuple[array, array]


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


class _Replacement(NamedTuple):
    name: str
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
}


def _replace(module: ModuleType, new: _Replacement) -> None:
    old = getattr(module, new.name, None)
    if not old or [*(signature := inspect.signature(old)).parameters] != new.parameters.split():
        return

    @functools.wraps(old)
    def call(*args: Any, **kwargs: Any) -> Result:
        given = signature.bind(*args, **kwargs)
        given.apply_defaults()
        return new.function(*given.args) or old(*args, **kwargs)

    setattr(module, new.name, call)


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
