"""What a list of regimens means for one subject: when each starts and ends, and where its doses go."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pkpred._kernels import kernels
from pkpred.engine.cohort import Cohort
from pkpred.engine.dosed_states import dosed_state
from pkpred.engine.routes import DosePart, Routes, pumped_states
from pkpred.engine.sessions import CovariateRhythm
from pkpred.engine.steady_cycles import STEADY_CYCLE, common_period
from pkpred.errors import RecordsError, hint
from pkpred.records import Regimen
from pkpred.records.codes import ENDLESS
from pkpred.records.cycles import doses_within, time_to_dose, turns
from pkpred.units import usual_span

Plan = tuple[Regimen, ...]
ALL = slice(None)
_DEFAULT_ROUTES = Routes()


class PlannedRow(NamedTuple):
    """The kernels' RecordRow (src/simulation/schedule.pxi). As it is by default, it gives no dose."""

    time: float
    amount: float = 0.0
    rate: float = 0.0
    duration: float = 0.0
    interval: float = 0.0
    level: float = math.nan
    doses: float = 1
    stop: float = math.inf
    period: int = 0
    evid: int = 1
    state: int = 0
    steady: int = 0
    scale: int = 0
    censor: int = 0
    occasion: int = 0
    context: int = 0
    uncertain: bool = False
    subject: int = -1


@dataclass(frozen=True, repr=False, kw_only=True)
class ScaledRegimen(Regimen):
    """A regimen whose amounts and rate each draw multiplies by factors of its own.

    ``scales`` has, for each amount in turn, the number of its factors among the inputs, counted from 1.
    """

    scales: tuple[int, ...]

    def __post_init__(self) -> None:
        """Leave the fields as they are, since amounts that look equal here differ in the draws."""


@dataclass(slots=True)
class PlacedRegimen:
    """The regimen at position ``number`` of a plan. ``end`` is when a later one ends it.

    ``joins`` is the start of an earlier steady state that it is part of.
    """

    number: int
    regimen: Regimen
    start: float
    parts: tuple[DosePart, ...]
    end: float = math.inf
    joins: float | None = None


