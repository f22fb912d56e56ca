"""A table of patients, for a simulation or a population: dose records, or rows of covariates alone."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pkpred.errors import RecordsError
from pkpred.reading.ages import with_ages
from pkpred.reading.columns import Columns
from pkpred.reading.doubts import check_subjects
from pkpred.reading.names import name_columns, role_columns
from pkpred.reading.one_table import read_one
from pkpred.reading.options import Options
from pkpred.reading.ordering import arrange
from pkpred.reading.reader import RecordsLike, dose_records
from pkpred.reading.selection import select
from pkpred.reading.sources import read_tables
from pkpred.reading.timeline import has_times
from pkpred.reading.undosed import check_ids, row_for_each
from pkpred.records import Records, dialects
from pkpred.records.hints import taking_no_options
from pkpred.tables import Table
from pkpred.tables.cells import distinct

_TIMES = ("TIME", "DAY", *dialects.DATE_COLUMNS)


class PatientTable(NamedTuple):
    """The patients of a table as ``records``, and whether they are ``recorded`` with times and doses of their own."""

    records: Records
    recorded: bool


def read_patients(
    source: RecordsLike, covariates: Iterable[str], *, doses_matter: bool, longitudinal: bool = False
) -> PatientTable:
    """Read who the patients are, for a model with these covariates.

    A table with times and doses is read as dose records. Any other has one row for each patient, or if it is
    ``longitudinal``, for each visit. A population takes only covariates, so its doses do not matter.
    """
    if isinstance(source, Records):
        return PatientTable(source, True)
    options = Options(
        covariates=frozenset(map(str.upper, covariates)),
        unused=frozenset(() if doses_matter else ("DRUG",)),
        levels_matter=False,
        keeps_labels=True,
    )
    sheets = read_tables(source, options, sheets=[], decimal=None, encoding=None)
    tables = {name: table for name, table in sheets.items() if table}
    if any(_are_dose_records(table, options, doses_matter or len(tables) > 1) for table in tables.values()):
        records = dose_records(sheets, options)
        check_ids(records)
        return PatientTable(records, True)
    if len(tables) > 1:
        raise RecordsError(f"there are several tables and no dose records ({', '.join(tables)}); keep one")
    (table,) = tables.values()
    with taking_no_options("A table without doses"):
        records = _visits(table, options) if longitudinal else _patients(table, options)
        check_subjects(records, options)
    check_ids(records)
    return PatientTable(with_ages(records, None) if "DOB" in records.others else records, False)


def _are_dose_records(table: Table, options: Options, doses_matter: bool) -> bool:
    """Say whether a table's rows are events, as against patients whose columns include a date and a dose."""

    def has(*roles: str) -> bool:
        return any(role_columns(table, role, options) for role in roles)

    if not has("AMT", "EVID", "RATE"):
        return False
    for i in role_columns(table, "ID", options)[:1]:
        if len(distinct(np.asarray(table.columns[i]))[1]) < len(table.rows):
            return has(*_TIMES)
    if not has("TIME", *dialects.DATE_COLUMNS):
        return False
    if doses_matter or {"TIME", "AMT"} <= {dialects.split_name(header)[0] for header in table.names}:
        return True
    if not has("ID") and len(table.rows) > 1:
        raise RecordsError(
            "the rows have times and doses, and may be of one patient or of several; add a column ID"
        )
    return False  # each patient has one row, so the times and doses could change nothing


def _covariate_columns(table: Table, options: Options, read: tuple[str, ...]) -> Columns:
    """Name the columns, looking only for the roles in ``read``: here one such as Dose describes the patient."""
    roles = (*dialects.dialects()["columns"], *dialects.DATE_COLUMNS)
    unused = frozenset(role for role in roles if role not in read and not dialects.stays(role))
    options = dataclasses.replace(options, unused=unused)
    return name_columns(select(table, options, has_footers=False), options, joined=False)


def _patients(table: Table, options: Options) -> Records:
    """Return the records of a table that has a row of covariates for each patient."""
    return row_for_each(_covariate_columns(table, options, ("ID",)))


def _visits(table: Table, options: Options) -> Records:
    """Return the records of a table that has a row of covariates for each visit."""
    columns = _covariate_columns(table, options, ("ID", *_TIMES))
    if "ID" not in columns or not has_times(columns):
        raise RecordsError("a longitudinal table needs the columns ID and TIME")
    return arrange(read_one(columns), None)
