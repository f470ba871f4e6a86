"""Looking inside a computation, also where it is traced."""

from nuvec.debug.finding_nans import nans
from nuvec.debug.printing import print

__all__ = ["nans", "print"]
