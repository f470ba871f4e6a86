"""Waits for other ranks that end, with the reason, where they never could.

Each rank counts what it has done that another may wait for. One that has waited a while tells all
the others its counts and what it needs, and so each can find a cycle, or a rank that has left.
"""

import collections
import sys
import time
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, NoReturn

SPIN, PATIENCE = 0.005, 0.25  # seconds before it sleeps between polls, and before it tells
Need = tuple[int, Hashable, int]  # of that rank of the world, at least that count of something


class Notice(NamedTuple):
    doing: str
    needs: list[Need] | None  # None if it will do no more
    counts: dict[Hashable, int]


class Process:
    """This process among all those of the job."""

    def __init__(self, mpi: Any) -> None:
        self._mpi, self._comm = mpi, mpi.COMM_WORLD.Dup()
        self.rank: int = self._comm.Get_rank()
        self.counts: collections.Counter[Hashable] = collections.Counter()
        self.failure: str | None = None  # why it can communicate no more
        self._notices: dict[int, Notice] = {}
        self._posted: collections.deque[Any] = collections.deque()

    def keep(self, request: Any) -> None:
        """Hold a request, and so its buffer, until it is complete."""
        while self._posted and self._posted[0].Test():
            self._posted.popleft()
        self._posted.append(request)

    def tell(self, doing: str, needs: list[Need] | None) -> None:
        for rank in set(range(self._comm.Get_size())) - {self.rank}:
            self.keep(self._comm.isend(Notice(doing, needs, dict(self.counts)), rank))

    def _listen(self) -> None:
        status = self._mpi.Status()
        while (message := self._comm.improbe(status=status)) is not None:
            self._notices[status.Get_source()] = message.recv()

    def has_left(self, rank: int) -> bool:
        self._listen()
        return rank in self._notices and self._notices[rank].needs is None

    def _obstacle(self, needs: list[Need]) -> int | None:
        """A rank that this one waits for in vain.

        A notice may be old. But along a cycle through this rank, each is still waiting.
        """
        self._listen()
        stack, seen = [(need, need[0]) for need in needs], set()
        while stack:
            (rank, what, count), first = stack.pop()
            notice = self._notices.get(rank)
            if rank == self.rank and self.counts[what] < count:
                return first
            if notice and rank not in seen and notice.counts.get(what, 0) < count:
                if notice.needs is None:
                    return first
                seen.add(rank)
                stack += [(need, first) for need in notice.needs]
        return None

    def wait(self, done: Callable[[], bool], doing: str, needs: list[Need]) -> None:
        start, told = time.monotonic(), False
        while not done():
            if (waited := time.monotonic() - start) > PATIENCE:
                if not told:
                    self.tell(doing, needs)
                    told = True
                if (other := self._obstacle(needs)) is not None:
                    theirs = self._notices[other].doing
                    self.give_up(doing, f"Rank {self.rank} {doing}, but rank {other} {theirs}.")
            if waited > SPIN:
                time.sleep(min(waited / 100, 0.002))

    def give_up(self, doing: str, reason: str) -> NoReturn:
        """Messages are now out of step for good, so every later exchange raises too."""
        self.failure = f"[distributed] {reason}"
        self.tell(doing, None)
        raise RuntimeError(self.failure)

    def abort(self, reason: str = "") -> None:
        """End the whole job."""
        print(reason, file=sys.stderr, end="\n" * bool(reason), flush=True)
        sys.stdout.flush()
        self._comm.Abort(1)
