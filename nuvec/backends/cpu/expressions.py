"""Joins the interpreter's calls wherever `kernels/expressions.cpp` has one loop for several."""

import collections
import itertools
from collections.abc import Collection, Sequence
from typing import NamedTuple

from nuvec.backends.cpu import library

_COMMUTATIVE = ("Add.float32", "Multiply.float32")


class Call(NamedTuple):
    loop: str
    out: int
    args: list[int]


class _Tree(NamedTuple):
    loop: str
    args: "tuple[_Tree | int, ...]"  # a number is a register


def _spellings(tree: _Tree | int, uniform: Collection[int]) -> list[tuple[str, list[int]]]:
    """The names that its loop could have, the best first, and the registers that it would take."""
    if isinstance(tree, int):
        return [(kind, [tree]) for kind in ("ux" if tree in uniform else "x")]
    found = []
    for given in itertools.product(*(_spellings(arg, uniform) for arg in tree.args)):
        names, registers = zip(
            *(sorted(given) if tree.loop in _COMMUTATIVE else given), strict=True
        )
        found.append((f"{tree.loop}({','.join(names)})", [*itertools.chain(*registers)]))
    return found


def _loop_for(tree: _Tree, uniform: Collection[int]) -> tuple[str, list[int]] | None:
    return next((each for each in _spellings(tree, uniform) if library.find(each[0])), None)


def needed(calls: Sequence[Call], kept: Sequence[int]) -> list[Call]:
    read = set(kept)
    for call in reversed(calls):
        if call.out in read:
            read.update(call.args)
    return [call for call in calls if call.out in read]


def joined(calls: Sequence[Call], kept: Sequence[int], uniform: Collection[int]) -> list[Call]:
    """A value is computed in its reader's loop if it has one reader, or is merely widened."""
    reads = collections.Counter([*kept, *(arg for call in calls for arg in call.args)])
    found, movable = [], dict[int, _Tree]()
    for call in calls:
        tree = _Tree(call.loop, tuple(call.args))
        loop, args = _loop_for(tree, uniform) or (call.loop, call.args)
        for i, arg in enumerate(call.args):
            larger = _Tree(call.loop, (*tree.args[:i], movable.get(arg, arg), *tree.args[i + 1 :]))
            if arg in movable and (better := _loop_for(larger, uniform)):
                tree, (loop, args) = larger, better
        found.append(Call(loop, call.out, args))
        if call.out in kept:
            # An output may lie over an input, so no read may move past its write.
            movable.clear()
        elif reads[call.out] == 1 or (call.loop.startswith("widen") and call.out not in uniform):
            movable[call.out] = tree
    return found
