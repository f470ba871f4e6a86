"""Runs programs that were written for MLX: `python -m nuvec.as_mlx MODULE_OR_SCRIPT ARGUMENTS`."""

import importlib
import os
import sys
import types
from importlib.machinery import ModuleSpec
from pathlib import Path

import nuvec
from nuvec import nn, optimizers
from nuvec.as_mlx import recurrences

__all__ = ["install"]

_API_VERSION = "0.32.4"
_CORE = "cuda distributed fast fft linalg metal random"
_LAYERS = (
    "activations base containers convolution convolution_transpose distributed dropout embedding "
    "linear normalization pooling positional_encoding quantized recurrent transformer upsample"
)


def _facade(name: str, *sources: types.ModuleType) -> None:
    """Register a package of that name with the public names of the sources."""
    module = sys.modules[name] = types.ModuleType(name)
    module.__spec__, module.__path__ = ModuleSpec(name, None, is_package=True), []
    vars(module).update({key: getattr(s, key) for s in sources for key in s.__all__})


def install() -> None:
    """From now on `import mlx.core` gives nuvec, here and in the processes that this one starts."""
    loaded = sys.modules.get("mlx.core")
    if loaded is nuvec:
        return
    if loaded is not None:
        raise RuntimeError("[as_mlx] MLX itself is already imported. Call install() before that.")
    _facade("mlx")
    # Packages such as mlx-data add folders to MLX's namespace.
    folders = (Path(entry or ".", "mlx") for entry in sys.path)
    sys.modules["mlx"].__path__ = [str(path.absolute()) for path in folders if path.is_dir()]
    nuvec.__version__ = _API_VERSION
    _facade("mlx.nn", nn)
    _facade("mlx.nn.layers", nn)
    for name in _LAYERS.split():
        _facade(f"mlx.nn.layers.{name}", nn, *[nn.distributed] * (name == "distributed"))
        setattr(sys.modules["mlx.nn"], name, sys.modules[f"mlx.nn.layers.{name}"])
    for name in ("", ".optimizers", ".schedulers"):
        _facade(f"mlx.optimizers{name}", optimizers)
    sys.modules.update({"mlx.core": nuvec, "mlx.utils": importlib.import_module("nuvec.utils")})
    sys.modules.update({f"mlx.core.{name}": getattr(nuvec, name) for name in _CORE.split()})
    sys.modules.update(
        {f"mlx.nn.{name}": getattr(nn, name) for name in ("init", "losses", "utils")}
    )
    for name in [name for name in sys.modules if name.startswith("mlx.")]:
        parent, _, child = name.rpartition(".")
        setattr(sys.modules[parent], child, sys.modules[name])
    recurrences.install()
    # A child finds the module `mlx` in this folder: by the variable, or by multiprocessing's copy
    # of the path.
    folder, others = str(Path(__file__).parent / "path"), os.environ.get("PYTHONPATH", "")
    if folder not in sys.path:
        sys.path.insert(0, folder)
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, others]))
