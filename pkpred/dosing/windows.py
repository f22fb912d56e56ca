"""One model's draws under a plan for each subject, and their exposure (src/simulation/exposure.pxi)."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from pkpred.dosing.curves import FEWEST_DRAWS, Curve, Sought, swept, trace
from pkpred.dosing.lone_amount import LoneAmount
from pkpred.dosing.run_in_days import has_run_in, run_in_days
from pkpred.dosing.steady_state import ASK_FOR_WINDOW, NOT_WITH_ADHERENCE, check_timeless, steady_window
from pkpred.dosing.thresholds import Threshold, threshold_draws
from pkpred.engine.planner import ALL, Planner
from pkpred.engine.plans import Plans, last_doses, once_each, plan_keys
from pkpred.engine.schedule import Kind, Question, Schedule
from pkpred.errors import PkpredError, hint
from pkpred.forecasting.scenario import Branch, Scenario
from pkpred.units import quantity_text, usual_span

AUC, PEAK, TROUGH, TIME_ABOVE = range(4)
Wanted = frozenset[int]  # the exposures, of those four, that a walk must work out
EVERYTHING: Wanted = frozenset(range(4))
_TIMED = 4  # among the wanted, it asks for the times of the peak and trough in place of their values
Spans = Sequence[tuple[float, float] | None]  # each subject's window; None for all, at steady state

_DAYS_AFTER_A_COURSE = (16, 128, 1024, 8192)
# The last level, held for as long again, as a share of the area. An exponential tail holds a tenth of that.
_NEGLIGIBLE_TAIL = 1e-4
_WORTH_TRACING = 8192  # levels × draws, whose walks take as long as finding a curve's panels
UNGIVEN = 1e-100  # the size of a dose that opens its occasion, but gives nothing


def sought(wanted: Wanted) -> Sought:
    """Return what a sweep of a curve must find for these exposures."""
    return Sought(AUC in wanted, PEAK in wanted, TROUGH in wanted)


def _run_in_days(scenario: Scenario, branch: Branch) -> list[float]:
    """Return each subject's `run_in_days`, which the scenario keeps; or 0 if the model needs no run-in."""
    cohort = branch.cohort
    draws = branch.draws
    if not has_run_in(cohort):
        return [0.0] * len(draws.values)
    find_days = partial(run_in_days, cohort, draws.values, draws.weighting.weights, branch.output)
    return scenario.histories.kept((run_in_days, draws, branch.output), find_days).tolist()


def _unwanted_bits(wanted: Wanted) -> int:
    """Return a bit for each exposure that is not wanted, as the event that opens a window takes them."""
    return sum(1 << exposure for exposure in EVERYTHING ^ wanted)


