"""A whole family of candidates from one simulation, where the model is linear in the doses.

The curve of a candidate is H + size * U: H under the recorded doses and the family's lead, and U under its
unit regimen alone. At steady state H is zero, so areas, levels, peaks and troughs all scale. Over a window,
areas and levels add. The trough does not, but it is the least of a few levels wherever the curve can be
shown not to turn upwards between doses. Whatever does not add is left to be simulated.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from pkpred.dosing.candidates import Family, maintained, start_of
from pkpred.dosing.criteria import day_length
from pkpred.dosing.exposure import TROUGH, window_schedule
from pkpred.dosing.measures import Run, measure, multiplier
from pkpred.dosing.target import Target
from pkpred.engine.schedule import Kind
from pkpred.forecasting.future import Branch, Future
from pkpred.records import Regimen

Values = Callable[[np.ndarray], np.ndarray]  # from sizes (members,) to the measure (members, draws)
_MOST_LEVELS = 200


def _instant(run: Run) -> float:
    """A step that the clock just resolves. It keeps a level clear of what happens at a window's ends."""
    return 2e-13 * max(1.0, abs(run.first), abs(run.last))


def _with_ones(sizes: np.ndarray) -> np.ndarray:
    terms = np.ones((len(sizes), 2))
    terms[:, 1] = sizes
    return terms


@dataclass(frozen=True, eq=False)
class Superposition:
    """For one model and output, over the window ``span`` or, if that is None, at steady state."""

    future: Future
    branch: Branch
    span: tuple[float, float] | None
    _shared: dict[Any, Any] = field(default_factory=dict)
    _latest: dict[Family, Run] = field(default_factory=dict)

    def prepare(self, family: Family, target: Target) -> Values | None:
        """The measure as a function of the size, or None if it has to be simulated for each."""
        compiled, unit = self.branch.cohort.compiled, family.unit
        if (
            not (compiled.linear and compiled.outputs[self.branch.output].proportional)
            or target.measure in ("time_above", "measured")
            or len(family.sizes) < 2
            or not unit.amount
            or (unit.rate is not None and unit.amount < np.inf)  # a larger dose would run for longer
        ):
            return None
        if self.span is None:
            if family.lead and maintained((*family.lead, unit), self.branch.cohort.records) != (unit,):
                return None
            each = measure(self._unit(family), target)
            return lambda sizes: sizes[:, None] * each
        if compiled.occasion_effects or any(r.steady_state for r in (*family.lead, unit)):
            return None
        if target.measure == "peak":
            return None
        if target.measure == "trough":
            return self._trough(family, target)
        history = self._history(family)
        fixed = self._kept((history, target), lambda: measure(history, target))
        parts = np.array([fixed, measure(self._unit(family), target)])
        return lambda sizes: _with_ones(sizes) @ parts

    def _kept(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]

    def _history(self, family: Family) -> Run:
        return self._kept(
            (family.lead, family.unit.start),
            lambda: Run.of(self.future, self.branch, family.plan(0.0), self.span),
        )

    def _trough(self, family: Family, target: Target) -> Values | None:
        """The least of the levels at the window's ends and before each dose."""
        history, unit = self._history(family), family.unit
        first, last, start = history.first, history.last, start_of(unit, self.branch.cohort.records)
        if max(first, start) >= last - 1e-3 or unit.duration == "model" or self.future.adherence is not None:
            return None
        slowest = self._kept((history, "rate"), lambda: self._slowest_safe_rate(history, start))
        # A size over `length` is a rate. An endless infusion's size is one already.
        length, every = float(unit.duration or unit.amount == np.inf), unit.every or np.inf
        if slowest is None or length > every:
            return None
        count = min(unit.count or np.inf, np.ceil((last - start) / every))
        if count > _MOST_LEVELS:
            return None
        opens, closes = max(first, start) + _instant(history), last - _instant(history)
        doses = (start + k * every for k in range(1, int(count)))
        times = np.array([opens, *(time for time in doses if opens < time < closes), closes])
        parts = np.empty((len(times), 2, len(history.unbounded)))
        parts[:, 0] = self._kept((history, times.tobytes()), lambda: history.at(times))
        parts[:, 1] = self._unit(family).across(times)
        before = None
        if first < start:
            before = self._kept((history, "before"), lambda: history.until(start).window()[TROUGH])
        scale = multiplier(history, target)

        def values(sizes: np.ndarray) -> np.ndarray:
            terms = _with_ones(sizes)
            least, level = terms @ parts[0], np.empty((len(sizes), parts.shape[2]))
            for part in parts[1:]:
                np.minimum(least, np.matmul(terms, part, out=level), out=least)
            if before is not None:
                np.minimum(least, before, out=least)
            if target.mic is not None or target.free != 1:
                least *= scale
            for i in np.flatnonzero(sizes < slowest * length):
                run = Run.of(self.future, self.branch, family.plan(float(sizes[i])), self.span)
                least[i] = measure(run, target)
            return least

        return values

    def _slowest_safe_rate(self, history: Run, start: float) -> float | None:
        """The rate from which no infusion after ``start`` can dip and recover; None if that cannot be told.

        With two compartments and nothing changing, a curve has two modes, each moving towards what the
        present rate would sustain. It turns upwards only if the fast mode is above that and the slow one
        below. The rate that would hold H still, -H' / S' with S the response to a steady unit infusion, is a
        weighted mean of the rates that sustain the two, and moves from the fast one's to the slow one's.
        So a dip needs that rate to be falling, and the infusion to be slower than it.
        """
        cohort = self.branch.cohort
        structure = cohort.model.structure
        if not (cohort.compiled.closed and structure) or cohort.compiled.dosing:
            return None
        if structure.absorption or structure.compartments > 2:
            return None
        events = window_schedule(self.future, history.branch, history.first, history.last).events
        doses = events[events["kind"] == Kind.DOSE]
        lengths = np.divide(
            doses["amount"], doses["rate"], out=doses["duration"].copy(), where=doses["rate"] > 0
        )
        changes = events["time"][events["kind"] <= Kind.STEADY]
        if (doses["time"] + lengths > start + _instant(history)).any() or (
            (changes > start) & (changes < history.last)
        ).any():
            return None
        if structure.compartments == 1:
            return 0.0
        reach = min(history.last - start, day_length(cohort.model.units.time) / 24)
        times = start + reach * np.array([1e-4, 2e-4, 0.9])
        step = Run.of(self.future, self._undosed, (Regimen.continuous(1, start=start),), self.span)
        with np.errstate(all="ignore"):
            early, later = -np.diff(history.at(times), axis=0) / np.diff(step.at(times), axis=0)
        return 1.02 * float(early[later < early * (1 - 1e-7)].max(initial=0))

    def _unit(self, family: Family) -> Run:
        if family not in self._latest:
            self._latest.clear()
            self._latest[family] = Run.of(self.future, self._undosed, (family.unit,), self.span)
        return self._latest[family]

    @cached_property
    def _undosed(self) -> Branch:
        """The branch without its recorded doses, nor the changes of covariates before the regimens start."""
        cohort = self.branch.cohort
        if cohort.compiled.occasion_effects:
            return self.branch
        rows = cohort.rows.copy()
        rows["evid"][rows["evid"] != 3] = 2  # a reset still empties the compartments
        final = rows["period"] == rows["period"][-1]
        past = np.flatnonzero(~final | (rows["time"] < self.branch.planned["time"][0]))
        if len(past) and final[past[-1]]:
            rows["context"][past] = rows["context"][past[-1]]
        return dataclasses.replace(self.branch, cohort=dataclasses.replace(cohort, rows=rows))
