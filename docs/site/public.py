"""nuvec's public names, for the reference and for the tests of their docstrings."""

import importlib
import inspect
import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any

_ROOTS = "array_api as_mlx nn nn.distributed nn.utils optimizers utils"
_EXAMPLE = re.compile(r"^( *)>>> .*(?:\n(?!$).*|\n\n(?= *>>> ).*)*", re.MULTILINE)
_PREFIXES = {"mx": "nuvec", "nuvec": "nuvec", "nn": "nuvec.nn", "optimizers": "nuvec.optimizers"}
_NAME = re.compile(rf"(?<![\[`])`(({'|'.join(_PREFIXES)})(\.[\w.]+)(?:\([^`]*\))?)`(?!\])")


def markdown(value: Any) -> str:
    """Its docstring, with the examples fenced. Markdown would take them for quotations."""
    return _EXAMPLE.sub(r"\1```pycon\n\g<0>\n\1```", inspect.cleandoc(value.__doc__ or ""))


def link(code: str, target: str) -> str:
    """Markdown for `code`, which leads to the entry of `target` if it has one."""
    return f'<autoref identifier="{target}" optional>`{code}`</autoref>'


def linked(text: str) -> str:
    """With a link on each name such as `mx.sum`."""
    return _NAME.sub(lambda match: link(match[1], _PREFIXES[match[2]] + match[3]), text)


def _with_submodules(module: ModuleType) -> Iterator[ModuleType]:
    yield module
    for name in module.__all__:
        if inspect.ismodule(member := getattr(module, name)):
            yield from _with_submodules(member)


def modules() -> list[ModuleType]:
    """Each public module, after the one that holds it."""
    roots = map(importlib.import_module, ["nuvec", *(f"nuvec.{name}" for name in _ROOTS.split())])
    found = {module for root in roots for module in _with_submodules(root)}
    return sorted(found, key=lambda module: module.__name__)


def _order(name: str) -> tuple[bool, str]:
    return name.startswith("_"), name.lower()


def members(owner: Any) -> dict[str, Any]:
    """What a module exports, or the methods and properties that a class itself defines."""
    if inspect.ismodule(owner):
        found = {name: getattr(owner, name) for name in sorted(owner.__all__, key=_order)}
        return {name: value for name, value in found.items() if not inspect.ismodule(value)}
    fields = getattr(owner, "_fields", ())  # a named tuple's docstring describes them
    return {
        name: getattr(owner, name)
        for name, value in sorted(vars(owner).items())
        if name[0] != "_"
        and name not in fields
        and (inspect.isroutine(value) or inspect.isdatadescriptor(value))
    }


def is_value(member: Any) -> bool:
    """Whether it is a constant such as `pi`, which has no docstring of its own."""
    return not (
        inspect.isclass(member) or inspect.isroutine(member) or inspect.isdatadescriptor(member)
    )
