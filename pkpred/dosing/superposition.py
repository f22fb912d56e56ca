"""A whole family of candidates from one simulation, where the model is linear in the doses.

The curve of a candidate is H + size * U: H under the recorded doses and the family's lead, and U under its unit
regimen alone. At steady state H is zero. A measure that adds, or scales, is a straight line in the size. Any other is
read from the sum of the two curves. Where those cannot be traced, each candidate is walked after all.
"""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pkpred.dosing.candidates import Family, resized
from pkpred.dosing.curves import FEWEST_DRAWS, instant_at
from pkpred.dosing.lone_amount import LoneAmount
from pkpred.dosing.measures import levels_for, measure, multiplier, wanted_for
from pkpred.dosing.steady_windows import CachedWindow
from pkpred.dosing.sums import SummedWindow, Sums
from pkpred.dosing.target import LEVELS, Target
from pkpred.dosing.windows import AUC, TROUGH, UNGIVEN, Spans, Wanted, WindowedBranch
from pkpred.engine.cohort import Cohort
from pkpred.engine.planner import Plan, Planner
from pkpred.engine.plans import once_each
from pkpred.engine.schedule import Kind, dose_lengths
from pkpred.forecasting.scenario import Branch, Scenario
from pkpred.model.parts import Structure
from pkpred.records import Regimen
from pkpred.records.regimen import is_cycle
from pkpred.units import usual_span

Families = Sequence[Family]  # one of each subject, with the same sizes
_MOST_LEVELS = 200
_SWEPT_VALUES = 2**18  # sizes × draws that are worked on together


class Lines(NamedTuple):
    """A measure that is the least of fixed + size * slopes, each (subjects, lines, draws) or None for zeros.

    It holds for the sizes from ``least_size``, which is (subjects, 1); or with None, for all. If the lines are those
    of an amount, ``then`` turns their least (subjects, draws) into the measure.
    """

    fixed: np.ndarray | None
    slopes: np.ndarray | None
    least_size: np.ndarray | None = None
    then: Callable[[np.ndarray], np.ndarray] | None = None

    def at(self, size: float) -> np.ndarray:
        """Return the measure (subjects, draws) for one size."""
        values = 0 if self.slopes is None else size * self.slopes
        lines: Any = values if self.fixed is None else self.fixed + values
        least = lines.min(axis=1) if lines.shape[1] > 1 else lines[:, 0]
        return self.then(least) if self.then else least


