"""Puts each subject's rows in order of time, unless their order shows that they are not one course."""

import dataclasses
from typing import NoReturn

import numpy as np

from pkpred.errors import RecordsError, hint
from pkpred.reading.occasions import with_occasion_resets
from pkpred.records.hints import OTHER_SUBJECT
from pkpred.records.records import Records
from pkpred.tables.cells import distinct, per_cell, word

_DOSE = ("compartment", "rate", "duration", "steady")


def arrange(records: Records, occasions: str | None) -> Records:
    """Sort each subject's rows by time between resets. They must come grouped by subject, in input order.

    ``occasions`` is the column, if any, with whose values the clock may start again.
    """
    if occasions and records.clock is None:
        records = with_occasion_resets(records, occasions)
    records = with_periods(records)
    time = records.time
    starts = _starts(records)
    falls = ~starts
    falls[1:] &= time[1:] < time[:-1]
    if not np.count_nonzero(falls):
        check_repeats(records, starts, None)
        return records
    runs = np.cumsum(starts | falls)
    _check_restarts(records, starts, runs)
    order = np.lexsort((time, np.cumsum(starts)))
    records = records.take(order)
    check_repeats(records, starts, runs[order])
    return records


def _starts(records: Records) -> np.ndarray:
    """Mark each reset, and each subject's first row."""
    starts = records.evid >= 3
    starts[records.offsets[:-1]] = True
    return starts


def with_periods(records: Records) -> Records:
    """Return the records with a new period at each reset that turns the subject's time back."""
    time = records.time
    reset = records.evid >= 3
    if not np.count_nonzero(reset):
        return records
    starts = _starts(records)
    stretch = np.cumsum(starts) - 1
    first = np.flatnonzero(starts)
    early = reset[first][stretch] & (time < time[first][stretch])
    if early.any():
        i = int(np.argmax(early))
        raise RecordsError(
            records.at(
                i,
                f"TIME is {time[i]:g}; that is earlier than the reset above it, "
                f"in row {records.row[first[stretch[i]]]}",
            )
        )
    period = np.zeros(len(time), np.int32)
    period[first[1:]] = time[first[1:]] < np.maximum.reduceat(time, first)[:-1]
    period = np.cumsum(period, dtype=np.int32)
    return dataclasses.replace(records, period=period - period[records.offsets[:-1]][records.subject_index])


def _refuse(records: Records, i: int, other: int, before: str, after: str) -> NoReturn:
    """Raise the error at row ``i`` that names the row ``other`` between the texts ``before`` and ``after``."""
    raise RecordsError(records.at(i, f"{before} {records.row_name(other)}" + after))


def refuse_restart(records: Records, i: int, other: int) -> NoReturn:
    """Raise the error for a clock that starts again at row ``i``, over the times of the row ``other``."""
    remedy = ". If this is a new course, give the row EVID 4 or an OCC of its own; if it is another subject, "
    _refuse(records, i, other, "the clock starts again here, over the times of", remedy + OTHER_SUBJECT)


def _check_restarts(records: Records, starts: np.ndarray, runs: np.ndarray) -> None:
    """Refuse two runs of rising times that each hold doses and levels, overlap, and seem to be two courses.

    They seem so if they begin at one time, if a column tells them apart, or if the ID comes back.
    """
    first = np.flatnonzero(np.diff(runs, prepend=0))
    last = np.append(first[1:], len(runs)) - 1
    whole = np.logical_or.reduceat(records.is_dose, first) & np.logical_or.reduceat(records.is_level, first)
    earlier = np.flatnonzero(whole)[:-1]
    later = np.flatnonzero(whole)[1:]
    stretch = np.cumsum(starts)[first]
    begins = records.time[first]
    ends = records.time[last]
    overlap = (
        (stretch[earlier] == stretch[later])
        & (begins[later] < ends[earlier])
        & (begins[earlier] < ends[later])
    )
    earlier = earlier[overlap]
    later = later[overlap]
    if not len(earlier):
        return
    unbroken = records.position[last] - records.position[first] == last - first
    apart = begins[earlier] == begins[later]
    id_comes_back = (later == earlier + 1) & (np.diff(records.position)[last[earlier]] > 1)
    apart |= unbroken[earlier] & unbroken[later] & id_comes_back
    for name, values in records.others.items():
        if name.endswith("_ORIGINAL"):  # the user has set it aside
            continue
        words = per_cell(values, word)
        codes = distinct(words)[0]
        constant = np.minimum.reduceat(codes, first) == np.maximum.reduceat(codes, first)
        constant &= words[first] != ""
        apart |= constant[earlier] & constant[later] & (codes[first[earlier]] != codes[first[later]])
    if apart.any():
        pair = int(apart.argmax())
        refuse_restart(records, first[later[pair]], first[earlier[pair]])


def check_repeats(records: Records, starts: np.ndarray, runs: np.ndarray | None) -> None:
    """Refuse, in sorted rows, a dose that stands twice, and a level that stands in two ``runs`` of the input.

    Two doses alike but for their amounts are refused too, if they come from different runs.
    """
    tied = ~starts
    tied[1:] &= records.time[1:] == records.time[:-1]
    if not np.count_nonzero(tied):
        return
    moment = np.cumsum(~tied)
    if twins := _twins(records, records.is_dose, moment, ("amount", *_DOSE), None):
        remedy = ". Remove one, or add the amounts up if both were given. If they are of different subjects, "
        remedy += OTHER_SUBJECT + "; a new course needs EVID 4 or a column OCC"
        outputs = records.output[list(twins)]
        if outputs[0] != outputs[1] and outputs[1]:
            remedy = ". If each output repeats the doses, choose one, as with "
            remedy += hint("keep", {"DVID": outputs[1]})
        _refuse(records, *twins, "the same dose stands in", remedy)
    if runs is None:
        return
    if twins := _twins(records, records.is_dose, moment, _DOSE, runs):
        refuse_restart(records, *twins)
    if twins := _twins(records, records.is_level, moment, ("level", "output", "compartment"), runs):
        _refuse(
            records, *twins, "the same level stands in", "; remove one, or put replicates on adjacent rows"
        )


def _twins(
    records: Records, rows: np.ndarray, moment: np.ndarray, fields: tuple[str, ...], runs: np.ndarray | None
) -> tuple[int, int] | None:
    """Return the first of these rows that repeats an earlier one at the same moment, and that earlier row; or None.

    The two must agree in all the ``fields`` and, if ``runs`` are given, belong to different runs.
    """
    index = np.flatnonzero(rows)
    crowded = np.flatnonzero(np.diff(moment[index]) == 0)
    seen: dict[tuple[object, ...], int] = {}
    for i in index[np.union1d(crowded, crowded + 1)].tolist():
        earlier = seen.setdefault((moment[i], *(getattr(records, name)[i] for name in fields)), i)
        if earlier != i and (runs is None or runs[earlier] != runs[i]):
            return i, earlier
    return None
