"""Running loops and branches, whose inputs are evaluated.

A branch has the graphs `if_true` and `if_false`, over its inputs after the predicate. A loop's
`body` takes its `carries`, a slice of each of its `scanned` inputs, and the rest as they are. It
gives the next carries, and slices of the other outputs. Without a `length`, the loop goes on while
the first carry is true. Only what the living outputs need is computed.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

from nuvec.core cimport layout
from nuvec.core.compiled cimport prepare
from nuvec.core.graph cimport Graph
from nuvec.core.node cimport leaf_like, new_leaf, reserve_serials
from nuvec.runtime.backend cimport Backend
from nuvec.schedule.emit cimport (
    backend_for,
    copy,
    emit_view,
    fresh,
    is_private,
    nbytes,
    take_strides,
)
from nuvec.schedule.loop_script cimport (
    Frame,
    LoopScript,
    build,
    is_whole,
    script_key,
    slice_of,
    slices_of,
)

cdef int MAX_SCRIPTS = 8
cdef int RECURRING = 16  # the runs after which a short loop, such as an inner one, is joined whole
cdef int64_t RELISTING = 64  # the steps after which a kernel that was compiling is looked for again
# How many loops are running. A node in one dies with a failure, so its inputs may be taken over.
cdef int depth = 0


cdef Node untraced(Node node):
    """The same value, to which no transform ties what is computed from it."""
    cdef Node made = leaf_like(node)
    take_strides(made, node)
    made.literal, made.value, made.evaluated = node.literal, node.value, True
    if node.storage is not None:
        made.show(node.storage, node.offset)
    return made


cdef list results_of(Sink sink, Graph graph, list inputs, wanted, Scheduler schedule):
    """Queue the results with those numbers. `inputs` is emptied, so that they can be taken over."""
    cdef Node node
    values = graph.replay(inputs + graph.constants, reserve_serials(len(graph.steps)), True)
    cdef list results = [values[graph.results[i]] for i in wanted]
    values = None
    inputs.clear()
    for node in results:
        node.handles += 1
    try:
        schedule(sink, results)
    finally:
        for node in results:
            node.handles -= 1
    return results


cdef bint is_true(Backend backend, Node predicate) except -1:
    """Waits for its value."""
    if predicate.literal:
        return predicate.value & 0xFF != 0
    if backend.queue.idle() and not backend.calls_python:
        backend.end_batch()
        backend.run_pending()
    return backend.host.readable(predicate)[0] != 0


cdef int conclude(list outputs, list results) except -1:
    cdef Node output, result
    for output, result in zip(outputs, results):
        if not output.evaluated:  # by a signal handler
            take_strides(output, result)
            output.offset = 0
            emit_view(output, result)
    return 0


@cython.final
cdef class Loop:
    """One run of a loop."""

    cdef Sink sink
    cdef Backend backend
    cdef Node operation
    cdef Scheduler schedule
    cdef Frame frame
    cdef dict outputs  # the stacked ones, by number
    cdef int64_t done

    cdef int start(self, list inputs, list wanted) except -1:
        cdef Frame frame = self.frame
        params = self.operation.params
        frame.body, frame.inputs = params.body, inputs
        frame.carries, frame.scanned, frame.reverse = params.carries, params.scanned, params.reverse
        frame.length = -1 if params.length is None else params.length
        if frame.body.likes is None:
            prepare(frame.body, True)
        key = tuple([0] * (frame.length < 0) + wanted)
        if key not in frame.body.scripts:
            frame.body.scripts[key] = (*arranged(frame, key), {})
        live, stacked, places, frame.scripts = frame.body.scripts[key]
        frame.results, frame.live, frame.stacks = live + stacked, len(live), []
        self.outputs = {}
        for number, shared in zip(stacked, places):
            self.add_stack(shared, inputs[number] if number < frame.carries else None)
        for i in frame.results[:frame.live]:
            if not (is_whole(inputs[i]) and is_private(self.backend, inputs[i], 0)):
                inputs[i] = self.copied(inputs[i])
        return 0

    cdef int add_stack(self, list shared, Node first) except -1:
        """Memory for those outputs. With a carry's `first` value it has one more slice."""
        cdef int64_t length = self.frame.length, reverse = self.frame.reverse
        cdef Node like = leaf_like(self.operation.likes[shared[0][0]]), stack, start
        if first is not None:
            like.shape[0], like.size = length + 1, like.size + first.size
        stack = self.new_like(like)
        # Each step keeps the rest of it, so the first write also clears any old failure.
        if first is not None:
            copy(self.sink, self.backend, first, slice_of(stack, length * reverse), False)
        elif stack.size:
            first, start = new_leaf(stack.dtype, NULL, 0), new_leaf(stack.dtype, NULL, 0)
            start.show(stack.storage, 0)
            first.literal = first.evaluated = True
            copy(self.sink, self.backend, first, start, False)
        after = slices_of(stack, (stack.shape[0] - length) * (1 - reverse), length)
        self.frame.stacks.append(after)
        for number, is_early in shared:
            self.outputs[number] = slices_of(stack, reverse, length) if is_early else after
        return 0

    cdef Node new_like(self, Node like):
        cdef Node node = fresh(self.sink, self.backend, self.operation, like)
        layout.row_major(node.shape, node.ndim, node.strides)
        return node

    cdef Node copied(self, Node source):
        self.backend.prefer_lowest(nbytes(source))
        cdef Node target = self.new_like(source)
        copy(self.sink, self.backend, source, target, False)
        return target

    cdef bint goes_on(self) except -1:
        self.sink.use(self.backend)
        self.sink.pause(False)
        self.backend.let_go()
        PyErr_CheckSignals()
        if self.frame.length < 0:
            return is_true(self.backend, self.frame.inputs[0])
        return self.done < self.frame.length

    cdef int step(self) except -1:
        """Through the scheduler, for a body that has no script."""
        cdef Frame frame = self.frame
        cdef int64_t index = frame.index(self.done, 1)
        cdef list given = list(frame.inputs)
        cdef int i
        for i in range(frame.carries, frame.carries + frame.scanned):
            given[i] = slice_of(given[i], index)
        for i in frame.results[:frame.live]:
            frame.inputs[i] = None
        for i in range(frame.carries + frame.scanned, len(given)):
            (<Node>given[i]).handles = 1  # later steps read it
        results = results_of(self.sink, frame.body, given, frame.results, self.schedule)
        for stack, result in zip(frame.stacks, results[frame.live:]):
            copy(self.sink, self.backend, result, slice_of(stack, index), True)
        for i, result in zip(frame.results[:frame.live], results):
            # A reduction's order follows from the layout, which is row-major in a script.
            frame.inputs[i] = result if is_row_major(result) else self.copied(result)
        self.done += 1
        return 0

    cdef LoopScript script(self):
        cdef Frame frame = self.frame
        if frame.body.device is None or frame.body.device != self.operation.stream.device:
            return None
        key = script_key(self.backend, frame)
        cdef LoopScript script = frame.scripts.get(key)
        if script is not None:
            script.reuses += 1
            if script.reuses == RECURRING and script.count < frame.length - 1:
                script = build(self.backend, frame, self.schedule, RECURRING)
                if script is not None and not script.provisional:
                    frame.scripts[key], script.reuses = script, RECURRING
        if key in frame.scripts:
            return script
        script = build(self.backend, frame, self.schedule, 1)
        if (script is None or not script.provisional) and len(frame.scripts) < MAX_SCRIPTS:
            frame.scripts[key] = script
        return script

    cdef int run(self) except -1:
        cdef LoopScript script
        cdef list slots
        cdef int64_t until
        while self.goes_on():
            script = self.script()
            if script is None:
                self.step()
                while self.goes_on():
                    self.step()
                return 0
            slots = script.slots_for(self.sink, self.backend, self.operation, self.frame)
            until = self.done + RELISTING if script.provisional else 1 << 62
            self.done += script.advance(self.sink, self.backend, self.frame, slots, self.done)
            while self.done < until and self.goes_on():
                self.done += script.advance(self.sink, self.backend, self.frame, slots, self.done)
        return 0


