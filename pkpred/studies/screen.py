"""Which subjects of a batch deserve the full checks of their levels, which cost several fits each.

The model is made linear about each subject's mean effects. Then what the other levels predict of each one,
which the full check finds by refitting, has a closed form.
"""

from functools import lru_cache

import numpy as np

from pkpred.engine.simulation import simulate_with_faults
from pkpred.inference.checks import ALARM
from pkpred.inference.likelihood import Likelihood
from pkpred.model import Model

_STEP = 1e-3  # prior SDs, for the slopes
_MARGIN = 5.0  # times the full checks' ALARM, since the model is not linear


def suspicious(likelihood: Likelihood, effects: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(subjects,) who is far out in the prior, or has a level that no dose or no other level explains.

    ``effects`` (subjects, rows, draws) and ``weights`` (subjects, draws) are the posteriors, or a fair part.
    """
    schedule, model = likelihood.schedule, likelihood.cohort.model
    count, counts = len(effects), schedule.extents["columns"]
    if not len(likelihood.rows):
        return np.zeros(count, bool)
    (lasting, rank), (factor, inverse, steps) = model.random.factor.shape, _prior(model, schedule.occasions)
    draws = effects[:, : len(factor)]
    if len(factor) > lasting:  # the rows past a subject's own occasions were never written
        known = lasting + schedule.extents["occasions"] * len(model.occasion.names)
        draws = np.where((np.arange(len(factor)) < known[:, None])[..., None], draws, 0)
    mean = draws @ weights[..., None] / weights.sum(axis=1)[:, None, None]
    z = inverse @ mean
    latent, sds, faults = simulate_with_faults(schedule, mean + steps, sds=True)
    assert sds is not None

    subject, levels = np.arange(count).repeat(counts), likelihood.levels
    place = subject, np.arange(len(subject)) - (counts.cumsum() - counts)[subject]
    residuals, slopes = np.zeros((count, counts.max(), 1)), np.zeros((count, counts.max(), factor.shape[1]))
    residuals[place], slopes[place] = _standardised(likelihood, latent, sds[:, :1])
    gain = np.linalg.solve(np.eye(factor.shape[1]) + slopes.mT @ slopes, slopes.mT)
    from_prior = residuals + slopes @ z
    left_out = (from_prior - slopes @ (gain @ from_prior))[..., 0] ** 2
    left_out /= (1 - (slopes * gain.mT).sum(axis=2)).clip(min=1e-12)

    flagged = left_out.max(axis=1) > [_chi_squared(1, _MARGIN * ALARM / max(n, 1)) for n in counts.tolist()]
    flagged |= (z[:, :rank, 0] ** 2).sum(axis=1) > _chi_squared(rank, 1.5 * ALARM)
    flagged[subject[(latent[:, 0] == 0) & (levels["value"] > 0) & (levels["censor"] != 1)]] = True
    flagged[[fault[0] for fault in faults]] = True
    return flagged


@lru_cache(maxsize=1024)
def _chi_squared(df: int, chance: float) -> float:
    """The value that is exceeded with this chance."""
    from scipy import special

    return float(special.chdtri(df, chance))


@lru_cache(maxsize=64)
def _prior(model: Model, occasions: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The factor (rows, normals) that gives a subject's effects and then each occasion's; its inverse; and
    no step, then a step in each normal (rows, 1 + normals)."""
    own, passing = model.random.factor, np.kron(np.eye(occasions), model.occasion.factor)
    factor = np.zeros(np.add(own.shape, passing.shape))
    factor[: len(own), : own.shape[1]], factor[len(own) :, own.shape[1] :] = own, passing
    return factor, np.linalg.pinv(factor), _STEP * np.pad(factor, ((0, 0), (1, 0)))


def _standardised(
    likelihood: Likelihood, latent: np.ndarray, sd: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Residuals (levels, 1) and slopes (levels, effects) over their SDs, from ``latent`` at the mean and after
    each step. A censored level that the mean agrees with says nothing."""
    levels, outputs = likelihood.levels, likelihood.cohort.compiled.outputs
    values = np.column_stack([levels["value"], latent])
    logged = np.array([output.logarithmic for output in outputs])[levels["output"]]
    with np.errstate(all="ignore"):
        values[logged] = np.log(values[logged])
        scaled = np.fmax(np.fmin((values - values[:, 1:2]) / sd, 1e4), -1e4)  # NaN counts as extreme
    scaled[values == values[:, 1:2]] = 0
    scaled[scaled[:, 0] * levels["censor"] > 0] = 0
    return scaled[:, :1], scaled[:, 2:] / _STEP
