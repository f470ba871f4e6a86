"""Primitives, the operations that nodes record, and the registry of them."""

cimport cython

from nuvec.core.dtype cimport Dtype

from nuvec.core.dtype import BY_NAME

PRIMITIVES = {}


@cython.final
@cython.no_gc
cdef class Primitive:
    """One kind of operation. `params` is the named tuple that, with the inputs, decides its result.

    A `fallible` one can fail for its inputs' values. Two uses of a `unique` one are never merged.
    `ops/primitive.py` describes the rules.
    """

    def __init__(self, str name not None, Kind kind=KERNEL, params=None, *, bint fallible=False,
                 bint unique=False, table_row=None, **rules):
        cdef Dtype dtype
        if name in PRIMITIVES:
            raise ValueError(f"[Primitive] There is a {name} already.")
        self.name, self.kind, self.params = name, kind, params
        self.fallible, self.unique = fallible or kind == HOSTED, unique
        if table_row is not None:
            self.table_row, self.code = table_row, len(PRIMITIVES)
            promotions = "same", "float", "test", "logical", "given"
            self.promotion = promotions.index(table_row.promotion)
            for dtype in BY_NAME.values():
                self.accepts |= (table_row.expression(dtype.kind) is not None) << dtype.code
        self.define(**rules)
        PRIMITIVES[name] = self

    def define(self, *, outputs=None, vjp=None, jvp=None, batch=None, composed=None,
               differentiable=None, rebuild=None, str unexportable=None):
        """Give it its rules, if it was declared below the operations that they are written with."""
        self.outputs, self.vjp, self.jvp, self.batch = outputs, vjp, jvp, batch
        self.composed, self.differentiable = composed, differentiable
        self.rebuild, self.unexportable = rebuild, unexportable
        return self

    def __repr__(self):
        return self.name
