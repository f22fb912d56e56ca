"""Whether a patient's later levels, taken together, disagree with the earlier ones.

With the model made linear, the test of a step in the whole curve from some level on has a closed form. It is tried at
every level, and the chance of a false alarm is shared among the tries, with most for the recent ones.
"""

import math
from collections.abc import Iterator

import numpy as np

from pkpred.errors import Finding, hint
from pkpred.inference.draws import Draws
from pkpred.inference.levels import shape_terms
from pkpred.inference.likelihood import Likelihood, is_correlated
from pkpred.inference.linear import Linear

_CHANCE = 0.008  # of a false alarm, at most
_FOR_RISES = 0.7  # of that chance, since a missed rise does more harm than a missed fall
_EACH_SIDE = 2  # the fewest levels before a step, and after it
_WITHOUT_ONE = 2.3  # standard errors that must remain without any one level, which could be a slip
_RECENT = 100  # how many of the latest levels are tested


def changes(sample: Draws) -> Iterator[tuple[int, Finding]]:
    """Yield the position and the finding of each subject whose later levels disagree with the earlier ones."""
    cohort = sample.cohort
    records = sample.cohort.records
    if np.count_nonzero(records.is_level) < 2 * _EACH_SIDE or not sample.qualities[0].fitted:
        return
    enough = np.flatnonzero(
        np.add.reduceat(records.is_level, records.offsets[:-1], dtype=int) >= 2 * _EACH_SIDE
    )
    if not len(enough) or is_correlated(cohort) or cohort.model.support.names or not cohort.model.random.rank:
        return
    sample = sample.pick(enough)
    likelihood = Likelihood.of(sample.cohort)
    records = sample.cohort.records
    linear = Linear.of(sample, likelihood)
    extents = likelihood.schedule.extents
    remedy = (
        "give the drift a larger size" if cohort.model.drift.names else "fit with " + hint("drift", "auto")
    )
    for subject in np.flatnonzero(~linear.broken & ~records.any_row(records.taken < 1)).tolist():
        first = extents["first_column"][subject]
        count = extents["columns"][subject]
        recent = np.arange(max(0, count - _RECENT), count)
        rows = likelihood.rows[first + recent]
        residuals = linear.residuals[subject, recent] + _tails_undone(
            sample, subject, rows, linear.misfits[subject, recent]
        )
        step = _step(
            residuals, linear.slopes[subject, recent], linear.relative[subject, recent], records.time[rows]
        )
        if step:
            level, chance, sign = step
            since = records.row_time(rows[level])
            side = "higher" if sign > 0 else "lower"
            cause = records.at(
                rows[level],
                f"the {len(rows) - level} levels from {since} on are {side} than the "
                f"earlier ones allow (p = {chance:.1g}), so the patient may have changed",
            )
            yield (
                int(enough[subject]),
                Finding("changed", cause + ". To allow for that, " + remedy, cause=cause),
            )


def _tails_undone(sample: Draws, subject: int, rows: np.ndarray, misfits: np.ndarray) -> np.ndarray:
    """Return what to add to a subject's Student residuals to turn them into normal scores."""
    shifts = np.zeros(len(rows))
    for number, output in enumerate(sample.cohort.compiled.outputs):
        if "df" in output.shape_terms:
            from scipy import special

            of_output = sample.cohort.rows["output"][rows] == number
            df = shape_terms(sample.first(1), number)["df"][subject, 0]
            below = special.stdtr(df, misfits[of_output]).clip(1e-15, 1 - 1e-15)
            shifts[of_output] = special.ndtri(below) - misfits[of_output]
    return shifts


def _step(
    residuals: np.ndarray, slopes: np.ndarray, relative: np.ndarray, times: np.ndarray
) -> tuple[int, float, float] | None:
    """Return the level at which a step is likeliest, its p-value and its z-score; None if the levels need no step."""
    count = len(residuals)
    splits = [k for k in range(_EACH_SIDE, count - _EACH_SIDE + 1) if times[k] != times[k - 1]]
    if not splits:
        return None
    precision = np.linalg.inv(np.eye(count) + slopes @ slopes.T)
    steps = relative * (np.arange(count) >= np.array(splits)[:, None])
    pulls = steps @ precision
    surprises = precision @ residuals
    sums = steps @ surprises
    variances = np.vecdot(pulls, steps).clip(min=1e-12)
    portions = 1 / (count - np.array(splits))  # an old step has many levels to show it
    portions *= np.where(sums > 0, _FOR_RISES, 1 - _FOR_RISES) / portions.sum()
    for split in np.argsort(-0.5 * sums**2 / variances - np.log(portions)).tolist():
        z = sums[split] / math.sqrt(variances[split])
        chance = 0.5 * math.erfc(abs(z) / math.sqrt(2)) / portions[split]
        if chance >= _CHANCE:
            break
        # Leaving a level out is a step of rank one in the precision.
        shares = pulls[split] / np.diag(precision)
        spread = np.sqrt((variances[split] - shares * pulls[split]).clip(min=1e-12))
        if (np.sign(z) * (sums[split] - shares * surprises) / spread).min() > _WITHOUT_ONE:
            return splits[split], chance, z
    return None
