"""What a sample says at the times of the measured levels."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from pkpred._kernels import kernels
from pkpred.engine.cohort import Cohort
from pkpred.engine.schedule import Question, build_schedule
from pkpred.engine.simulation import simulate
from pkpred.inference.draws import Draws
from pkpred.inference.likelihood import Likelihood, subject_detail
from pkpred.inference.quality import PARETO_LIMIT


@dataclass(frozen=True, eq=False)
class AtLevels:
    """The values of some draws at the measured levels.

    ``rows`` (levels,) are the levels' places in the records; ``latent`` and ``sd`` are (levels, draws).
    ``log_likelihoods`` (levels, draws), where they were asked for, are each level's given those before it. The
    methods are for a lone subject.
    """

    sample: Draws
    rows: np.ndarray
    latent: np.ndarray
    sd: np.ndarray
    log_likelihoods: np.ndarray | None = None

    @classmethod
    def of(cls, sample: Draws, seed: int) -> "AtLevels":
        schedule = build_schedule(sample.cohort, Question.LEVELS)
        latent, sd = simulate(schedule, sample.inputs(schedule, seed), sds=True)
        assert sd is not None
        return cls(sample, np.flatnonzero(sample.cohort.records.is_level), latent, sd)

    @classmethod
    def with_likelihood(cls, sample: Draws, likelihood: Likelihood, seed: int) -> "AtLevels":
        """Walk a lone subject's fitted draws as a fit does, for a ``likelihood`` that has no unseen residuals."""
        inputs = sample.inputs(likelihood.schedule, seed)[0]
        latent, sd, _, logs = subject_detail(likelihood, 0, inputs, sample.taken)
        return cls(sample, likelihood.rows, latent, sd, logs.clip(min=-1e200, out=logs))

    @property
    def cohort(self) -> Cohort:
        return self.sample.cohort

    @property
    def has_faults(self) -> bool:
        """Whether the likelihood met a draw that the model cannot evaluate, whose values then mean nothing."""
        return self.log_likelihoods is not None and bool(np.isnan(self.log_likelihoods).any())

    def residual(self, level: int, value: float | None = None) -> np.ndarray:
        """Return (draws,) the residual over its SD of one level, or of another value in its place."""
        row = self.rows[level]
        value = self.cohort.records.level[row] if value is None else value
        latent = self.latent[level]
        if self.cohort.compiled.outputs[self.cohort.rows["output"][row]].logarithmic:
            value = np.log(max(value, 1e-300))
            latent = np.log(latent.clip(min=1e-300))
        return ((value - latent) / self.sd[level].clip(min=1e-150)).clip(-1e100, 1e100)

    def _below(self, level: int, residual: np.ndarray | float) -> np.ndarray:
        """Return the probability that a level's standard residual is below ``residual``."""
        from scipy import special

        shape = shape_terms(self.sample, self.cohort.rows["output"][self.rows[level]])
        return special.stdtr(shape["df"][0], residual) if "df" in shape else special.ndtr(residual)

    def tails(self, level: int, value: float | None = None) -> tuple[float, float]:
        """Return the probabilities that a new measurement falls below, and above, a level or another value in its
        place.
        """
        residual = self.residual(level, value)
        weights = self.sample.weighting.weights[0]
        beyond = self._below(level, -np.abs(residual))  # the smaller tail, which keeps its digits
        low = residual < 0
        below = np.where(low, beyond, 1 - beyond)
        above = np.where(low, 1 - beyond, beyond)
        return float((weights * below).sum()), float((weights * above).sum())

    def surprise(self, level: int, value: float | None = None) -> float:
        """Return a level's two-sided p-value; for a censored level, twice the probability of being beyond its
        limit.
        """
        below, above = self.tails(level, value)
        censor = self.cohort.records.censor[self.rows[level]]
        bound = self.cohort.records.bound[self.rows[level]]
        beyond_limit = below if censor > 0 else above
        if value is None and not np.isnan(bound):  # the interval may also be too far to the other side
            return min(1.0, 2 * beyond_limit, 2 * self.tails(level, bound)[int(censor > 0)])
        return min(1.0, 2 * (beyond_limit if censor else min(below, above)))

    def without(self, level: int, least_ess: float) -> "AtLevels | None":
        """Reweight the draws as if an independent level had not been measured.

        The result is None if the likelihood is not at hand, or if too few draws would then rule.
        """
        if self.log_likelihoods is None:
            return None
        old = self.sample.weighting
        logs = np.where(old.weights[0] > 0, -self.log_likelihoods[level], -np.inf)
        weights = old.weights * np.exp(logs - logs.max())
        weights /= weights.sum()
        ess = old.ess_under(weights)
        if not (ess[0] >= least_ess and kernels.pareto_k(weights[0]) < PARETO_LIMIT):
            return None
        weighting = dataclasses.replace(old, weights=weights, ess=ess, equal=False)
        return dataclasses.replace(self, sample=dataclasses.replace(self.sample, weighting=weighting))


def shape_terms(sample: Draws, output: int) -> dict[str, np.ndarray]:
    """Return an output's ``df`` and ``correlation_time``, each (subjects, draws), as far as it has them."""
    compiled = sample.cohort.compiled.outputs[output]
    if not compiled.shape_terms:
        return {}
    subjects, _, draws = sample.values.shape
    columns = {name: sample.values[:, i].ravel() for i, name in enumerate(sample.names)}
    values = compiled.shape(columns, subjects * draws).reshape(-1, subjects, draws)
    return dict(zip(compiled.shape_terms, values, strict=True))
