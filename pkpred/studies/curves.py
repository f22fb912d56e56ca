"""Latent curves of several subjects under their own plans, and the measure of a target on them."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pkpred._kernels import kernels
from pkpred.dosing.exposure import AUC, PEAK, TIME_ABOVE, TROUGH, level_draws
from pkpred.dosing.measures import Criterion, day_length
from pkpred.engine.cohort import Cohort, planned_rows
from pkpred.engine.schedule import NO_PLAN, Question, Schedule, build_schedule
from pkpred.engine.simulation import fault_error, simulate_with_faults
from pkpred.records import Regimen

Plans = Sequence[tuple[Regimen, ...]]  # each subject's future doses

_NO_STEADY_STATE = -2
_RUN_IN = 14  # occasions, and days, after which the occasion of a steady state counts as forgotten


def plan_rows(cohort: Cohort, plans: Plans) -> np.ndarray:
    """Every subject's regimens in the kernels' form."""
    dated = cohort.records.clock is not None
    if not dated and all(plan is plans[0] for plan in plans):
        return planned_rows(cohort, plans[0]) if plans[0] else NO_PLAN
    known: dict[Any, bytes] = {}
    pieces = []
    for subject, plan in enumerate(plans):
        if dated or plan not in known:
            known[plan] = planned_rows(cohort, plan, subject).tobytes()
        pieces.append(known[plan])
    rows = np.frombuffer(bytearray().join(pieces), kernels.ROW_TYPE)
    rows["subject"] = np.repeat(np.arange(len(plans)), [len(piece) // rows.itemsize for piece in pieces])
    return rows


@dataclass(frozen=True, eq=False)
class Curves:
    """Draws of several subjects: their posteriors, their modes, or the truth about them.

    Attributes
    ----------
    weights : (subjects, draws).
    inputs : gives the inputs of a schedule.
    failures : (subjects,) why a subject's values mean nothing, or "". It fills as questions are asked.
    uncertain : whether each dose takes its size and delay from the inputs.
    luck : (subjects,) uniforms that choose each subject's own MIC; without them it varies over the draws.
    """

    cohort: Cohort
    weights: np.ndarray
    inputs: Callable[[Schedule], np.ndarray]
    failures: np.ndarray
    uncertain: bool = False
    luck: np.ndarray | None = None

    def run(
        self, question: Question, times: np.ndarray, plans: Plans, output: int, **options: Any
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Values (subjects, columns, draws), infinite without a steady state; and SDs if asked for."""
        cohort, shape = self.cohort, (len(self.weights), -1, self.weights.shape[1])
        planned = plan_rows(cohort, plans)
        if self.uncertain:
            cohort = dataclasses.replace(cohort, rows=cohort.rows.copy())
            cohort.rows["uncertain"] = planned["uncertain"] = 1
        times = np.ascontiguousarray(times)
        schedule = build_schedule(cohort, question, times=times, output=output, planned=planned)
        inputs = self.inputs(schedule)
        values, sds, faults = simulate_with_faults(schedule, inputs, **options)
        values, by_subject = values.reshape(shape), dict[int, list[Any]]()
        for fault in faults:
            if fault[2] == _NO_STEADY_STATE:
                values[fault[0], :, fault[1]] = np.inf
            else:
                by_subject.setdefault(fault[0], []).append(fault)
        for subject, own in by_subject.items():
            reason = self.failures[subject] or fault_error(schedule, inputs, own, self.weights[subject])
            self.failures[subject], values[subject] = str(reason), 1
        return values, None if sds is None else sds.reshape(shape)

    def _levels(self, given: Any) -> np.ndarray:
        """A target's level or MIC: (1, draws), or (subjects, 1) by luck."""
        values, weights = np.array([(given, 1.0)] if isinstance(given, float) else sorted(given)).T
        if self.luck is not None:
            index = np.searchsorted(weights.cumsum() / weights.sum(), self.luck)
            return values[index.clip(max=len(values) - 1), None]
        distinct, index = np.unique(values, return_inverse=True)
        shares = dict(zip(distinct, np.bincount(index, weights), strict=True))
        return level_draws(shares, 0, self.weights.shape[1])[None]

    def _steady(self, plans: Plans) -> tuple[Plans, np.ndarray]:
        """Each plan's last regimen at steady state, and one interval of it (subjects, 2)."""
        model, known = self.cohort.model, {}
        occasions = model.occasion_every if self.cohort.compiled.occasion_effects else None
        for plan in set(plans):
            start, every = plan[0].start, plan[-1].every
            assert isinstance(start, float) and every is not None
            regimen = dataclasses.replace(plan[-1], start=start, steady_state=True)
            if occasions == "dose" or isinstance(occasions, float):
                longest = occasions if isinstance(occasions, float) else every
                start += np.ceil(_RUN_IN * max(day_length(model.units.time), longest) / every - 1e-9) * every
            known[plan] = (regimen,), (start, start + every)
        steady, windows = zip(*(known[plan] for plan in plans), strict=True)
        return steady, np.array(windows)

    def measure(self, criterion: Criterion, plans: Plans) -> np.ndarray:
        """The measure of an aim or a constraint (subjects, draws)."""
        target, output = criterion.target, self.cohort.model.output_index(criterion.output)
        plans, window = self._steady(plans) if criterion.span is None else (plans, np.array([criterion.span]))
        length = window[:, 1:] - window[:, :1]
        if target.measure == "time_above":
            levels, share = self._levels(target.level) / target.free, np.zeros(self.weights.shape)
            for level in np.unique(levels, axis=0):
                found = self.run(Question.WINDOW, window, plans, output, level=level)[0]
                above = np.where(found[:, TROUGH] > level, 1.0, (found[:, TIME_ABOVE] / length).clip(0, 1))
                share = np.where(levels == level, above, share)
            return share
        if target.measure == "latent":
            times = window[:, 1:] if target.after is None else window[:, :1] + target.after
            values = self.run(Question.TIMES, times, plans, output)[0][:, 0]
        else:
            column = {"peak": PEAK, "trough": TROUGH}.get(target.measure, AUC)
            values = self.run(Question.WINDOW, window, plans, output)[0][:, column]
        if target.measure == "average" or target.per:
            values = values * ((target.per or 1) / length)
        return values * (target.free / (1.0 if target.mic is None else self._levels(target.mic)))


def sides(criterion: Criterion, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where values are below, and above, the range. It includes its ends, to within rounding."""
    above, below = criterion.target.above, criterion.target.below
    low, high = -np.inf if above is None else above, np.inf if below is None else below
    return values < low * (1 - 1e-12), values > high * (1 + 1e-12)


def chance(criterion: Criterion, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(subjects,) the probability that values (subjects, draws) are in the range."""
    below, above = sides(criterion, values)
    return (weights * ~(below | above)).sum(axis=1).clip(0, 1)
