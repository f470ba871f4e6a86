"""The timed rows: each workload against its peers, its target and the machine's limit."""

import math
from typing import Any

from nuvec.bench import measure
from nuvec.bench.measure import Entrant, Timing
from nuvec.bench.samples import Cost
from nuvec.bench.workloads import WORKLOADS

_PRODUCTS = {"float32": "matmul", "bfloat16": "matmul-bfloat16"}


class Tier:
    def __init__(self, device: str, against: list[str]) -> None:
        self.device, self.versions = device, dict[str, str]()
        self._libraries = ["nuvec", *filter(measure.is_installed, against)]
        self._processes = {library: measure.process() for library in self._libraries}
        self._timings: dict[str, dict[str, Timing]] = {}

    def close(self) -> None:
        for process in self._processes.values():
            process.shutdown()

    def timings(self, name: str) -> dict[str, Timing]:
        """By "nuvec" and by peer. A workload is measured once."""
        if name in self._timings:
            return self._timings[name]
        workload = WORKLOADS[name]
        target = getattr(workload, self.device)
        entrants = {
            library: Entrant(process, library, name)
            for library, process in self._processes.items()
            if library in ("nuvec", *target.peers, *["mlx"] * bool(target.over_mlx))
        }
        for other in filter(WORKLOADS.__contains__, target.peers):
            entrants[other] = entrants["nuvec"]._replace(workload=other)
            variables = {"NUVEC_PORTABLE": "1"} if workload.portable else {}
            entrants["nuvec"] = Entrant(measure.process(**variables), "nuvec", name)
        found = self._timings[name] = measure.compare(entrants, self.device)
        if entrants["nuvec"].process is not self._processes["nuvec"]:
            entrants["nuvec"].process.shutdown()
        self.versions |= {entrants[label].library: found[label].version for label in found}
        return found

    def _rate(self, name: str) -> float:
        """The best of any library: bytes or operations a second."""
        return max(max(t.cost[:2]) / t.seconds for t in self.timings(name).values())

    def _least_seconds(self, cost: Cost) -> float:
        moving = cost.nbytes and cost.nbytes / self._rate("copy")
        return max(moving, cost.flops and cost.flops / self._rate(_PRODUCTS[cost.dtype]))

    def row(self, name: str) -> dict[str, Any]:
        target, found = getattr(WORKLOADS[name], self.device), dict(self.timings(name))
        ours = found.pop("nuvec")
        peers = {peer: timing.seconds for peer, timing in found.items()}
        best = min((peers[peer] for peer in target.peers if peer in peers), default=None)
        ratio, share = best and best / ours.seconds, self._least_seconds(ours.cost) / ours.seconds
        met = ratio is not None and ratio >= target.ratio and share >= target.share
        return {
            "name": name,
            "seconds": ours.seconds,
            "spread": ours.spread,
            "share": share or None,
            "peers": peers,
            "modes": {peer: timing.mode for peer, timing in found.items() if timing.mode},
            "ratio": ratio,
            "target": target.ratio,
            "met": met and peers.get("mlx", math.inf) >= (target.over_mlx or 0) * ours.seconds,
        }
