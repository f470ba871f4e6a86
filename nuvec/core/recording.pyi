from nuvec.core.node import Node

class Recording:
    captures_tracer: bool
    def lift(self) -> list[Node]: ...
