"""Occasions with which a subject's clock starts again."""

import dataclasses

import numpy as np
import pandas as pd

from pkpred.errors import RecordsError
from pkpred.records.hints import set_aside
from pkpred.records.records import Records
from pkpred.tables.cells import empty_cells


def with_occasion_resets(records: Records, column: str) -> Records:
    """A reset begins each occasion whose first dose is no later than that of the subject's first occasion."""
    labels = pd.Series(records.others[column]).groupby(records.subject_index).ffill()
    rank = pd.factorize(labels, sort=labels.dtype != object)[0].clip(min=0)
    keys, group = np.unique(records.subject_index * (rank.max() + 1) + rank, return_inverse=True)
    subject = keys // (rank.max() + 1)
    dosed, last = np.full(len(keys), np.inf), np.full(len(keys), -np.inf)
    np.minimum.at(dosed, group[records.is_dose], records.time[records.is_dose])
    labelled = (records.is_dose | records.is_level) & ~empty_cells(records.others[column])
    np.maximum.at(last, group[labelled], records.time[labelled])
    leading = np.full(len(records.ids), len(keys) - 1)
    np.minimum.at(leading, subject[dosed < np.inf], np.flatnonzero(dosed < np.inf))
    start = dosed[leading[subject]]
    later = (np.arange(len(keys)) > leading[subject]) & (dosed < np.inf)
    later &= ~records.any_row(records.evid >= 3)[subject]
    restarts = later & ((dosed == start) | ((dosed < start) & (start < last)))
    overlaps = later & ~restarts & (dosed < np.roll(last, 1)) & (np.roll(dosed, 1) < last)
    if (doubtful := overlaps[group] & records.is_dose).any():
        raise RecordsError(
            records.at(
                doubtful.argmax(),
                f"by {column} this dose is of a new occasion, but the one before has "
                "later rows. If the clock starts again, list the occasions in turn and give the row EVID 4; "
                "if it runs on, pass " + set_aside("OCC"),
            )
        )
    first = np.empty(0, np.intp)
    if restarts.any():
        course = (np.cumsum(restarts) + subject)[group]
        moved = records.any_row(restarts[group])[records.subject_index]  # other subjects keep their order
        order = np.lexsort((np.where(moved, records.time, 0), course))
        records, course, group = records.take(order), course[order], group[order]
        first = np.flatnonzero((np.diff(course) > 0) & (np.diff(records.subject_index) == 0)) + 1
    return _with_resets(records, np.union1d(first, _before_their_reset(records, group)))


def _before_their_reset(records: Records, group: np.ndarray) -> np.ndarray:
    """Rows that begin an occasion on its new clock, above its reset: a sample before its first dose."""
    begins = np.append(True, np.diff(group) != 0)
    first, resets = np.flatnonzero(begins), np.flatnonzero(records.evid >= 3)
    rows = first[np.cumsum(begins)[resets] - 1]
    early = (records.evid[rows] < 3) & (records.time[rows] <= records.time[resets])
    return rows[early & (records.time[rows] < records.time[rows - 1]) & ~np.isin(rows, records.offsets)]


def _with_resets(records: Records, first: np.ndarray) -> Records:
    """With a reset on, or just before, each of these rows."""
    if not len(first):
        return records
    evid = records.evid.copy()
    evid[first[evid[first] == 1]] = 4
    first = first[evid[first] != 4]
    like = {name: getattr(records, name)[first] for name in ("time", "row", "position")}
    return dataclasses.replace(records, evid=evid).insert(first, records.subject_index[first], evid=3, **like)
