"""What a subject is being given now, as far as the records show, and when the next dose is due."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from pkpred.engine.cohort import Cohort
from pkpred.engine.planner import Planner
from pkpred.records import Records, Regimen
from pkpred.records.codes import LONGEST_REAL
from pkpred.units import hour_length

_USUAL_HOURS = (1, 2, 3, 4, 6, 8, 12, 18, 24, 36, 48, 72, 96, 168, 336, 504, 672)
_OFF_SCHEDULE = 0.15  # of an interval; how far charted times may stray from it
_RECENT = 12  # rows that show the schedule


class _Dose(NamedTuple):
    time: float
    amount: float
    length: float
    row: int


@dataclass(frozen=True)
class Present:
    """The last dose, and the regimen that it belongs to.

    Attributes
    ----------
    time, end : when the last dose of any kind began and ended.
    every : the interval; None for a continuous infusion, and where the doses show no one regimen.
    due : when the schedule has its next dose; None if the doses show none.
    route : how doses are given, as arguments of `Regimen`. For a continuous infusion, how others would be, if
        that can be said.
    state : that they go into.
    rate : of a continuous infusion; else None.
    """

    amount: float
    time: float
    end: float
    every: float | None
    due: float | None
    route: dict[str, Any]
    compartment: Any
    state: int
    rate: float | None = None

    def regimen(self, start: Any) -> Regimen | None:
        """Carrying on from ``start``; None if there is nothing to carry on."""
        if self.rate is not None:
            return Regimen.continuous(self.rate, start=start, compartment=self.compartment)
        if self.every is None:
            return None
        return Regimen(self.amount, start=start, every=self.every, compartment=self.compartment, **self.route)

    def describe(self, amount_unit: str, time_unit: str) -> str:
        """Such as "750 mg over 1 h every 12 h"."""
        if regimen := self.regimen(0):
            return regimen.describe_dosing(amount_unit, time_unit)
        last = Regimen(self.amount, start=0, compartment=self.compartment, **self.route)
        return f"no regular regimen; last {last.describe_dosing(amount_unit, time_unit)}"


def last_time(cohort: Cohort, subject: int) -> float:
    """That of a subject's last row, which stands for now."""
    return float(cohort.records.time[cohort.records.offsets[subject + 1] - 1])


def present_of(cohort: Cohort, subject: int, before: float) -> Present | None:
    """From a subject's rows up to ``before`` and their earlier repeats, or else its first; None without doses."""
    doses = _recent_doses(cohort, subject, before)
    records = cohort.records
    hour = hour_length(cohort.model.units.time)
    if not doses:
        return None
    time, end = doses[-1].time, doses[-1].time + doses[-1].length
    interval = float(records.interval[doses[-1].row])
    every: float | None
    due: float | None
    if interval:
        dose, every, due = doses[-1], interval, time + interval
    elif hour is None:
        dose, every, due = _even_schedule(_with_held(doses, records))
    else:
        dose, every, due = _schedule(_with_held(doses, records), hour)
    state, compartment = int(cohort.rows["state"][dose.row]), records.compartment[dose.row] or None
    parts = {part.state: part.share for part in Planner(cohort, subject).routes.given}
    if len(parts) > 1 and state in parts:  # one dose, recorded as several rows
        return Present(float(f"{dose.amount / parts[state]:.10g}"), time, end, every, due, {}, None, state)
    # An infusion is continuous if it fills its interval, or a day. With no day to go by, the last gap stands in.
    span = 24 * hour if hour else time - doses[-2].time if len(doses) > 1 and not every else math.inf
    longest = min((1 - _OFF_SCHEDULE) * min(every or math.inf, span), LONGEST_REAL)
    if dose.length >= longest:
        short = [
            each.length
            for each in doses
            if 0 < each.length <= (4 * hour if hour else dose.length / 6)
            and each.amount / each.length > 2 * dose.amount / dose.length
        ]
        length = _round_length(short[-1], hour) if short else hour
        route = {"duration": length} if length else {}
        return Present(
            dose.amount,
            time,
            end,
            None,
            None,
            route,
            compartment,
            state,
            float(f"{dose.amount / dose.length:.4g}"),
        )
    modelled = {-1: {"rate": "model"}, -2: {"duration": "model"}}.get(records.rate[dose.row], {})
    way: dict[str, Any] = {"duration": _round_length(dose.length, hour)} if dose.length else modelled
    return Present(dose.amount, time, end, every, due, way, compartment, state)


def _recent_doses(cohort: Cohort, subject: int, before: float) -> list[_Dose]:
    """In time order; of a row with repeats, the last of them; and one for each time."""
    records = cohort.records
    own = slice(*records.offsets[subject : subject + 2].tolist())
    rows = own.start + ((records.amount[own] > 0) & records.is_current[own]).nonzero()[0]
    rows = rows[: max(1, records.time[rows].searchsorted(before, "right"))][-_RECENT:]
    columns = (records.time, records.amount, records.rate, records.duration, records.interval, records.addl)
    doses = {}
    for row, time, amount, rate, duration, interval, addl in zip(
        rows.tolist(), *(x[rows].tolist() for x in columns), strict=True
    ):
        if interval:
            time += interval * min(addl, max(0, math.ceil((before - time) / interval - 1e-9) - 1))
        doses[time] = _Dose(time, amount, amount / rate if rate > 0 else duration, row)
    return sorted(doses.values())


