"""`debug.nans`: before each evaluation, its operations are run and checked one at a time."""

import contextlib
import contextvars
import functools
import itertools
import operator
from collections.abc import Iterator

from nuvec import ops as m
from nuvec.core import node as nodes
from nuvec.core.node import Node
from nuvec.core.primitive import Kind
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops.common import on
from nuvec.schedule import evaluate
from nuvec.schedule.control import needed_results
from nuvec.transforms import compile, effects
from nuvec.transforms.control.recording import walk

_checking = contextvars.ContextVar("checking", default=False)


def _nans(arrays: list[array]) -> list[array]:
    return [m.isnan(a) for a in arrays if a.dtype.kind in "fc"]


def _check_branch(node: Node, inputs: list[array], wanted: list[int]) -> None:
    p = node.params
    silent = [*map(m.zeros_like, inputs[1 : 1 + p.tokens]), *inputs[1 + p.tokens :]]
    results = calls.inline(p.if_true if inputs[0].item() else p.if_false, silent)
    _check(calls.nodes_of([results[i] for i in wanted]))


def _check_loop(node: Node, inputs: list[array], wanted: list[int]) -> None:
    p, end = node.params, node.params.carries + node.params.scanned
    needed = needed_results(p.body, p.carries, (*wanted, *[0] * (p.length is None)))
    carries = [m.zeros_like(a) if i in p.tokens else a for i, a in enumerate(inputs[: p.carries])]
    for done in itertools.count():
        if done == p.length or (p.length is None and not carries[0].item()):
            return
        index = p.length - 1 - done if p.reverse else done
        slices = [a[index] for a in inputs[p.carries : end]]
        results = calls.inline(p.body, carries + slices + inputs[end:])
        try:
            _check(calls.nodes_of([results[i] for i in needed]))
        except FloatingPointError as error:
            raise FloatingPointError(f"{error} That was at index {index} of a loop.") from None
        carries = [results[i] if i in needed else a for i, a in enumerate(carries)]


def _check_one(node: Node) -> None:
    primitive, inputs, living = (
        node.primitive,
        list(map(calls.array_of, node.operands)),
        node.living,
    )
    wanted, outputs = [out.position for out in living], list(map(calls.array_of, living))
    m.eval(outputs)
    moves = Kind.ASSIGN <= primitive.kind <= Kind.CALL or not inputs
    made = [] if moves else _nans(outputs)
    if not any(nan.any() for nan in made):
        return
    if primitive.kind == Kind.CONTROL:
        return (_check_loop if primitive.name == "Loop" else _check_branch)(node, inputs, wanted)
    given = [nan if primitive.kind == Kind.ELEMENTWISE else nan.any() for nan in _nans(inputs)]
    if any((nan & ~functools.reduce(operator.or_, given, array(False))).any() for nan in made):
        raise FloatingPointError(f"[debug.nans] {primitive.name} has made a NaN.{node.origin}")


def _check(roots: list[Node]) -> None:
    pending, valueless = walk(roots, lambda node: not node.evaluated)[0][::-1], set[Node]()
    while pending:
        if (node := pending.pop()).evaluated:
            continue
        if node.primitive.kind == Kind.PLACEHOLDER or not valueless.isdisjoint(node.operands):
            valueless.add(node)
        else:
            with on(node.stream):
                _check_one(node)


@contextlib.contextmanager
def nans() -> Iterator[None]:
    """A context that raises `FloatingPointError` at the first operation that makes a NaN.

    The error names the line that built the operation or, in a gradient, the one that it derives
    from. It comes when the array is evaluated, at the latest when the block ends. A NaN that is
    only passed on does not count, and a loop or a branch is searched if a result has one.

    Meanwhile all threads run one operation at a time, and compiled functions run as plain Python.

    Example:
        >>> try:
        ...     with mx.debug.nans():
        ...         y = mx.log(mx.array(-1.0))
        ... except FloatingPointError as error:
        ...     print(str(error).partition(" The")[0])
        [debug.nans] Log has made a NaN.
    """
    if effects.current.get() is not None:
        raise ValueError("[debug.nans] A function that is traced has no values: enclose its call.")
    if nodes.is_watching():
        yield
        return
    built: list[Node] = []

    def inspect(roots: list[Node]) -> None:
        if not _checking.get():
            entered = _checking.set(True)
            try:
                _check(roots)
            finally:
                _checking.reset(entered)
                built[:] = [node for node in built if node.is_held and not node.evaluated]

    with compile.disabled():
        nodes.watch(built)
        evaluate.inspect(inspect)
        try:
            yield
            inspect([out for node in built if node.is_held for out in node.living])
        finally:
            evaluate.inspect(None)
            nodes.watch(None)
