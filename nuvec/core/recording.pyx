"""A traced function, kept so that its nodes can be built again over other arguments.

Positions number the values of a recording: its arguments, then its constants, then its steps.
"""

cimport cython
from cpython.ref cimport PyObject

from nuvec.core.device cimport current_stream
from nuvec.core.dtype cimport BOOL, dtype_of
from nuvec.core.node cimport Trace, new_leaf, new_node, reserve_serials
from nuvec.core.primitive cimport BUNDLE, COMPILED, EXCHANGE, PROJECTION, Primitive

from operator import attrgetter

cdef Primitive BUNDLED = Primitive("Compiled", BUNDLE)
cdef tuple NEVER_MERGED = ("Copy", "Communication", "Load")
# A recording of that many steps gets scripts, once it has been evaluated that often.
cdef int SCRIPT_STEPS = 24, SCRIPT_AFTER = 2
cdef int LARGE_FILL = 1 << 20  # bytes


cdef list since(list roots, unsigned long long first_serial):
    """The traced nodes under `roots` that were built from `first_serial` on, oldest first."""
    cdef set seen = set()
    cdef list stack = list(roots)
    cdef Node node
    cdef int i
    while stack:
        node = stack.pop()
        if node.serial >= first_serial and node.traced() and node not in seen:
            seen.add(node)
            for i in range(node.arity):
                stack.append(node.input(i))
    return sorted(seen, key=attrgetter("serial"))


cdef bint is_large_fill(Node node) except -1:
    """Such as the zeros of an embedding's gradient, which cost less to make again than to keep."""
    return (not node.evaluated and node.size * node.dtype.size >= LARGE_FILL
            and node.primitive.name == "Full" and node.input(0).literal)


cdef Node representative(Node node, dict found, int depth):
    """The first of the constants that the same operations make of the same values."""
    if node not in found:
        if node.literal:
            key = node.dtype, node.dims, node.value
        elif not (depth and node.arity) or node.primitive.name in NEVER_MERGED:
            key = node
        else:
            key = (node.primitive.name, node.primitive.params, node.dtype, node.dims, node.stream,
                   *[representative(source, found, depth - 1) for source in node.operands])
        found[node] = found.setdefault(key, node)
    return found[node]


