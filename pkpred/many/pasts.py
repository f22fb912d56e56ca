"""What was known before each level of a subject, and a posterior carried on from one such past to the next."""

import dataclasses
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from pkpred.engine.cohort import join
from pkpred.engine.schedule import Kind, Question, Schedule, build_schedule
from pkpred.forecasting.predictions import Predictions, Values
from pkpred.forecasting.scenario import Scenario
from pkpred.inference.batch import Batch
from pkpred.inference.draws import Draws
from pkpred.inference.levels import AtLevels
from pkpred.inference.likelihood import Likelihood
from pkpred.inference.samplers import LEAST_ESS
from pkpred.records import Records

_LEAST_SHARE = 0.4  # of a fit's ESS, that its draws must keep under new weights
# In residual SDs. So far from what the draws expect, a level may favour values that none of them has.
_SURPRISING = 4
_SAME_IF = (
    "time",
    "amount",
    "rate",
    "duration",
    "interval",
    "stop",
    "kind",
    "state",
    "occasion",
    "day",
    "slot",
)


class Pasts(NamedTuple):
    """What was known before some levels. Each is a subject with the ``records`` up to its row, less the levels at
    its time.

    ``times`` are those to ask for: just after a dose that the level follows at the same time.
    """

    records: Records
    times: np.ndarray

    @classmethod
    def of(cls, records: Records, rows: np.ndarray) -> "Pasts":
        """Make the pasts of the levels in these rows."""
        up_to = _up_to(records, rows)
        last = (up_to.offsets[1:] - 1)[up_to.subject_index]
        tied = (up_to.time == up_to.time[last]) & (up_to.period == up_to.period[last])
        dosed = up_to.any_row(tied & np.isin(up_to.evid, (1, 3, 4)))
        times = records.time[rows]
        return cls(up_to.without_levels(tied), times + dosed * 1e-12 * np.maximum(1, np.abs(times)))


class Reweighting(NamedTuple):
    """New ``weights`` (draws,) for one model's fit, and the log evidence of the levels that it did not have."""

    weights: np.ndarray
    ess: float
    log_evidence: float


def earlier_levels(records: Records) -> np.ndarray:
    """Count for each row its subject's levels at earlier times."""
    before = np.append(0, records.is_level.cumsum())
    keys = (records.subject_index, records.period, records.time)
    is_new_time = np.append(True, np.any([np.diff(key) != 0 for key in keys], axis=0))
    first_tied = np.maximum.accumulate(np.arange(len(records)) * is_new_time)
    return before[first_tied] - before[records.offsets[records.subject_index]]


def _up_to(records: Records, rows: np.ndarray) -> Records:
    """Return a subject for each of these rows, with its records up to that row."""
    subjects = records.subject_index[rows]
    counts = rows + 1 - records.offsets[subjects]
    offsets = np.append(0, counts.cumsum())
    index = rows.repeat(counts) + np.arange(offsets[-1]) - (offsets[1:] - 1).repeat(counts)
    return records.take(index, subjects, offsets)


def carried_on(
    fitted: Batch, records: Records, rows: np.ndarray, seed: int, output: str | None
) -> Predictions | None:
    """Forecast the levels in these rows of one subject, from the draws that were ``fitted`` to the first one's past.

    One walk gives a model's values at every level, and those in between only change the weights of its draws and
    its share of an average. The forecasts go as far as every model's weights stay even enough. The result is None
    if some draws cannot be reweighted at all.
    """
    if not all(map(_has_draws_to_spare, fitted.members)):
        return None
    up_to = _up_to(records, rows)
    if (up_to.taken < 1).any():
        return None
    cohorts = [join(draws.cohort.model, up_to, draws.names) for draws in fitted.members]
    rows = rows[: min(_count_continued(build_schedule(cohort, Question.LEVELS)) for cohort in cohorts)]
    likelihoods = [Likelihood.of(cohort.pick([len(rows) - 1])) for cohort in cohorts]
    if len(rows) < 2 or any(likelihood.unseen.any() for likelihood in likelihoods):
        return None
    walks = [
        AtLevels.with_likelihood(dataclasses.replace(draws, cohort=likelihood.cohort), likelihood, seed)
        for draws, likelihood in zip(fitted.members, likelihoods, strict=True)
    ]
    if any(walk.has_faults for walk in walks):
        return None
    first_row = records.offsets[records.subject_index[rows[0]]]
    level_counts = earlier_levels(walks[0].cohort.records)[rows - first_row]
    has_drug = np.any([walk.latent.any(axis=1) for walk in walks], axis=0)
    steps = list(zip(*(_reweighted(walk, level_counts, has_drug) for walk in walks), strict=False))
    rows = rows[: len(steps)]
    pasts = Pasts.of(records, rows)
    scenario = Scenario.of(
        _batch_of(fitted, pasts.records, steps), [()] * len(rows), seed=seed, output=output
    )
    levels = np.searchsorted(walks[0].rows, rows - first_row)
    values: list[Values] = [(walk.latent[levels, None], walk.sd[levels, None]) for walk in walks]
    return Predictions(scenario, pasts.times[:, None], 0.0, [], values)


