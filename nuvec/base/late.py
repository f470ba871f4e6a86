"""Imports at first use, which may be in a finalizer after Python has dismantled its importer."""

import atexit
import builtins
import concurrent.futures.thread  # noqa: F401 (GPUs and SciPy need it, and at exit it raises)
import importlib
import io
import signal  # noqa: F401 (loading it that late crashes Python)
import sys
import weakref
from types import ModuleType
from typing import Any

_importer: dict[str, Any] = {}
# Holding them would delay their finalizers. Those that nuvec refers to stay, through its package.
_loaded = weakref.WeakValueDictionary[str, ModuleType]()
_package = sys.modules["nuvec"]


@atexit.register
def _remember() -> None:
    parts = "meta_path", "path", "path_hooks", "path_importer_cache"
    _importer.update({name: getattr(sys, name) for name in parts})
    _loaded.update({name: m for name, m in sys.modules.copy().items() if type(m) is ModuleType})


def import_module(name: str) -> ModuleType:
    if sys.meta_path is None:
        vars(sys).update(_importer)
        sys.modules.update(_loaded)
        builtins.open = io.open
    return importlib.import_module(name)
