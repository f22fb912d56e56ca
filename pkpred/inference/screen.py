"""Which subjects of a batch deserve the full checks of their levels, which cost several fits each.

The model is made linear about each subject's mean effects. Then what the other levels predict of each one,
which the full check finds by refitting, has a closed form.
"""

from functools import lru_cache

import numpy as np

from pkpred.inference.draws import Draws
from pkpred.inference.likelihood import Likelihood, is_correlated
from pkpred.inference.linear import Linear
from pkpred.inference.quality import ALARM, TRACE

_MOST_EFFECTS = 500  # its cost grows as their cube
_MARGIN = 5.0  # times the full checks' ALARM, since the model is not linear


def suspicious(sample: Draws) -> np.ndarray:
    """Return (subjects,) whether each is far out in the prior, or has a level that no dose or no other level
    explains.

    Anybody whose posterior or residuals are not of the plain kind that the screen describes is suspicious too.
    """
    cohort = sample.cohort
    records = sample.cohort.records
    if not records.is_level.any():
        return np.zeros(len(records.ids), bool)
    if (
        is_correlated(cohort)
        or cohort.model.support.names
        or not cohort.model.random.rank
        or (records.taken < 1).any()
    ):
        return np.ones(len(records.ids), bool)
    likelihood = Likelihood.of(cohort)
    if likelihood.schedule.layout.effects > _MOST_EFFECTS:
        return np.ones(len(records.ids), bool)
    return _screen(sample, likelihood) | list(map(bool, sample.notes))


def _screen(sample: Draws, likelihood: Likelihood) -> np.ndarray:
    """Return (subjects,) whether the linear model doubts a level, or puts the subject far out in the prior."""
    linear = Linear.of(sample, likelihood)
    counts = likelihood.schedule.extents["columns"]
    slopes = linear.slopes
    residuals = linear.residuals[..., None]
    gain = np.linalg.solve(np.eye(slopes.shape[2]) + slopes.mT @ slopes, slopes.mT)
    left_out = (residuals - slopes @ (gain @ residuals))[..., 0] ** 2
    left_out /= (1 - (slopes * gain.mT).sum(axis=2)).clip(min=1e-12)
    flagged = left_out.max(axis=1) > [_chi_squared(1, _MARGIN * ALARM / max(n, 1)) for n in counts.tolist()]
    absent = np.abs(linear.misfits + linear.relative) < 2 * TRACE * linear.relative
    return (
        flagged
        | (absent & (linear.misfits < -1)).any(axis=1)
        | linear.broken
        | (linear.distance > _chi_squared(sample.cohort.model.random.rank, 1.5 * ALARM))
    )


@lru_cache(maxsize=1024)
def _chi_squared(df: int, chance: float) -> float:
    """Return the value that a chi-squared variable exceeds with this chance."""
    from scipy import special

    return float(special.chdtri(df, chance))
