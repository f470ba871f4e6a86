"""Writes `docs/reference/` from the docstrings: `python docs/reference.py`."""

import functools
import inspect
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nuvec
import nuvec.array_api
import nuvec.as_mlx
import nuvec.nn
import nuvec.optimizers
import nuvec.utils

FOLDER = Path(__file__).parent / "reference"
MODULES = (
    "array_api array_api.fft array_api.linalg as_mlx cuda distributed fast fft graph linalg metal "
    "nn nn.init nn.losses nn.utils optimizers profile random utils"
)


class _Shown(str):
    def __repr__(self) -> str:
        return str(self)


def _signature(function: Any) -> str:
    """The parameters without annotations, whose text depends on Python's version."""
    try:
        given = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ""
    parameters = [
        p.replace(
            annotation=p.empty,
            default=_Shown("...")
            if "<" in repr(p.default) and p.default is not p.empty
            else p.default,
        )
        for p in given
        if p.name != "self"
    ]
    return str(inspect.Signature(parameters))


def _entry(name: str, member: Any) -> Iterator[str]:
    is_class = inspect.isclass(member)
    plain = is_class and (
        type(member) is not type
        or not inspect.isfunction(inspect.getattr_static(member, "__init__"))
    )
    yield f"### `{name}{'' if plain else _signature(member)}`\n"
    if member.__doc__ and member.__doc__ != "An enumeration.":
        yield inspect.cleandoc(member.__doc__) + "\n"
    for key, value in sorted(vars(member).items()) if is_class else ():
        described = inspect.isroutine(value) or inspect.isdatadescriptor(value)
        if described and key[0] != "_":
            part = getattr(member, key)
            summary = (part.__doc__ or "").partition("\n")[0]
            yield f"- `{key}{_signature(part)}` {summary}".rstrip() + "\n"


def _page(module: types.ModuleType) -> str:
    names = getattr(module, "__all__", [name for name in vars(module) if name[0] != "_"])
    members = {name: getattr(module, name) for name in sorted(names)}
    members = {name: member for name, member in members.items() if not inspect.ismodule(member)}
    lines = [f"# {module.__name__}\n", inspect.cleandoc(module.__doc__ or "") + "\n"]
    defined = [n for n, x in members.items() if inspect.isroutine(x) or inspect.isclass(x)]
    values = ", ".join(f"`{name}`" for name in members if name not in defined)
    lines += [f"Values: {values}.\n"] if values else []
    return "\n".join(lines + [line for name in defined for line in _entry(name, members[name])])


def pages() -> dict[str, str]:
    """The text of each file."""
    modules: list[Any] = [functools.reduce(getattr, n.split("."), nuvec) for n in MODULES.split()]
    found = {f"{module.__name__}.md": _page(module) for module in [nuvec, *modules]}
    links = "".join(f"- [{name.removesuffix('.md')}]({name})\n" for name in found)
    return found | {
        "README.md": f"# Reference\n\n`docs/reference.py` writes these pages.\n\n{links}"
    }


if __name__ == "__main__":
    for name, text in pages().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
