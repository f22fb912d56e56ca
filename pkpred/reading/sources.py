"""The tables in whatever the user gives: files, data frames and dicts of columns."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from pkpred.errors import Place, RecordsError, at, hint
from pkpred.reading.names import find_columns
from pkpred.reading.options import Options
from pkpred.records import dialects
from pkpred.tables import Table, frame_table, read_sheets
from pkpred.tables.cells import distinct, is_remark, parse_cell, per_cell, shown, word
from pkpred.tables.layout import COMMENTS

TableSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Mapping[str, Any]
TableSources: TypeAlias = TableSource | Sequence[TableSource]


def read_tables(source: TableSources, options: Options, **reading: Any) -> dict[str, Table | None]:
    """Return every table in the source under a name of its own. A sheet that holds something else has None.

    ``reading`` are the options ``sheets``, ``decimal`` and ``encoding`` of `read_sheets`.
    """
    if (
        isinstance(source, Mapping)
        and source
        and all(isinstance(value, pd.DataFrame) for value in source.values())
    ):
        sources = dict(source)
    else:
        listed = source if isinstance(source, list | tuple) and source else [source]
        sources = {f"table {number}": item for number, item in enumerate(listed, 1)}
    tables: dict[str, Table | None] = {}
    for label, item in sources.items():
        if isinstance(item, pd.DataFrame | Mapping):
            with about(label if len(sources) > 1 else ""):
                tables[str(label)] = frame_table(item, decimal=reading["decimal"])
        elif isinstance(item, str | os.PathLike):
            for name, table in _file_tables(Path(item), options, len(sources) > 1, reading).items():
                tables[f"{name} ({label})" if name in tables else name] = table
        else:
            raise RecordsError(
                "records must be a path, a DataFrame or a dict of columns, or a list of them, "
                f"not {type(item).__name__}"
            )
    return tables


def _file_tables(path: Path, options: Options, among_others: bool, reading: Any) -> dict[str, Table | None]:
    """Return the tables of one file by name, without their comments.

    ``among_others`` says whether there are more sources, so that names and errors must say which file is meant.
    """
    mapped = {dialects.split_name(header)[0] for headers in options.columns.values() for header in headers}
    mapped |= options.covariates

    def is_known(header: str) -> bool:
        return dialects.is_known(header) or dialects.split_name(header)[0] in mapped

    sheets = read_sheets(path, is_expected=is_known, marked=options.comment != "#", **reading)
    dosing = [name for name, table in sheets.items() if table and find_columns(table, "AMT", options)]
    if len(dosing) > 1 and not reading["sheets"]:
        raise RecordsError(
            f"{path.name} has doses on the sheets {', '.join(dosing)}; choose those to read, as with "
            + hint("sheet", dosing[0])
        )
    tables = {}
    for sheet, table in sheets.items():
        name = path.name
        if len(sheets) > 1:
            name = f"{name}, sheet {sheet}" if among_others else f"sheet {sheet}"
        with about(name if among_others or len(sheets) > 1 else ""):
            tables[name] = table and _without_comments(table, options)
    return tables


@contextmanager
def about(table: str) -> Iterator[None]:
    """Make the errors that are raised inside name this table, unless it is ""."""
    try:
        yield
    except RecordsError as error:
        if not table:
            raise
        raise error.within(table) from None


def _without_comments(table: Table, options: Options) -> Table:
    """Return a file's table without the full rows that begin with #.

    Such a row is refused if the # could be part of its first cell, and the option ``comment`` does not say.
    """
    if options.comment == "" or not table.columns:
        return table
    first = table.columns[0]
    marked = per_cell(first, lambda cell: isinstance(cell, str) and is_remark(cell), bool)
    if not marked.any():
        return table
    is_id = 0 in find_columns(table, "ID", options)
    if is_id and marked.all() and options.comment is None:
        return table
    unmarked_words = {word(cell) for cell in distinct(first[~marked])[1]} - {""}
    holds_numbers = bool(unmarked_words) and (
        0 in find_columns(table, "TIME", options) or all(map(_is_number, unmarked_words))
    )
    for row, cell in zip(table.rows[marked], first[marked], strict=True):
        rest = word(cell.lstrip("#"))
        is_comment = holds_numbers
        if is_id:
            is_comment = rest in unmarked_words or (holds_numbers and not _is_number(rest))
        if not is_comment and options.comment is None:
            cause = "the # may be part of it, or comment the row out. Pass " + hint("comment", "")
            cause += " to read such rows, or " + hint("comment", "#") + " to skip them"
            raise RecordsError(at(Place(row=int(row)), f"{table.names[0]} is {shown(cell)}; " + cause))
    return table.keep(~marked, COMMENTS)


def _is_number(text: str) -> bool:
    """Say whether text can be read as a number."""
    return bool(text) and not parse_cell(text, ".")[3]
