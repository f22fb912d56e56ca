"""From files, DataFrames or dicts of columns to checked `Records`."""

import dataclasses
import datetime as dt
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from pkpred import arguments
from pkpred.errors import RecordsError, suggest
from pkpred.reading.ages import with_ages
from pkpred.reading.columns import Columns
from pkpred.reading.doubts import check_frequency, check_subjects, suspected_levels
from pkpred.reading.joining import join, table_index
from pkpred.reading.long_table import columns_of
from pkpred.reading.names import find_columns, headed, is_of_doses, role_columns
from pkpred.reading.one_table import headers_of, missing_column, occasions_of, read_one
from pkpred.reading.options import Options
from pkpred.reading.ordering import arrange
from pkpred.reading.parts import TableRecords
from pkpred.reading.repeats import with_repeats_settled
from pkpred.reading.selection import select, the_drug
from pkpred.reading.sources import TableSources, about, read_tables
from pkpred.reading.timeline import has_times
from pkpred.reading.undosed import check_ids, has_only_covariates, row_for_each
from pkpred.reading.unread import check_unread
from pkpred.records import dialects
from pkpred.records.covariates import with_filled_covariates
from pkpred.records.hints import read_as, set_aside
from pkpred.records.records import Records
from pkpred.tables import Table
from pkpred.tables.dates import DAY

RecordsLike: TypeAlias = Records | TableSources
"""Records, or whatever `read_records` takes."""


def read_records(
    source: TableSources,
    *,
    columns: Mapping[str, str | Sequence[str] | None] | None = None,
    units: Mapping[str, str] | None = None,
    keep: Mapping[str, Any] | None = None,
    codes: Mapping[str, Mapping[Any, Any]] | None = None,
    fill: Mapping[str, Any] | None = None,
    covariates: Sequence[str] | None = None,
    shared_rows: str | None = None,
    overlap: str | None = None,
    date_order: str | None = None,
    timezone: str | dt.tzinfo | None = None,
    decimal: str | None = None,
    comment: str | None = None,
    sheet: str | int | Sequence[str | int] | None = None,
    encoding: str | None = None,
) -> Records:
    """Read and check the doses, levels and covariates of one subject or many.

    Parameters
    ----------
    source
        The path of a delimited text file or a workbook, a DataFrame, or a dict of columns; or a list of them.
        Several tables, and the sheets of a workbook, are joined by subject and time. A table or a dict of
        covariates alone has patients with no doses yet.
    columns
        pkpred's name for a column, mapped to the source's: ``{"DV": "CP", "WT": "Weight"}``; to a list, if the
        tables differ or several columns are to be read as one.
        None in place of the source's name says that no column has that meaning.
    units
        The units of columns, such as ``{"DV": "ng/mL"}``. They are converted to the model's.
    keep
        Leaves out the rows where a column has another value: ``{"Drug": "Vancomycin"}``. A column that tells
        levels apart, such as DVID or CMT, leaves out no dose.
    codes
        What the cells of a column stand for: ``{"ADM": {1: "depot", 2: "central"}}``. None is an empty cell.
    fill
        A value for a column that is empty or missing: ``{"DUR": 1, "DIAL": 0}``.
    covariates
        Columns that are only covariates, whatever they look like. A model that is given a table names its own.
    shared_rows
        For rows with both a dose and a level: "both", the level and then the dose; or "once", if the amount only
        repeats the subject's one dose, at time 0.
    overlap
        For a dose that falls on another row's repeats, or a new order that begins among them: "replace", if it ends
        those repeats; or "add", if all are given, as in NONMEM.
    date_order
        "dmy", "mdy", "ymd" or "ydm", for dates such as 03/04/2026. NONMEM's DATE is "mdy".
    timezone
        Where clock times were read, such as "Europe/Paris", so that clock changes are counted.
    decimal
        "." or ",", for numbers such as 1,250 when no other cell shows which it is.
    comment
        "#" skips every line that begins with it; "" reads those that are full rows.
    sheet
        The sheets of a workbook to read, by name or counted from 1. By default, all that hold records.
    encoding
        That of a text file, if it is not UTF-8, UTF-16 or Windows-1252.

    Raises
    ------
    RecordsError
        With the subject, row, column and value of the first cell that breaks a rule.
    """
    by_column = {"columns": columns, "units": units, "keep": keep, "codes": codes, "fill": fill}
    options = Options.of(by_column, date_order, timezone, comment, shared_rows, overlap, covariates)
    if decimal not in (None, ".", ","):
        raise RecordsError(f'decimal is {decimal!r}; it must be "." or ","')
    sheets = [] if sheet is None else arguments.listed(sheet)
    return dose_records(
        read_tables(source, options, sheets=sheets, decimal=decimal, encoding=encoding), options
    )