class Planner(NamedTuple):
    """Turns plans into the kernels' rows, for the subject at one position of a cohort."""

    cohort: Cohort
    subject: int = 0

    @property
    def routes(self) -> Routes:
        return _DEFAULT_ROUTES if self.cohort.routes is None else self.cohort.routes[self.subject]

    @property
    def rhythm(self) -> CovariateRhythm:
        return self.cohort.rhythm(self.subject)

    @property
    def key(self) -> Hashable:
        """A value that is equal for subjects to whom every plan means the same."""
        clock = self.cohort.records.clock
        return (clock and int(clock.origins[self.subject]), self.routes, self.rhythm)

    def start(self, regimen: Regimen) -> float:
        """Return when a regimen starts, in the subject's elapsed time."""
        if isinstance(regimen.start, float):
            return regimen.start
        return float(self.cohort.records.elapsed(regimen.start, self.subject)[0])

    def placed(self, regimen: Regimen, start: float, number: int = 0) -> PlacedRegimen:
        """Return a regimen with its start and the states that its doses go into, and with no end yet."""
        return PlacedRegimen(number, regimen, start, self._parts(regimen))

    def placed_regimens(self, plan: Plan) -> list[PlacedRegimen]:
        """Return a plan's regimens in order of start, each with its end and any steady state that it joins."""
        placed_regimens = [
            self.placed(regimen, self.start(regimen), number) for number, regimen in enumerate(plan)
        ]
        if len(placed_regimens) > 1:
            placed_regimens.sort(key=lambda placed: (placed.start, not placed.regimen.steady_state))
            running: list[PlacedRegimen] = []
            for later in placed_regimens:
                for earlier in running:
                    if _joins(later, earlier) and later.joins is None:
                        later.joins = earlier.start if earlier.joins is None else earlier.joins
                for earlier in running:
                    if self._ends(later, earlier):
                        earlier.end = later.start
                running = [
                    placed
                    for placed in (*running, later)
                    if min(placed.end, _counted_end(placed)) > later.start
                ]
        return placed_regimens

    def _ends(self, later: PlacedRegimen, earlier: PlacedRegimen) -> bool:
        """Say whether a later regimen ends an earlier one.

        A hold ends everything before it, and so does a new steady state. A regimen that goes on ends one with no
        count into the same state, unless it starts within that one's first interval, and so takes turns with it.
        """
        first = earlier.regimen
        second = later.regimen
        gap = later.start - earlier.start
        if second.amount == 0 or (second.steady_state and later.joins is None):
            return gap > 0
        shared = {part.state for part in earlier.parts} & {part.state for part in later.parts}
        if not (shared and first.goes_on and first.count is None and second.goes_on):
            return False
        if second.every is None or not _within_first_interval(first, gap):
            return gap > 0
        if first.every != second.every:
            units = self.cohort.model.units
            first_text = first.describe(units.amount, units.time)
            second_text = second.describe(units.amount, units.time)
            raise RecordsError(
                f"regimen: {second_text} starts within the first interval of {first_text}, so it may replace that "
                "or add to it; give the first a " + hint("count")
            )
        return False

    def _parts(self, regimen: Regimen) -> tuple[DosePart, ...]:
        """Return the parts of each of a regimen's doses. With no compartment named, they follow the records."""
        rate, duration = _rate_and_duration(regimen)
        label = regimen.compartment
        routes = self.routes
        if label is None and (rate > 0 or duration):
            return (DosePart(routes.infused, 1.0, rate, duration),)
        if label is None and (not rate or any(part.rate == rate for part in routes.parts)):
            return routes.parts
        try:
            state = dosed_state(self.cohort.model, self.cohort.compiled, label, rate, 0)
        except ValueError as error:
            raise RecordsError("regimen: " + error.args[0]) from None
        return (DosePart(state, 1.0, rate, duration),)

    def has_set_rate(self, regimen: Regimen) -> bool:
        """Say whether a regimen runs at a rate that it states, or that it takes over from the records."""
        if regimen.rate is not None or self.cohort.routes is None:
            return regimen.rate is not None
        return any(part.rate > 0 or part.rate == -1 for part in self._parts(regimen))

    def maintained(self, plan: Plan) -> Plan:
        """Return the regimens of a plan that go on, and that still run when the last of those starts."""
        repeating = tuple(
            regimen for regimen in plan if regimen.amount and (regimen.every or regimen.amount == math.inf)
        )
        if len(repeating) < 2:
            return repeating
        latest = max(map(self.start, repeating))
        placed_regimens = [placed for placed in self.placed_regimens(plan) if placed.regimen in repeating]
        return tuple(
            placed.regimen
            for placed in placed_regimens
            if min(placed.end, _counted_end(placed)) > latest + 1e-9
        )

    def rows(self, plan: Plan, *, uncertain: bool = False, only: slice = ALL) -> np.ndarray:
        """Return a plan's rows in the kernels' form, in order of start.

        Regimens outside ``only`` give no doses, but still end the others.
        """
        rows: list[PlannedRow] = []
        dosing = range(len(plan))[only]
        placed_regimens = self.placed_regimens(plan)
        for placed in placed_regimens:
            if placed.number not in dosing:
                rows.append(PlannedRow(placed.start))
            elif not placed.regimen.steady_state:
                rows += _from_start(placed.start, self._dose_rows(placed, uncertain), give_all=False)
            elif placed.joins is None:
                joining = [other for other in placed_regimens if other.joins == placed.start]
                rows += self.steady_rows([placed, *joining])
        return np.array(rows, kernels.ROW_TYPE)

    def _dose_rows(self, placed: PlacedRegimen, uncertain: bool = False) -> list[PlannedRow]:
        """Return a row for each part of each dose of a regimen's cycle. It may have a count of 0."""
        regimen = placed.regimen
        amounts, intervals = regimen.cycle
        count = 1.0
        period = 0.0
        if regimen.every and regimen.amount:
            count = min(
                regimen.count or math.inf, max(doses_within(regimen.every, placed.end - placed.start), 1)
            )
            period = sum(intervals)
        rows = []
        time = placed.start
        scales = regimen.scales if isinstance(regimen, ScaledRegimen) else (0,)
        for number, (amount, interval) in enumerate(zip(amounts, intervals, strict=True)):
            repeats = count if count == math.inf else math.ceil((count - number) / len(amounts))
            for state, share, rate, duration in placed.parts if amount else ():
                is_stopped = (
                    placed.end < math.inf
                    and rate >= 0
                    and (regimen.pumped or pumped_states(self.cohort.model)[state])
                )
                size = share * amount if amount < math.inf else rate * min(placed.end - time, ENDLESS)
                stop = placed.end if is_stopped else math.inf
                row = PlannedRow(
                    time, size, rate, duration, period,
                    doses=repeats, stop=stop, state=state, scale=scales[number % len(scales)], uncertain=uncertain,
                )  # fmt: skip
                rows.append(row)
            time += interval
        return rows

    def steady_rows(self, regimens: Sequence[PlacedRegimen]) -> list[PlannedRow]:
        """Return the rows of regimens that have all been kept up for ever when the first of them starts."""
        start = min(placed.start for placed in regimens)
        rows = [_moved_back(row, start) for placed in regimens for row in self._dose_rows(placed)]
        if not rows:
            return [PlannedRow(start, steady=1)]
        is_plain = not self.rhythm.periods and all(row.time == start for row in rows)
        if not is_plain or (len(rows) > 1 and not self.cohort.compiled.linear):
            period = self.steady_period([placed.regimen for placed in regimens])
            rows = _from_start(start, [row._replace(level=period) for row in rows], give_all=True)
            if rows[-1].time > start or not rows[-1].interval:
                rows.append(PlannedRow(start, interval=period, level=period))
            return [*rows[:-1], rows[-1]._replace(steady=STEADY_CYCLE)]
        steady = []
        for number, row in enumerate(rows):
            code = 2 if number else 1
            if row.interval:
                steady.append(row._replace(steady=code))
            else:  # a constant infusion: its steady state, which lasts until more of it enters
                steady += [row._replace(amount=0.0, duration=math.inf, steady=code), row]
        return steady

    def steady_period(self, regimens: Sequence[Regimen]) -> float:
        """Return the time after which regimens and the sessions of covariates repeat together; or else a day."""
        periods = [*(regimen.period for regimen in regimens if regimen.every), *self.rhythm.periods]
        return common_period(periods) if periods else usual_span(self.cohort.model.units.time)

    def describe(self, plan: Plan) -> str:
        """Return a plan in words, with what was taken from the records and what ends each regimen."""
        model = self.cohort.model
        words = []
        placed_regimens = self.placed_regimens(plan)
        for placed in sorted(placed_regimens, key=lambda placed: placed.number):
            regimen = placed.regimen
            text = regimen.describe(model.units.amount, model.units.time)
            if (
                regimen.amount
                and regimen.compartment is None
                and placed.parts != (DosePart(0, 1.0, *_rate_and_duration(regimen)),)
            ):
                text += ", into " + " and ".join(_part_text(part, model.state_names) for part in placed.parts)
                if self.cohort.records.is_dose.any():
                    text += " as recorded"
            elif regimen.compartment is None and any(placed.parts[0][2:]) and not pumped_states(model)[0]:
                text += f", into {model.state_names[0]}"
            if regimen.amount and placed.end < _counted_end(placed):
                text += f", until {self.cohort.records.time_text(placed.end, model.units.time, self.subject)}"
            if regimen.goes_on and any(_runs_on_beside(earlier, placed) for earlier in placed_regimens):
                text += ", as well as the earlier doses"
            words.append(text)
        return "; ".join(words)


