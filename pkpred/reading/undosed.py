"""A table of covariates alone, with one row for each patient and no doses."""

import dataclasses
import re

import numpy as np

from pkpred.errors import Place, RecordsError, at
from pkpred.reading.columns import Columns
from pkpred.reading.names import role_columns
from pkpred.reading.one_table import records_of
from pkpred.reading.timeline import Timeline, has_times
from pkpred.records import Records, dialects
from pkpred.tables import Table
from pkpred.tables.cells import distinct, shown, word

_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|mean|average|median|sd)( \D*| ?\(.*\)|:)?")


def has_only_covariates(columns: Columns) -> bool:
    """Say whether a table surely describes patients who have had no dose.

    Any column with a digit in it that is not known to be a covariate could hold times, doses or levels under a name
    that was not understood, and so could the rows of an ID that repeats.
    """
    names = [name for name in columns.cells if name != "ID"]
    if has_times(columns) or columns.tests or not any(_is_covariate(name, columns) for name in names):
        return False
    if "ID" in columns and len(distinct(np.asarray(columns.cells["ID"]))[1]) < len(columns):
        return False
    return all(_is_covariate(name, columns) or _is_label(name, columns) for name in names)


def _is_covariate(name: str, columns: Columns) -> bool:
    """Say whether a column is a covariate of the model, or has the name of a usual one."""
    return (
        name in columns.options.covariates
        or name in ("DOB", "BSA", "FEMALE", "MALE")
        or bool(dialects.covariate(name))
    )


def _is_label(name: str, columns: Columns) -> bool:
    """Say whether a column has no role and no digit in any cell, and so can hold no times, doses or levels."""
    cells = distinct(np.asarray(columns.cells[name]))[1]
    return not dialects.is_role(name) and not any(re.search(r"\d", word(cell)) for cell in cells)


def check_ids(records: Records) -> None:
    """Refuse a row of totals or means that is labelled in the column of IDs."""
    for id, first in zip(records.ids, records.offsets, strict=False):
        if isinstance(id, str) and _SUMMARY.fullmatch(id.lower()):
            raise RecordsError(records.at(first, "remove rows that are not patients"))


def _check_last_row(table: Table) -> None:
    """Refuse a last row of totals or means in a table with no IDs, where it could also be a patient."""
    for header, cells in zip(table.names, table.columns, strict=True):
        if len(cells) and _SUMMARY.fullmatch(word(cells[-1])):
            cause = f"{header} is {shown(cells[-1])}; remove rows that are not patients"
            cause += ", or if it is one, add a column ID"
            raise RecordsError(at(Place(row=int(table.rows[-1])), cause))


def row_for_each(columns: Columns) -> Records:
    """Return records with one row at time 0 for each patient. Without IDs, the patients are numbered from 1."""
    table = columns.table
    if "ID" not in columns:
        _check_last_row(columns.table)
        for i in role_columns(table, "TIME", dataclasses.replace(columns.options, unused=frozenset())):
            if len(distinct(np.asarray(table.columns[i]))[1]) > 1:
                raise RecordsError(
                    f"the rows differ in {table.names[i]}, so they may be the visits of one patient; add a column ID"
                )
        columns.cells["ID"] = np.arange(1, len(columns) + 1)
    columns.read_subjects()
    records = records_of(columns, {}, Timeline(np.zeros(len(columns))))
    repeated = np.diff(records.offsets) > 1
    if repeated.any():
        subject = int(repeated.argmax())
        cause = (
            f"this ID has a row already. If ID {records.ids[subject]} has several rows because its covariates change, "
            "a trial can follow them over TIME with longitudinal = true; otherwise keep one row for each patient"
        )
        raise RecordsError(records.at(records.offsets[subject] + 1, cause))
    return records
