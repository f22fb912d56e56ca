"""Covariates that change between rows: in sessions, when a flag ends by itself, or with the doses.

Each is a rule that replaces the recorded value for a time. The rules become changes of context among a schedule's
events, so they reach as far as any question does, and the kernels know nothing of them.
"""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pkpred._kernels import kernels
from pkpred.engine.covariate_expressions import covariate_expression
from pkpred.engine.daily_dose import daily_doses
from pkpred.engine.sessions import CovariateRhythm, Sessions
from pkpred.engine.tape import Formula
from pkpred.errors import Place, RecordsError, at
from pkpred.model import Model
from pkpred.records import Records
from pkpred.units import day_length

# The names by which an expression's formula reads the schedule.
DOSE = "DOSE"
DAILY_DOSE = "DAILY_DOSE"
_PLANNED = -1  # in place of a period of the records
_TIE = 1.5e-14  # as in src/simulation/schedule.pxi
# For each covariate: the sorted keys of its steps, their values, and the numbers of their rules. A value is NaN where
# an expression gives it, and the number is -1 where no rule holds.
Timetables = dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]]


class CovariateRule(NamedTuple):
    """What a covariate is from ``since`` until ``until``, in one ``period`` of a subject's clock.

    Text is an expression of the schedule and of other covariates. Those that the model does not read are ``fixed``.
    """

    name: str
    value: float | Sessions | str
    period: int
    since: float = -math.inf
    until: float = math.inf
    fixed: Mapping[str, float] | None = None

    @property
    def formula(self) -> Formula:
        """The formula that evaluates the rule's expression."""
        return covariate_expression(str(self.value), f"covariates: {self.name}")

    @property
    def reads(self) -> tuple[str, ...]:
        """The names in the rule's expression, in upper case."""
        return self.formula.names if isinstance(self.value, str) else ()

    @property
    def reads_daily_dose(self) -> bool:
        """Whether the rule's expression names the daily dose."""
        return DAILY_DOSE in self.reads

    def describe(self, records: Records, unit: str) -> str:
        """Return words such as "DAY1 0 from 24 h", for a lone subject."""
        value = self.value
        since = self.since
        if isinstance(value, Sessions):
            words = f"in {value.describe(unit)}"
            since = value.start
        else:
            words = f"as {value}" if isinstance(value, str) else f"{value:g}"
        return f"{self.name} {words} from {records.time_text(since, unit)}"


class Moments(NamedTuple):
    """Some times of some subjects, with the amount and the daily dose of the latest dose; NaN where there is none."""

    subjects: np.ndarray
    periods: np.ndarray
    times: np.ndarray
    dose: np.ndarray
    daily_dose: np.ndarray


def _keys(subjects: Any, periods: Any, times: np.ndarray) -> np.ndarray:
    """Return numbers that sort by subject, then period, then time, since NumPy orders complex numbers by parts."""
    keys = np.empty(len(times), complex)
    keys.real = np.asarray(subjects, float) * 2**24 + periods
    keys.imag = times
    return keys


def _tie(times: np.ndarray) -> np.ndarray:
    """Return how far another time may lie from each of these and still count as the same."""
    return _TIE * np.maximum(1.0, np.abs(times))


