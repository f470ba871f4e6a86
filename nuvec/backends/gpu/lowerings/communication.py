"""Exchanges between processes, which a driver's channel plans."""

from nuvec.lowering import communication

CANDIDATES = communication.CANDIDATES
