"""Loops and branches in the graph. `schedule/control.pyx` runs them."""

from nuvec.transforms.control import loop_rules  # noqa: F401 (it defines rules)
from nuvec.transforms.control.associative import associative_scan
from nuvec.transforms.control.functions import cond, scan, while_loop

__all__ = ["associative_scan", "cond", "scan", "while_loop"]
