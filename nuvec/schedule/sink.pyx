"""Where the scheduler's plans go."""

from nuvec.core.node cimport origin


cdef class Sink:
    """The devices' queues. A script's `Listing` takes their place."""

    def __cinit__(self):
        self.backends = []

    cdef int use(self, Backend backend) except -1:
        if backend is not self.latest:
            self.latest = backend
            if backend not in self.backends:
                self.backends.append(backend)
        return 0

    cdef Storage storage(self, Backend backend, Node node, int64_t nbytes):
        """New memory for what `node` computes."""
        try:
            if not node.arity:
                return backend.storage_for_file(nbytes)
            return backend.new_storage(nbytes)
        except MemoryError as error:
            shapes = " and ".join([str(like.dims) for like in node.likes or [node]])
            raise MemoryError(f"{error} They are for {node.primitive.name} of shape {shapes}."
                              f"{origin(node.site)}") from None

    cdef int submit(self, Backend backend, Plan plan, list nodes, int64_t cost) except -1:
        return backend.submit(plan, nodes, cost)

    cdef int pause(self, bint ending) except -1:
        """Between two nodes. Near the end, the caller may as well run the rest itself."""
        self.latest.keep_pace(self.paced)
        return 0 if ending else self.latest.hand_over_if_busy()
