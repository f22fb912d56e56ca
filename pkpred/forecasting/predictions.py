"""The latent and measured values of a scenario at some times."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from statistics import NormalDist
from typing import Any

import numpy as np

from pkpred import arguments, limits
from pkpred.engine import random
from pkpred.engine.plans import check_times
from pkpred.engine.schedule import Question, Schedule
from pkpred.errors import ModelError
from pkpred.forecasting.distribution import Distribution
from pkpred.forecasting.noise import make_noise
from pkpred.forecasting.residuals import Past
from pkpred.forecasting.scenario import FIRST, Branch, Replicate, Scenario
from pkpred.inference.levels import AtLevels, shape_terms
from pkpred.quantities import Units
from pkpred.units import length_text

_OFFSETS = 64  # equally likely errors in a sampling time
Values = tuple[np.ndarray, np.ndarray | None]  # latent (subjects, times, draws); and SDs, unless they follow


@dataclass(frozen=True, eq=False)
class Predictions:
    """The values of each branch of a scenario at ``times`` (subjects, times), each known to within the SD
    ``time_sd``.

    A distribution has a row for each subject's times in turn.
    """

    scenario: Scenario
    times: np.ndarray
    time_sd: float
    schedules: list[Schedule]
    values: list[Values]

    @classmethod
    def of(cls, scenario: Scenario, times: np.ndarray, time_sd: float = 0.0) -> "Predictions":
        """Simulate every branch of the scenario at these times."""
        predictions = cls(scenario, times, time_sd, [], [])
        for number, branch in enumerate(scenario.branches):
            limits.check_values(times.size * branch.draws.weighting.draws, "draws × times", copies=3)
            predictions.schedules.append(scenario.schedule(branch, Question.TIMES, times))
            predictions.values.append(predictions.simulate(number))
        return predictions

    def simulate(self, number: int, replicate: Replicate = FIRST) -> Values:
        """Return the latent values of one branch, and their residual SDs unless those follow from the values.

        With an error in the sampling times, a draw takes its value at one of `_OFFSETS` times around the stated
        one.
        """
        scenario = self.scenario
        branch = self.scenario.branches[number]
        output = branch.cohort.compiled.outputs[branch.output]
        sds = output.measurable and (output.scale is None or bool(output.shape.names))
        if not self.time_sd:
            return scenario.simulate(branch, self.schedules[number], sds=sds, replicate=replicate)
        check_times(branch.cohort, self.times)
        offsets = np.array([NormalDist().inv_cdf((i + 0.5) / _OFFSETS) for i in range(_OFFSETS)])
        offsets *= self.time_sd / offsets.std()
        streams, repeats = random.time_streams(self.times)
        shares = random.uniforms(
            scenario.keys(f"timing {replicate.timing}")[:, None],
            streams,
            branch.draws.weighting.draws,
            repeats,
        )
        chosen = (shares * _OFFSETS).astype(int)
        values = np.empty((1 + sds, *shares.shape))
        for column, times in enumerate(self.times.T):
            schedule = scenario.schedule(branch, Question.TIMES, times[:, None] + offsets)
            simulated = scenario.simulate(branch, schedule, sds=sds, replicate=replicate)
            for part, at_offsets in zip(values, simulated, strict=False):
                assert at_offsets is not None
                part[:, [column]] = np.take_along_axis(at_offsets, chosen[:, [column]], axis=1)
        return values[0], values[1] if sds else None

    @property
    def measurable(self) -> bool:
        """Whether every branch's output has an error model, so that there are measured values."""
        return all(
            branch.cohort.compiled.outputs[branch.output].measurable for branch in self.scenario.branches
        )

    @property
    def limits(self) -> np.ndarray:
        """Each row's limit of quantification: the error model's, or else that of the last level below one; or NaN."""
        branch = self.scenario.branches[0]
        stated = branch.cohort.model.outputs[branch.output].error.limit
        records = branch.cohort.records
        last = records.last_row((records.censor == 1) & (branch.cohort.rows["output"] == branch.output))
        recorded = np.where(last < 0, np.nan, records.level[last])
        return (recorded if stated is None else np.full(len(recorded), stated)).repeat(self.times.shape[1])

    @cached_property
    def latent_parts(self) -> list[Distribution]:
        """The latent distribution under each branch."""
        return self.scenario.distributions(
            "latent", self.scenario.unit, [latent for latent, _ in self.values]
        )

    @cached_property
    def measured_parts(self) -> list[Distribution]:
        """The measured distribution under each branch."""
        pairs = zip(self.scenario.branches, self.values, strict=True)
        return [measured_values(self.scenario, branch, self.times, *values) for branch, values in pairs]

    @cached_property
    def latent(self) -> Distribution:
        return self.scenario.pooled(self.latent_parts)

    @cached_property
    def measured(self) -> Distribution:
        return self.scenario.pooled(self.measured_parts)

    def describe(self) -> Mapping[str, str]:
        """Return the conditions that the forecast holds under, in words."""
        conditions = dict(self.scenario.describe())
        if self.time_sd:
            conditions["sampling time"] = "SD " + length_text(
                self.time_sd, self.scenario.batch.model.units.time
            )
        return conditions


