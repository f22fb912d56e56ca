"""What a subject is being given now, as far as the records prove it, and when the next dose is due."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from pkpred.dosing.given import (
    FILLS,
    GivenDose,
    given_doses,
    held_times,
    ordered_doses,
    part_shares,
    whole_doses,
)
from pkpred.dosing.rhythm import Rhythm, is_alike, nearest_turn, rhythm_of, with_held
from pkpred.dosing.rounds import round_of
from pkpred.engine.cohort import Cohort
from pkpred.engine.plans import once_each
from pkpred.records import Regimen
from pkpred.records.codes import LONGEST_REAL
from pkpred.records.cycles import Turns, mean_of, time_to_dose, turned, turns
from pkpred.records.rows import ROW_FIELDS
from pkpred.units import hour_length

_SHORT_HOURS = 4  # the longest infusion that is taken for a separate dose beside a continuous one
# Subjects share a present regimen only if their doses agree in every field of a row but these.
_NOT_OF_DOSES = {"level", "bound", "censor", "row", "position"}


@dataclass(frozen=True)
class Present:
    """The last dose, and the regimen that it belongs to.

    Attributes
    ----------
    amount, time : of the last dose that kept to the schedule.
    end : when the last dose of any kind ended.
    before : the time up to which the doses were read.
    route : how doses are given, as arguments of `Regimen`. For a continuous infusion, how others would be, if
        that can be said.
    compartment, state : where they go in, as the records name it and as the model numbers it.
    intervals, amounts : their cycles, from the last dose on; each is empty unless the records prove it.
    shared_rate : that of all the cycle's infusions, if their lengths differ.
    rate : of a continuous infusion; else None.
    on_hold : whether the doses have stopped.
    gaps : between the doses, the latest last.
    """

    amount: float
    time: float
    end: float
    before: float
    route: dict[str, Any]
    compartment: Any
    state: int
    intervals: tuple[float, ...] = ()
    amounts: tuple[float, ...] = ()
    shared_rate: float | None = None
    rate: float | None = None
    on_hold: bool = False
    gaps: tuple[float, ...] = ()

    @property
    def every(self) -> float | None:
        """The mean interval, if the records prove a cycle of them."""
        return mean_of(self.intervals) if self.intervals else None

    @property
    def due(self) -> float | None:
        """When the next dose is due, if the records prove a cycle of intervals."""
        return self.time + self.intervals[0] if self.intervals else None

    def _turns_missed(self, time: float) -> int:
        """Return how many doses of the cycle are passed over if the next is given at about this time."""
        return max(0, nearest_turn(self.intervals, time - self.time) - 1)

    def intervals_from(self, time: float) -> tuple[float, ...]:
        """Return the cycle of intervals as it goes on from a next dose at about this time."""
        return self.intervals and turns(turned(self.intervals, self._turns_missed(time) + 1))

    def amounts_from(self, time: float) -> tuple[float, ...]:
        """Return the cycle of amounts as it goes on from a next dose at about this time."""
        return self.amounts and turned(self.amounts, self._turns_missed(time))

    def leads_into(self, cycle: Turns) -> bool:
        """Say whether the last round of doses fits a cycle of intervals that begins with the next dose.

        A cycle that the records prove leaves room for no other.
        """
        if not isinstance(cycle, tuple) or len(self.intervals) > 1:
            return False
        return all(map(is_alike, reversed(self.gaps), reversed(turned(cycle, -1))))

    def regimen(self, start: Any) -> Regimen | None:
        """Return the regimen carried on, or None if there is none. ``start`` is ``before``, as the user gave it.

        It begins then, with the turn of its cycle that is nearest; or when that turn is due, if that is later.
        """
        if self.on_hold:
            return None
        if self.rate is not None:
            return Regimen.continuous(self.rate, start=start, compartment=self.compartment)
        if not self.amounts:
            return None
        missed = self._turns_missed(self.before)
        due = self.time + time_to_dose(self.intervals, missed + 1)
        return Regimen(
            self.amounts_from(self.before),
            start=due if due > self.before + 1e-6 else start,
            every=self.intervals_from(self.before),
            compartment=self.compartment,
            **({"rate": self.shared_rate} if self.shared_rate else self.route),
        )

    def describe(self, amount_unit: str, time_unit: str) -> str:
        """Return the regimen in words, such as "750 mg over 1 h every 12 h", or why there is none."""
        if regimen := self.regimen(0):
            return regimen.describe_dosing(amount_unit, time_unit)
        if self.rate is not None:
            last = Regimen.continuous(self.rate, start=0, compartment=self.compartment)
        else:
            last = Regimen(self.amount, start=0, compartment=self.compartment, **self.route)
        reason = "on hold" if self.on_hold else "no regular regimen"
        return f"{reason}; last {last.describe_dosing(amount_unit, time_unit)}"

    def next_dose(self, advised: Turns) -> float:
        """Return when the next dose is due, if the intervals from then on are those ``advised``.

        The cycle in the records has it, unless there is none, the advised interval is shorter, or the doses lead
        into an advised cycle. It is never before the time up to which the doses were read.
        """
        due = self.time + turns(advised)[-1]
        if self.rate is not None:
            # A long infusion that ends within the advised interval is one dose of that kind.
            return max(self.before, due) if self.end - self.time < FILLS * (due - self.time) else self.before
        if self.due is not None and self.every is not None and not self.leads_into(advised):
            due = min(due, self.due) if 0 < mean_of(advised) < self.every * (1 - 1e-6) else self.due
        return max(self.before, self.end, due)

    def reason_for(self, start: float) -> str:
        """Return why the next dose is at a time that `next_dose` gave; nothing if the present regimen has it then."""
        is_one_dose = self.rate is not None and start > self.before
        if self.on_hold and not is_one_dose:
            reason = "the doses are on hold"
        elif (self.rate is not None and not is_one_dose) or start == self.due:
            return ""
        elif self.due is None:
            reason = "the doses show no cycle twice"
        elif start < self.due:
            reason = "the advised interval is shorter than the present one"
        elif start == self.before:
            reason = "a dose is overdue"
        elif start == self.end:
            return ""
        else:
            reason = "the doses so far fit the advised cycle"
        if start == self.before:
            return f"{reason}, and the records end then"
        if start in (self.end, self.due):
            return reason
        return f"{reason}; that is one advised interval after the last"


def last_time(cohort: Cohort, subject: int) -> float:
    """Return the time of a subject's last row, which stands for now."""
    return float(cohort.records.time[cohort.records.offsets[subject + 1] - 1])


