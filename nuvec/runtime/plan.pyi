from collections.abc import Sequence

class Kernel:
    joins_as: object
    name: str
    calls_python: bool
    pending: bool
    def __init__(self, name: str, run: int, handle: int = 0, owner: object = None) -> None: ...
    @staticmethod
    def over(name: str, run: int, words: Sequence[int], owner: object = None) -> Kernel: ...
    @staticmethod
    def promised(name: str) -> Kernel: ...
    def settle(self, outcome: Kernel | str) -> None: ...

class Step:
    parts: tuple[int, bytes, list[tuple[int, int]]]
    name: str
    origin: str
    traffic: int
    kernel: Kernel
    candidates: tuple[str, ...]
    listed: Sequence[tuple[int, int, str, int]]
    def __init__(
        self,
        kernel: Kernel,
        params: bytes,
        buffers: Sequence[tuple[int, int, str, int]],
        literals: Sequence[tuple[int, int]] = (),
        groups: tuple[int, ...] = ...,
        threads: tuple[int, ...] = ...,
        bad_index: str | Exception | None = None,
    ) -> None: ...
    def depend(self, sources: Sequence[int]) -> None: ...

class Plan:
    donors: list[tuple[int, ...]]
    steps: list[Step]
    def __init__(
        self,
        steps: list[Step],
        scratch: Sequence[int],
        provisional: bool = False,
        extra_cost: int = 0,
        first_part: int = ...,
    ) -> None: ...
    def separate(self) -> None: ...
