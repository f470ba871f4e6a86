"""The workloads in NumPy."""

import functools

import numpy as np

from nuvec.bench.samples import CHECKED, Pair


class contender:
    def __init__(self, device: str) -> None:
        self.version = np.__version__

    def operation(self, name: str, x: np.ndarray) -> Pair:
        work = {"copy": functools.partial(np.negative, x, np.empty_like(x))}[name]
        return work, lambda: work()[:CHECKED]

    def total(self, x: np.ndarray, axis: int) -> Pair:
        return lambda: x.sum(axis), lambda: x.sum(axis)[:CHECKED]

    def matmul(self, a: np.ndarray, b: np.ndarray, dtype: str) -> Pair:
        return lambda: a @ b, lambda: (a @ b)[0, :CHECKED]

    def from_list(self, values: np.ndarray) -> Pair:
        rows = values.tolist()
        return lambda: np.array(rows, np.float32), lambda: np.array(rows[0], np.float32)

    def to_list(self, values: np.ndarray) -> Pair:
        return values.tolist, lambda: np.array(values.tolist()[0])
