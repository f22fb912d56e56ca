"""Reads delimited text as a table, and works out its separator and its header line."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pkpred.errors import RecordsError
from pkpred.tables.cells import is_remark
from pkpred.tables.layout import (
    HEADER_LINES,
    IsExpected,
    NumberedCells,
    find_header,
    grid_table,
    header_names,
)
from pkpred.tables.table import Table

_SEPARATORS = ("\t", ";", ",", "|", " ")
_MANY_LINES = 500  # from here on pandas splits lines faster than the csv module


def _split(lines: Iterable[str], separator: str) -> Any:
    """Return a csv reader of the lines. The separator " " stands for any run of blanks and tabs."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _numbered(lines: Sequence[str], separator: str) -> Iterator[NumberedCells]:
    """Yield the number and cells of each line that could be the header.

    Each is split on its own, so that a stray quote in a title cannot swallow the header.
    """
    for number, line in enumerate(lines[:HEADER_LINES], 1):
        try:
            yield number, next(_split([line], separator), [])
        except csv.Error:
            continue


def text_table(text: str, name: str, is_expected: IsExpected | None, marked: bool) -> tuple[Table, str]:
    """Return the table in the text of the file ``name``, and its separator. See `read_sheets` for the options."""
    lines = text.split("\n", HEADER_LINES)  # the last holds all the rest
    top = "".join(lines[:HEADER_LINES])
    headers = {
        separator: find_header(_numbered(lines, separator), is_expected, separator == " ")
        for separator in _SEPARATORS
        if separator in top or separator in ", "
    }
    for separator, header in list(headers.items()):
        names = next(_split([lines[header.line - 1]], separator)) if header.is_convincing(is_expected) else []
        if is_expected and any(" " in name.strip() and is_expected(name) for name in names):
            headers.pop(" ", None)  # blanks would cut a name such as End time in two
    separator = max(headers, key=headers.__getitem__)
    start = headers[separator].line
    if not start or (is_expected and headers[separator].expected < 2 and _has_many_numbers(lines[start - 1])):
        raise RecordsError(
            f"{name} has no header line of column names" if top.strip() else f"{name} is empty"
        )
    table = _regular_table(lines, start, separator) or grid_table(
        _text_rows(text.split("\n"), start, separator, name), aligned=separator == " ", marked=marked
    )
    return table, separator


def _has_many_numbers(line: str) -> bool:
    """Say whether over a third of a line's cells begin with a digit, as in a row of data."""
    cells = re.split(r"[\t;,| ]+", line)
    return 3 * sum(cell[:1].isdigit() for cell in cells) > len(cells)


def _regular_table(lines: list[str], start: int, separator: str) -> Table | None:
    """Return quickly what `grid_table` would, for a long file whose every line is a row of data; otherwise None."""
    text = "\n".join(["", *lines[start:]]).rstrip("\n")
    if len(lines) < _MANY_LINES or re.search(r'\n(?![0-9])(?! *"?(?:\d|\.[,;\t]))', text):
        return None
    header, *after = _split([lines[start - 1], ""], separator)
    if not after:  # a quotation mark is open
        return None
    names = header_names(header)
    try:
        frame = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=r"\s+" if separator == " " else separator,
            header=None,
            dtype=object,
            na_filter=False,
            skipinitialspace=True,
        )
    except ValueError:
        return None
    columns = tuple(cells.to_numpy() for _, cells in frame.items())
    if frame.shape != (text.count("\n"), len(names)) or (separator == " " and "" in columns[-1]):
        return None
    return Table(tuple(names), columns, np.arange(len(frame)) + start + 1, None)


def _text_rows(lines: list[str], start: int, separator: str, name: str) -> list[NumberedCells]:
    """Return the cells of the header in line ``start`` and of the rows below it, each with its line number."""
    # A stray quotation mark in a comment must not swallow the lines below it.
    body = [("#" if is_remark(line) and line.count('"') % 2 else line) + "\n" for line in lines[start:]]
    reader = _split([lines[start - 1], *body, ""], separator)
    rows: list[NumberedCells] = []
    number = start
    try:
        for cells in reader:
            if reader.line_num > len(body) + 1 and cells:
                raise csv.Error("a quotation mark is never closed")
            rows.append((number, tuple(cells)))  # the garbage collector would keep revisiting lists
            number = start + reader.line_num
    except csv.Error as error:
        raise RecordsError(f"{name}, row {number}: {error}") from error
    return rows