def _has_draws_to_spare(draws: Draws) -> bool:
    """Say whether a lone subject's fit is a sample with no notes, and with enough ESS to lose some to new weights."""
    return not (draws.weighting.exact or draws.notes[0]) and draws.weighting.ess[0] >= 1.5 * LEAST_ESS


def _batch_of(fitted: Batch, pasts: Records, steps: list[tuple[Reweighting, ...]]) -> Batch:
    """Return a subject for each of the ``pasts``, whose step has the new weights of each model that was fitted."""
    members = []
    count = len(steps)
    for draws, reweightings in zip(fitted.members, zip(*steps, strict=True), strict=True):
        weights = np.array([reweighting.weights for reweighting in reweightings])
        ess = np.array([reweighting.ess for reweighting in reweightings])
        # Correlated residuals are worked out again from the effects.
        by_occasion = {"occasions": draws.occasions, "known": draws.known} if draws.known.size else {}
        repeated: dict[str, Any] = {
            name: np.broadcast_to(x, (count, *x.shape[1:])) for name, x in by_occasion.items()
        }
        members.append(
            Draws(
                join(draws.cohort.model, pasts, draws.names),
                draws.values.repeat(count, axis=0),
                dataclasses.replace(draws.weighting, weights=weights, ess=ess, equal=False),
                [draws.qualities[0]] * count,
                [()] * count,
                **repeated,
            )
        )
    gains = np.array([[reweighting.log_evidence for reweighting in step] for step in steps]).T
    shares = fitted.shares * np.exp(gains - gains.max(axis=0))
    return dataclasses.replace(fitted, shares=shares / shares.sum(axis=0), members=tuple(members))


def _count_continued(schedule: Schedule) -> int:
    """Count the leading subjects in which each one's events, up to its last level, begin those of the next.

    That fails where a later row changes what came before it, as by interpolating a covariate.
    """
    contexts = schedule.cohort.contexts
    for subject in range(1, len(schedule.extents)):
        earlier = schedule.of_subject(subject - 1)
        earlier = earlier[: np.flatnonzero(earlier["kind"] == Kind.OUTPUT)[-1] + 1]
        later = schedule.of_subject(subject)[: len(earlier)]
        if not (
            all(np.array_equal(earlier[name], later[name]) for name in _SAME_IF)
            and np.array_equal(contexts[earlier["context"]], contexts[later["context"]], equal_nan=True)
        ):
            return subject
    return len(schedule.extents)


def _reweighted(at_levels: AtLevels, level_counts: np.ndarray, has_drug: np.ndarray) -> Iterator[Reweighting]:
    """Yield the draws' weights given each count of levels, while those will do. They were fitted to the first count.

    A level from before there is any drug tests no model of its kinetics, and adds nothing to the evidence.
    """
    assert at_levels.log_likelihoods is not None
    fitted = at_levels.sample.weighting
    least_ess = max(LEAST_ESS, _LEAST_SHARE * fitted.ess[0])
    weights = fitted.weights[0]
    log_evidence = 0.0
    yield Reweighting(weights, fitted.ess[0], log_evidence)
    for previous_count, count in pairwise(level_counts):
        for level in range(previous_count, count):
            if _distance(at_levels, level, weights) > _SURPRISING:
                return
            logs = np.where(weights > 0, at_levels.log_likelihoods[level], -np.inf)
            highest = logs.max()
            weights = weights * np.exp(logs - highest)
            total = weights.sum()
            weights /= total
            if has_drug[level]:
                log_evidence += highest + np.log(total)
        ess = fitted.ess_under(weights)[0]
        if not ess >= least_ess:
            return
        yield Reweighting(weights, min(ess, fitted.ess[0]), log_evidence)


def _distance(at_levels: AtLevels, level: int, weights: np.ndarray) -> float:
    """Return by how many residual SDs the draws miss a level, on average. Beyond its limit, a censored one is met."""
    residuals = at_levels.residual(level)
    side = at_levels.cohort.records.censor[at_levels.rows[level]]
    is_interval = not np.isnan(at_levels.cohort.records.bound[at_levels.rows[level]])
    misses = (-side * residuals).clip(0) if side and not is_interval else np.abs(residuals)
    return float(weights @ misses)
