"""Records the cases from MLX: `python -m tests.recorded.record`, with MLX installed.

The fixture is JSON, compressed with xz. It also lists MLX's public names with their parameters.
"""

import ast
import importlib
import inspect
import json
import lzma
import multiprocessing
import signal
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from tests.recorded import cases

FIXTURE = Path(__file__).with_name("mlx.json.xz")
MODULES = [
    "core",
    *(
        f"core.{name}"
        for name in ("array", "cuda", "distributed", "fast", "fft", "linalg", "metal", "random")
    ),
]


def read():
    return json.loads(lzma.decompress(FIXTURE.read_bytes()))


def _run(case):
    signal.alarm(5)
    modules = (
        importlib.import_module(f"mlx.{name}") for name in ("core", "nn", "optimizers", "utils")
    )
    return cases.runner(*modules)(case)


def _results():
    """Some cases end MLX's process, and some never end."""
    pool, found = None, {}
    for case in (case for group in cases.GROUPS.values() for case in group):
        pool = pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            found[case] = pool.submit(_run, case).result()
        except BrokenProcessPool:
            pool, found[case] = None, "crashes"
    return found


def _parameters(member):
    """The names that a call may give by position, and by keyword, as the signature states them."""
    text = (getattr(member, "__doc__", None) or "").strip().partition("\n")[0]
    try:
        given = ast.parse(f"def {text.removeprefix('def ')}: pass").body[0].args
    except SyntaxError:
        return None
    by_keyword = [a.arg for a in given.args + given.kwonlyargs if a.arg != "self"]
    return [len(given.posonlyargs + given.args), by_keyword]


def _names():
    found = {}
    for path in MODULES:
        owner = importlib.import_module("mlx.core")
        for name in path.split(".")[1:]:
            owner = getattr(owner, name)
        found[path] = {
            name: None if inspect.isclass(member) else _parameters(member)
            for name, member in inspect.getmembers(owner)
            if not name.startswith("_") or (path == "core.array" and name not in dir(object))
        }
    return found


if __name__ == "__main__":
    version = importlib.import_module("mlx.core").__version__
    fixture = {"mlx": version, "names": _names(), "results": _results()}
    FIXTURE.write_bytes(
        lzma.compress(json.dumps(fixture, separators=(",", ":")).encode(), preset=9)
    )
