# cython: binding=True
"""What each step asks of a `Module` many times: an entry as an attribute, and its parameters."""

from cpython.dict cimport PyDict_GetItem
from cpython.object cimport PyObject, PyObject_GenericGetAttr

from nuvec.frontend.array import array

cdef extern from "Python.h":
    ctypedef struct Slots "PyTypeObject":
        PyObject* (*tp_getattro)(PyObject*, PyObject*)
    Slots* slots_of "Py_TYPE"(object of)
    PyObject* _PyType_Lookup(Slots* kind, object name)
    dict PyObject_GenericGetDict(object of, void* context)

cdef int MAX_DEPTH = 500


cdef class Entries(dict):
    """It finds an entry as an attribute without first raising an error."""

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


cdef inline bint is_parameter_entry(key, value) except -1:
    return isinstance(value, (dict, list, array)) and key[:1] != "_"


cdef bint holds_layer(items, int depth=0) except -1:
    """Whether a module that can have parameters is among the `items`, or nested in them."""
    for item in items:
        if isinstance(item, Entries):
            for key, value in item.items():
                if is_parameter_entry(key, value):
                    return True
        elif isinstance(item, (dict, list, tuple)) and depth < MAX_DEPTH:
            if holds_layer(item.values() if isinstance(item, dict) else item, depth + 1):
                return True
    return False


cpdef bint valid_parameter_filter(module, key, value) except -1:
    """Whether an entry is a parameter or can hold some."""
    if isinstance(value, tuple) and key[:1] != "_" and holds_layer(value):
        raise TypeError(
            f"[parameters] {type(module).__name__}.{key} is a tuple that holds a layer, which "
            "would be neither trained nor saved. Make it a list or, to leave the layer out, start "
            "the attribute's name with an underscore.")
    return is_parameter_entry(key, value)


def trainable_parameter_filter(module, key, value):
    """Like `valid_parameter_filter`, without what is frozen."""
    return valid_parameter_filter(module, key, value) and key not in module._no_grad


cdef object kept_of(module, path, value, tuple rules, int depth=0):
    filter_fn, map_fn, is_leaf_fn = rules
    if is_leaf_fn(module, path, value) if is_leaf_fn else not isinstance(value, (dict, list)):
        return map_fn(value) if map_fn else value
    if isinstance(value, Entries):
        return value.filter_and_map(*rules)
    if depth > MAX_DEPTH:
        raise RecursionError("An entry of a module is nested too deeply, or contains itself.")
    cdef dict parts = {}
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        inner = f"{path}.{key}"
        is_kept = filter_fn(module, inner, child)
        parts[key] = kept_of(module, inner, child, rules, depth + 1) if is_kept else {}
    return parts if isinstance(value, dict) else list(parts.values())


def filtered(module, tuple rules):
    """`Module.filter_and_map`, whose arguments are the `rules`."""
    return {key: kept_of(module, key, value, rules)
            for key, value in module.items() if rules[0](module, key, value)}