def presents_of(cohort: Cohort, befores: Sequence[float]) -> list[Present | None]:
    """Return what each subject is being given.

    Those who had the same doses, as many do in a trial, share the result.
    """
    if len(befores) == 1:
        return [present_of(cohort, 0, befores[0])]
    records = cohort.records
    rows = np.flatnonzero((records.evid != 0) | (records.amount > 0) | records.held)
    columns = [getattr(records, name) for name in (*ROW_FIELDS, "is_current") if name not in _NOT_OF_DOSES]
    table = np.column_stack(
        [column[rows] for column in (*columns, cohort.rows["state"]) if column.dtype != object]
    )
    compartments = records.compartment[rows].tolist()
    keys = []
    for subject, (first, last) in enumerate(pairwise(rows.searchsorted(records.offsets).tolist())):
        now = min(befores[subject], last_time(cohort, subject))
        keys.append((table[first:last].tobytes(), *compartments[first:last], befores[subject], now))
    return once_each(keys, lambda subject: present_of(cohort, subject, befores[subject]))


def present_of(cohort: Cohort, subject: int, before: float) -> Present | None:
    """Return what a subject is being given, by the doses up to the time ``before``; None if there are no doses."""
    pieces = given_doses(cohort, subject, before)
    if not pieces:
        return None
    hour = hour_length(cohort.model.units.time)
    now = min(before, last_time(cohort, subject))
    times_held = held_times(cohort, subject, before)
    doses = whole_doses(cohort, subject, pieces)
    rhythm = _rhythm(cohort, subject, pieces, doses, times_held, hour)
    last_to_end = max(reversed(doses), key=lambda dose: dose.end)
    is_continuous = _is_continuous(cohort, last_to_end, rhythm, hour)
    last_in_rhythm = (rhythm and rhythm.slots[-1]) or doses[-1]
    last = last_to_end if is_continuous else last_in_rhythm
    route, compartment = _way_in(cohort, subject, last, hour)
    amount_and_times = (float(f"{last.amount:.10g}"), last.time, doses[-1].end, before)
    if is_continuous:
        route = _route_beside(last, pieces, hour)
        is_stopped = now - last.end > (1 - FILLS) * min(last.length, 24 * (hour or math.inf))
        return Present(
            *amount_and_times,
            route,
            compartment,
            last.state,
            rate=float(f"{last.rate:.4g}"),
            on_hold=is_stopped,
        )
    held_after = max(times_held, default=last.time) - last.time
    gaps = tuple(later.time - earlier.time for earlier, later in pairwise(doses) if later.time <= last.time)
    if rhythm is None:
        return Present(*amount_and_times, route, compartment, last.state, on_hold=held_after > 0, gaps=gaps)
    intervals = rhythm.intervals
    has_lapsed = now - last.time > time_to_dose(intervals, 2) * (1 + 1e-9)  # two doses in a row are missing
    amounts, shared_rate = _amounts(cohort, subject, rhythm, hour)
    on_hold = held_after > FILLS * intervals[0] or has_lapsed
    return Present(
        *amount_and_times,
        route,
        compartment,
        last.state,
        intervals,
        amounts,
        shared_rate,
        on_hold=on_hold,
        gaps=gaps,
    )


