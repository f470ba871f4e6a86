"""The base of `Module`, which finds an entry as an attribute without first raising an error."""

from cpython.dict cimport PyDict_GetItem
from cpython.object cimport PyObject, PyObject_GenericGetAttr

cdef extern from "Python.h":
    ctypedef struct Slots "PyTypeObject":
        PyObject* (*tp_getattro)(PyObject*, PyObject*)
    Slots* slots_of "Py_TYPE"(object of)
    PyObject* _PyType_Lookup(Slots* kind, object name)
    dict PyObject_GenericGetDict(object of, void* context)


cdef class Entries(dict):
    def __getattribute__(self, name):
        cdef PyObject* found = PyDict_GetItem(self, name)
        if found == NULL:
            return PyObject_GenericGetAttr(self, name)
        entry = <object>found
        if (_PyType_Lookup(slots_of(self), name) == NULL
                and name not in PyObject_GenericGetDict(self, NULL)):
            return entry
        try:
            return PyObject_GenericGetAttr(self, name)
        except AttributeError:
            return entry


def skip_fallback(type kind not None):
    """For a subclass whose `__getattr__` finds no more. Calling both takes thrice as long."""
    if kind.__getattribute__ is Entries.__getattribute__:
        (<Slots*>kind).tp_getattro = (<Slots*>Entries).tp_getattro
