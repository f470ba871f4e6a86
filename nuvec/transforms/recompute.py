"""The values that a derivative computes again, because that is cheaper than storing them.

Those are the inner values of a short element-wise chain over one large array, such as an
activation. The copy fuses with the derivative, so only the chain's root is kept, and the bits are
the same.
"""

import math

from nuvec import ops as m
from nuvec.core.node import Node
from nuvec.core.primitive import Kind
from nuvec.frontend import calls
from nuvec.frontend.array import array

LEAST_SIZE, LONGEST = 1 << 12, 16


class Recomputed:
    def __init__(self, steps: dict[Node, list[Node]], outputs: list[Node]) -> None:
        self._steps, self._built = steps, dict[Node, array]()
        self._chains: dict[Node, tuple[Node, int]] = {}  # the root, and the distance from it
        large = [
            node
            for node in steps
            if node.primitive.kind == Kind.ELEMENTWISE and math.prod(node.dims) >= LEAST_SIZE
        ]
        if not large:
            return
        stored = set(outputs)
        for node, sources in steps.items():
            if node.primitive.kind == Kind.ELEMENTWISE:
                stored.update(source for source in sources if source.dims != node.dims)
            elif node.primitive.name != "Sum":
                stored.update(sources)
        for node in large:
            links = [self._chains.get(s, (s, 0)) for s in steps[node] if s.dims == node.dims]
            if len({root for root, _ in links}) == 1 and node not in stored:
                root, distance = links[0][0], 1 + max(distance for _, distance in links)
                if distance <= LONGEST and root.dtype.size <= node.dtype.size:
                    self._chains[node] = root, distance

    def __call__(self, node: Node) -> array:
        """The value of `node`, for a derivative rule to use."""
        return self._copy(node) if node in self._chains else calls.array_of(node)

    def _copy(self, node: Node) -> array:
        if node not in self._built:
            if node in self._chains:
                inputs = [
                    self._copy(source) if source.dims == node.dims else calls.array_of(source)
                    for source in self._steps[node]
                ]
                made = calls.make(
                    node.primitive, inputs, node.params, (node.dims, node.dtype), node.stream
                )
            else:
                # A node of its own keeps `compile` from merging the copy with the original.
                made = m.depends(calls.array_of(node), [])
            self._built[node] = made
        return self._built[node]
