"""Sessions that repeat, such as those of dialysis: a covariate is 1 during each, and 0 between them."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pkpred import limits
from pkpred.records.cycles import lengths_in_turn


@dataclass(frozen=True)
class Sessions:
    """Sessions of one ``duration``. The first begins at ``start``, and the others follow at the intervals
    ``every``, in turn.
    """

    start: float
    every: tuple[float, ...]
    duration: float

    @property
    def period(self) -> float:
        """The time after which the pattern of sessions repeats."""
        return sum(self.every)

    def steps(self, first: float, last: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the times at which the covariate takes a value, from ``first`` to past ``last``, and the values."""
        passed = max(math.floor((first - self.start) / self.period), 0)
        needed = max(math.floor((last - self.start) / self.period), passed) + 2
        limits.check(
            (needed - passed) * len(self.every),
            limits.DOSES,
            "sessions of one subject up to the last time asked for",
        )
        offsets = np.cumsum([0, *self.every[:-1]])
        begins = (self.start + self.period * np.arange(passed, needed)[:, None] + offsets).ravel()
        times = np.append(-np.inf, np.column_stack([begins, begins + self.duration]))
        in_force = int(np.searchsorted(times, first, "right")) - 1
        return times[in_force:].clip(min=first), np.arange(in_force, len(times)) % 2.0

    def describe(self, unit: str) -> str:
        """Return words such as "sessions of 4 h every 48 h"."""
        return f"sessions of {lengths_in_turn(self.duration, unit)} every {lengths_in_turn(self.every, unit)}"


class CovariateRhythm(NamedTuple):
    """From the time ``since`` on, a subject's covariates stay as they are, but for sessions with these ``periods``."""

    since: float = -math.inf
    periods: tuple[float, ...] = ()
