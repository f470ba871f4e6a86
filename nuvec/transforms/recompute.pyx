"""The values that a derivative computes again, because that is cheaper than storing them.

Those are the inner values of a short element-wise chain over one large array, such as an
activation. The copy fuses with the derivative, so only the chain's root is kept, and the bits are
the same.
"""

cimport cython

from nuvec.core.primitive cimport Kind
from nuvec.frontend.array cimport wrap
from nuvec.schedule.axes cimport same_dims

from nuvec.frontend.calls import make
from nuvec.ops.shape import depends

cdef int LEAST_SIZE = 1 << 12, LONGEST = 16


@cython.final
cdef class Recomputed:
    def __cinit__(self, dict steps, list outputs):
        cdef Node node, source
        cdef list large = [node for node in steps
                           if node.primitive.kind == Kind.ELEMENTWISE and node.size >= LEAST_SIZE]
        cdef set stored = set(outputs)
        self.steps, self.built, self.chains, self.stored = steps, {}, {}, stored
        if not large:
            return
        for node, sources in steps.items():
            if node.primitive.kind == Kind.ELEMENTWISE:
                stored.update([source for source in sources if not same_dims(source, node)])
            elif node.primitive.name != "Sum":
                stored.update(sources)
        for node in large:
            if node not in stored:
                self.extend_chain(node)

    cdef int extend_chain(self, Node node) except -1:
        cdef Node source, own, root = None
        cdef int distance, farthest = 0
        for source in self.steps[node]:
            if same_dims(source, node):
                own, distance = self.chains.get(source) or (source, 0)
                if root is not None and own is not root:
                    return 0
                root, farthest = own, max(farthest, distance)
        if root is not None and farthest < LONGEST and root.dtype.size <= node.dtype.size:
            self.chains[node] = root, farthest + 1
        return 0

    cdef list inputs_of(self, Node node):
        """For the rule of an element-wise node."""
        cdef list sources = self.steps[node]
        cdef Node first = sources[0]
        # max(a, b) > b exactly where a > b, so a result that is kept anyway can stand for `a`.
        if (node.size >= LEAST_SIZE and node in self.stored and first in self.steps
                and first not in self.stored and first not in self.chains
                and node.primitive.name in ("Maximum", "Minimum")):
            sources = [node, sources[1]]
        return [self.value_of(source) for source in sources]

    cdef object value_of(self, Node node):
        """The value of `node`, for a derivative rule to use."""
        return self.copy(node) if node in self.chains else wrap(node)

    cdef object copy(self, Node node):
        cdef Node source
        if node in self.built:
            return self.built[node]
        if node in self.chains:
            inputs = [self.copy(source) if same_dims(source, node) else wrap(source)
                      for source in self.steps[node]]
            made = make(node.primitive, inputs, node.params, (node.dims, node.dtype), node.stream)
        else:
            # A node of its own keeps `compile` from merging the copy with the original.
            made = depends(wrap(node), [])
        self.built[node] = made
        return made
