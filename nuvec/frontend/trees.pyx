"""Trees of arrays, taken apart and put together as quickly as a compiled call needs.

A skeleton is a copy of a tree with a mark in place of each array.
"""

from libcpp.string cimport string

from nuvec.core.node cimport Node
from nuvec.frontend.array cimport array

from nuvec.base.branches import fields_of, has_attributes, is_record, rebuild

cdef int MAX_DEPTH = 500
cdef object SLOT = object()
cdef frozenset PLAIN = frozenset([tuple, list, dict, int, float, bool, str, type(None)])


cdef class Record:
    """The skeleton of a dataclass with arrays. One without any is a constant, and stays itself."""

    cdef object like
    cdef dict fields

    def __cinit__(self, like, dict fields):
        self.like, self.fields = rebuild(like, fields.values()), fields


cdef inline bint has_fields(object tree) except -1:
    return type(tree) not in PLAIN and not isinstance(tree, array) and is_record(tree)


cdef inline object children(object tree):
    if isinstance(tree, (list, tuple)):
        return tree
    return tree.values() if isinstance(tree, dict) else fields_of(tree).values()


cdef inline bint is_branch(object tree, int depth) except -1:
    if not (isinstance(tree, (list, tuple, dict)) or has_fields(tree)):
        return False
    if depth > MAX_DEPTH:
        raise ValueError("[eval] The arguments are nested too deeply, or contain themselves.")
    return True


cdef int collect(object tree, list found, int depth) except -1:
    if isinstance(tree, array):
        found.append(tree)
    elif is_branch(tree, depth):
        for child in children(tree):
            collect(child, found, depth + 1)
    return 0


def arrays_in(tree):
    cdef list found = []
    collect(tree, found, 0)
    return found


cpdef int describe(tree, list arrays, list words, list objects=None, int depth=0) except -1:
    """Append the arrays of `tree` to `arrays`, and all but their shapes to `words`.

    If there is a list for them, objects with attributes go to `objects`.
    """
    cdef Node node
    if isinstance(tree, array):
        node = (<array>tree).node
        arrays.append(tree)
        words.append(node.ndim << 8 | <int>node.dtype.code)
    elif objects is not None and type(tree) not in PLAIN and has_attributes(tree):
        objects.append(tree)
        words.append(SLOT)
    elif is_branch(tree, depth):
        words.append(type(tree))
        if has_fields(tree):
            describe(fields_of(tree, True), [], words, None, depth + 1)
        else:
            words.append(tuple(tree) if isinstance(tree, dict) else len(tree))
        for child in children(tree):
            describe(child, arrays, words, objects, depth + 1)
    else:
        # By its text, a NaN equals itself and -0.0 differs from 0.0.
        words += (type(tree), repr(tree) if isinstance(tree, (float, complex)) else tree)
    return 0


def shapes_of(list arrays not None):
    """The lengths of all the arrays' axes, as bytes."""
    cdef string lengths
    cdef array a
    for a in arrays:
        a.node.shape_was_read()
        lengths.append(<char*>a.node.shape, 8 * a.node.ndim)
    return <bytes>lengths


cpdef skeleton(tree, int depth=0):
    if not is_branch(tree, depth):
        return SLOT if isinstance(tree, array) else tree
    if isinstance(tree, dict):
        return {key: skeleton(child, depth + 1) for key, child in tree.items()}
    if has_fields(tree):
        return Record(tree, skeleton(fields_of(tree), depth)) if arrays_in(tree) else tree
    return rebuild(tree, [skeleton(child, depth + 1) for child in tree])


cpdef pruned(tree, int depth=0):
    """A tree of dicts and lists without the entries that hold no leaf, as a frozen model's many.

    It is `tree` itself if there are none. A list keeps its length.
    """
    if type(tree) not in (dict, list) or not is_branch(tree, depth) or not tree:
        return tree
    cdef list parts = [pruned(child, depth + 1) for child in children(tree)]
    if type(tree) is dict:
        kept = {key: part for key, part in zip(tree, parts) if not is_empty(part)}
    else:
        kept = [] if all([is_empty(part) for part in parts]) else parts
    same = len(kept) == len(tree) and all([a is b for a, b in zip(parts, children(tree))])
    return tree if same else kept


cdef inline bint is_empty(object tree) except -1:
    return type(tree) in (dict, list) and not tree


cpdef filled(bones, arrays):
    """A new tree from a skeleton and an iterator over its arrays."""
    if bones is SLOT:
        return next(arrays)
    if type(bones) is dict:
        return {key: filled(child, arrays) for key, child in (<dict>bones).items()}
    if type(bones) is Record:
        return rebuild((<Record>bones).like, filled((<Record>bones).fields, arrays).values())
    if not isinstance(bones, (list, tuple)):
        return bones
    cdef list parts = [filled(child, arrays) for child in bones]
    if type(bones) is list:
        return parts
    return tuple(parts) if type(bones) is tuple else rebuild(bones, parts)


cpdef write(tree, bones, arrays):
    """Put the arrays where the skeleton has them, in the very containers of `tree`.

    Returns `tree`, or what must take its place if it cannot be changed.
    """
    if type(bones) is dict and isinstance(tree, dict):
        for key, child in (<dict>bones).items():
            tree[key] = next(arrays) if child is SLOT else write(tree.get(key), child, arrays)
        return tree
    if type(bones) is Record and type(tree) is type((<Record>bones).like):
        for name, child in write(fields_of(tree), (<Record>bones).fields, arrays).items():
            object.__setattr__(tree, name, child)
        return tree
    if not (isinstance(bones, (list, tuple)) and isinstance(tree, (list, tuple))):
        return filled(bones, arrays)
    cdef list parts = [
        write(tree[i] if i < len(tree) else None, child, arrays) for i, child in enumerate(bones)]
    if isinstance(tree, tuple):
        return rebuild(bones, parts)
    tree[:] = parts
    return tree
