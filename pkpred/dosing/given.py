"""A subject's recent doses one by one, the same whether they were written as rows, repeats or a pump's log."""

import math
from typing import NamedTuple

from pkpred.engine.cohort import Cohort
from pkpred.engine.planner import Planner

RECENT = 64  # doses; enough to see a cycle of 31 twice
FILLS = 0.85  # of the time until the next dose; an infusion that lasts so long runs on into it
_TIE = 1e-9  # of an interval


class GivenDose(NamedTuple):
    """One dose. An infusion may have several ``pieces``, and its ``rate`` is that of the last.

    ``row`` is the row of the records that holds it, and ``state`` is where it went in.
    """

    time: float
    amount: float
    length: float
    rate: float
    state: int
    row: int
    pieces: int = 1

    @property
    def end(self) -> float:
        return self.time + self.length


def given_doses(cohort: Cohort, subject: int, before: float) -> list[GivenDose]:
    """Return, in order of time, the doses of the rows up to ``before``, with their repeats before it.

    If there are none by then, the subject's first dose stands in.
    """
    records = cohort.records
    subject_rows = slice(*records.offsets[subject : subject + 2].tolist())
    current = records.is_current[subject_rows]
    rows = subject_rows.start + ((records.amount[subject_rows] > 0) & current).nonzero()[0]
    rows = rows[: max(1, records.time[rows].searchsorted(before, "right"))]
    if len(rows) > 2 * RECENT:  # a dose may have two rows
        last_repeats = records.time[rows] + records.interval[rows] * records.addl[rows]
        rows = rows[last_repeats.argsort(kind="stable")[-2 * RECENT :]]
    columns = (
        records.time,
        records.amount,
        records.rate,
        records.duration,
        records.addl,
        cohort.rows["state"],
    )
    doses = []
    for row, time, amount, rate, duration, repeats, state in zip(
        rows.tolist(), *(column[rows].tolist() for column in columns), strict=True
    ):
        length = amount / rate if rate > 0 else duration
        dose = GivenDose(time, amount, length, length and amount / length, state, row)
        doses.append(dose)
        if repeats:
            later = slice(row + 1, subject_rows.stop)
            until = records.time[later][records.evid[later] >= 3].min(initial=before)  # a reset cancels them
            interval = float(records.interval[row])
            repeats = min(repeats, math.ceil((until - time) / interval - _TIE) - 1)
            doses += _repeated(dose, interval, range(max(1, repeats - RECENT), repeats + 1))
    return sorted(doses)


def _repeated(dose: GivenDose, interval: float, numbers: range) -> list[GivenDose]:
    """Return copies of a dose, each some ``numbers`` of intervals later."""
    return [GivenDose(dose.time + number * interval, *dose[1:]) for number in numbers]


def ordered_doses(cohort: Cohort, doses: list[GivenDose]) -> list[GivenDose]:
    """Return the doses as if the orders in force had always been given; none if the last dose has no ``II``.

    The order of the last dose is in force. So is any that takes turns with it, and has yet to miss its turn.
    """
    records = cohort.records
    last = doses[-1]
    if not records.interval[last.row]:
        return []
    orders = {}
    for row, dose in {dose.row: dose for dose in doses}.items():
        interval = float(records.interval[row])
        last_repeat = records.time[row] + interval * records.addl[row]
        is_beside = last_repeat >= records.time[last.row] or 2 in (
            records.steady[row],
            records.steady[last.row],
        )
        if is_beside and dose.time + interval > last.time:
            orders[dose._replace(time=float(records.time[row]))] = interval
    since = min(orders).time
    longest = max(orders.values())
    ordered = [dose for dose in doses if dose.time >= since]
    for first, interval in orders.items():
        count = min(RECENT, math.ceil((first.time - since + 3 * len(orders) * longest) / interval))
        ordered += _repeated(first, interval, range(-count, 0))
    return sorted(ordered)


def whole_doses(cohort: Cohort, subject: int, doses: list[GivenDose]) -> list[GivenDose]:
    """Join the rows that are one dose: those given together, and the pieces of one infusion."""
    shares = part_shares(cohort, subject)
    joined: list[GivenDose] = []
    for dose in doses:
        if shares and dose.state in shares:
            dose = dose._replace(amount=dose.amount / sum(shares.values()), state=min(shares))
        earlier = joined[-1] if joined and joined[-1].state == dose.state else None
        if earlier and dose.time == earlier.time and (dose.length == earlier.length or dose.state in shares):
            joined[-1] = dose._replace(amount=earlier.amount + dose.amount, rate=earlier.rate + dose.rate)
        elif earlier and dose.length and _runs_into(earlier, dose):
            joined[-1] = dose._replace(
                time=earlier.time,
                amount=earlier.amount + dose.amount,
                length=dose.end - earlier.time,
                pieces=earlier.pieces + 1,
            )
        else:
            joined.append(dose)
    return joined[-RECENT:]


def _runs_into(earlier: GivenDose, later: GivenDose) -> bool:
    """Say whether an infusion goes on from another with hardly a pause. A short and much faster one is a new dose."""
    length = earlier.length / earlier.pieces
    is_new = later.length < length and later.rate > 2 * earlier.rate
    return not is_new and abs(later.time - earlier.end) < (1 - FILLS) * min(length, later.length)


def part_shares(cohort: Cohort, subject: int) -> dict[int, float]:
    """Return each state's share of a dose that is recorded as several rows; nothing if a dose has one row."""
    shares = {part.state: part.share for part in Planner(cohort, subject).routes.parts}
    return shares if len(shares) > 1 else {}


def repeats_after(cohort: Cohort, subject: int, time: float) -> bool:
    """Say whether a subject's records have repeats of a dose from this time on."""
    records = cohort.records
    rows = slice(*records.offsets[subject : subject + 2].tolist())
    last_repeats = records.time[rows] + records.interval[rows] * (records.addl[rows] + _TIE)
    return bool(((last_repeats >= time) & (records.addl[rows] > 0) & records.is_current[rows]).any())


def held_times(cohort: Cohort, subject: int, before: float) -> list[float]:
    """Return the times up to ``before`` of the doses that were due, and were charted as not given."""
    records = cohort.records
    rows = slice(*records.offsets[subject : subject + 2].tolist())
    times = records.time[rows][records.held[rows] & records.is_current[rows]].tolist()
    return sorted({time for time in times if time <= before + 1e-6})
