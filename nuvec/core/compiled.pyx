"""A call of a graph. It is one node until it is evaluated, and then its body or a script."""

from cpython.ref cimport PyObject
from libcpp.vector cimport vector

from nuvec.core.device cimport current_stream
from nuvec.core.node cimport named, new_operation, reserve_serials
from nuvec.core.primitive cimport Kind, Primitive

from nuvec.core import builtin

ctypedef PyObject* Pointer

cdef Primitive COMPILED = builtin.COMPILED, ARGUMENT = builtin.ARGUMENT
# A graph of that many steps gets scripts, once it has been evaluated that often.
cdef int SCRIPT_STEPS = 24, SCRIPT_AFTER = 2


cdef tuple operation_key(Node node, tuple inputs):
    return node.primitive, node.params, node.position, node.dtype, node.dims, node.stream, inputs


cdef Node representative(Node node, dict found, int depth):
    """The first of the constants that the same operations make of the same values."""
    if node not in found:
        if node.literal:
            key = node.dtype, node.dims, node.value
        elif not (depth and node.arity) or node.primitive.unique:
            key = node
        else:
            key = operation_key(node, tuple([
                representative(source, found, depth - 1) for source in node.operands]))
        found[node] = found.setdefault(key, node)
    return found[node]


cdef int find_common_subexpressions(Graph graph, bint bare) except -1:
    """With `bare`, a step that only transforms care about counts as the value that it shows."""
    cdef dict first = {}, alike = {}, shown = {}
    cdef vector[int] firsts = range(len(graph.types))
    cdef Node node
    for node in graph.constants:
        firsts.push_back(first.setdefault(representative(node, alike, 32), firsts.size()))
    for node, sources in graph.listing():
        inputs = []
        for position in sources:
            inputs.append(firsts[position])
        if bare and node.primitive.kind == Kind.CALL:
            shown[firsts.size()] = inputs
        elif bare and node.primitive.name in ("Argument", "StopGradient"):
            firsts.push_back(inputs[0])
            continue
        elif node.primitive.kind == Kind.OUTPUT and sources[0] in shown:
            firsts.push_back(shown[sources[0]][node.position])
            continue
        # Work on a broadcast costs nothing where it fuses, but a pass of its own once it is shared.
        is_own = node.primitive.unique or node.primitive.kind == Kind.BROADCAST
        key = node if is_own else operation_key(node, tuple(inputs))
        firsts.push_back(first.setdefault(key, firsts.size()))
    graph.firsts = firsts
    return 0


cdef int prepare(Graph graph, bint is_body) except -1:
    """For a call, or for the body of a loop or a branch."""
    cdef int first_step = len(graph.types) + len(graph.constants)
    cdef Node step
    find_common_subexpressions(graph, is_body)
    kinds = {step.primitive.kind for step in graph.steps}
    graph.communicates = <int>Kind.EXCHANGE in kinds
    devices, graph.scripts = {step.stream.device for step in graph.steps}, {}
    # Before each exchange the ranks agree on it, which a script would skip.
    if (len(devices) == 1 and (is_body or len(graph.steps) >= SCRIPT_STEPS)
            and not graph.communicates and <int>Kind.CONTROL not in kinds):
        graph.device = devices.pop()
    graph.likes = [graph.steps[at - first_step] if at >= first_step else None
                   for at in graph.results]
    return 0


cdef int find_captures(Graph graph) except -1:
    """The constants that are read from memory. A lazy one may yet prove to be a literal."""
    cdef int first = len(graph.types), at
    cdef Node node
    cdef list captured = []
    graph.settled = True
    for at, node in enumerate(graph.constants, first):
        if graph.firsts[at] == at and not node.literal:
            captured.append(at)
            graph.settled &= node.evaluated
    graph.captured = tuple(captured)
    return 0


cdef list call(Graph graph, list arguments):
    """The results for `arguments`."""
    cdef vector[PyObject*] inputs
    cdef Node node
    cdef int count = len(arguments), i, at
    cdef bint traced = False
    if graph.likes is None:
        prepare(graph, False)
    if not graph.settled:
        find_captures(graph)
    for node in arguments:
        inputs.push_back(<PyObject*>node)
    for at in graph.captured:
        inputs.push_back(<PyObject*>graph.constants[at - count])
    for i in range(<int>inputs.size()):
        traced |= (<Node>inputs[i]).traced()
    # Under a transform the body joins the graph at once, so no rule ever meets a call. A lone copy
    # has nothing for a call to stand for.
    if traced or (len(graph.steps) == 1 and (<Node>graph.steps[0]).primitive.name == "Copy"):
        return graph.inlined(arguments)
    reserve_serials(len(graph.steps))  # for the body, just before the call's own
    node = new_operation(COMPILED, named(builtin.Captures, (graph, graph.captured)), graph.likes,
                         inputs.data(), inputs.size(), current_stream())
    cdef list results = []
    for i, at in enumerate(graph.results):
        if graph.likes[i] is not None:
            results.append(node.output(i))
        else:
            results.append(arguments[at] if at < count else graph.constants[at - count])
    return results


cdef bint wants_script(Node operation) except -1:
    cdef Graph graph = operation.params.graph
    return graph.device is not None and graph.expansions >= SCRIPT_AFTER


cdef list awaited_outputs(Node operation):
    """Those that evaluating a call computes. Other ranks may wait even for one that has died."""
    cdef Graph graph = operation.params.graph
    cdef int i
    revived = [operation.output(i) for i in range(len(graph.likes))
               if graph.communicates and graph.likes[i] is not None]
    return revived or [node for i in range(len(graph.likes))
                       if (node := operation.awaited(i)) is not None]


cdef list with_constants(Node operation, list inputs):
    """All arguments and constants of a call's graph, from nodes in the places of its inputs."""
    cdef Graph graph = operation.params.graph
    cdef int count = len(graph.types)
    cdef list given = inputs[:count] + graph.constants
    for at, node in zip(operation.params.captured, inputs[count:]):
        given[at] = node
    return given


cdef list expand(Node operation):
    """Make a call's outputs nodes of its body, which then fuses like any graph. Returns them."""
    cdef Graph graph = operation.params.graph
    cdef list given = with_constants(operation, operation.operands)
    cdef list outputs = awaited_outputs(operation), repeated = []
    cdef vector[PyObject*] targets = vector[Pointer](len(graph.steps), NULL)
    cdef PyObject* first
    cdef Node node
    cdef int step
    graph.expansions = min(graph.expansions + 1, SCRIPT_AFTER)
    for node in outputs:
        step = graph.firsts[graph.results[node.position]] - len(given)
        if targets[step] == NULL:
            targets[step] = <PyObject*>node
        else:
            repeated.append((node, step))
    graph.replay(given, operation.serial - len(graph.steps), True, targets.data())
    for node, step in repeated:
        first = targets[step]
        node.connect(&first, 1)
        node.primitive, node.params = ARGUMENT, ()
    return outputs
