import importlib.metadata
import importlib.util
import runpy
import sys
import types
from pathlib import Path

from nuvec.as_mlx import install

USAGE = "usage: python -m nuvec.as_mlx (MODULE | SCRIPT | COMMAND | -c CODE) [ARGUMENTS]"


def _is_module(name: str) -> bool:
    try:
        return importlib.util.find_spec(name) is not None
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        return False


def main() -> None:
    as_module = sys.argv[1:2] == ["-m"]
    sys.argv = sys.argv[1 + as_module :]
    if sys.argv in ([], ["-c"]):
        sys.exit(USAGE)
    target = sys.argv[0]
    if target in ("-h", "--help"):
        return print(f"{USAGE}\n\nRuns it with nuvec in the place of MLX.")
    install()
    if target == "-c":
        program = sys.modules["__main__"] = types.ModuleType("__main__")
        exec(compile(sys.argv.pop(1), "<string>", "exec"), vars(program))
    elif Path(target).is_file():
        sys.path.insert(0, str(Path(target).resolve().parent))
        runpy.run_path(target, run_name="__main__")
    elif not as_module and (
        commands := importlib.metadata.entry_points(group="console_scripts", name=target)
    ):
        sys.exit(commands[target].load()())
    elif all(part.isidentifier() for part in target.split(".")) and _is_module(target):
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        sys.exit(f"[as_mlx] There is no script, command or module {target!r}.")


if __name__ == "__main__":
    main()
