"""The walk over a tree, which each training step takes several times."""

from cpython.object cimport Py_TYPE, PyObject, PyTypeObject

from nuvec.base.branches import by_key, fields_of, is_record, rebuild

cdef extern from "Python.h":
    PyObject* _PyType_Lookup(PyTypeObject* kind, object name)

cdef int MAX_DEPTH = 500


cpdef mapped(fn, tree, tuple rest, is_leaf, bint builds=True, int depth=0):
    """`tree_map`. Unless it `builds` a tree, it only calls `fn`."""
    cdef bint is_branch = isinstance(tree, (dict, list, tuple)) or (
        _PyType_Lookup(Py_TYPE(tree), "__dataclass_fields__") != NULL and is_record(tree))
    if (is_leaf is not None and is_leaf(tree)) or not is_branch:
        return fn(tree, *rest) if rest else fn(tree)
    if depth > MAX_DEPTH:
        raise RecursionError("A tree is nested too deeply, or contains itself.")
    cdef list parts = []
    named = None
    if not isinstance(tree, (list, tuple)):
        named = tree if isinstance(tree, dict) else fields_of(tree)
        rest = rest and tuple([r if isinstance(r, dict) else by_key(r) for r in rest])
    keys = iter(range(len(tree)) if named is None else named) if rest else None
    for child in tree if named is None else named.values():
        key = next(keys) if rest else None
        others = rest and tuple([r[key] for r in rest])
        child = mapped(fn, child, others, is_leaf, builds, depth + 1)
        if builds:
            parts.append(child)
    if not builds or type(tree) is list:
        return parts
    return dict(zip(tree, parts)) if type(tree) is dict else rebuild(tree, parts)
