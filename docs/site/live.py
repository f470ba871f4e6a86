"""Gives mkdocstrings the objects as Python has them: tables and Cython make many of them."""

import enum
import inspect
import re
from typing import Any

import griffe

from docs.site import public
from nuvec import nn

_LAYER = re.compile(r"`([A-Z]\w+)`")
_KINDS = {
    inspect.Parameter.POSITIONAL_ONLY: griffe.ParameterKind.positional_only,
    inspect.Parameter.POSITIONAL_OR_KEYWORD: griffe.ParameterKind.positional_or_keyword,
    inspect.Parameter.VAR_POSITIONAL: griffe.ParameterKind.var_positional,
    inspect.Parameter.KEYWORD_ONLY: griffe.ParameterKind.keyword_only,
    inspect.Parameter.VAR_KEYWORD: griffe.ParameterKind.var_keyword,
}


def _layer(match: re.Match[str]) -> str:
    """Layers name each other without their module."""
    return public.link(match[1], f"nuvec.nn.{match[1]}") if match[1] in nn.__all__ else match[0]


def _docstring(value: Any) -> griffe.Docstring | None:
    text = public.linked(_LAYER.sub(_layer, public.markdown(value)))
    return griffe.Docstring(text) if text else None


def _default(value: Any) -> str | None:
    if value is inspect.Parameter.empty:
        return None
    text = repr(value).replace("mlx.core.", "")
    return getattr(value, "__name__", "...") if "<" in text else text


def _function(name: str, value: Any, **more: Any) -> griffe.Function:
    try:
        given = list(inspect.signature(value).parameters.values())
    except ValueError:  # Cython keeps the signatures of few classes
        given = []
    parameters = griffe.Parameters(
        *(griffe.Parameter(p.name, kind=_KINDS[p.kind], default=_default(p.default)) for p in given)
    )
    return griffe.Function(name, parameters=parameters, **more)


def _model(name: str, value: Any) -> griffe.Object:
    if inspect.isroutine(value):
        return _function(name, value, docstring=_docstring(value))
    if not inspect.isclass(value):
        return griffe.Attribute(name, docstring=_docstring(value))
    model = griffe.Class(name, docstring=_docstring(value))
    if not issubclass(value, enum.Enum):
        model.set_member("__init__", _function("__init__", value))
    if issubclass(value, nn.Module) and value is not nn.Module:
        call = _function("__call__", value.__call__)
        if len(call.parameters) > 2:  # more than the layer and its input
            model.set_member("__call__", call)
    for key, member in public.members(value).items():
        if member.__doc__:
            model.set_member(key, _model(key, member))
    return model


class Live(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **kwargs: Any) -> None:
        pkg.members.clear()
        for module in public.modules():
            path = module.__name__.split(".")[1:]
            if path:
                pkg.set_member(path, griffe.Module(path[-1], filepath=pkg.filepath))
            for name, value in public.members(module).items():
                if not public.is_value(value):
                    pkg.set_member([*path, name], _model(name, value))