@dataclass(frozen=True, eq=False)
class Superposition:
    """Finds the measures of whole families for some ``targets``, which share a model, an output and ``spans``.

    The spans are each subject's window, or None at steady state.
    """

    scenario: Scenario
    branch: Branch
    spans: Spans
    targets: Collection[Target]
    _shared: dict[Any, Any] = field(default_factory=dict)
    _latest_unit: dict[Family, WindowedBranch] = field(default_factory=dict)

    @cached_property
    def _wanted(self) -> Wanted:
        return wanted_for(self.targets)

    @cached_property
    def _along(self) -> tuple[float | None, ...]:
        return levels_for(self.targets)

    def walked(self, families: Families, member: int, wanted: Wanted | None = None) -> WindowedBranch:
        """Return the window of one member by itself, for what the targets need unless less is ``wanted``."""
        plans = once_each(families, lambda i: families[i].plan(float(families[i].sizes[member])))
        return CachedWindow.of(
            self.scenario, self.branch, plans, self.spans, wanted or self._wanted, along=self._along
        )

    @property
    def _is_linear(self) -> bool:
        """Whether the amounts under different doses add up."""
        return self.branch.cohort.compiled.linear and not self.branch.cohort.follows_doses

    @property
    def _is_proportional(self) -> bool:
        return self.branch.cohort.compiled.outputs[self.branch.output].proportional

    @cached_property
    def fewest_traced(self) -> float:
        """The least number of sizes for which to trace curves; infinity if these targets need none."""
        if not self._is_linear or self.branch.draws.weighting.draws < FEWEST_DRAWS:
            return np.inf
        needs_whole_curve = any(
            target.is_share or target.measure in ("auc", "average") for target in self.targets
        )
        if needs_whole_curve and not self._is_proportional:
            return 2
        is_steady = self.spans[0] is None
        extremes = () if is_steady else ("peak", "trough")  # at steady state these scale with the size
        searched = [target for target in self.targets if target.is_share or target.measure in extremes]
        structure = self.branch.cohort.compiled.structure
        return min((_break_even(structure, target, is_steady) for target in searched), default=np.inf)

    def lines(self, families: Families, target: Target) -> Lines | None:
        """Return a target's measure as lines in the size of families that add up; None if it is no straight line."""
        if not self._is_linear or target.is_share or target.measure == "measured":
            return None
        if not self._is_proportional:
            return self._through_amount(families, target)
        if self.spans[0] is None:
            return Lines(None, measure(self._unit(families), target)[:, None])
        if target.measure == "peak":
            return None
        if target.measure == "trough":
            return self._trough(families, target) if self._has_simple_troughs else None
        history = self._history(families)
        fixed = self._cached((history, target), lambda: measure(history, target))
        return Lines(fixed[:, None], measure(self._unit(families), target)[:, None])

    def summed(self, families: Families, *, traces: bool) -> Iterator[tuple[slice, WindowedBranch]]:
        """Yield slices of the members of families that add up, each with its window of summed curves.

        Nothing is yielded if the curves cannot be summed.

        A lone subject's window ``traces`` curves, for several members at a time. Any other has only levels.
        """
        output = self._output
        has_formula = output and (output.is_smooth or not traces)
        if not (self._is_linear and (self._is_proportional or has_formula)):
            return
        source = self._of_amounts if output else self
        history = None if self.spans[0] is None else source._history(families)
        sums = Sums(history, source._unit(families), output, self._shared)
        first_member = self.walked(families, 0)
        sizes = families[0].sizes
        is_measured = any(target.measure == "measured" for target in self.targets)
        count = (
            max(_SWEPT_VALUES // self.branch.draws.weighting.draws, 1) if traces and not is_measured else 1
        )
        for start in range(0, len(sizes), count):
            members = slice(start, start + count)
            yield members, SummedWindow.like(first_member, sums, sizes[members])

    @cached_property
    def _output(self) -> LoneAmount | None:
        return LoneAmount.of(self.branch, [span[0] if span else np.inf for span in self.spans])

    @cached_property
    def _of_amounts(self) -> "Superposition":
        """The superposition of the amount that the output is a formula of."""
        assert self._output is not None
        targets = [self._of_amount(target) for target in self.targets]
        targets = [target for target in targets if target.measure in ("peak", "trough", *LEVELS)]
        return Superposition(self.scenario, self._output.branch, self.spans, targets)

    def _of_amount(self, target: Target) -> Target:
        """Return the target whose measure of the amount gives this one's of a monotone output."""
        turned = {"peak": "trough", "trough": "peak"} if self._output and self._output.direction < 0 else {}
        kind = turned.get(target.measure, target.measure)
        return self._cached(target, lambda: dataclasses.replace(target, measure=kind, mic=None, free=1.0))

    def _through_amount(self, families: Families, target: Target) -> Lines | None:
        """Return the lines of a monotone output's level, peak or trough from those of its amount, which adds up."""
        output = self._output
        if output is None or not output.direction or target.measure in ("auc", "average"):
            return None
        of_amounts = self._of_amounts
        if (
            target.measure in LEVELS
            and output.direction < 0
            and of_amounts._unit(families).level_times(0).shape[1] > 1
        ):
            return None  # the lowest level of a cycle is at its highest amount
        lines = of_amounts.lines(families, self._of_amount(target))
        if lines is None:
            return None
        scale = multiplier(of_amounts._unit(families), target)
        return lines._replace(then=lambda amounts: output(amounts) * scale)

    def _cached(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]

    def _windowed(self, families: Families, only: slice) -> WindowedBranch:
        """Return the window under the doses of ``only`` some of the regimens."""
        # Extremes add at steady state alone.
        wanted = self._wanted if self.spans[0] is None else self._wanted & {AUC}
        plans = once_each(families, lambda i: (*families[i].lead, families[i].unit))
        if self._occasions_follow_doses and self.spans[0] is not None:
            plans = once_each(families, lambda i: _giving_only(plans[i], only))
            only = slice(None)
        return CachedWindow.of(self.scenario, self.branch, plans, self.spans, wanted, only, self._along)

    def _history(self, families: Families) -> WindowedBranch:
        """Return the window under all but the unit, which is the same object wherever that gives the same doses."""

        def shared() -> WindowedBranch:
            windowed = self._windowed(families, slice(-1))
            return self._cached(windowed.branch.planned.tobytes(), lambda: windowed)

        # Without a lead, all that the unit can do to the history is to stop it at its start.
        is_plain = not (self._occasions_follow_doses or any(family.lead for family in families))
        return self._cached(tuple(family.unit.start if is_plain else family for family in families), shared)

    def _unit(self, families: Families) -> WindowedBranch:
        """Return the window under the unit regimen alone.

        Only the latest is kept, since families are worked on in turn.
        """
        if families[0] not in self._latest_unit:
            self._latest_unit.clear()
            unit = self._windowed(families, slice(-1, None))
            self._latest_unit[families[0]] = unit if self.spans[0] is None else self._undosed(unit)
        return self._latest_unit[families[0]]

    @property
    def _has_simple_troughs(self) -> bool:
        """Whether doses go straight into one or two compartments, at the same times in every draw."""
        cohort = self.branch.cohort
        structure = cohort.model.structure
        is_plain = cohort.compiled.closed and not cohort.compiled.dosing and self.scenario.adherence is None
        is_plain = is_plain and not cohort.compiled.occasion_effects
        return bool(is_plain and structure and not structure.absorption and structure.compartments <= 2)

    def _trough(self, families: Families, target: Target) -> Lines | None:
        """Return the trough as the least of the levels at the window's ends and before each dose.

        The result is None if that cannot be shown to be the trough for any subject.
        """
        if any(is_cycle(family.unit) for family in families):
            return None
        history = self._history(families)
        unit = self._unit(families)
        first, last = history.first, history.last
        start, length, every, count = self._schedules(families)
        count = np.minimum(count, np.ceil((last - start) / every))
        slowest = self._cached((history, start.tobytes()), lambda: self._slowest_safe_rate(history, start))
        is_simple = (
            (np.maximum(first, start) < last - 1e-3)
            & (length <= every)
            & (count <= _MOST_LEVELS)
            & (slowest < np.inf)
        )
        if not is_simple.any():
            return None

        def before_doses() -> np.ndarray:
            instant = instant_at(first, last)
            closes = last - instant
            opens = np.minimum(np.maximum(first, start) + instant, closes - 1e-4)
            doses = np.arange(1, count[is_simple].max())
            times = np.sort(np.where(doses < count, start + doses * every, closes).clip(opens, closes))
            return np.hstack([opens, times[:, ((times > opens) & (times < closes)).any(axis=0)], closes])

        times = self._cached(tuple(part.tobytes() for part in (start, every, count, is_simple)), before_doses)
        unit.walk_past(times)
        fixed = history.at(times)
        slopes = unit.at(times)
        if (first < start).any():
            early = dataclasses.replace(
                history, last=np.where(first < start, start, last), wanted=frozenset({TROUGH}), along=()
            )
            before = self._cached((history, "before", start.tobytes()), lambda: early.window()[:, TROUGH])
            fixed = np.hstack([fixed, np.where(first < start, before, np.inf)[:, None]])
            slopes = np.hstack([slopes, np.zeros_like(before)[:, None]])
        if target.mic is not None or target.free != 1:
            scale = np.atleast_2d(multiplier(history, target))[:, None]
            fixed = fixed * scale
            slopes = slopes * scale
        return Lines(fixed, slopes, np.where(is_simple, np.where(is_simple, slowest, 0) * length, np.inf))

    def _schedules(self, families: Families) -> np.ndarray:
        """Return the units' starts, lengths, intervals and counts, as (4, subjects, 1).

        A size divided by its length is the rate of infusion. The length is 0 for a bolus, and 1 for an endless
        infusion.
        """
        cohort = self.branch.cohort
        schedules = []
        for subject, unit in enumerate(family.unit for family in families):
            length = float(unit.duration or unit.amount == np.inf)
            schedules.append(
                (Planner(cohort, subject).start(unit), length, unit.every or 1e300, unit.count or np.inf)
            )
        return np.array(schedules).T[..., None]

    def _slowest_safe_rate(self, history: WindowedBranch, start: np.ndarray) -> np.ndarray:
        """Return the least rate at which no infusion after ``start`` can dip and recover; infinite if unknown.

        With two compartments and nothing changing, a curve has two modes, each moving towards what the
        present rate would sustain. It turns upwards only if the fast mode is above that and the slow one
        below. The rate that would hold H still, -H' / S' with S the response to a steady unit infusion, is a
        weighted mean of the rates that sustain the two, and moves from the fast one's to the slow one's.
        So a dip needs that rate to be falling, and the infusion to be slower than it.
        """
        model = self.branch.cohort.model
        schedule = history.schedule()
        events = schedule.events
        subjects = schedule.subject_index
        begins = start[subjects, 0]
        ends = history.last[subjects, 0]
        running = (events["kind"] == Kind.DOSE) & (events["amount"] > 0)
        instants = instant_at(history.first, history.last)[subjects, 0]
        running &= events["time"] + dose_lengths(events) > begins + instants
        changing = (events["kind"] <= Kind.STEADY) & (events["time"] > begins) & (events["time"] < ends)
        rates = np.zeros(start.shape)
        if model.structure and model.structure.compartments == 2:
            reach = (history.last - start).clip(1e-3, usual_span(model.units.time) / 24)
            times = start + reach * np.array([1e-4, 2e-4, 0.9])
            plans = once_each(
                start[:, 0].tolist(), lambda i: (Regimen.continuous(1, start=float(start[i, 0])),)
            )
            step = self._undosed(WindowedBranch.of(self.scenario, self.branch, plans, self.spans))
            with np.errstate(all="ignore"):
                holding_rates = -np.diff(history.at(times), axis=1) / np.diff(step.at(times), axis=1)
            early, later = holding_rates.swapaxes(0, 1)
            rates = 1.02 * early.max(axis=1, keepdims=True, where=later < early * (1 - 1e-7), initial=0)
        rates[subjects[running | changing]] = np.inf
        return rates

    @property
    def _occasions_follow_doses(self) -> bool:
        """Whether leaving doses out would number the occasions differently."""
        cohort = self.branch.cohort
        return bool(cohort.compiled.occasion_effects and isinstance(cohort.model.occasion_every, str))

    def _undosed(self, windowed: WindowedBranch) -> WindowedBranch:
        """Return a window under its planned doses alone."""
        cohort = windowed.branch.cohort
        emptied = self._cached(("undosed", cohort.ages_held), lambda: self._without_recorded_doses(cohort))
        return dataclasses.replace(windowed, branch=dataclasses.replace(windowed.branch, cohort=emptied))

    def _without_recorded_doses(self, cohort: Cohort) -> Cohort:
        """Return a cohort with nothing in its recorded doses, and no change of covariates before the regimens start.

        The rows stay doses, since the days of drift count from the first.
        """
        records = cohort.records
        subjects = cohort.records.subject_index
        rows = cohort.rows.copy()
        if self._occasions_follow_doses:
            rows["amount"] = UNGIVEN * (rows["amount"] > 0)
        else:
            rows["amount"] = rows["steady"] = 0
        rows["rate"] = 0
        past = ~records.is_current | (records.time < self.scenario.starts[subjects])
        latest = records.last_row(past & records.is_current)[subjects]
        rows["context"] = np.where(past & (latest >= 0), rows["context"][latest], rows["context"])
        return dataclasses.replace(cohort, rows=rows)


def _break_even(structure: Structure | None, target: Target, is_steady: bool) -> float:
    """Return about how many walks for an extreme or a time above take as long as tracing and sweeping the curves.

    The closed forms of a ``structure`` walk quickly, and most of all where there are few turns to search for. For
    eight sizes over two days, with two compartments, the walks and the curves took these milliseconds:

    ========  ========  ========  ==========
    doses     trough    peak      time above
    ========  ========  ========  ==========
    infused   3 / 68    7 / 68    69 / 90
    oral      17 / 53   66 / 60   164 / 75
    ========  ========  ========  ==========
    """
    if structure is None:
        return 4
    rarely_turns = structure.compartments <= 2 and not structure.absorption
    if target.is_share:
        return 16 if rarely_turns and not is_steady else 4
    if rarely_turns:
        return np.inf
    return 6 if target.measure == "peak" else 20


def _giving_only(plan: Plan, only: slice) -> Plan:
    """Return a plan in which the doses of all but some regimens keep their places, and give nothing."""
    giving = range(len(plan))[only]
    return tuple(
        regimen if number in giving or not regimen.amount else resized(regimen, UNGIVEN)
        for number, regimen in enumerate(plan)
    )