def _amounts(
    cohort: Cohort, subject: int, rhythm: Rhythm, hour: float | None
) -> tuple[tuple[float, ...], float | None]:
    """Return the cycle of amounts if one regimen can give them, and their rate if only that is common to all."""
    doses = round_of(rhythm.slots)
    amounts = tuple(float(f"{dose.amount:.10g}") for dose in doses)
    pairs = list(pairwise(doses))
    if all(
        _way_in(cohort, subject, one, hour) == _way_in(cohort, subject, other, hour) for one, other in pairs
    ):
        return amounts, None
    if all(one.state == other.state and abs(one.rate - other.rate) < one.rate / 100 for one, other in pairs):
        return amounts, float(f"{doses[-1].rate:.4g}")
    return (), None


def _rhythm(
    cohort: Cohort,
    subject: int,
    pieces: list[GivenDose],
    doses: list[GivenDose],
    times_held: list[float],
    hour: float | None,
) -> Rhythm | None:
    """Return the rhythm that the doses prove, or else the one that their orders state.

    Held doses count as turns, unless the same ones are left out every week. An order yields to a longer cycle
    that all its doses fit into, as when each week's five days are one row.
    """
    observed = rhythm_of(doses, hour)
    is_weekly = (
        observed
        and hour
        and len(observed.intervals) > 1
        and math.isclose(sum(observed.intervals), 168 * hour)
    )
    if times_held and not is_weekly:
        observed = rhythm_of(with_held(doses, times_held), hour)
    ordered = ordered_doses(cohort, pieces)
    stated = rhythm_of(whole_doses(cohort, subject, ordered), hour) if ordered else None
    row = pieces[-1].row
    if observed and stated and not cohort.records.steady[row]:
        return (
            observed
            if _cycle_length(observed) > max(_cycle_length(stated), cohort.records.addl[row])
            else stated
        )
    return stated or observed


def _cycle_length(rhythm: Rhythm) -> int:
    """Return the number of doses after which both the intervals and the amounts repeat."""
    return math.lcm(len(rhythm.intervals), len(round_of(rhythm.slots)) or 1)


def _is_continuous(cohort: Cohort, dose: GivenDose, rhythm: Rhythm | None, hour: float | None) -> bool:
    """Say whether an infusion fills its interval. With none, it must fill a day, or be a long run of pieces."""
    day = 24 * hour if hour else math.inf
    interval = max(rhythm.intervals) if rhythm else float(cohort.records.interval[dose.row]) or day
    is_renewed = rhythm is None and dose.pieces > 1 and dose.length > _SHORT_HOURS * (hour or 0)
    return is_renewed or dose.length >= min(FILLS * interval, LONGEST_REAL)


def _way_in(cohort: Cohort, subject: int, dose: GivenDose, hour: float | None) -> tuple[dict[str, Any], Any]:
    """Return how a dose was given, as arguments of `Regimen`, and its compartment."""
    if dose.state in part_shares(cohort, subject):  # the planner divides a dose that names neither
        return {}, None
    records = cohort.records
    modelled = {-1: {"rate": "model"}, -2: {"duration": "model"}}.get(records.rate[dose.row], {})
    route: dict[str, Any] = {"duration": _round_length(dose.length, hour)} if dose.length else modelled
    return route, records.compartment[dose.row] or None


def _route_beside(infusion: GivenDose, pieces: list[GivenDose], hour: float | None) -> dict[str, Any]:
    """Return how separate doses would be given after a continuous infusion: like the last, or over an hour."""
    longest = _SHORT_HOURS * hour if hour else min(infusion.length, LONGEST_REAL) / 6
    short = [dose.length for dose in pieces if 0 < dose.length <= longest and dose.rate > 2 * infusion.rate]
    length = _round_length(short[-1], hour) if short else hour
    return {"duration": length} if length else {}


def _round_length(length: float, hour: float | None) -> float:
    """Return a length as it is prescribed: to the minute, to five or to a quarter of an hour, by its size.

    In an unknown unit it only loses the error of a rounded rate.
    """
    if hour is None:
        return float(f"{length:.3g}")
    minutes = 60 * length / hour
    if minutes > 40:
        step = 15
    elif minutes > 4:
        step = 5
    else:
        step = 1
    return max(1, round(minutes / step)) * step * hour / 60
