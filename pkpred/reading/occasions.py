"""Occasions with which a subject's clock starts again."""

import dataclasses

import numpy as np
import pandas as pd

from pkpred.errors import RecordsError
from pkpred.records.hints import set_aside
from pkpred.records.records import Records
from pkpred.tables.cells import empty_cells


def with_occasion_resets(records: Records, column: str) -> Records:
    """Return the records with a reset at the start of each occasion with which the clock starts again.

    That is each occasion whose first dose is no later than that of the subject's first occasion.
    """
    labels = pd.Series(records.others[column]).groupby(records.subject_index).ffill()
    rank = pd.factorize(labels, sort=labels.dtype != object)[0].clip(min=0)
    keys, occasion = np.unique(records.subject_index * (rank.max() + 1) + rank, return_inverse=True)
    # From here on an array has an entry for each occasion of each subject, and `occasion` maps the rows to them.
    subject = keys // (rank.max() + 1)
    first_dose = np.full(len(keys), np.inf)
    last_event = np.full(len(keys), -np.inf)
    np.minimum.at(first_dose, occasion[records.is_dose], records.time[records.is_dose])
    labelled = (records.is_dose | records.is_level) & ~empty_cells(records.others[column])
    np.maximum.at(last_event, occasion[labelled], records.time[labelled])
    first_dosed_occasion = np.full(len(records.ids), len(keys) - 1)
    np.minimum.at(first_dosed_occasion, subject[first_dose < np.inf], np.flatnonzero(first_dose < np.inf))
    start = first_dose[first_dosed_occasion[subject]]
    later = (np.arange(len(keys)) > first_dosed_occasion[subject]) & (first_dose < np.inf)
    later &= ~records.any_row(records.evid >= 3)[subject]
    restarts = later & ((first_dose == start) | ((first_dose < start) & (start < last_event)))
    overlaps = (
        later & ~restarts & (first_dose < np.roll(last_event, 1)) & (np.roll(first_dose, 1) < last_event)
    )
    doubtful = overlaps[occasion] & records.is_dose
    if doubtful.any():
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
        course = (np.cumsum(restarts) + subject)[occasion]
        moved = records.any_row(restarts[occasion])[records.subject_index]  # other subjects keep their order
        order = np.lexsort((np.where(moved, records.time, 0), course))
        records = records.take(order)
        course = course[order]
        occasion = occasion[order]
        first = np.flatnonzero((np.diff(course) > 0) & (np.diff(records.subject_index) == 0)) + 1
    return _with_resets(records, np.union1d(first, _before_their_reset(records, occasion)))


def _before_their_reset(records: Records, occasion: np.ndarray) -> np.ndarray:
    """Return the rows that begin an occasion on its new clock but stand above its reset, as a predose sample does."""
    begins = np.append(True, np.diff(occasion) != 0)
    first = np.flatnonzero(begins)
    resets = np.flatnonzero(records.evid >= 3)
    rows = first[np.cumsum(begins)[resets] - 1]
    early = (records.evid[rows] < 3) & (records.time[rows] <= records.time[resets])
    return rows[early & (records.time[rows] < records.time[rows - 1]) & ~np.isin(rows, records.offsets)]


def _with_resets(records: Records, first: np.ndarray) -> Records:
    """Return the records with a reset on, or just before, each of the rows ``first``."""
    if not len(first):
        return records
    evid = records.evid.copy()
    evid[first[evid[first] == 1]] = 4
    first = first[evid[first] != 4]
    copied = {name: getattr(records, name)[first] for name in ("time", "row", "position")}
    records = dataclasses.replace(records, evid=evid)
    return records.insert(first, records.subject_index[first], evid=3, **copied)
