"""The plans of a batch of subjects, and whether they agree with the records."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from pkpred._kernels import kernels
from pkpred.engine.cohort import Cohort
from pkpred.engine.planner import Plan, Planner
from pkpred.errors import Finding, RecordsError
from pkpred.records.codes import LONGEST_REAL
from pkpred.records.doubts_of_doses import infusion_lengths

Plans = Sequence[Plan]  # one for each subject
Result = TypeVar("Result")


def once_each(keys: Sequence[Hashable], make: Callable[[int], Result]) -> list[Result]:
    """Return ``make`` of each subject's position, calling it only for the first of the subjects with equal keys."""
    results: dict[Hashable, Result] = {}
    for subject, key in enumerate(keys):
        if key not in results:
            results[key] = make(subject)
    return [results[key] for key in keys]


def plan_keys(cohort: Cohort, plans: Plans) -> list[Hashable]:
    """Return a key for each subject, which is equal for subjects whose plans mean the same."""
    if cohort.records.clock is None and cohort.routes is None and cohort.changing is None:
        return list(map(id, plans))
    return [(id(plan), Planner(cohort, subject).key) for subject, plan in enumerate(plans)]


def stacked(rows: Sequence[np.ndarray]) -> np.ndarray:
    """Join each subject's planned rows into the one array that a schedule takes."""
    if len(set(map(id, rows))) == 1:
        return rows[0]
    joined = np.frombuffer(
        bytearray().join(subject_rows.tobytes() for subject_rows in rows), kernels.ROW_TYPE
    )
    joined["subject"] = np.repeat(np.arange(len(rows)), list(map(len, rows)))
    return joined


def plan_rows(cohort: Cohort, plans: Plans, *, uncertain: bool = False) -> list[np.ndarray]:
    """Return each subject's planned rows, in the kernels' form."""
    keys = plan_keys(cohort, plans)
    return once_each(keys, lambda subject: Planner(cohort, subject).rows(plans[subject], uncertain=uncertain))


def check_starts(cohort: Cohort, starts: np.ndarray) -> None:
    """Refuse plans whose ``starts`` (subjects,) would change doses that came before a level or a reset."""
    records = cohort.records
    for subject in (starts <= cohort.fixed_times + 1e-3).nonzero()[0].tolist():
        row = cohort.fixed_rows[subject]
        start = starts[subject]
        slack = 1e-13 * max(1.0, abs(start))
        earlier = slice(records.offsets[subject], row)
        tied = (
            (records.time[earlier] == records.time[row])
            & (records.amount[earlier] > 0)
            & records.is_current[earlier]
        )
        if start > records.time[row] + slack or (start >= records.time[row] - slack and not tied.any()):
            continue
        start_text, fixed_text = (
            records.time_text(time, subject=subject) for time in (start, records.time[row])
        )
        what = f"the last {'level' if records.is_level[row] else 'reset'}, at {fixed_text}"
        if tied.any():
            what += " and listed after a dose that the regimen would replace"
        raise RecordsError(
            records.at(
                row, f"the regimen starts at {start_text}, before {what}; past doses belong in the records"
            )
        )


def check_times(cohort: Cohort, times: np.ndarray) -> None:
    """Refuse ``times`` (subjects, times) that precede the last reset which turned a subject's clock back."""
    if not cohort.restarts:
        return
    records = cohort.records
    resets = records.last_row(np.diff(records.period, prepend=0) > 0)
    early = (resets >= 0) & (times.min(axis=1) < records.time[resets])
    if early.any():
        subject = int(early.argmax())
        restart = records.time_text(records.time[resets[subject]], subject=subject)
        earliest = records.time_text(times[subject].min(), subject=subject)
        raise RecordsError(
            records.at(
                resets[subject],
                f"this reset restarts the clock at {restart}, so the time {earliest} cannot be asked for",
            )
        )


def last_periods(cohort: Cohort) -> Iterator[tuple[int, Finding]]:
    """Name the period that times belong to, for each subject whose clock was turned back."""
    if not cohort.restarts:
        return
    records = cohort.records
    restarts = np.diff(records.period, prepend=0) > 0
    for subject, reset in enumerate(records.last_row(restarts).tolist()):
        if reset >= 0:
            count = 1 + np.count_nonzero(restarts[records.offsets[subject] : reset + 1])
            message = (
                f"the clock starts again here, so the times asked about are those of period {count} of {count}. "
                "To ask about an earlier period, let TIME run on through all of them"
            )
            yield subject, Finding("period", records.at(reset, message))


def stopped_infusion(cohort: Cohort, start: float) -> int | None:
    """Return the row of a lone subject's recorded infusion that a plan from ``start`` stops; or None."""
    records = cohort.records
    rows = np.flatnonzero(
        (records.amount > 0) & (records.time < start) & records.is_current & (cohort.rows["stop"] < 0)
    )
    time = records.time[rows]
    interval = records.interval[rows]
    lengths = infusion_lengths(records)[rows]
    repeats = np.ceil((start - time) / np.where(interval > 0, interval, 1) - 1e-9) - 1
    ends = time + np.minimum(records.addl[rows], repeats) * interval + lengths
    running = rows[ends > start + 1e-3 * np.minimum(lengths, 1e3)]  # a rounded rate may overrun a little
    return int(running[-1]) if len(running) else None


def last_doses(cohort: Cohort, planned: np.ndarray) -> np.ndarray:
    """Return when each subject's last dose starts (subjects,): infinity if doses never end, and minus that with none.

    The ``planned`` rows replace the recorded doses from their start on.
    """
    records = cohort.records
    rows = cohort.rows
    count = len(records.ids)
    owners = planned["subject"]
    if len(planned) and owners[0] < 0:  # all subjects share them
        owners = np.arange(count).repeat(len(planned))
        planned = np.tile(planned, count)
    replaced = np.full(count, np.inf)
    np.minimum.at(replaced, owners, planned["time"])
    until = np.concatenate([replaced[records.subject_index], np.full(len(planned), np.inf)])
    owners = np.concatenate([records.subject_index, owners])
    is_current = np.concatenate([records.is_current, np.ones(len(planned), bool)])
    rows = np.concatenate([rows, planned])
    is_dose = is_current & np.isin(rows["evid"], (1, 4)) & (rows["amount"] > 0) & (rows["time"] < until)
    rows = rows[is_dose]
    until = until[is_dose]
    repeats = np.ceil((until - rows["time"]) / np.where(rows["interval"] > 0, rows["interval"], 1))
    times = rows["time"] + (np.minimum(rows["count"], repeats) - 1) * rows["interval"]
    lengths = np.divide(rows["amount"], rows["rate"], out=rows["duration"].copy(), where=rows["rate"] > 0)
    times[(lengths > LONGEST_REAL) & (until == np.inf)] = np.inf
    last = np.full(count, -np.inf)
    np.maximum.at(last, owners[is_dose], times)
    return last
