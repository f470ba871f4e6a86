"""The base of `Module`, which finds an entry as an attribute without first raising an error."""

from cpython.dict cimport PyDict_GetItem
from cpython.object cimport PyObject, PyObject_GenericGetAttr, Py_TYPE, PyTypeObject

cdef extern from "Python.h":
    PyObject* _PyType_Lookup(PyTypeObject* kind, object name)


cdef class Entries(dict):
    def __getattribute__(self, name):
        cdef PyObject* found = PyDict_GetItem(self, name)
        if (found == NULL or _PyType_Lookup(Py_TYPE(self), name) != NULL
                or name in <dict>PyObject_GenericGetAttr(self, "__dict__")):
            return PyObject_GenericGetAttr(self, name)
        return <object>found