@dataclass(frozen=True, eq=False)
class WindowedBranch:
    """A branch, with the window from ``first`` to ``last``, each (subjects, 1).

    Attributes
    ----------
    unbounded : (subjects, draws) where there has turned out to be no steady state; their values are infinite.
        If None, that is an error.
    wanted : the exposures that are worked out. The others are meaningless.
    doses : each subject's times since ``first`` at which an interval begins; None if the window is taken as one.
    along : the levels that will be asked for, as `level_times` takes them. The first walk reads them on its way.
    """

    scenario: Scenario
    branch: Branch
    first: np.ndarray
    last: np.ndarray
    unbounded: np.ndarray | None = None
    wanted: Wanted = EVERYTHING
    doses: Sequence[tuple[float, ...]] | None = None
    along: tuple[float | None, ...] = ()
    _cache: dict[Any, np.ndarray] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls,
        scenario: Scenario,
        branch: Branch,
        plans: Plans,
        spans: Spans,
        wanted: Wanted = EVERYTHING,
        only: slice = ALL,
        along: tuple[float | None, ...] = (),
    ) -> "WindowedBranch":
        """Return a branch's window under some plans, which take the place of the scenario's.

        Where the ``spans`` are None, it is one cycle at steady state. Otherwise ``only`` is as in `Planner.rows`.
        """
        cohort = branch.cohort
        records = branch.cohort.records
        keys = plan_keys(cohort, plans)
        uncertain = scenario.adherence is not None
        doses = None
        if spans[0] is not None:
            rows = once_each(
                keys, lambda i: Planner(cohort, i).rows(plans[i], uncertain=uncertain, only=only)
            )
            ends = np.array(spans)
        elif uncertain:
            raise PkpredError(NOT_WITH_ADHERENCE)
        else:
            scenario.check_steady()
            check_timeless(cohort.model, cohort.compiled.inputs)
            days = _run_in_days(scenario, branch)
            keys = list(zip(keys, records.time[records.offsets[1:] - 1].tolist(), days, strict=True))
            steady = once_each(keys, lambda i: steady_window(cohort, plans[i], i, days[i]))
            rows = [window.rows for window in steady]
            ends = np.array([(window.first, window.last) for window in steady])
            doses = [window.doses for window in steady]
            still_cohort = cohort.held_still(ends)
            if still_cohort is not cohort:
                branch = dataclasses.replace(branch, cohort=still_cohort)
        branch = branch.under(rows)
        unbounded = np.zeros(branch.draws.weighting.weights.shape, bool)
        return cls(scenario, branch, ends[:, :1], ends[:, 1:], unbounded, wanted, doses, along)

    def level_times(self, after: float | None) -> np.ndarray:
        """Return the times (subjects, intervals) so long ``after`` each interval begins; with None, at its end."""
        doses = self.doses or [(0.0,)]
        count = max(map(len, doses))
        offsets = np.array([times + times[-1:] * (count - len(times)) for times in doses])
        if after is None:
            return np.where(offsets > 0, self.first + offsets, self.last)
        return self.first + offsets + after

    def schedule(self, times: np.ndarray | None = None) -> Schedule:
        """Return the schedule that asks about some ``times`` (subjects, times), or else about the window."""
        if times is None:
            schedule = self.scenario.schedule(
                self.branch, Question.WINDOW, np.hstack([self.first, self.last])
            )
        else:
            schedule = self.scenario.schedule(self.branch, Question.TIMES, times)
        if self.branch.cohort.compiled.occasion_effects:
            amounts = schedule.events["amount"]
            amounts[amounts < UNGIVEN**0.5] = 0
        return schedule

    def simulate(self, schedule: Schedule, **options: Any) -> tuple[np.ndarray, np.ndarray | None]:
        return self.scenario.simulate(self.branch, schedule, unbounded=self.unbounded, **options)

    def thresholds(self, threshold: Threshold) -> np.ndarray:
        """Return a threshold's value in each draw (subjects, draws)."""
        return threshold_draws(threshold, self.scenario, self.branch.draws)

    def window(self, level: Threshold | None = None, free: float = 1.0) -> np.ndarray:
        """Return the exposures (subjects, 4, draws): AUC, PEAK, TROUGH and TIME_ABOVE.

        The last needs a ``level``, which is one of the ``free`` share of the concentration.
        """
        key = None if level is None else (level, free)
        if key not in self._cache:
            threshold = None if level is None else self.thresholds(level) / free
            self._cache[key] = self._cache[None] = self._exposures(threshold)
        return self._cache[key]

    def find_times_above(self, levels: Sequence[tuple[float, float]]) -> None:
        """Work out the `window` of several pairs of a level and a free fraction, and each ratio of those just once.

        They come from one curve, where that is quicker than a walk for each.
        """
        ratios = list(dict.fromkeys(level / free for level, free in levels))
        thresholds = np.stack([self.thresholds(ratio) for ratio in ratios], axis=1)
        fewest = 6 if self.branch.cohort.compiled.structure else 3
        is_worthwhile = len(ratios) >= fewest and thresholds[0].size >= _WORTH_TRACING
        if is_worthwhile and (exposures := self._traced(EVERYTHING, thresholds)) is not None:
            for number, ratio in enumerate(ratios):
                self._cache[ratio, 1.0] = exposures[:, [AUC, PEAK, TROUGH, TIME_ABOVE + number]]
        for level, free in levels:
            self._cache[level, free] = self.window(level / free)

    @cached_property
    def _output(self) -> LoneAmount | None:
        return LoneAmount.of(self.branch, self.first[:, 0])

    @cached_property
    def _amounts(self) -> "WindowedBranch":
        """This window on the amount that the output is a formula of; or itself, if the output is no such formula."""
        return dataclasses.replace(self, branch=self._output.branch) if self._output else self

    def _exposures(self, threshold: np.ndarray | None) -> np.ndarray:
        """Work out the exposures (subjects, 4, draws). A monotone output takes its peak and trough from its amount."""
        if threshold is not None:
            return self._walk(self.wanted | {PEAK, TROUGH}, threshold)
        output = self._output if self.wanted & {PEAK, TROUGH} else None
        if output is None or not output.direction:
            return self._walk(self.wanted)
        sources = {PEAK: PEAK, TROUGH: TROUGH} if output.direction > 0 else {PEAK: TROUGH, TROUGH: PEAK}
        sources = {row: source for row, source in sources.items() if row in self.wanted}
        amounts = self._amounts._walk(frozenset(sources.values()))
        window = self._walk(frozenset({AUC})) if AUC in self.wanted else amounts.copy()
        for row, source in sources.items():
            window[:, row] = output(amounts[:, source])
        return window

    def _walk(self, wanted: Wanted, threshold: np.ndarray | None = None) -> np.ndarray:
        if np.isinf(self.last).any():
            return self._until_eliminated(wanted)
        return self._between_ends(wanted, threshold)

    def _between_ends(self, wanted: Wanted, threshold: np.ndarray | None) -> np.ndarray:
        """Return the exposures of a window that has an end, from a traced curve where that is quicker than a walk."""
        # A walk takes many small steps through an output that is not proportional.
        if (AUC in wanted or threshold is not None) and self._can_trace and self._output:
            none = np.empty((len(self.first), 0, self.branch.draws.weighting.draws))
            exposures = self._traced(wanted, none if threshold is None else threshold[:, None])
            if exposures is not None:
                return exposures if threshold is not None else np.hstack([exposures, exposures[:, :1]])
        return self._walk_between_ends(wanted, threshold)

    def _walk_between_ends(self, wanted: Wanted, threshold: np.ndarray | None) -> np.ndarray:
        return self._walk_with_levels(self._unread_levels(), wanted, threshold)

    @property
    def _can_trace(self) -> bool:
        is_plain = self.branch.cohort.compiled.outputs[self.branch.output].proportional
        has_draws = self.branch.draws.weighting.draws >= FEWEST_DRAWS
        return has_draws and (is_plain or bool(self._output and self._output.is_smooth))

    def _traced(self, wanted: Wanted, thresholds: np.ndarray) -> np.ndarray | None:
        """Return the exposures (subjects, rows, draws) from traced curves; None if they cannot be traced.

        The rows are those of `Curve.sweep`, and the ``thresholds`` are (subjects, levels, draws).
        """
        if not self._can_trace:
            return None
        if len(self.first) > 1:  # each has panels of its own
            parts = [
                self._alone(subject)._traced(wanted, thresholds[[subject]])
                for subject in range(len(self.first))
            ]
            return None if any(part is None for part in parts) else np.vstack(parts)  # type: ignore[arg-type]
        area = not (wanted & {PEAK, TROUGH} or thresholds.size)

        def traced(cuts: np.ndarray | None) -> tuple[Curve, None] | None:
            curve = trace(self._amounts, cuts, area=area)
            return None if curve is None else (curve, None)

        return swept(traced, np.ones(1), thresholds[0], sought(wanted), self._output)

    def _alone(self, subject: int) -> "WindowedBranch":
        """Return the window of one subject."""
        scenario = dataclasses.replace(self.scenario, branches=(self.branch,)).pick([subject])
        row = slice(subject, subject + 1)
        unbounded = None if self.unbounded is None else self.unbounded[row]
        doses = self.doses and self.doses[row]
        return WindowedBranch(
            scenario, scenario.branches[0], self.first[row], self.last[row], unbounded, doses=doses
        )

    def _until_eliminated(self, wanted: Wanted) -> np.ndarray:
        """Return the exposures of each subject's whole course, which is followed until what is left cannot matter."""
        last_dose = last_doses(self.branch.cohort, self.branch.planned)[:, None]
        if (last_dose == np.inf).any():
            raise PkpredError(
                "target: the doses never end, so there is no whole course; give them a " + hint("count")
            )
        unit = self.branch.cohort.model.units.time
        day = usual_span(unit)
        exposures = np.zeros((1, 1, 1))
        is_unfinished = np.ones(1, bool)
        for days in _DAYS_AFTER_A_COURSE:
            closed = dataclasses.replace(
                self, last=np.maximum(last_dose, self.first) + days * day, along=(None,)
            )
            exposures = np.where(is_unfinished[:, None, None], closed._walk(wanted | {AUC}), exposures)
            tail = np.abs(closed.at(closed.last)[:, 0]) * (days * day)
            area = np.abs(exposures[:, AUC])
            # An area of 0 may be that of a dose whose lag is not over.
            is_open = (tail > _NEGLIGIBLE_TAIL * area) | ((area == 0) & (last_dose > -np.inf))
            is_unfinished = is_unfinished & is_open.any(axis=1)
            if not is_unfinished.any():
                return exposures
        remains = np.vecdot(tail > _NEGLIGIBLE_TAIL * area, self.branch.draws.weighting.weights)
        if (remains[is_unfinished] > 1e-3).any():
            raise PkpredError(
                f"target: the level has not fallen to 0 by {quantity_text(days * day, unit)} "
                "after the last dose, as with a baseline, so the course has no end; " + ASK_FOR_WINDOW
            )
        return exposures

    def times_to_extremes(self) -> np.ndarray:
        """Return (subjects, 2, draws) how long after the window opens the peak and the trough are first reached."""
        times = self._walk(frozenset({PEAK, TROUGH, _TIMED}))[:, [PEAK, TROUGH]]
        return (times - self.first[..., None]).clip(0, (self.last - self.first)[..., None])

    def share_above(self, level: Threshold, free: float) -> np.ndarray:
        """Return the share (subjects, draws) of the window that is above a level.

        It is exactly 1 if the trough is above.
        """
        window = self.window(level, free)
        shares = (window[:, TIME_ABOVE] / (self.last - self.first)).clip(0, 1)
        return np.where(window[:, TROUGH] > self.thresholds(level) / free, 1.0, shares)

    def at(self, times: np.ndarray) -> np.ndarray:
        """Return the latent values (subjects, times, draws) at some times, and keep them."""
        key = times.tobytes()  # a limit often asks for the same level as the aim
        if key in self._cache:
            return self._cache[key]
        if self.along and self._output and key in self._amounts._cache:
            return self._output.at_times(self._amounts.at(times))
        self._cache[key] = self.simulate(self.schedule(times))[0]
        return self._cache[key]

    def read(self, times: np.ndarray) -> np.ndarray:
        """Return the latent values (subjects, times, draws) at some times, without keeping them."""
        levels = self._unread_levels()
        values = self.simulate(self.schedule(np.hstack([times, *levels])))[0]
        self._keep_levels(levels, values[:, times.shape[1] :].copy())
        return values[:, : times.shape[1]]

    def walk_past(self, times: np.ndarray) -> None:
        """Work out the `window`, and on the same walk the values `at` some times."""
        self._cache[None] = self._walk_with_levels([times, *self._unread_levels()], self.wanted)

    def _walk_with_levels(
        self, levels: list[np.ndarray], wanted: Wanted, threshold: np.ndarray | None = None
    ) -> np.ndarray:
        """Walk the window for its exposures, and keep for `at` the values at the times of some ``levels``."""
        schedule = self.schedule(np.hstack([self.first, self.last, *levels]) if levels else None)
        events = schedule.events
        extents = schedule.extents
        if levels:  # the first two times become the window, which has two columns more
            outputs = np.flatnonzero(events["kind"] == Kind.OUTPUT)
            slots = events["slot"][outputs]
            events["kind"][outputs] = np.where(slots < 2, Kind.OPEN_WINDOW + slots, Kind.OUTPUT)
            events["slot"][outputs] += 2
            extents["columns"] += 2
            extents["first_column"] += 2 * np.arange(len(extents))
            schedule = dataclasses.replace(schedule, columns=schedule.columns + 2 * len(extents))
        events["slot"][events["kind"] == Kind.OPEN_WINDOW] = _unwanted_bits(wanted)
        values = self.simulate(schedule, threshold=threshold)[0]
        self._keep_levels(levels, values[:, len(EVERYTHING) :])
        return values[:, : len(EVERYTHING)]

    def _unread_levels(self) -> list[np.ndarray]:
        """Return the times of those levels ``along`` the way that no walk has read."""
        levels = [self.level_times(after) for after in self.along]
        return [times for times in levels if times.tobytes() not in self._cache]

    def _keep_levels(self, levels: list[np.ndarray], values: np.ndarray) -> None:
        for times in levels:
            self._cache[times.tobytes()] = values[:, : times.shape[1]]
            values = values[:, times.shape[1] :]
