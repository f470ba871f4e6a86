import importlib.util
import runpy
import sys
from pathlib import Path

from nuvec.as_mlx import install

USAGE = "usage: python -m nuvec.as_mlx MODULE_OR_SCRIPT [ARGUMENTS]"


def _is_module(name: str) -> bool:
    try:
        return importlib.util.find_spec(name) is not None
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        return False


def main() -> None:
    sys.argv = sys.argv[2 if sys.argv[1:2] == ["-m"] else 1 :]
    if not sys.argv:
        sys.exit(USAGE)
    target = sys.argv[0]
    if target in ("-h", "--help"):
        return print(f"{USAGE}\n\nRuns it with nuvec in the place of MLX.")
    install()
    if Path(target).is_file():
        sys.path.insert(0, str(Path(target).resolve().parent))
        runpy.run_path(target, run_name="__main__")
    elif all(part.isidentifier() for part in target.split(".")) and _is_module(target):
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        sys.exit(f"[as_mlx] There is no script or module {target!r}.")


if __name__ == "__main__":
    main()
