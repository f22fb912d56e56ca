"""A table of patients, for a simulation or a population: dose records, or rows of covariates alone."""

import dataclasses
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pkpred.errors import Place, RecordsError, at
from pkpred.reading.ages import with_ages
from pkpred.reading.columns import Columns
from pkpred.reading.doubts import check_subjects
from pkpred.reading.names import name_columns, role_columns
from pkpred.reading.one_table import read_one, records_of
from pkpred.reading.options import Options
from pkpred.reading.ordering import arrange
from pkpred.reading.reader import RecordsLike, dose_records
from pkpred.reading.selection import select
from pkpred.reading.sources import read_tables
from pkpred.reading.timeline import Timeline, has_times
from pkpred.records import Records, dialects
from pkpred.tables import Table
from pkpred.tables.cells import distinct, per_cell, shown, word

_TIMES = ("TIME", "DAY", *dialects.DATE_COLUMNS)
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|mean|average|median) ?(\(.*\))?:?")
_FOOT = 10  # rows, among which a summary is looked for


class PatientTable(NamedTuple):
    """The patients of a table as ``records``, and whether they are ``recorded`` with times and doses of their own."""

    records: Records
    recorded: bool


def read_patients(
    source: RecordsLike, covariates: Iterable[str], *, doses_matter: bool, longitudinal: bool = False
) -> PatientTable:
    """Read who the patients are, for a model with these covariates.

    A table with times and doses is read as dose records. Any other has one row for each patient, or if it is
    ``longitudinal``, for each visit. Unless ``doses_matter``, the times and doses of a table in which no ID repeats
    could change nothing, and are not read.
    """
    if isinstance(source, Records):
        return PatientTable(source, True)
    options = Options(covariates=frozenset(map(str.upper, covariates)), levels_matter=False)
    found = read_tables(source, options, sheets=[], decimal=None, encoding=None)
    table, *others = filter(None, found.values())
    if others or (_has_doses(table, options) and (doses_matter or not _ids_differ(table, options))):
        return PatientTable(dose_records(found, options), True)
    _check_foot(table.without_empty_rows())
    records = _visits(table, options) if longitudinal else _row_for_each(table, options)
    check_subjects(records, options)
    return PatientTable(with_ages(records, None) if "DOB" in records.others else records, False)


def _has_doses(table: Table, options: Options) -> bool:
    return all(
        any(role_columns(table, role, options) for role in roles)
        for roles in (_TIMES, ("AMT", "EVID", "RATE"))
    )


def _ids_differ(table: Table, options: Options) -> bool:
    ids = [np.asarray(table.columns[i]) for i in role_columns(table, "ID", options)]
    return bool(ids) and len(distinct(ids[0])[1]) == len(ids[0])


def _check_foot(table: Table) -> None:
    """Refuse a row of totals or means. A word that other rows of its column have too is a category."""
    for header, cells in zip(table.names, table.columns, strict=True):
        for row, cell in zip(table.rows[-_FOOT:], cells[-_FOOT:], strict=True):
            if _SUMMARY.fullmatch(word(cell)) and np.count_nonzero(per_cell(cells, word) == word(cell)) == 1:
                cause = f"{header} is {shown(cell)}; remove rows that are not patients"
                raise RecordsError(at(Place(row=int(row)), cause))


def _covariate_columns(table: Table, options: Options, read: tuple[str, ...]) -> Columns:
    """Name the columns, looking only for the roles in ``read``: here one such as Dose describes the patient."""
    roles = (*dialects.dialects()["columns"], *dialects.DATE_COLUMNS)
    unused = frozenset(role for role in roles if role not in read and not dialects.stays(role))
    options = dataclasses.replace(options, unused=unused)
    return name_columns(select(table, options), options, joined=False)


def _visits(table: Table, options: Options) -> Records:
    columns = _covariate_columns(table, options, ("ID", *_TIMES))
    if "ID" not in columns or not has_times(columns):
        raise RecordsError("a longitudinal table needs the columns ID and TIME")
    return arrange(read_one(columns), None)


def _row_for_each(table: Table, options: Options) -> Records:
    columns = _covariate_columns(table, options, ("ID",))
    if "ID" not in columns:
        for i in role_columns(table, "TIME", options):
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
