"""Gives the array type the methods and the forms of indexing that are written with operations."""

from nuvec.frontend import printing
from nuvec.frontend.array import array, attach, hooks
from nuvec.ops import arrange, exchange, math, reduce, scan, shape, subscripts

_METHODS = {
    arrange: "diag diagonal",
    math: "abs conj cos exp log log10 log1p log2 reciprocal round rsqrt sin sqrt square",
    reduce: "all any argmax argmin logsumexp max mean min prod std sum var",
    scan: "cummax cummin cumprod cumsum logcumsumexp",
    shape: "flatten moveaxis split squeeze swapaxes view",
}


def install() -> None:
    hooks.update(stack=shape.stack, getitem=subscripts.getitem, setitem=subscripts.setitem)
    hooks.update(foreign=exchange.foreign, restore=exchange.unpickled)
    hooks["bytes"] = lambda a: memoryview(exchange.raw(a)).tobytes()
    for module, names in _METHODS.items():
        for name in names.split():
            attach(name, getattr(module, name))
    attach("at", property(subscripts.ArrayAt))
    attach("mT", property(arrange.matrix_transpose))
    attach("real", property(math.real))
    attach("imag", property(math.imag))
    attach("__div__", math.divide)
    attach("__rdiv__", lambda a, b: math.divide(b, a))
    printing.teach_reprlib(array)
