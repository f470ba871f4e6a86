"""Primitives: the operations that nodes record."""

cimport cython

from nuvec.core.dtype cimport Dtype

from nuvec.base.elementwise import OPS
from nuvec.core.dtype import BY_NAME


@cython.final
@cython.no_gc
@cython.freelist(32)
cdef class Primitive:
    """An operation, apart from its inputs. `params` is hashable and decides the result."""

    def __cinit__(self, str name not None, Kind kind, tuple params not None=()):
        self.name, self.kind, self.params = name, kind, params
        self.fallible = kind == HOSTED or name in ("Gather", "Scatter")

    def __repr__(self):
        return f"{self.name}{self.params or ''}"


cdef Primitive from_row(int code, object row):
    cdef Primitive primitive = Primitive(row.name, ELEMENTWISE)
    cdef Dtype dtype
    primitive.code, primitive.table_row = code, row
    primitive.promotion = ("same", "float", "test", "logical", "given").index(row.promotion)
    for dtype in BY_NAME.values():
        if row.expression(dtype.kind) is not None:
            primitive.accepts |= 1 << dtype.code
    return primitive


ELEMENTWISE_PRIMITIVES = {row.name: from_row(code, row) for code, row in enumerate(OPS.values())}
