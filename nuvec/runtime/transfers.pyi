from collections.abc import Callable

from nuvec.runtime.dispatch import Dispatcher

class Transfers(Dispatcher):
    shares_memory: bool
    download: Callable[[int, int, int], None]
    def share(self, address: int, nbytes: int, owner: object) -> object: ...
    def check_process(self) -> None: ...
