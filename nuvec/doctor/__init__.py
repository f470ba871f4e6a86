"""`python -m nuvec.doctor`: what nuvec finds on this machine, and whether it computes correctly."""

__all__: list[str] = []
