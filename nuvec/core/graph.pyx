"""A remembered graph: nodes that can be built again over other arguments.

Operations' shortcuts, `compile`, `checkpoint` and exported functions all keep one. Positions number
its values: the arguments, then the constants, then the steps.
"""

cimport cython

from nuvec.core.node cimport Trace, leaf_like, reserve_serials

from operator import attrgetter

cdef int LARGE_FILL = 1 << 20  # bytes


@cython.final
cdef class Graph:
    """The nodes of `body`, each after its inputs. What else they read is a constant.

    A node that has one of the `stand_ins` is recorded as that operation, with its inputs.
    """

    def __cinit__(self, list arguments not None, list body not None, list outputs not None,
                  dict stand_ins=None):
        cdef dict position = {node: i for i, node in enumerate(arguments)}
        cdef list recorded = body if stand_ins is None else [stand_ins[node] for node in body]
        cdef set inside = set(body)
        cdef Node node, source, step
        self.types = [(node.dims, node.dtype) for node in arguments]
        self.constants, self.steps = [], []
        for source in outputs + [source for node in recorded for source in node.operands]:
            if source not in inside and source not in position:
                position[source] = len(position)
                source.handles += 1
                self.constants.append(source)
        for source, node in zip(body, recorded):
            position[source] = len(position)
            step = leaf_like(node)
            step.imitate(node, NULL, 0)
            self.steps.append(step)
            self.edges.push_back(node.arity)
            for operand in node.operands:
                self.edges.push_back(position[operand])
        for node in outputs:
            self.results.push_back(position[node])

    def __dealloc__(self):
        for node in self.constants or ():
            (<Node>node).handles -= 1

    @property
    def captures_tracer(self):
        """Whether a constant belongs to a transform that is still running."""
        return any([(<Node>node).traced() for node in self.constants])

    def listing(self):
        """Each step, with the positions of its inputs."""
        cdef list found = []
        cdef size_t at = 0
        for step in self.steps:
            found.append((step, [self.edges[at + 1 + i] for i in range(self.edges[at])]))
            at += 1 + self.edges[at]
        return found

    def sources(self, results):
        """The positions of the arguments that the results with those numbers are a function of."""
        cdef set needed = {self.results[i] for i in results}
        cdef int at = len(self.types) + len(self.constants) + len(self.steps)
        for _, inputs in reversed(self.listing()):
            at -= 1
            if at in needed:
                needed.update(inputs)
        return {at for at in needed if at < len(self.types)}

    def values(self, list arguments not None):
        """The node at each position, built anew over `arguments`."""
        return self.replay(arguments + self.constants, reserve_serials(len(self.steps)), False)

    def with_results(self, results):
        """The same steps, with the values at those positions as results."""
        cdef Graph graph = Graph([], [], [])
        graph.types, graph.constants = list(self.types), list(self.constants)
        graph.steps, graph.edges, graph.results = self.steps, self.edges, results
        for node in graph.constants:
            (<Node>node).handles += 1
        return graph

    def lift(self):
        """Make the constants further arguments, and return them."""
        constants, self.constants = self.constants, []
        for node in constants:
            self.types.append((node.dims, node.dtype))
            (<Node>node).handles -= 1
        return constants

    cdef list replay(self, list given, uint64_t serial, bint merged, PyObject** targets=NULL):
        """The value at each position: the list of the `given` arguments and constants, extended.

        The new nodes count from `serial`. With `merged`, repeated work is built once. A step
        that has a node among the `targets` makes that one its own.
        """
        cdef list values = given
        cdef vector[PyObject*] inputs
        cdef Node step, node
        cdef size_t at = 0
        cdef int i, n, arity
        for i in range(len(given) if merged else 0):
            values[i] = values[self.firsts[i]]
        for n, step in enumerate(self.steps):
            arity = self.edges[at]
            at += 1 + arity
            if merged and self.firsts[len(values)] != len(values):
                values.append(values[self.firsts[len(values)]])
                continue
            inputs.resize(arity)
            for i in range(arity):
                inputs[i] = <PyObject*>values[self.edges[at - arity + i]]
            node = leaf_like(step) if targets == NULL or targets[n] == NULL else <Node>targets[n]
            node.imitate(step, inputs.data(), arity)
            node.serial = serial + n
            values.append(node)
        return values

    cdef list inlined(self, list arguments):
        """The results. Merging would change the order in which a derivative adds its terms."""
        values = self.replay(arguments + self.constants, reserve_serials(len(self.steps)), False)
        return [values[i] for i in self.results]


cdef list since(list roots, uint64_t first_serial, bint only_traced):
    """The operations under `roots` that were built from `first_serial` on, oldest first."""
    cdef set seen = set()
    cdef list stack = list(roots)
    cdef Node node
    cdef int i
    while stack:
        node = stack.pop()
        if node.serial >= first_serial and node not in seen and (
                node.traced() if only_traced else node.arity):
            seen.add(node)
            for i in range(node.arity):
                stack.append(node.input(i))
    return sorted(seen, key=attrgetter("serial"))


cdef bint is_large_fill(Node node) except -1:
    """Such as the zeros of an embedding's gradient, which cost less to make again than to keep."""
    return (not node.evaluated and node.size * node.dtype.size >= LARGE_FILL
            and node.primitive.name == "Full" and node.input(0).literal)


def traced(Trace trace not None, list arguments not None, list outputs not None):
    """The graph of what depends on the `arguments` of a live trace. The rest is computed once."""
    cdef set varying = set(arguments)
    cdef list body = []
    cdef Node node, source
    for node in since(outputs, trace.serial, True):
        if node not in varying and not varying.isdisjoint(node.operands):
            for source in node.operands:
                if source not in varying and is_large_fill(source):
                    varying.add(source)
                    body.append(source)
            varying.add(node)
            body.append(node)
    return Graph(arguments, body, outputs)


def rewritten(list arguments not None, list outputs not None, stand_in):
    """The graph of the traced nodes, each recorded as `stand_in(node)`."""
    cdef set given = set(arguments)
    cdef dict found = {}
    cdef list stack = list(outputs)
    cdef Node node
    while stack:
        node = stack.pop()
        if node.traced() and node not in given and node not in found:
            found[node] = stand_in(node)
            stack += found[node].operands
    return Graph(arguments, sorted(found, key=attrgetter("serial")), outputs, found)


cdef uint64_t forbidden = 0


cdef void forbid_remembering() noexcept:
    """What is being built depends on more than a key holds, such as a value or how it was made."""
    global forbidden
    forbidden += 1


cdef uint64_t forbidden_count() noexcept:
    """A graph may be remembered only if this has not changed while it was built."""
    return forbidden
