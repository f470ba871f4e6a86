"""Gives the array type the methods and the forms of indexing that are written with operations."""

from nuvec.frontend.array import attach, hooks
from nuvec.ops import indexing, math, reduce, shape

_METHODS = {
    math: "abs conj cos exp log log10 log1p log2 reciprocal round rsqrt sin sqrt square",
    reduce: "all any argmax argmin cumsum logsumexp max mean min prod std sum var",
    shape: "flatten moveaxis split squeeze swapaxes view",
}


def install() -> None:
    hooks.update(stack=shape.stack, getitem=indexing.getitem, setitem=indexing.setitem)
    for module, names in _METHODS.items():
        for name in names.split():
            attach(name, getattr(module, name))
    attach("at", property(indexing.At))
    attach("real", property(math.real))
    attach("imag", property(math.imag))
