"""Several optimizers over one model."""

from collections.abc import Callable, Sequence
from typing import Any

from nuvec.base.branches import fields_of, is_record
from nuvec.base.trees import tree_flatten, tree_map, tree_map_with_path
from nuvec.frontend.array import array
from nuvec.optimizers.optimizer import Optimizer, State


def _pruned(tree: Any) -> Any:
    """Without the leaves that are None. In a list, an empty dict holds the place of one."""
    tree = fields_of(tree) if is_record(tree) else tree
    if isinstance(tree, dict):
        kept = {key: _pruned(child) for key, child in tree.items()}
        return {key: child for key, child in kept.items() if child is not None} or None
    if not isinstance(tree, (list, tuple)):
        return tree
    parts = [_pruned(child) for child in tree]
    while parts and parts[-1] is None:
        parts.pop()
    return [{} if part is None else part for part in parts] or None


class MultiOptimizer(Optimizer):
    """Gives each parameter to the first optimizer whose `filter(path, gradient)` holds.

    The last optimizer has no filter, and takes the rest. The step and rate are the first's.

    >>> fast, slow = optimizers.SGD(1.0), optimizers.SGD(0.5)
    >>> optimizer = optimizers.MultiOptimizer([fast, slow], [lambda path, _: path == "head"])
    >>> ones = {"body": mx.array(1.0), "head": mx.array(1.0)}
    >>> optimizer.apply_gradients(ones, ones)
    {'body': array(0.5, dtype=float32), 'head': array(0, dtype=float32)}
    """

    def __init__(
        self, optimizers: Sequence[Optimizer], filters: Sequence[Callable[[str, array], bool]] = ()
    ) -> None:
        if len(filters) != len(optimizers) - 1:
            raise ValueError(
                f"[MultiOptimizer] {len(optimizers)} optimizers need one filter fewer, not "
                f"{len(filters)}."
            )
        super().__init__()
        self.optimizers, self.filters = list(optimizers), list(filters)

    def _shares(self, tree: Any) -> list[tuple[Optimizer, Any]]:
        shares: list[dict[str, array]] = [{} for _ in self.optimizers]
        for path, leaf in tree_flatten(tree):
            chosen = (i for i, accepts in enumerate(self.filters) if accepts(path, leaf))
            shares[next(chosen, -1)][path] = leaf
        blank = tree_map(lambda _: None, tree)
        trees = [tree_map_with_path(share.pop, blank) for share in shares]
        return [(o, _pruned(part) or {}) for o, part in zip(self.optimizers, trees, strict=True)]

    def init(self, parameters: Any) -> None:
        for optimizer, share in self._shares(parameters):
            optimizer.init(share)

    def apply_gradients(self, gradients: Any, parameters: Any) -> Any:
        updated: dict[str, array] = {}
        for optimizer, share in self._shares(gradients):
            tree_flatten(optimizer.apply_gradients(share, parameters), destination=updated)
        return tree_map_with_path(lambda path, _: updated[path], gradients)

    @property
    def state(self) -> State:
        """The optimizers' states, as the list "states"."""
        return {"states": [optimizer.state for optimizer in self.optimizers]}

    @state.setter
    def state(self, state: State) -> None:
        if len(state.get("states", ())) != len(self.optimizers):
            raise ValueError(f'[MultiOptimizer] The state needs {len(self.optimizers)} "states".')
        for optimizer, part in zip(self.optimizers, state["states"], strict=True):
            optimizer.state = part

    @property
    def step(self) -> array:
        return self.optimizers[0].step

    @property
    def learning_rate(self) -> array:
        return self.optimizers[0].learning_rate

    @learning_rate.setter
    def learning_rate(self, learning_rate: float | array) -> None:
        for optimizer in self.optimizers:
            optimizer.learning_rate = learning_rate
