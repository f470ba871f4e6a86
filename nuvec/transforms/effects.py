"""Printing from a function that is traced without values.

Such a trace has a scope. Its token is a further argument, a boolean that says whether to print, so
`vmap` can silence an example. Each effect takes the token and gives it back, and all that they give
is a further result. Nothing orders them but the order of building, in which nodes run.
"""

import contextvars
import functools
import operator
import string
from typing import NamedTuple, Self

from nuvec.core.dtype import bfloat16, bool_
from nuvec.core.node import Trace
from nuvec.core.primitive import Kind, Primitive
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops.primitive import Type, over_leading_axes, require, zero_derivative


class Scope:
    def __init__(self, trace: Trace) -> None:
        self.token: array | None = None  # a placeholder, once an effect has asked for it
        self.trace, self.given_back = trace, list[array]()

    def __enter__(self) -> Self:
        self._entered = current.set(self)
        return self

    def __exit__(self, *error: object) -> None:
        current.reset(self._entered)

    @property
    def tokens(self) -> list[array]:
        """The further arguments: none or one."""
        return [] if self.token is None else [self.token]

    def results(self) -> list[array]:
        """The further results: as many."""
        return [functools.reduce(operator.and_, self.given_back, a) for a in self.tokens]


current: contextvars.ContextVar[Scope | None] = contextvars.ContextVar("scope", default=None)


def token() -> array:
    scope = current.get()
    if scope is None:
        return array(True)
    if scope.token is None:
        scope.token = calls.placeholder(scope.trace, (), bool_, "a print in a traced function")
    return scope.token


def outstanding() -> list[array]:
    """What the effects so far of the function that is being traced have given back."""
    scope = current.get()
    return [] if scope is None else scope.given_back


def complete(given_back: array) -> None:
    """Have an effect happen: now, or else when the function that is being traced runs."""
    scope = current.get()
    if scope is None:
        calls.evaluate(given_back, True)
    else:
        scope.given_back.append(given_back)


class Text(NamedTuple):
    format: str  # whose fields are the arrays' numbers


def _printed(p: Text, token: array, *arrays: array) -> Type:
    fields = [(name, spec) for _, name, spec, _ in string.Formatter().parse(p.format) if name]
    require(all(name.isdecimal() and "{" not in (spec or "") for name, spec in fields))
    require(all(a.shape[: token.ndim] == token.shape and a.dtype is not bfloat16 for a in arrays))
    require(token.dtype is bool_)
    return token.shape, bool_


# One line for each true element of the token, with what the other inputs have there.
PRINT = Primitive(
    "Print",
    Kind.HOSTED,
    Text,
    unique=True,
    outputs=_printed,
    differentiable=zero_derivative,
    batch=over_leading_axes,
)
