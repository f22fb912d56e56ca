"""Each subject's levels as a linear function of its random effects, about their posterior mean."""

from dataclasses import dataclass

import numpy as np

from pkpred._kernels import kernels
from pkpred.engine.simulation import simulate_with_faults
from pkpred.inference.draws import Draws
from pkpred.inference.likelihood import Likelihood
from pkpred.inference.occasions import OccasionPrior

_STEP = 1e-3  # prior SDs, for the slopes
_NOISE = 1.5  # residual SDs


@dataclass(frozen=True, eq=False)
class Linear:
    """Subjects' levels as linear functions of their effects, in residual SDs.

    Under the model, ``residuals`` are ``slopes`` times standard normals, plus standard normals.

    Arrays are (subjects, levels), with zeros past a subject's last.

    Attributes
    ----------
    slopes : (subjects, levels, normals).
    misfits : the residuals at the mean effects, where ``residuals`` are from the prior's centre.
    relative : the change in each level if the curve is scaled, per unit of the scale's log.
    distance : (subjects,) the squared length of the mean lasting effects, in prior SDs.
    broken : (subjects,) whether the mean is impossible, or has no drug at a level that is more than noise.
    """

    residuals: np.ndarray
    misfits: np.ndarray
    slopes: np.ndarray
    relative: np.ndarray
    distance: np.ndarray
    broken: np.ndarray

    @classmethod
    def of(cls, sample: Draws, likelihood: Likelihood) -> "Linear":
        """Make the model linear about each subject's mean effects, by finite differences."""
        schedule = likelihood.schedule
        levels = likelihood.levels
        if sample.qualities[0].method == "importance":
            sample = sample.first(kernels.BATCH_DRAWS)  # one lattice gives the mean, of the likeliest part
        count = len(sample.values)
        counts = schedule.extents["columns"]
        weights = sample.weighting.weights
        mean = sample.inputs(schedule, 0) @ weights[..., None] / weights.sum(axis=1)[:, None, None]
        lasting = sample.cohort.model.random.factor
        passing = OccasionPrior.of(sample.cohort).whole_factor(schedule.layout)
        # The points: the mean, a step outwards from the prior's centre, and a step along each normal.
        points = mean.repeat(2 + lasting.shape[1] + passing.shape[1], axis=2)
        points[..., 1] *= 1 + _STEP
        points[:, : len(lasting), 2 : 2 + lasting.shape[1]] += _STEP * lasting
        points[:, len(lasting) :, 2 + lasting.shape[1] :] += _STEP * passing
        latent, sds, faults = simulate_with_faults(schedule, points, sds=True)
        assert sds is not None

        subject = np.arange(count).repeat(counts)
        scaled = np.zeros((count, counts.max(), points.shape[2] + 2))
        values = np.column_stack([levels["value"], latent, latent[:, 0] * (1 + _STEP)])
        by_level = _in_sds(likelihood, values, sds[:, :1])
        scaled[subject, np.arange(len(subject)) - (counts.cumsum() - counts)[subject]] = by_level
        broken = np.zeros(count, bool)
        broken[subject[(latent[:, 0] == 0) & (by_level[:, 0] > _NOISE) & (levels["censor"] != 1)]] = True
        broken[[fault[0] for fault in faults]] = True
        z = np.linalg.solve(lasting.T @ lasting, lasting.T) @ mean[:, : len(lasting)]
        misfits = scaled[..., 0]
        changes = scaled[..., 2:] / _STEP
        return cls(
            misfits + changes[..., 0],
            misfits,
            changes[..., 1:-1],
            changes[..., -1],
            (z * z).sum(axis=(1, 2)),
            broken,
        )


def _in_sds(likelihood: Likelihood, values: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """Return each column of ``values`` less the second, which is the prediction at the mean, in residual SDs.

    A censored level that the mean agrees with says nothing, so its row is 0.
    """
    levels = likelihood.levels
    outputs = likelihood.cohort.compiled.outputs
    logged = np.array([output.logarithmic for output in outputs])[levels["output"]]
    with np.errstate(all="ignore"):
        values[logged] = np.log(values[logged])
        scaled = np.fmax(np.fmin((values - values[:, 1:2]) / sd, 1e4), -1e4)  # NaN counts as extreme
    scaled[values == values[:, 1:2]] = 0
    scaled[scaled[:, 0] * levels["censor"] > 0] = 0
    return scaled