def as_records(
    source: Records | TableSources,
    covariates: Iterable[str] = (),
    *,
    levels_matter: bool = True,
    keeps_labels: bool = False,
) -> Records:
    """Return ``source`` itself if it is already `Records`, and otherwise read it for a model with these covariates."""
    if isinstance(source, Records):
        return source
    options = Options(
        covariates=frozenset(map(str.upper, covariates)),
        levels_matter=levels_matter,
        keeps_labels=keeps_labels,
    )
    return dose_records(read_tables(source, options, sheets=[], decimal=None, encoding=None), options)


def dose_records(sheets: dict[str, Table | None], options: Options) -> Records:
    """Read and join the tables that `read_tables` returned.

    Some must have times and doses, unless there is one table, of covariates alone.
    """
    tables = {name: table for name, table in sheets.items() if table}
    joined = len(tables) > 1
    for name, table in tables.items():
        with about(name if joined else ""):
            tables[name] = select(table, options)
    drug = the_drug(tables.values(), options)
    options = _without_bags(tables.values(), options)
    named: dict[str, Columns] = {}
    for name, table in tables.items():
        with about(name if joined else ""):
            named[name] = columns_of(table, drug, options, joined)
            _check_drug(named[name], drug)
    _check_options(list(tables.values()), list(named.values()), options)
    if not joined and all(map(has_only_covariates, named.values())):
        records = row_for_each(*named.values())
        check_ids(records)
    elif joined:
        _check_events(list(named.values()))
        # A ward's table may be empty today, as when no level has been measured yet.
        named = {name: columns for name, columns in named.items() if len(columns)} or named
        records = join(_parts(named, tables, drug))
    else:
        (columns,) = named.values()
        _check_events([columns])
        records = arrange(read_one(columns), occasions_of(columns))
    check_subjects(records, options)
    suspected = _suspected_columns(records, named.values(), options)
    records = with_repeats_settled(records, options.overlap)
    if "FREQUENCY" in records.others and "FREQUENCY" not in options.covariates:
        check_frequency(records)
    if "DOB" in records.others:
        records = with_ages(records, options.date_order)
    unread = tuple(name.removeprefix("sheet ") for name in sheets if name not in tables)
    if unread or suspected:
        account = dataclasses.replace(records.account, unread_sheets=unread, suspected=suspected)
        records = dataclasses.replace(records, account=account)
    return with_filled_covariates(records, options.fill)


def _suspected_columns(records: Records, named: Iterable[Columns], options: Options) -> dict[str, str]:
    """Return the unread columns of all the tables that may have a role, with that role; refuse those that seem to."""
    suspected: dict[str, str] = {}
    for index, columns in enumerate(named):
        if has_times(columns):
            rows = records.keep(table_index(records) == index) if columns.joined else records
            suspected |= check_unread(rows, columns)
    return suspected | dict.fromkeys(suspected_levels(records, options), "DV")


def _without_bags(tables: Collection[Table], options: Options) -> Options:
    """Return the options with the strength of infusion bags as a covariate, so that it is not read as the levels.

    That is a concentration which stands on just the doses, while another table has the levels.
    """
    if len(tables) < 2 or "DV" in options.columns:
        return options
    bags = set[str]()
    levels = set[str]()
    for table in tables:
        for i in role_columns(table, "DV", options):
            (bags if is_of_doses(table, i) else levels).add(dialects.split_name(table.names[i])[0])
    return (
        dataclasses.replace(options, covariates=options.covariates | (bags - levels)) if levels else options
    )


