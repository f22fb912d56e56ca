"""The measure of a target in each draw, for one plan of doses under one model."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np

from pkpred.dosing.candidates import Plan, maintained, start_of
from pkpred.dosing.exposure import (
    AUC,
    PEAK,
    TIME_ABOVE,
    TROUGH,
    level_draws,
    window_schedule,
    window_with_levels,
)
from pkpred.dosing.target import LEVELS, Target
from pkpred.dosing.target_text import STEADY
from pkpred.engine.cohort import planned_rows
from pkpred.engine.schedule import NO_PLAN, Question, Schedule
from pkpred.engine.simulation import fault_error, simulate_with_faults
from pkpred.errors import PkpredError
from pkpred.forecasting.course import Course
from pkpred.forecasting.future import Branch, Future
from pkpred.records import Records, Regimen
from pkpred.units import factor, is_like

_NO_STEADY_STATE = -2
_RUN_IN = 14  # occasions, and days, after which the occasion of a steady state counts as forgotten
_LONGEST_CYCLE = 60  # intervals, before regimens that run side by side repeat together


@dataclass(frozen=True, eq=False)
class Criterion:
    """An aim or a constraint, placed in time.

    Attributes
    ----------
    span : the window on the records' clock, or None at steady state. A level at a stated time has that
        time for both ends.
    """

    target: Target
    span: tuple[float, float] | None
    output: str | None


def place(target: Target, records: Records, start: float, output: str | None) -> list[Criterion]:
    """The aim and then each constraint, for regimens that begin at ``start``."""
    criteria = []
    for each in (target, *target.constraints):
        owner, span = target if each.window is None else each, None
        if each.at not in (None, "end"):
            span = (float(records.elapsed(each.at)[0]),) * 2
        elif owner.window not in (None, STEADY):
            first, last = (
                (time if type(time) is float else float(records.elapsed(time)[0])) + start * owner.from_start
                for time in owner.window
            )
            if not last - first > 1e-9 * max(1.0, abs(first)):
                raise PkpredError(
                    f"target: the window is from {first:g} to {last:g}; it must end after it starts"
                )
            span = (first, last)
        criteria.append(Criterion(each, span, each.output or target.output or output))
    return criteria


def day_length(unit: str) -> float:
    """A day in a model's time unit; 24 if that unit is unknown."""
    return factor("d", unit) if is_like("d", unit) else 24.0


def _cycle(intervals: Sequence[float], day: float) -> float:
    """The time after which doses at all of these intervals repeat."""
    if not intervals:
        return day
    cycle = intervals[0]
    for interval in intervals[1:]:
        ratio = Fraction(interval / cycle).limit_denominator(_LONGEST_CYCLE)
        if abs(ratio * cycle / interval - 1) > 1e-9:
            raise PkpredError(f"doses every {cycle:g} and every {interval:g} share no cycle; give a window")
        cycle *= ratio.numerator
    return cycle


