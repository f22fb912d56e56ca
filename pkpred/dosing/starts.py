"""When each subject's advised doses start, and why."""

from collections.abc import Sequence
from typing import Any

from pkpred.dosing.given import repeats_after
from pkpred.dosing.in_step import in_step
from pkpred.dosing.present import Present, last_time, presents_of
from pkpred.dosing.search import Search, Start
from pkpred.engine.cohort import Cohort
from pkpred.engine.planner import Planner
from pkpred.engine.plans import once_each
from pkpred.engine.sessions import Sessions
from pkpred.inference.batch import Batch
from pkpred.records import Regimen, regimen_list
from pkpred.records.cycles import mean_of
from pkpred.units import hour_length


def start_at(batch: Batch, subject: int, elapsed: float) -> Start:
    """Return the start at an elapsed time, which is on the clock if the records are."""
    clock = batch.records.clock_times(elapsed, subject) if batch.records.clock else None
    hour = hour_length(batch.model.units.time)
    return Start(elapsed if clock is None else clock[0], elapsed, batch.records, subject, hour)


def reason_for_start(start: Start, present: Present, cohort: Cohort) -> str:
    """Return why the doses start when they do; nothing if that is just when the present regimen has its next."""
    reasons = [present.reason_for(start.elapsed)]
    if repeats_after(cohort, start.subject, present.before):
        reasons.insert(0, "the repeats after the last row are taken to be on order, and not yet given")
    return ", and ".join(filter(None, reasons))


def first_starts(
    batch: Batch, starts: list[Any], searches: Sequence[Search], sessions: Sequence[Sequence[Sessions]]
) -> tuple[list[Start], list[Present | None], list[Search]]:
    """Return for each subject the start that is stated or tried first, what it is on until then, and its search."""
    cohort = batch.members[0].cohort
    # A stated start is read as that of a regimen with no doses, which puts it in the model's units.
    holds = once_each(
        list(map(id, starts)),
        lambda i: () if starts[i] is None else regimen_list(Regimen(0, start=starts[i]), batch.model.units),
    )
    times = [
        Planner(cohort, i).start(hold[0]) if hold else last_time(cohort, i) for i, hold in enumerate(holds)
    ]
    presents = presents_of(
        cohort, [time - 1e-9 * bool(hold) for time, hold in zip(times, holds, strict=True)]
    )
    hour = hour_length(batch.model.units.time)
    begins = []
    adapted_searches = []
    for subject, (present, search) in enumerate(zip(presents, searches, strict=True)):
        if holds[subject]:
            start = Start(holds[subject][0].start, times[subject], batch.records, subject, hour)
        elif present is None:
            start = start_at(batch, subject, times[subject])
        else:
            search = in_step(search, present, sessions[subject])
            interval = present.every or min(search.intervals, key=mean_of, default=0.0)
            start = start_at(batch, subject, present.next_dose(interval))
        begins.append(start)
        adapted_searches.append(search.after(present, start))
    return begins, presents, adapted_searches
