"""The derivatives of gathers and scatters."""

from collections.abc import Sequence
from typing import Any

from nuvec import ops as m
from nuvec.core.dtype import int64
from nuvec.frontend.array import array
from nuvec.ops.indexing import gather, scatter


def _gather(g: array, out: array, inputs: Sequence[array], folded: bool) -> list[array | None]:
    table, rows = inputs
    return [scatter(m.zeros_like(table), rows, g, "add", folded), None]


def _scatter(
    g: array, out: array, inputs: Sequence[array], mode: str, folded: bool
) -> list[array | None]:
    table, rows, updates = inputs

    def read(source: array) -> array:
        return gather(source, rows, folded)

    def write(target: array, values: array, how: str) -> array:
        return scatter(target, rows, values, how, folded)

    if mode == "add":
        return [g, None, read(g)]
    if mode == "set":
        # Of the updates to one row, only the last shows in the result.
        turns = m.arange(rows.size, dtype=int64).reshape(rows.shape)
        last = read(write(m.zeros(len(table), int64), turns, "maximum")) == turns
        last = last.reshape(rows.shape + (1,) * (table.ndim - 1))
        return [write(g, m.zeros_like(updates), "set"), None, m.where(last, read(g), 0)]
    if mode == "multiply":
        # An update's partners are the row's other factors, which a zero keeps a quotient from
        # giving.
        zero = updates == 0
        factors = m.where(zero, 1, updates)
        zeros = read(write(m.zeros(table.shape, int64), zero.astype(int64), "add"))
        others = m.where(zeros == zero, read(write(g * table, factors, mode)) / factors, 0)
        return [write(g, updates, mode), None, others]
    kept, chosen = table == out, updates == read(out)
    share = g / write(kept.astype(g.dtype), chosen.astype(g.dtype), "add")
    return [m.where(kept, share, 0), None, m.where(chosen, read(share), 0)]


VJP: dict[str, Any] = {"Gather": _gather, "Scatter": _scatter}
