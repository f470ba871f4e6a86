"""The global key, from which a function that is given none takes one."""

import contextlib
import contextvars
import operator
import os
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from nuvec.base.trees import tree_flatten
from nuvec.frontend.array import array

lock = threading.RLock()
_seeded = False
_private: contextvars.ContextVar[list[array] | None] = contextvars.ContextVar("key", default=None)


def key(seed: int) -> array:
    """The key for a seed from 0 to 2^64 - 1.

    >>> first, again = (mx.random.normal((3,), key=mx.random.key(7)) for _ in range(2))
    >>> first.tolist() == again.tolist()
    True
    """
    seed = operator.index(seed)
    if not 0 <= seed < 2**64:
        raise TypeError(f"[random] The seed {seed} is not between 0 and 2^64 - 1.")
    return array(np.array([seed >> 32, seed & 0xFFFFFFFF], np.uint32))


class _State(list[array]):
    """A list, so that `compile` can take it among its `inputs` and `outputs`.

    While a thread traces with it, that thread sees a copy, so the others meet no placeholder.
    """

    def _seen(self) -> list[array]:
        return (self is state and _private.get()) or self

    def __iter__(self) -> Iterator[array]:
        return list.__iter__(self._seen())

    def __getitem__(self, index: Any) -> Any:
        return list.__getitem__(self._seen(), index)

    def __setitem__(self, index: Any, value: Any) -> None:
        list.__setitem__(self._seen(), index, value)

    def __reduce__(self) -> Any:
        return list, (self[:],)


state: list[array] = _State([key(int.from_bytes(os.urandom(8)))])


def seed(seed: int) -> None:
    """Restart the global state from `seed`."""
    global _seeded
    with lock:
        state[0], _seeded = key(seed), True


@contextlib.contextmanager
def private_if_among(tree: Any) -> Iterator[None]:
    listed = any(leaf is state for _, leaf in tree_flatten(tree, is_leaf=lambda x: x is state))
    entered = _private.set(state[:] if listed else _private.get())
    try:
        yield
    finally:
        _private.reset(entered)


@contextlib.contextmanager
def private(key: array) -> Iterator[None]:
    """In this thread, start from that key."""
    entered = _private.set([key])
    try:
        yield
    finally:
        _private.reset(entered)


def _after_fork_in_child() -> None:
    global lock
    lock = threading.RLock()
    if not _seeded:
        state[0] = key(int.from_bytes(os.urandom(8)))


os.register_at_fork(after_in_child=_after_fork_in_child)
