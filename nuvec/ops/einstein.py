"""Einstein summation: matmuls of pairs, in the order that NumPy's greedy search finds."""

import math
import re
import string
from typing import NamedTuple

import numpy as np

from nuvec.frontend.array import array
from nuvec.ops import reduce
from nuvec.ops.arrange import diagonal
from nuvec.ops.common import Place, as_array, on
from nuvec.ops.polymorphic import polymorphic
from nuvec.ops.products import any_matmul
from nuvec.ops.shape import squeeze

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


class _Term(NamedTuple):
    labels: str
    value: array

    def size(self, labels: str) -> list[int]:
        return [self.value.shape[self.labels.index(label)] for label in labels]

    def ordered(self, labels: str) -> array:
        return self.value.transpose([self.labels.index(label) for label in labels])

    def keeping(self, wanted: str) -> "_Term":
        """The term with each label once, and summed over those that are not wanted."""
        labels, value = self
        for label in dict.fromkeys(labels):
            while labels.count(label) > 1:
                first = labels.index(label)
                value = diagonal(value, 0, first, labels.index(label, first + 1))
                labels = labels.replace(label, "", 2) + label
        if summed := [i for i, label in enumerate(labels) if label not in wanted]:
            value = reduce.sum(value, summed)
        return _Term("".join(label for label in labels if label in wanted), value)


def _parse(subscripts: str, operands: tuple[array, ...]) -> tuple[list[_Term], str]:
    """The terms and the result's labels, with letters in place of each ellipsis."""
    left, arrow, result = subscripts.replace(" ", "").partition("->")
    given, arrays = left.split(","), [as_array(a, "einsum") for a in operands]
    if len(given) != len(arrays) or not all(map(_TERM.fullmatch, [*given, result])):
        raise ValueError(f"[einsum] {subscripts!r} does not describe {len(arrays)} operands.")
    spare = "".join(c for c in string.ascii_letters if c not in subscripts)
    terms, widest = [], 0
    for text, a in zip(given, arrays, strict=True):
        extra = a.ndim - len(text.replace("...", ""))
        if extra < 0 or (extra and "..." not in text) or extra > len(spare):
            raise ValueError(f"[einsum] The labels {text!r} do not fit shape {a.shape}.")
        terms.append(_Term(text.replace("...", spare[:extra][::-1]), a))
        widest = max(widest, extra)
    if not arrow:
        result = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    result = result.replace("...", spare[:widest][::-1])
    lengths: dict[str, int] = {}
    for labels, a in terms:
        own: dict[str, int] = {}
        for label, n in zip(labels, a.shape, strict=True):
            known = lengths.get(label, 1)
            if own.setdefault(label, n) != n or (known != n and 1 not in (known, n)):
                raise ValueError(
                    f"[einsum] Shape {a.shape} gives {label!r} the length {n}, against {known}."
                )
            lengths[label] = n if known == 1 else known
    if len(set(result)) != len(result) or not set(result) <= set(lengths):
        raise ValueError(
            f"[einsum] The result of {subscripts!r} repeats a label, or has a new one."
        )
    return terms, result


def _path(terms: list[_Term], result: str) -> tuple[list[tuple[int, ...]], str]:
    text = ",".join(term.labels for term in terms) + "->" + result
    shapes = [np.broadcast_to(False, [n or 1 for n in term.value.shape]) for term in terms]
    path, report = np.einsum_path(text, *shapes, optimize=("greedy", 2**62))
    return [tuple(step) for step in path[1:]], report


def _without_broadcast(a: _Term, b: _Term) -> _Term:
    """`a` without the axes of length 1 that meet another length in `b`."""
    gone = [c for c in a.labels if c in b.labels and a.size(c) == [1] != b.size(c)]
    labels = "".join(c for c in a.labels if c not in gone)
    return _Term(labels, squeeze(a.value, [a.labels.index(c) for c in gone]))


def _contract(a: _Term, b: _Term, wanted: str) -> _Term:
    a, b = a.keeping(wanted + b.labels), b.keeping(wanted + a.labels)
    a, b = _without_broadcast(a, b), _without_broadcast(b, a)
    a, b = a.keeping(wanted + b.labels), b.keeping(wanted + a.labels)
    batch = "".join(c for c in a.labels if c in b.labels and c in wanted)
    summed = "".join(c for c in a.labels if c not in wanted)
    rows = "".join(c for c in a.labels if c not in b.labels)
    columns = "".join(c for c in b.labels if c not in a.labels)
    m, k, n = math.prod(a.size(rows)), math.prod(a.size(summed)), math.prod(b.size(columns))
    left = a.ordered(batch + rows + summed).reshape(*a.size(batch), m, k)
    right = b.ordered(batch + summed + columns).reshape(*a.size(batch), k, n)
    product = left * right if k == 1 else any_matmul(left, right)
    return _Term(batch + rows + columns, product.reshape(a.size(batch + rows) + b.size(columns)))


def einsum_path(subscripts: str, *operands: array) -> tuple[list[tuple[int, ...]], str]:
    """The order in which `einsum` combines its operands, and a report of the cost.

    Each step names positions in the list of operands, and appends its result to that list.

    >>> mx.einsum_path("ij,jk,k->i", mx.ones((50, 50)), mx.ones((50, 50)), mx.ones(50))[0]
    [(1, 2), (0, 1)]
    """
    return _path(*_parse(subscripts, operands))


@polymorphic
def einsum(subscripts: str, *operands: array, stream: Place = None) -> array:
    """The product of the operands, summed over the labels that the result lacks: "ij,jk->ik".

    Each letter labels an axis, and "..." stands for the axes that have none. Without "->" the
    result has the labels that occur once, in alphabetical order.

    >>> mx.einsum("bqd,bkd->bqk", mx.ones((2, 5, 8)), mx.ones((2, 7, 8))).shape
    (2, 5, 7)
    >>> mx.einsum("ii", mx.array([[1, 2], [3, 4]])).item()
    5
    """
    terms, result = _parse(subscripts, operands)
    with on(stream):
        for step in _path(terms, result)[0] if len(terms) > 2 else [tuple(range(len(terms)))]:
            first, *others = (terms[i] for i in step)
            terms = [term for i, term in enumerate(terms) if i not in step]
            while others:
                wanted = result + "".join(term.labels for term in terms + others[1:])
                first = _contract(first, others.pop(0), wanted)
            terms.append(first)
        return terms[0].keeping(result).ordered(result)