def measured_values(
    scenario: Scenario, branch: Branch, times: np.ndarray, latent: np.ndarray, sds: np.ndarray | None
) -> Distribution:
    """Return latent values with the residual error of a branch's model. Simulated residuals hang on ``times``."""
    model = branch.cohort.model
    compiled = branch.cohort.compiled.outputs[branch.output]
    output = model.outputs[branch.output]
    scale = compiled.scale if sds is None else sds
    if output.is_asked:
        raise ModelError(f"no level measures {output.name}, so it has only latent values")
    if scale is None:
        raise ModelError(f"model {model.name} has no error model, so only latent values; add [error]")
    shape = shape_terms(branch.draws, branch.output)
    pasts = None
    if output.error.correlation is not None or "correlation_time" in shape:
        pasts = [_past(scenario, branch, subject, times.shape[1]) for subject in range(len(times))]
    number = [other.shares is branch.shares for other in scenario.branches].index(True)
    keys = partial(scenario.keys, f"residuals {number} {output.name}")
    centre, noise = make_noise(
        latent,
        scale,
        output.error,
        shape,
        logarithmic=compiled.logarithmic,
        times=times,
        keys=keys,
        pasts=pasts,
    )
    return scenario.distribution(branch, "measured", output.unit, centre, noise=noise)


def _past(scenario: Scenario, branch: Branch, subject: int, count: int) -> Past | None:
    """Return the residuals of a subject's levels, or None if they do not bear on the ``count`` forecast times.

    A censored level counts if the fit drew its value.
    """
    sample = branch.draws.pick([subject])
    records = sample.cohort.records
    correlation = sample.cohort.model.outputs[branch.output].error.correlation
    if correlation is not None and correlation.shape[:1] == (count,) and not sample.qualities[0].fitted:
        return None  # the matrix is of the forecast times alone
    at_levels = AtLevels.of(sample, scenario.seed)
    times = []
    residuals = []
    for level, row in enumerate(at_levels.rows):
        observed = None if records.censor[row] else at_levels.residual(level)
        residual = sample.unseen.get(int(records.row[row]), observed)
        if (
            sample.cohort.rows["output"][row] == branch.output
            and residual is not None
            and at_levels.sd[level].any()
        ):
            times.append(records.time[row] if records.is_current[row] else -np.inf)
            residuals.append(residual)
    return Past(np.array(times), np.array(residuals).reshape(len(times), sample.weighting.draws))


def read_time_sd(time_sd: Any, units: Units) -> float:
    """Return the SD of the error in sampling times, in a model's unit of time."""
    return arguments.between(units.lengths(time_sd, "time_sd"), "time_sd", 0)
