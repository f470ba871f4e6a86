from collections.abc import Callable

from nuvec.runtime.plan import Kernel

def kernel(name: str, function: Callable[[list[int]], None]) -> Kernel: ...