def _is_near(gap: float, other: float) -> bool:
    return abs(gap - other) <= _OFF_SCHEDULE * other


def _with_held(doses: list[_Dose], records: Records) -> list[_Dose]:
    """With those between them that were not given, where they divide a gap evenly. Others were only put off."""
    rows = slice(doses[0].row, doses[-1].row)
    held = sorted(set(records.time[rows][records.held[rows]].tolist()))
    if not held:
        return doses
    ordered = doses[:1]
    for earlier, later in pairwise(doses):
        times = [earlier.time, *(time for time in held if earlier.time < time < later.time), later.time]
        even = (later.time - earlier.time) / (len(times) - 1)
        if all(_is_near(end - start, even) for start, end in pairwise(times)):
            ordered += [later._replace(time=time) for time in times[1:-1]]
        ordered.append(later)
    return ordered


def _usual_near(gap: float, hour: float) -> float:
    return hour * min(_USUAL_HOURS, key=lambda hours: abs(math.log(hour * hours / gap)))


def _typical_gap(gaps: list[float], hour: float) -> float:
    """The median of the last three. Of two the last, unless it is best explained by a dose that was left out."""
    if len(gaps) > 2:
        return sorted(gaps[-3:])[1]
    last, twice = gaps[-1], 2 * _usual_near(gaps[0], hour)
    left_out = _is_near(last, twice) and abs(last - twice) < abs(last - _usual_near(last, hour))
    return gaps[0] if left_out else last


def _schedule(doses: list[_Dose], hour: float) -> tuple[_Dose, float | None, float | None]:
    """The last dose of a schedule, its interval and when its next is due. In doubt, the later."""
    last, day = doses[-1], 24 * hour
    gaps = [later.time - earlier.time for earlier, later in pairwise(doses)]
    if not gaps or (len(gaps) == 1 and gaps[0] < 5 * hour and last.amount != doses[0].amount):
        return last, None, None
    for count in range(2, min(6, len(doses) - 2) + 1):  # the same round of doses every day
        pairs = [(doses[-k], doses[-k - count]) for k in (1, 2)]
        if all(
            abs(now.time - then.time - day) <= 1.5 * hour and now.amount == then.amount for now, then in pairs
        ):
            equal = len({dose.amount for dose in doses[-count:]}) == 1
            if not (equal and all(_is_near(gap, day / count) for gap in gaps[-count:])):
                return last, day / count if equal else None, doses[-count].time + day
            break
    if (
        len(gaps) > 2
        and _is_near(gaps[-2], gaps[-3])
        and gaps[-1] < gaps[-2] / 2
        and last.amount != doses[-2].amount
    ):
        return _schedule(doses[:-1], hour)  # a top-up
    gap = _typical_gap(gaps, hour)
    usual = _usual_near(gap, hour)
    every = usual if _is_near(gap, usual) else gap
    return last, every, last.time + every


def _even_schedule(doses: list[_Dose]) -> tuple[_Dose, float | None, float | None]:
    """Return what `_schedule` does, for an unknown unit of time.

    Usual intervals and daily rounds cannot be recognised then, so only even gaps show a schedule.
    """
    last = doses[-1]
    gaps = [later.time - earlier.time for earlier, later in pairwise(doses[-4:])]
    amounts = [dose.amount for dose in doses[-4:]]
    if not gaps or (len(gaps) == 1 and last.amount != amounts[0]):
        return last, None, None
    every = sorted(gaps)[len(gaps) // 2]
    if not all(_is_near(gap, every) for gap in gaps):
        return last, None, None
    alternates = last.amount != amounts[-2] and last.amount in amounts[:-2]
    return last, None if alternates else every, last.time + every


def _round_length(length: float, hour: float | None) -> float:
    """As it would be prescribed: to the minute, to five of them or to a quarter of an hour, by its size.

    In an unknown unit it only loses the error of a rounded rate.
    """
    if hour is None:
        return float(f"{length:.3g}")
    minutes = 60 * length / hour
    step = 15 if minutes > 40 else 5 if minutes > 4 else 1
    rounded = max(1, round(minutes / step)) * step * hour / 60
    return length if math.isclose(rounded, length) else rounded


def next_due(cohort: Cohort, subject: int, interval: float) -> tuple[float, bool]:
    """When the schedule has it, or now if that is later; and whether ``interval`` had to stand in for a schedule."""
    now = last_time(cohort, subject)
    present = present_of(cohort, subject, now)
    if present is None or present.rate is not None:
        return now, False
    return max(now, present.end, present.due or present.time + interval), present.due is None
