"""Before any data moves, ranks compare what they are about to do.

MPI and NCCL answer ranks that disagree with wrong values or an endless wait. This runs in the
thread that evaluates, over MPI, whichever of them carries the data.
"""

import collections
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from nuvec.core import device
from nuvec.distributed.waiting import Need, Process

HEADER = 256  # bytes
_FAILED = "has failed: "


def _header(text: str) -> np.ndarray:
    return np.frombuffer(text.encode(errors="replace")[:HEADER].ljust(HEADER), np.uint8)


def _text(header: np.ndarray) -> str:
    return header.tobytes().decode(errors="replace").rstrip()


class Agreement:
    """Among the ranks of one group. `members` are their ranks in the world."""

    # What was begun and not concluded, such as a wait that Ctrl-C ended, and how it goes on.
    unfinished: ClassVar[tuple[object, Callable[[], str | None]] | None] = None

    def __init__(
        self, process: Process, comm: Any, name: tuple[int, ...], members: list[int]
    ) -> None:
        self.process, self.name, self.members = process, name, members
        self._comm, self._rank = comm.Dup(), comm.Get_rank()
        self._turns: collections.Counter[object] = collections.Counter()

    def next_turn(self, op: str, peer: int) -> int:
        """An operation's place in the program: among collectives, or transfers with its peer."""
        kind = (op, peer) if op in ("send", "recv") else None
        self._turns[kind] += 1
        return self._turns[kind]

    def reach(
        self,
        op: str,
        what: str = "",
        failure: str | None = None,
        peer: int = 0,
        meets: bool = False,
    ) -> str | None:
        """None if the data may move, and otherwise the reason. Then call `conclude`.

        `failure` says why this rank has no valid data. With `meets` a send waits for its receiver.
        """
        if self.process.failure:
            raise RuntimeError(self.process.failure)
        device.backend(device.cpu).drain()
        step, said = (self.name, op, what, peer), f"is at {op}{what}"
        if Agreement.unfinished is None:
            said = _FAILED + failure if failure else said
            Agreement.unfinished = (
                step,
                (
                    self._with_peer(op, said, peer, meets)
                    if op in ("send", "recv")
                    else self._with_all(said)
                ),
            )
        elif Agreement.unfinished[0] != step:
            self.process.abort(
                f"[distributed] Rank {self._rank} has abandoned an exchange, and {said}."
            )
        assert Agreement.unfinished is not None
        return Agreement.unfinished[1]()

    def conclude(self) -> None:
        Agreement.unfinished = None

    def _count(self, what: object) -> int:
        self.process.counts[self.name, what] += 1
        return self.process.counts[self.name, what]

    def _unlike(self, said: str, other: int, theirs: str) -> str:
        return f"Rank {self._rank} {said}, but rank {other} {theirs.rstrip('.')}."

    def _with_all(self, said: str) -> Callable[[], str | None]:
        own, every = _header(said), np.empty((len(self.members), HEADER), np.uint8)
        request, count = self._comm.Iallgather(own, every), self._count("collectives")
        needs: list[Need] = [(rank, (self.name, "collectives"), count) for rank in self.members]

        def outcome() -> str | None:
            self.process.wait(request.Test, said, needs)
            if every.tobytes() == own.tobytes() * len(every):
                return None
            other = int((every != own).any(1).argmax())
            return f"[distributed] {self._unlike(said, other, _text(every[other]))}"

        return outcome

    def _with_peer(self, op: str, said: str, peer: int, meets: bool) -> Callable[[], str | None]:
        theirs, tag = np.empty(HEADER, np.uint8), int(meets)
        if op == "send" or meets:
            self.process.keep(self._comm.Isend(_header(said), peer, tag))
            self._count(("to", peer, tag))
        if op == "send" and not meets:
            return lambda: None
        request, count = self._comm.Irecv(theirs, peer, tag), self._count(("from", peer, tag))
        needs: list[Need] = [(self.members[peer], (self.name, ("to", self._rank, tag)), count)]
        expected = _text(_header(said.replace(op, "send" if op == "recv" else "recv", 1)))

        def outcome() -> str | None:
            self.process.wait(request.Test, f"{said} with rank {peer}", needs)
            found = _text(theirs)
            if found.startswith(_FAILED):
                return f"[distributed] {self._unlike(said, peer, found)}"
            if found != expected and not said.startswith(_FAILED):
                self.process.give_up(said, self._unlike(said, peer, found))
            return None

        return outcome