def _joins(later: PlacedRegimen, earlier: PlacedRegimen) -> bool:
    """Say whether two regimens start at steady state together, or the later within the other's first interval."""
    first = earlier.regimen
    second = later.regimen
    if not (first.steady_state and second.steady_state and first.amount and second.amount):
        return False
    gap = later.start - earlier.start
    return gap == 0 or (first.count is None and bool(second.every) and _within_first_interval(first, gap))


def _within_first_interval(regimen: Regimen, time_since: float) -> bool:
    return regimen.every is not None and time_since < turns(regimen.every)[0] * (1 - 1e-12)


def _moved_back(row: PlannedRow, start: float) -> PlannedRow:
    """Return a row with the doses that it would have given from ``start`` on, had it begun long before."""
    if row.time == start or not row.interval:
        return row
    earlier = math.floor((row.time - start) / row.interval + 1e-12)
    return row._replace(time=max(start, row.time - earlier * row.interval), doses=row.doses + earlier)


def _from_start(start: float, rows: list[PlannedRow], *, give_all: bool) -> list[PlannedRow]:
    """Return the rows of a cycle as the kernels need them. With ``give_all``, those with no doses stay, as no dose.

    A row at ``start`` leads. The rest go latest first, since a later row would open an occasion of its own.
    """
    if rows and all(row.time == start for row in rows):
        return rows
    rows = [row if row.doses else row._replace(evid=2) for row in rows if row.doses or give_all]
    return [PlannedRow(start), *sorted(rows, key=lambda row: -row.time)]


def _rate_and_duration(regimen: Regimen) -> tuple[float, float]:
    """Return a regimen's RATE and DUR as a row of records would have them."""
    if regimen.rate == "model":
        rate = -1.0
    elif regimen.duration == "model":
        rate = -2.0
    else:
        rate = float(regimen.rate or 0)
    return rate, regimen.duration if isinstance(regimen.duration, float) else 0.0


def _part_text(part: DosePart, names: tuple[str, ...]) -> str:
    """Return words for a part of a dose, such as "depot (40%)"."""
    notes = [f"{100 * part.share:.3g}%"] if part.share < 1 else []
    if part.rate < 0:
        notes.append("at the model's rate" if part.rate == -1 else "over the model's duration")
    return f"{names[part.state]} ({', '.join(notes)})" if notes else names[part.state]


def _runs_on_beside(earlier: PlacedRegimen, later: PlacedRegimen) -> bool:
    """Say whether an earlier regimen that goes on is still running when a later one starts."""
    return earlier.regimen.goes_on and earlier.start < later.start < min(earlier.end, _counted_end(earlier))


def _counted_end(placed: PlacedRegimen) -> float:
    """Return when a regimen would be over if nothing ended it."""
    regimen = placed.regimen
    part = placed.parts[0]
    if regimen.every:
        return placed.start + time_to_dose(regimen.every, regimen.count or math.inf)
    if isinstance(regimen, ScaledRegimen) and part.rate > 0 and not regimen.pumped:
        return math.inf  # in some draw it may still run
    return placed.start + (regimen.amount / part.rate if part.rate > 0 else part.duration)
