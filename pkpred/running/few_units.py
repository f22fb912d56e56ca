"""Monte Carlo errors of means over few subjects or replicates, widened so that two of them still cover the truth."""

from typing import Any

import numpy as np

MOST_SHARE_ERROR = 0.5  # two such errors cover every share
ENOUGH_UNITS = 20  # from this many on, two plain errors cover the truth 94% of the time or more
_ENOUGH_EVENTS = 15  # how often the rarer outcome must be seen for that coverage


def widening(units: float) -> float:
    """Return the factor on a variance that was estimated from so many independent units, by Student's t."""
    if units >= ENOUGH_UNITS:
        return 1.0
    from scipy import special

    return float(special.stdtrit(max(units - 1, 1), 0.97) / 2) ** 2


def unseen_variance(variance: Any, units: float) -> Any:
    """Return what to add to the variance of a share of so many units, whose outcomes have this ``variance``.

    An outcome that was seen seldom or never may well be commoner. At a share of 0 or 1 this lets two errors reach 2.8
    units, near the rule of three. It fades to nothing as the share nears one half, and as the outcome is seen more.
    """
    lopsidedness = np.maximum(1 - 4 * variance, 0)
    rarity = np.maximum(1 - units * variance / _ENOUGH_EVENTS, 0)
    return 2 * lopsidedness * rarity / units**2