@cython.final
cdef class Recording:
    """The operations between `placeholders` and `outputs`, recorded while `trace` is alive."""

    def __cinit__(self, Trace trace not None, list placeholders not None, list outputs not None):
        cdef dict position = {node: i for i, node in enumerate(placeholders)}
        cdef list body = []
        cdef Node node, source, step
        # What does not depend on an argument is a constant, computed once if it is still lazy.
        cdef set varying = set(placeholders)
        for node in since(outputs, trace.serial):
            if any([source in varying for source in node.operands]):
                for source in node.operands:
                    if source not in varying and is_large_fill(source):
                        varying.add(source)
                        body.append(source)
                varying.add(node)
                body.append(node)
        self.arguments, self.constants, self.steps = len(placeholders), [], []
        for source in outputs + [source for node in body for source in node.operands]:
            if source not in varying and source not in position:
                position[source] = len(position)
                source.handles += 1
                self.constants.append(source)
                self.captures_tracer |= source.traced()
        for node in body:
            position[node] = len(position)
            step = new_leaf(node.dtype, node.shape, node.ndim)
            step.primitive, step.stream, step.site = node.primitive, node.stream, node.site
            self.steps.append(step)
            self.edges.push_back(node.arity)
            for source in node.operands:
                self.edges.push_back(position[source])
        for node in outputs:
            self.results.push_back(position[node])
        self.projections = [Primitive("Compiled", PROJECTION, (i,)) for i in range(len(outputs))]
        self.find_twins()
        devices, self.scripts = {node.stream.device for node in body}, {}
        # Before each exchange the ranks agree on it, which a script would skip.
        alone = EXCHANGE not in [node.primitive.kind for node in body]
        if len(devices) == 1 and len(body) >= SCRIPT_STEPS and alone:
            self.device = devices.pop()

    cdef int find_twins(self) except -1:
        cdef dict first = {}, alike = {}
        cdef Node node
        cdef size_t at = 0
        cdef int i, position
        for position in range(self.arguments):
            self.twins.push_back(position)
        for node in self.constants:
            key = representative(node, alike, 32)
            self.twins.push_back(first.setdefault(key, self.twins.size()))
        for node in self.steps:
            inputs = tuple([self.twins[self.edges[at + 1 + i]] for i in range(self.edges[at])])
            at += 1 + self.edges[at]
            key = node if node.primitive.name in NEVER_MERGED else (
                node.primitive.name, node.primitive.params, node.dtype, node.dims, node.stream,
                inputs)
            self.twins.push_back(first.setdefault(key, self.twins.size()))
        return 0

    def lift(self):
        """Turn the constants into further arguments, and return them."""
        constants, self.constants = self.constants, []
        self.arguments += len(constants)
        self.device = None
        for node in constants:
            (<Node>node).handles -= 1
        return constants

    def __dealloc__(self):
        for node in self.constants or ():
            (<Node>node).handles -= 1

    cdef bint wants_script(self) except -1:
        cdef Node node
        if self.device is None or self.expansions < SCRIPT_AFTER:
            return False
        for node in self.stored_constants():
            if not node.evaluated:
                return False
        return True

    cdef list stored_constants(self):
        """The constants that a merged replay reads from memory."""
        cdef int i
        return [self.constants[i] for i in range(len(self.constants))
                if self.twins[self.arguments + i] == self.arguments + i
                and not (<Node>self.constants[i]).literal]

    cdef list with_literals(self, list stored):
        """All arguments and constants, from nodes for the arguments and `stored_constants`."""
        replaced = dict(zip(self.stored_constants(), stored[self.arguments:]))
        return stored[:self.arguments] + [replaced.get(node, node) for node in self.constants]

    cdef list inlined(self, list arguments):
        # Merging repeated work would change the order in which a derivative adds its terms.
        return self.replay(arguments + self.constants, reserve_serials(len(self.steps)), False)

    cdef list replay(self, list given, unsigned long long first_serial, bint merged):
        """The outputs for the arguments and constants that are `given`."""
        cdef list values = list(given)
        cdef vector[PyObject*] inputs
        cdef Node step, node
        cdef size_t at = 0
        cdef int i, arity
        for i in range(len(given) if merged else 0):
            values[i] = values[self.twins[i]]
        for step in self.steps:
            arity = self.edges[at]
            inputs.clear()
            for i in range(arity):
                inputs.push_back(<PyObject*>values[self.edges[at + 1 + i]])
            at += 1 + arity
            if merged and self.twins[len(values)] != len(values):
                values.append(values[self.twins[len(values)]])
                continue
            node = new_leaf(step.dtype, step.shape, step.ndim)
            node.primitive, node.stream, node.site = step.primitive, step.stream, step.site
            node.connect(inputs.data(), arity)
            node.serial = first_serial
            first_serial += 1
            values.append(node)
        return [values[i] for i in self.results]

    cdef bint is_plain(self) except -1:
        """Whether it only copies, and so has nothing for a call to stand for."""
        return len(self.steps) == 1 and (<Node>self.steps[0]).primitive.name == "Copy"

    cdef list call(self, list arguments):
        """The outputs for `arguments`: projections of one producer, which `expand` opens later."""
        cdef int first_step = self.arguments + len(self.constants)
        cdef vector[PyObject*] inputs
        cdef Node node, producer, step
        cdef bint traced = self.captures_tracer
        cdef int i, at
        for node in arguments:
            inputs.push_back(<PyObject*>node)
            traced |= node.traced()
        # Under a transform the body joins the graph at once, so no rule ever meets a producer.
        if traced or self.is_plain():
            return self.inlined(arguments)
        cdef unsigned long long first_serial = reserve_serials(len(self.steps))
        producer = new_node(Primitive("Compiled", COMPILED, (self, first_serial)), dtype_of(BOOL),
                            NULL, 0, inputs.data(), inputs.size(), current_stream())
        cdef PyObject* only = <PyObject*>producer
        cdef list outputs = []
        for i in range(<int>self.results.size()):
            at = self.results[i]
            if at < self.arguments:
                outputs.append(arguments[at])
            elif at < first_step:
                outputs.append(self.constants[at - self.arguments])
            else:
                step = self.steps[at - first_step]
                outputs.append(new_node(self.projections[i], step.dtype, step.shape, step.ndim,
                                        &only, 1, step.stream))
        return outputs


cdef int expand(Node producer) except -1:
    """Replace a compiled call's arguments by its body, so that it fuses like any other graph."""
    cdef Recording recording
    recording, first_serial = producer.primitive.params
    recording.expansions = min(recording.expansions + 1, SCRIPT_AFTER)
    given = producer.operands + recording.constants
    return bundle(producer, recording.replay(given, first_serial, True))


cdef int bundle(Node producer, list outputs) except -1:
    cdef vector[PyObject*] inputs
    for node in outputs:
        inputs.push_back(<PyObject*>node)
    producer.connect(inputs.data(), inputs.size())
    producer.primitive = BUNDLED
    return 0