def _check_drug(columns: Columns, drug: str | None) -> None:
    """Refuse a column of levels whose header names another drug than the doses do."""
    header = columns.written("DV")
    if drug and "DV" not in columns.options.columns and dialects.drug_in(header) not in (None, drug):
        cause = (
            f"{header} is a level of another drug than the doses'. If none of theirs has been measured, pass "
        )
        raise RecordsError(cause + set_aside("DV") + "; if it is the same drug, " + read_as("DV", header))


def _parts(named: dict[str, Columns], tables: Mapping[str, Table], drug: str | None) -> list[TableRecords]:
    """Read each of the tables that are to be joined.

    A table whose dates leave their order open takes another's order, if its times then lie among that table's.
    """
    by_table: dict[str, Records] = {}
    waiting: dict[str, RecordsError] = {}
    for name, columns in named.items():
        try:
            with about(name):
                by_table[name] = read_one(columns)
        except RecordsError as error:
            if not any(hint.option == "date_order" for hint in error.hints):
                raise
            waiting[name] = error
    proofs = {
        records.clock.date_order: records
        for records in by_table.values()
        if records.clock and records.clock.date_order
    }
    for name, ambiguity in waiting.items():
        if len(proofs) != 1:
            raise ambiguity
        ((order, proof),) = proofs.items()
        options = dataclasses.replace(named[name].options, date_order=order)
        named[name] = columns_of(tables[name], drug, options, joined=True)
        with about(name):
            by_table[name] = read_one(named[name])
        first, last = _span(by_table[name])
        start, end = _span(proof)
        if first > end + 3 * DAY or last < start - 3 * DAY:
            raise ambiguity
    return [
        TableRecords(name, by_table[name], has_times(columns), "ID" in columns, occasions_of(columns))
        for name, columns in named.items()
    ]


def _span(records: Records) -> tuple[float, float]:
    """Return the earliest and latest moments of dated records, in microseconds since 1970."""
    assert records.clock is not None
    moments = records.clock.origins[records.subject_index] + records.time * records.clock.tick
    return moments.min(), moments.max()


def _may_have_doses(columns: Columns) -> bool:
    """Say whether a table has amounts, event codes, or the rates of a pump's log."""
    return "AMT" in columns or "EVID" in columns or ("RATE" in columns and "DUR" not in columns)


def _headers(named: list[Columns]) -> tuple[str, ...]:
    """Return the distinct headers of all the tables."""
    return tuple(dict.fromkeys(header for columns in named for header in headers_of(columns)))


def _check_events(named: list[Columns]) -> None:
    """Refuse tables of which none has times, or none has doses."""
    if not any(has_times(columns) for columns in named):
        error = missing_column("TIME", _headers(named))
        if len(named) > 1 or _may_have_doses(named[0]) or "DV" in named[0]:
            raise error
        raise RecordsError(
            error.message
            + ". For patients with no doses yet, give one row each, and only the model's covariates"
        )
    if not any(_may_have_doses(columns) for columns in named):
        raise missing_column("AMT", _headers(named))


def _check_options(tables: list[Table], named: list[Columns], options: Options) -> None:
    """Refuse an option that names no column of any table."""
    tables = tables + [columns.table for columns in named]
    headers = _headers(named)
    tests = [test for columns in named for test in columns.tests]
    for key, wanted in options.columns.items():
        for header in wanted:
            is_test = any(dialects.split_name(header)[0] in test for test in tests)
            if not is_test and not any(headed(table, header) for table in tables):
                swapped = any(headed(table, key) for table in tables)
                near = (
                    "put pkpred's name first and the file's second" if swapped else suggest(header, headers)
                )
                raise RecordsError(f"columns maps {key} to {header!r}, but there is no such column; {near}")
    for option in ("units", "keep", "codes"):
        for key in getattr(options, option):
            is_covariate = option == "units" and any(
                dialects.are_one_covariate(key, name) for columns in named for name in columns.cells
            )
            if not is_covariate and not any(find_columns(table, key, options) for table in tables):
                raise RecordsError(f"{option} names {key}, which is not a column; {suggest(key, headers)}")