@dataclass(frozen=True, eq=False)
class Run:
    """One model's draws under one plan, with the window that is asked about.

    Attributes
    ----------
    unbounded : (draws,) where there has turned out to be no steady state. Their values are infinite.
    """

    future: Future
    branch: Branch
    first: float
    last: float
    unbounded: np.ndarray
    _windows: dict[Any, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, future: Future, branch: Branch, plan: Plan, span: tuple[float, float] | None) -> "Run":
        unbounded = np.zeros(branch.sample.weighting.draws, bool)
        if span is None:
            planned, first, last = _steady_rows(future, branch, plan)
        else:
            uncertain = future.adherence is not None
            planned = planned_rows(branch.cohort, plan, uncertain=uncertain) if plan else NO_PLAN
            first, last = span
        return cls(future, dataclasses.replace(branch, planned=planned), first, last, unbounded)

    def until(self, last: float) -> "Run":
        """The same, with a window that ends at ``last``."""
        return dataclasses.replace(self, last=last, _windows={})

    def _simulate(
        self, schedule: Schedule, *, sds: bool = False, level: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        inputs = self.future.inputs(self.branch, schedule)
        values, scales, faults = simulate_with_faults(
            schedule, inputs, sds=sds, level=level, threads=self.future.threads
        )
        if others := [fault for fault in faults if fault[2] != _NO_STEADY_STATE]:
            raise fault_error(schedule, inputs, others, self.branch.sample.weighting.weights[0])
        if faults:
            draws = [fault[1] for fault in faults]
            self.unbounded[draws], values[:, draws] = True, np.inf
        return values, scales

    def window(self, target: Target | None = None) -> np.ndarray:
        """The rows AUC, PEAK, TROUGH and TIME_ABOVE (4, draws); the last only for a time_above ``target``."""
        wanted = (target.level, target.free) if target and target.level else None
        if wanted not in self._windows:
            level = wanted and self.levels(wanted[0]) / wanted[1]
            schedule = window_schedule(self.future, self.branch, self.first, self.last)
            self._windows[wanted] = self._windows[None] = self._simulate(schedule, level=level)[0]
        return self._windows[wanted]

    def at(self, times: np.ndarray) -> np.ndarray:
        """Latent values (times, draws)."""
        return self._simulate(self.future.schedule(self.branch, Question.TIMES, times))[0]

    def across(self, times: np.ndarray) -> np.ndarray:
        """As `at`, for rising times that span the window's whole area, which the same walk gives."""
        values = self._simulate(window_with_levels(self.future, self.branch, times))[0]
        self._windows[None] = values[:4]
        return values[4:]

    def levels(self, given: Any) -> np.ndarray:
        """A target's level or MIC in each draw; the same under every plan."""
        levels = given if isinstance(given, float) else _merged(given)
        return level_draws(levels, self.future.key("level"), len(self.unbounded))

    def time_of(self, target: Target) -> np.ndarray:
        return np.array([self.last if target.after is None else self.first + target.after])

    def values(self, target: Target) -> np.ndarray:
        """The measure (draws,). For a measured level it is the latent one."""
        length = self.last - self.first
        if target.measure == "time_above":
            found = self.window(target)
            always = found[TROUGH] > self.levels(target.level) / target.free
            return np.where(always, 1.0, (found[TIME_ABOVE] / length).clip(0, 1))
        if target.measure in LEVELS:
            raw = self.at(self.time_of(target))[0]
        else:
            raw = self.window()[{"peak": PEAK, "trough": TROUGH}.get(target.measure, AUC)]
        return raw * self.multiplier(target)

    def multiplier(self, target: Target) -> Any:
        """What turns an area or a concentration into the measure: one number, or one for each draw."""
        per = 1.0 if target.measure == "average" else target.per
        scale = per / (self.last - self.first) if per else 1.0
        return scale * target.free / (1.0 if target.mic is None else self.levels(target.mic))

    def measured(self, target: Target) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The latent value, and the chances of a measured one below and above the range; each (draws,)."""
        alone = dataclasses.replace(self.future, branches=(self.branch,))
        course = Course(alone, self.branch, self.time_of(target), 0.0)
        latent, sds = self._simulate(
            course.schedule, sds=self.branch.cohort.compiled.outputs[self.branch.output].measurable
        )
        measured = course.measured(
            np.where(self.unbounded, 1.0, latent), None if sds is None else np.where(self.unbounded, 1.0, sds)
        )
        below, above = np.zeros((2, len(self.unbounded)))
        if target.above is not None:
            below = np.where(self.unbounded, 0.0, measured.chances(below=target.above / target.free)[0])
        if target.below is not None:
            above = np.where(self.unbounded, 1.0, measured.chances(above=target.below / target.free)[0])
        return latent[0] * target.free, below, above


def _merged(pairs: Sequence[tuple[float, float]]) -> dict[float, float]:
    weights: dict[float, float] = {}
    for value, weight in pairs:
        weights[value] = weights.get(value, 0.0) + weight
    return weights


def _steady_rows(future: Future, branch: Branch, plan: Plan) -> tuple[np.ndarray, float, float]:
    """Rows that put a plan at steady state under the last covariates, and one whole cycle of it."""
    cohort, model = branch.cohort, branch.cohort.model
    if future.adherence is not None:
        raise PkpredError(
            "with uncertain adherence there is no steady state; give a window, such as window=(72, 96)"
        )
    kept = maintained(plan, cohort.records)
    if not kept and (not plan or any(regimen.amount for regimen in plan)):
        raise PkpredError(
            "a target at steady state needs a regimen that repeats; give it every=, or give a window"
        )
    if len(kept) > 1 and not cohort.compiled.linear:
        raise PkpredError("regimens side by side have no simple steady state in this model; give a window")
    day = day_length(model.units.time)
    cycle = _cycle([regimen.every for regimen in kept if regimen.every], day)
    starts = [start_of(regimen, cohort.records) for regimen in kept or plan[:1]]
    shift = max(0.0, float(cohort.records.time[-1]) - min(starts))
    occasions = model.occasion_every if cohort.compiled.occasion_effects else None
    if isinstance(occasions, float):  # doses keep their place in the occasion
        shift = math.ceil(shift / occasions) * occasions
    if not kept:  # without doses, the steady state is the one before any
        rows = planned_rows(cohort, [Regimen(0, start=starts[0] + shift)])
        rows["evid"] = 4
        return rows, starts[0] + shift + day, starts[0] + shift + 2 * day
    regimens = [
        dataclasses.replace(regimen, start=start + shift, count=None, steady_state=True)
        for regimen, start in zip(kept, starts, strict=True)
    ]
    rows = planned_rows(cohort, regimens)
    rows["steady"][1:] = 2 * (rows["steady"][1:] > 0)
    first = max(starts) + shift
    if occasions == "dose" or isinstance(occasions, float):
        # One occasion's effects do not last for ever: let fresh ones replace them.
        lead_in = _RUN_IN * max(day, occasions if isinstance(occasions, float) else cycle)
        first += math.ceil(lead_in / cycle - 1e-9) * cycle
    return rows, first, first + cycle
