"""The latent and measured values of one model at the times of a forecast."""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from pkpred import limits
from pkpred.engine import random
from pkpred.engine.schedule import Question, Schedule, check_times
from pkpred.errors import ModelError
from pkpred.forecasting.distribution import Distribution
from pkpred.forecasting.future import Branch, Future
from pkpred.forecasting.noise import make_noise
from pkpred.forecasting.residuals import Past
from pkpred.inference.levels import AtLevels, shape_terms

_OFFSETS = 64  # equally likely errors in a sampling time


@dataclass(frozen=True, eq=False)
class Course:
    """One branch of a future at ``times``, each known to within the SD ``time_sd``."""

    future: Future
    branch: Branch
    times: np.ndarray
    time_sd: float

    @cached_property
    def schedule(self) -> Schedule:
        return self.future.schedule(self.branch, Question.TIMES, self.times)

    def simulate(self, dosing: int = 0, timing: int = 0) -> tuple[np.ndarray, np.ndarray | None]:
        """Latent values (times, draws), and residual SDs unless those follow from them.

        ``dosing`` and ``timing`` number independent replicates of adherence and of the sampling times.
        """
        future, branch, draws = self.future, self.branch, self.branch.sample.weighting.draws
        limits.check(len(self.times) * draws, limits.VALUES, "draws × times")
        output = branch.cohort.compiled.outputs[branch.output]
        sds = output.measurable and (output.scale is None or bool(output.shape.names))
        if not self.time_sd:
            return future.simulate(branch, self.schedule, sds=sds, replicate=dosing)
        check_times(branch.cohort.records, self.times)
        offsets = np.array([NormalDist().inv_cdf((i + 0.5) / _OFFSETS) for i in range(_OFFSETS)])
        streams, repeats = random.time_streams(self.times)
        chosen = (random.uniforms(future.key(f"timing {timing}"), streams, draws, repeats) * _OFFSETS).astype(
            int
        )
        values = np.empty((1 + sds, len(self.times), draws))
        for row, time in enumerate(self.times):
            schedule = future.schedule(branch, Question.TIMES, time + self.time_sd / offsets.std() * offsets)
            for part, found in zip(
                values, future.simulate(branch, schedule, sds=sds, replicate=dosing), strict=False
            ):
                assert found is not None
                part[row] = found[chosen[row], np.arange(draws)]
        return values[0], values[1] if sds else None

    def measured(self, latent: np.ndarray, sds: np.ndarray | None) -> Distribution:
        future, branch = self.future, self.branch
        output, compiled = (
            branch.cohort.model.outputs[branch.output],
            branch.cohort.compiled.outputs[branch.output],
        )
        scale = compiled.scale if sds is None else sds
        if scale is None:
            raise ModelError(
                f"model {branch.cohort.model.name} has no error model, so only latent values; add [error]"
            )
        shape = shape_terms(branch.cohort, branch.sample, branch.output)
        correlated = output.error.correlation is not None or "correlation_time" in shape
        centre, noise = make_noise(
            latent,
            scale,
            output.error,
            shape,
            logarithmic=compiled.logarithmic,
            times=self.times,
            key=future.key(f"residuals {future.branches.index(branch)} {output.name}"),
            past=self._past() if correlated else None,
        )
        weighting, key = branch.sample.weighting, future.key("resample")
        return Distribution(
            "measured", output.unit, centre, weighting, noise=noise, key=key, threads=future.threads
        )

    def _past(self) -> Past | None:
        """The residuals of the measured levels. A censored one counts if the fit drew its value."""
        posterior, sample = self.branch.posterior, self.branch.sample
        records, correlation = (
            posterior.records,
            posterior.model.outputs[self.branch.output].error.correlation,
        )
        if (
            correlation is not None
            and correlation.shape[:1] == self.times.shape
            and not posterior.quality.fitted
        ):
            return None  # the matrix is of the forecast times alone
        at = AtLevels.of(posterior.cohort, sample, self.future.seed)
        times, residuals = [], []
        for level, row in enumerate(at.rows):
            residual = sample.unseen.get(
                int(records.row[row]), None if records.censor[row] else at.residual(level)
            )
            if (
                posterior.cohort.rows["output"][row] == self.branch.output
                and residual is not None
                and at.sd[level].any()
            ):
                times.append(records.time[row] if records.period[row] == records.period[-1] else -np.inf)
                residuals.append(residual)
        return Past(np.array(times), np.array(residuals).reshape(len(times), sample.weighting.draws))
