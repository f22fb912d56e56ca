"""Reads the tables in a file."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from pkpred.errors import RecordsError, hint
from pkpred.tables import workbook
from pkpred.tables.cells import decimal_mark
from pkpred.tables.layout import IsExpected
from pkpred.tables.table import Table
from pkpred.tables.text import text_table
from pkpred.text import read_text

_OTHER_FORMATS = {".xpt": "a SAS", ".sas7bdat": "a SAS", ".rds": "an R", ".parquet": "a Parquet"}


def read_sheets(
    path: str | os.PathLike[str],
    *,
    is_expected: IsExpected | None = None,
    sheets: Sequence[str | int] = (),
    decimal: str | None = None,
    encoding: str | None = None,
    marked: bool = False,
) -> dict[str, Table | None]:
    """Return the tables of a workbook by sheet, or the one table of a text file under the name "".

    A sheet that holds something else has None.

    Parameters
    ----------
    is_expected
        Says whether a cell is a column name that the caller expects, which helps to tell the header
        from a title. Without it the header is the widest line of words that has numbers under it.
    sheets
        Names, or numbers counted from 1. By default, all.
    decimal
        "." or ",". By default it is whichever the cells prove.
    marked
        Whether to keep full rows of data that begin with #, for the caller to judge.
    """
    file = Path(path).expanduser()
    default_mark = None  # the decimal mark where no cell proves one; text in a workbook may be of any locale
    if kind := _OTHER_FORMATS.get(file.suffix.lower()):
        raise RecordsError(
            f"{file.name} is {kind} file; read it into a data frame first, or export it as CSV"
        )
    try:
        if file.suffix.lower() in workbook.SUFFIXES:
            tables = workbook.sheet_tables(file, sheets, is_expected, marked)
        else:
            text = read_text(file, encoding)
            table, separator = text_table(text, file.name, is_expected, marked)
            if separator != ";":
                default_mark = "."
                if ('"' if separator == "," else ",") not in text:  # no cell has a comma
                    decimal = decimal or "."
            tables = {"": table}
    except OSError as error:
        raise RecordsError(f"cannot read {file}: {error.strerror or error}") from error
    except (UnicodeError, LookupError) as error:
        cause = 'save it as "CSV UTF-8", or state its encoding, such as ' + hint("encoding", "cp1251")
        raise RecordsError(f"{file.name}: {error}; " + cause) from error
    return {
        name: table
        and dataclasses.replace(table, decimal=decimal or decimal_mark(table.columns, default=default_mark))
        for name, table in tables.items()
    }


def read_table(path: str | os.PathLike[str], *, is_expected: IsExpected | None = None) -> Table:
    """Read the one table in delimited text (tabs, semicolons, commas, bars or blanks) or a workbook.

    ``is_expected`` says whether a cell is a column name that the caller expects, which helps to find the header.
    """
    tables = {name: table for name, table in read_sheets(path, is_expected=is_expected).items() if table}
    if len(tables) > 1:
        raise RecordsError(f"{Path(path).name} has tables on the sheets {', '.join(tables)}; keep one")
    return next(iter(tables.values()))