@dataclass(frozen=True, eq=False)
class Changing:
    """The rules of each subject of a cohort. No two of one covariate overlap.

    Attributes
    ----------
    daily : each subject's table (doses, 3) of period, time and daily dose, if a rule reads that.
    """

    rules: Sequence[tuple[CovariateRule, ...]]
    daily: Sequence[np.ndarray] | None = None

    @classmethod
    def of(
        cls, rules: Sequence[tuple[CovariateRule, ...]], model: Model, records: Records, rows: np.ndarray
    ) -> "Changing | None":
        """Return the subjects' rules with the daily doses that they read; None if no subject has a rule.

        ``rows`` are the kernels' form of the records.
        """
        if not any(rules):
            return None
        changing = cls(rules)
        if DAILY_DOSE not in changing.reads:
            return changing
        daily = []
        for subject_rows in np.split(rows, records.offsets[1:-1]):
            periods = subject_rows["period"]
            tables = [
                _daily_table(period, *daily_doses(subject_rows[periods == period], _day(model)))
                for period in np.unique(periods)
            ]
            daily.append(np.vstack(tables))
        return cls(rules, daily)

    @cached_property
    def reads(self) -> frozenset[str]:
        """The names in any subject's expressions."""
        return frozenset(name for rules in self.rules for rule in rules for name in rule.reads)

    @cached_property
    def names(self) -> frozenset[str]:
        """The covariates that have a rule for any subject."""
        return frozenset(rule.name for rules in self.rules for rule in rules)

    def pick(self, subjects: Any) -> "Changing | None":
        """Return the rules of the subjects at these positions; None if they have none."""
        rules = [self.rules[subject] for subject in subjects]
        if not any(rules):
            return None
        return Changing(rules, self.daily and [self.daily[subject] for subject in subjects])

    def with_planned(self, tables: Sequence[tuple[np.ndarray, np.ndarray]]) -> "Changing":
        """Return the rules with each subject's times of planned doses, and daily doses, in place of any before."""
        assert self.daily is not None
        daily = [
            np.vstack([_daily_table(_PLANNED, *planned), recorded[recorded[:, 0] != _PLANNED]])
            for planned, recorded in zip(tables, self.daily, strict=True)
        ]
        return dataclasses.replace(self, daily=daily)

    def rhythm(self, subject: int, period: int) -> CovariateRhythm:
        """Return what a steady state in this period of the subject's clock has to keep to."""
        rules = [rule for rule in self.rules[subject] if rule.period == period]
        times = [time for rule in rules for time in (rule.since, rule.until) if time < math.inf]
        lasting = [rule.value for rule in rules if rule.until == math.inf]
        periods = tuple(value.period for value in lasting if isinstance(value, Sessions))
        return CovariateRhythm(max(times, default=-math.inf), periods)

    def on_rows(self, records: Records, rows: Any, columns: Mapping[str, Any]) -> dict[str, Any]:
        """Return the ``columns`` of some rows of the records, as the rules leave them."""
        shape = np.shape(records.time[rows])
        subjects, periods, times = (
            np.ravel(x[rows]) for x in (records.subject_index, records.period, records.time)
        )
        daily = np.ravel(self.daily_on_rows(records)[rows])
        moments = Moments(subjects, periods, times + _tie(times), np.full(len(times), np.nan), daily)
        flat = {name: np.ravel(values) for name, values in columns.items()}
        ruled = self._applied(flat, self._timetables(moments), moments, records.ids)
        return {name: values.reshape(shape)[()] for name, values in ruled.items()}

    def daily_on_rows(self, records: Records) -> np.ndarray:
        """Return the daily dose at the time of each row."""
        return self._daily_at(_keys(records.subject_index, records.period, records.time))

    def stepped(
        self, events: np.ndarray, counts: np.ndarray, records: Records, covariates: Mapping[str, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """Return events with a change of context at each step, each subject's count, and each event's covariates."""
        moments = self._moments(events, counts, records)
        timetables = self._timetables(moments)
        followed, step_times = _step_places(timetables, moments, events["time"])
        doses = self._new_doses(moments)

        # A new event comes at each step, and just before each of those doses. It copies the context in force there.
        numbers = np.arange(len(events))
        governing = np.maximum.accumulate(numbers * (events["kind"] == kernels.Kind.CONTEXT))
        earlier = np.concatenate([numbers, followed, doses - 1])
        order = np.argsort(earlier, kind="stable")
        earlier = earlier[order]
        is_new = order >= len(events)
        stepped_events = events.take(np.where(is_new, governing[earlier], earlier))
        times = np.concatenate([events["time"], step_times, events["time"][doses]])[order]
        stepped_events["time"][is_new] = stepped_events["order"][is_new] = times[is_new]
        stepped_events["slot"][is_new] = -1

        origins = np.concatenate([numbers, followed, doses])[order]
        moment_times = np.concatenate([moments.times, step_times + _tie(step_times), moments.times[doses]])
        moments = Moments(*(part[origins] for part in moments))._replace(times=moment_times[order])
        is_dose = stepped_events["kind"] == kernels.Kind.DOSE
        contexts = np.where(is_dose, stepped_events["context"], events["context"][governing[earlier]])
        columns = {name: values[contexts] for name, values in covariates.items()}
        columns = self._applied(columns, timetables, moments, records.ids)
        return stepped_events, np.bincount(moments.subjects, minlength=len(counts)), columns

    def _moments(self, events: np.ndarray, counts: np.ndarray, records: Records) -> Moments:
        """Return the moment of each event. A step comes before all else at its time, but after a window's end."""
        subjects = np.arange(len(counts)).repeat(counts)
        numbers = np.arange(len(events))
        firsts = (counts.cumsum() - counts)[subjects]
        kinds = events["kind"]
        times = events["time"]
        restarts = ((kinds == kernels.Kind.CONTEXT) & (events["slot"] == 1)).cumsum()
        periods = restarts - restarts[firsts] + records.period[records.offsets[:-1]][subjects]
        closes = kinds == kernels.Kind.CLOSE_WINDOW
        closes[:-1] |= closes[1:] & (times[:-1] == times[1:])

        # The first dose stands for the time before it too, as it does for the mark of a cycle's steady state.
        is_dose = (kinds == kernels.Kind.DOSE) | (kinds == kernels.Kind.STEADY)
        latest = np.maximum.accumulate(np.where(is_dose, numbers, -1))
        is_dose &= (events["amount"] > 0) | (events["rate"] > 0)
        coming = np.minimum.accumulate(np.where(is_dose, numbers, len(events) - 1)[::-1])[::-1]
        doses = coming[np.maximum(latest, firsts)]
        is_dosed = is_dose[doses] & (subjects[doses] == subjects)
        is_planned = events["row"][doses] >= np.diff(records.offsets)[subjects]
        daily = self._daily_at(_keys(subjects, np.where(is_planned, _PLANNED, periods[doses]), times[doses]))
        return Moments(
            subjects,
            periods,
            times + np.where(closes, -3, 1) * _tie(times),
            np.where(is_dosed, events["amount"][doses], np.nan),
            np.where(is_dosed, daily, np.nan),
        )

    def _new_doses(self, moments: Moments) -> np.ndarray:
        """Return the events at which something that the rules read of the schedule changes."""
        changed = np.zeros(len(moments.times) - 1, bool)
        for name, values in ((DOSE, moments.dose), (DAILY_DOSE, moments.daily_dose)):
            if name in self.reads:
                changed |= np.abs(np.diff(values)) > 0
        return np.flatnonzero(changed & (np.diff(moments.subjects) == 0)) + 1

    def _daily_at(self, keys: np.ndarray) -> np.ndarray:
        """Return the daily dose at each key: that of the latest dose, or else of the first one in its period."""
        if self.daily is None or not len(table := np.vstack(self.daily)):
            return np.full(len(keys), np.nan)
        subjects = np.arange(len(self.daily)).repeat(list(map(len, self.daily)))
        doses = _keys(subjects, table[:, 0], table[:, 1] - 1e-8 - 4 * _tie(table[:, 1]))
        latest = (np.searchsorted(doses, keys, "right") - 1).clip(min=0)
        chosen = np.where(doses.real[latest] < keys.real, latest + 1, latest).clip(max=len(doses) - 1)
        return np.where(doses.real[chosen] == keys.real, table[chosen, 2], np.nan)

    def _each_rule(self) -> Iterator[tuple[int, CovariateRule]]:
        """Yield every rule with its subject, in the order by which timetables number the rules."""
        return ((subject, rule) for subject, rules in enumerate(self.rules) for rule in rules)

    def _timetables(self, moments: Moments) -> Timetables:
        """Return the steps of every rule, up to just past each subject's last moment."""
        last_times = np.zeros(len(self.rules))
        np.maximum.at(last_times, moments.subjects, moments.times)
        rows_by_name: dict[str, list[tuple[int, int, float, float, int]]] = {}
        for number, (subject, rule) in enumerate(self._each_rule()):
            steps = [(rule.since, rule.value if isinstance(rule.value, float) else math.nan)]
            if isinstance(rule.value, Sessions):
                steps = list(
                    zip(*rule.value.steps(rule.since, min(last_times[subject], rule.until)), strict=True)
                )
            rows = rows_by_name.setdefault(rule.name, [])
            rows += [
                (subject, rule.period, time, value, number) for time, value in steps if time < rule.until
            ]
            rows.append((subject, rule.period, rule.until, math.nan, -1))
        tables = {}
        for name, rows in rows_by_name.items():
            subjects, periods, times, values, numbers = np.array(rows).T
            order = np.lexsort((numbers, times, periods, subjects))
            tables[name] = (_keys(subjects, periods, times)[order], values[order], numbers[order].astype(int))
        return tables

    def _applied(
        self, columns: dict[str, np.ndarray], timetables: Timetables, moments: Moments, ids: Sequence[Any]
    ) -> dict[str, np.ndarray]:
        """Return the ``columns`` of some moments as the rules leave them. An expression sees the other rules' work."""
        keys = _keys(*moments[:3])
        in_force = {}
        for name, (steps, values, numbers) in timetables.items():
            latest = np.searchsorted(steps, keys, "right") - 1
            in_force[name] = np.where((latest >= 0) & (steps.real[latest] == keys.real), numbers[latest], -1)
            _replace(columns, name, np.where(in_force[name] >= 0, values[latest], np.nan))
        rules = [rule for _, rule in self._each_rule()]
        readable = {name.upper(): values for name, values in columns.items()}
        readable |= {DOSE: moments.dose, DAILY_DOSE: moments.daily_dose}
        formulas = {(rule.name, rule.value): rule.formula for rule in rules if isinstance(rule.value, str)}
        for (name, text), formula in formulas.items():
            inputs = {}
            for key in formula.names:
                if key in readable:
                    inputs[key] = readable[key]
                else:
                    fixed_by_rule = np.array([(rule.fixed or {}).get(key, np.nan) for rule in rules])
                    inputs[key] = fixed_by_rule[in_force[name]]
            holds = np.array([*(rule.value == text for rule in rules), False])[in_force[name]]
            for values in inputs.values():
                holds &= ~np.isnan(values)
            values = formula(inputs, len(keys))[0]
            if (wrong := holds & ~np.isfinite(values)).any():
                cause = f"covariates: {name} is {text}, which comes to {values[wrong][0]:g}"
                raise RecordsError(at(Place(ids[moments.subjects[wrong][0]]), cause))
            _replace(columns, name, np.where(holds, values, np.nan))
        return columns


def _step_places(
    timetables: Timetables, moments: Moments, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the event that each step follows, and its time. An adaptive solver must see those past the last."""
    keys = _keys(*moments[:3])
    steps = np.unique(np.concatenate([table[0] for table in timetables.values()]))
    after = np.searchsorted(keys, steps) - 1
    following = np.minimum(after + 1, len(keys) - 1)
    is_passed = (keys.real[following] != steps.real) & (
        moments.subjects[following] == moments.subjects[after]
    )
    inside = (after >= 0) & (keys.real[after] == steps.real) & ~is_passed & np.isfinite(steps.imag)
    is_tied = (keys.real[following] == steps.real) & (following > after) & (times[following] < steps.imag)
    step_times = np.where(is_tied, times[following], np.maximum(steps.imag, times[after]))
    return after[inside], step_times[inside]


def _replace(columns: dict[str, np.ndarray], name: str, values: np.ndarray) -> None:
    """Give a covariate these values where they are not NaN. There it has no slope."""
    is_kept = np.isnan(values)
    columns[name] = np.where(is_kept, columns[name], values)
    if f"slope {name}" in columns:
        columns[f"slope {name}"] = columns[f"slope {name}"] * is_kept


def _daily_table(period: int, times: np.ndarray, daily: np.ndarray) -> np.ndarray:
    """Return a table (doses, 3) of the period, the time and the daily dose."""
    return np.column_stack([np.full(len(times), period), times, daily])


def _day(model: Model) -> float:
    return day_length(model.units.time, "an expression reads daily_dose")


def planned_daily_doses(
    model: Model, records: Records, recorded: np.ndarray, planned: Sequence[np.ndarray]
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the times of each subject's ``planned`` doses, and the daily dose from each. Rows are the kernels'.

    Single doses state no schedule, so they are read together with the ``recorded`` ones that come before them.
    """
    shared: dict[int, tuple[np.ndarray, np.ndarray]] = {}
    tables = []
    for subject, rows in enumerate(planned):
        if id(rows) not in shared:
            shared[id(rows)] = daily_doses(rows, _day(model))
        times, daily = shared[id(rows)]
        if len(times) and not rows["interval"].any():
            past = recorded[slice(*records.offsets[subject : subject + 2])]
            past = past[(past["period"] == past["period"][-1]) & (past["time"] < rows["time"][0])]
            replacing = np.zeros(1, rows.dtype)
            replacing["time"] = rows["time"][0]
            replacing["evid"] = 3
            all_times, daily = daily_doses(np.concatenate([past, replacing, rows]), _day(model))
            daily = daily[np.searchsorted(all_times, times)]
        tables.append((times, daily))
    return tables