cdef inline bint is_row_major(Node node) noexcept:
    return layout.is_row_major(node.shape, node.strides, node.ndim)


def needed_results(Graph body not None, int carries, tuple wanted not None):
    """Those, and the carries that any of them come to depend on."""
    cdef set needed = set(wanted)
    while more := {i for i in body.sources(needed) if i < carries} - needed:
        needed |= more
    return tuple(sorted(needed))


cdef tuple arranged(Frame frame, tuple wanted):
    """The numbers of the carries to compute and of the results to stack, and each stack's outputs.

    Equal outputs share a stack. One of a carry's values before each step is early: it shows those
    after each step from one slice before, so that the kernel that computes them can store them.
    """
    cdef Graph body = frame.body
    cdef tuple needed = needed_results(body, frame.carries, wanted)
    cdef dict stacks = {}, by_value = {}
    # An early output would fail with the last step, on which it does not depend.
    cdef bint safe = frame.length > 1 and not any([s.primitive.fallible for s in body.steps])
    values = {i: body.firsts[body.results[i]] for i in needed if i >= frame.carries}
    for i, at in values.items():
        if safe and at < frame.carries:
            stacks.setdefault(at, []).append((i, True))
            by_value[body.firsts[body.results[at]]] = at
    for i, at in values.items():
        if not (safe and at < frame.carries):
            stacks.setdefault(by_value.setdefault(at, i), []).append((i, False))
    return needed[:len(needed) - len(values)], tuple(stacks), list(stacks.values())


cdef list run_loop(list inputs, list wanted, Loop loop):
    global depth
    loop.start(inputs, wanted)
    depth += 1
    try:
        loop.run()
    finally:
        depth -= 1
    return [inputs[i] if i < loop.frame.carries else loop.outputs[i] for i in wanted]


cdef int run_control(Sink sink, Node operation, Scheduler schedule) except -1:
    cdef Backend backend = backend_for(operation)
    cdef list outputs = operation.living, wanted = [node.position for node in outputs]
    cdef list inputs = [untraced(node) for node in operation.operands]
    cdef Node spare = leaf_like(operation), nothing = leaf_like(operation)
    cdef PyObject* only = <PyObject*>nothing
    cdef Graph graph
    cdef Loop loop
    sink.use(backend)
    spare.imitate(operation, &only, 1)
    if depth:
        operation.detach()
    if spare.primitive.name == "Cond":
        graph = spare.params.if_true if is_true(backend, inputs.pop(0)) else spare.params.if_false
        if graph.likes is None:
            prepare(graph, True)
        return conclude(outputs, results_of(sink, graph, inputs, wanted, schedule))
    loop = Loop()
    loop.sink, loop.backend, loop.operation, loop.schedule = sink, backend, spare, schedule
    loop.frame = Frame()
    return conclude(outputs, run_loop(inputs, wanted, loop))
