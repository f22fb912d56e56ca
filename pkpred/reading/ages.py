"""Works out ages from a date of birth."""

import dataclasses
import re
from typing import NoReturn

import numpy as np

from pkpred.errors import RecordsError
from pkpred.records import covariates
from pkpred.records.account import Reading
from pkpred.records.identity import contradictions
from pkpred.records.records import Records
from pkpred.tables.cells import empty_cells, id_text, per_cell, shown
from pkpred.tables.dates import DAY, read_stamps

_YEAR = 365.25  # days
_CENTURY = 36_525


def with_ages(records: Records, date_order: str | None) -> Records:
    """Return the records with AGE on each row, unless they have it; for infants also with PNA and, given GA, PMA."""
    if covariates.source(records, "AGE"):
        return records
    account = records.account
    try:
        days = _days_old(records, date_order)
    except RecordsError as error:
        account = dataclasses.replace(account, unusable={**account.unusable, "AGE": error.message})
        return dataclasses.replace(records, account=account)
    ages = {"AGE": (days / _YEAR, "y")}
    gestation = None
    if np.nanmin(days, initial=np.inf) < 2 * _YEAR:
        ages["PNA"] = days, "d"
        gestation = covariates.source(records, "GA")
        if gestation and records.others[gestation].dtype != object:
            weeks = _subject_maximum(records, records.numbers("GA", unit="weeks"))
            ages["PMA"] = weeks + days / 7, "weeks"
    ages = {name: age for name, age in ages.items() if not covariates.source(records, name)}
    columns = list(account.columns)
    for header, role, name in account.columns:
        if name == "DOB":
            columns.remove(Reading(header, role, name))
            columns += [Reading(header, "DOB", age) for age in ages]
        elif name == gestation and "PMA" in ages:
            columns.append(Reading(header, "", "PMA"))
    return dataclasses.replace(
        records,
        others=records.others | {name: values for name, (values, _) in ages.items()},
        units=records.units | {name: unit for name, (_, unit) in ages.items()},
        account=dataclasses.replace(account, columns=tuple(columns)),
    )


def _subject_maximum(records: Records, values: np.ndarray) -> np.ndarray:
    """Return on every row the largest of its subject's values, ignoring NaN."""
    return np.fmax.reduceat(values, records.offsets[:-1])[records.subject_index]


def _days_old(records: Records, date_order: str | None) -> np.ndarray:
    """Return the subject's age in days at each row, from the column DOB."""
    clock = records.clock
    cells = records.others["DOB"]
    if clock is None:
        raise RecordsError(
            "an age follows from a date of birth only if the records have dates; add a column AGE"
        )
    for _, message in contradictions(records, "DOB"):
        raise RecordsError(message + "; mend one, or add a column AGE")
    rows = np.flatnonzero(~empty_cells(cells))
    texts = per_cell(cells[rows], lambda cell: re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", id_text(cell)))

    def fail(i: int, cause: str) -> NoReturn:
        raise RecordsError(records.at(rows[i], f"the date of birth is {shown(texts[i])}; " + cause))

    stamps = read_stamps(texts, fail, order=date_order or clock.date_order)
    if stamps.yearless or np.isnan(stamps.day).any():
        fail(int(np.isnan(stamps.day).argmax()), "it must be a full date")
    born = np.full(len(records), np.nan)
    born[rows] = stamps.day + np.nan_to_num(stamps.time) / DAY
    wall = clock.times(records.time, clock.origins[records.subject_index]).tz_localize(None)
    days = wall.as_unit("us").asi8 / DAY - _subject_maximum(records, born)
    has_short_year = np.zeros(len(records))
    has_short_year[rows] = per_cell(texts, lambda text: not re.search(r"\d{4}", text), bool)
    days += _CENTURY * (
        (days < 0) & (_subject_maximum(records, has_short_year) > 0)
    )  # 04/05/60 is not in 2060
    unborn = _subject_maximum(records, (days < 0).astype(float))[rows] > 0
    if unborn.any():
        fail(int(unborn.argmax()), "that is after a row of the records")
    return days
