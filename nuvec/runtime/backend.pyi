from collections.abc import Callable
from typing import Any

from nuvec.runtime.plan import Kernel
from nuvec.runtime.transfers import Transfers

def observe(function: object) -> None: ...

class Backend(Transfers):
    epilogue_rows: int
    fuses_norms: bool
    lacks_float64: bool
    capture: Callable[[int], Kernel | None] | None
    join: Callable[[Any, int, bool], tuple[Kernel, Kernel, int] | None] | None
    def __init__(
        self, is_host: bool, status: int, status_on_host: int, launch_cost: int, check_interval: int
    ) -> None: ...
    def planner(self, slots: int) -> Any: ...
    def reclaim(self) -> None: ...
    def forget_plans(self) -> None: ...
