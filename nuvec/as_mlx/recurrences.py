"""Gives mlx-lm's gated delta layers nuvec's kernel.

mlx-lm has kernels for them only on Metal. Elsewhere it calls `gated_delta_ops`, a Python loop over
the positions. When that module is imported, the function gives way to `fast.gated_delta_update`,
which computes the same. `metal.is_available()` stays truthful, for clients that ask for other ends.
"""

import inspect
import sys
from collections.abc import Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from nuvec.frontend.array import array
from nuvec.ops.gated_delta import gated_delta_update

MODULE = "mlx_lm.models.gated_delta"


def gated_delta_ops(
    q: array,
    k: array,
    v: array,
    g: array,
    beta: array,
    state: array | None = None,
    mask: array | None = None,
) -> tuple[array, array]:
    out, state = gated_delta_update(q, k, v, g, beta, state, mask)
    return out.astype(q.dtype), state


def _redirect(module: ModuleType) -> None:
    """A release whose function takes other arguments keeps its own."""
    loop = getattr(module, "gated_delta_ops", None)
    if loop and [*inspect.signature(loop).parameters] == [
        *inspect.signature(gated_delta_ops).parameters
    ]:
        vars(module)["gated_delta_ops"] = gated_delta_ops


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _redirect(module)


class _Finder(MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == MODULE else None
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = _Loader(name, spec.loader.path)
        return spec


def install() -> None:
    sys.meta_path.insert(0, _Finder())
