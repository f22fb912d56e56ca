"""Reads the sheets of a workbook as tables."""

import datetime as dt
import re
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO
from xml.etree import ElementTree

from pkpred.errors import LimitError, RecordsError, require, suggest
from pkpred.tables.cells import is_number, objects
from pkpred.tables.layout import Header, IsExpected, NumberedCells, find_header, grid_table
from pkpred.tables.table import Table

SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_WITH_MARKUP = (".xlsx", ".xlsm")
_MOST_BLANKS = 5_000_000  # calamine lays a sheet out whole, from its first cell to its last
_FILLED = re.compile(rb'<(?:\w+:)?c\s[^>]*?\br="([A-Z]{1,3})(\d+)"[^>]*(?<!/)>')
_UNSAVED_TEXT = "#N/A: no saved value, until a spreadsheet saves the file"
_STYLED = re.compile(rb'<(?:\w+:)?c(?=[^>]*\sr="(\w+)")[^>]*\ss="(\d+)"')
_UNSAVED = re.compile(  # a formula, and no value after it; that of t="str" may be empty text
    rb'<(?:\w+:)?c\s(?![^>]*t="str")[^>]*?\br="([A-Z]{1,3})(\d+)"[^>]*>\s*<(?:\w+:)?f\b(?:[^>]*/>|[^<]*</[\w:]+>)'
    rb"(?!\s*<(?:\w+:)?v>[^<])"
)


@dataclass(frozen=True)
class _Markup:
    """The XML of an .xlsx sheet, for what calamine does not tell. It is empty for other formats."""

    xml: bytes
    percent_styles: frozenset[bytes] = frozenset()

    def check_extent(self, place: str) -> None:
        """Refuse a sheet with a stray cell so far from the rest that it would take too much memory."""
        cells = _FILLED.findall(self.xml)
        width = max(map(_column_number, {letters for letters, _ in cells}), default=0)
        height = max(map(int, {row for _, row in cells}), default=0)
        if width * height - len(cells) > _MOST_BLANKS:
            far = b"".join(max(cells, key=lambda cell: _column_number(cell[0]) * int(cell[1]))).decode()
            raise LimitError(
                f"{place}, cell {far}: it lies far from the table, past the limit of {_MOST_BLANKS:,} empty "
                "cells in a sheet; delete its row"
            )

    def unsaved_formulas(self) -> list[tuple[int, int]]:
        """Return the row and column, from 0, of each formula that has no saved value."""
        return [(int(row) - 1, _column_number(letters) - 1) for letters, row in _UNSAVED.findall(self.xml)]

    @cached_property
    def _styles(self) -> dict[bytes, bytes]:
        """The number of each cell's style, by the cell's address."""
        return dict(_STYLED.findall(self.xml))

    def percentages(self) -> list[tuple[int, int]]:
        """Return the row and column of each cell that shows its number times 100, with a % sign."""
        if not self.percent_styles:
            return []
        return [
            (int(row) - 1, _column_number(letters) - 1)
            for letters, row in _FILLED.findall(self.xml)
            if self._styles.get(letters + row) in self.percent_styles
        ]

    def style(self, row: int, column: int) -> bytes | None:
        """Return the number of a cell's style, or None if it has none. Rows and columns count from 0."""
        return self._styles.get(_address(row, column).encode())


def _column_number(letters: bytes) -> int:
    """Return the number, from 1, of the column with these letters: 27 for AA."""
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))


def _letters(column: int) -> str:
    """Return the letters of a column that is counted from 0: AA for 26."""
    return (_letters(column // 26 - 1) if column >= 26 else "") + chr(ord("A") + column % 26)


def _address(row: int, column: int) -> str:
    """Return the address, such as B3, of a row and a column that are counted from 0."""
    return f"{_letters(column)}{row + 1}"


def _markup(file: Path, sheet: str) -> _Markup:
    """Read the XML of the sheet with this name."""
    if file.suffix.lower() not in _WITH_MARKUP or not zipfile.is_zipfile(file):
        return _Markup(b"")
    with zipfile.ZipFile(file) as archive:
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        entries = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        entry = {entry.get("name"): entry for entry in entries}[sheet]
        key = [value for name, value in entry.items() if name.endswith("}id")][-1]
        target = {link.get("Id"): link.attrib["Target"] for link in links}[key]
        return _Markup(archive.read(str(PurePosixPath("/xl") / target).lstrip("/")), _percent_styles(archive))


def _percent_styles(archive: zipfile.ZipFile) -> frozenset[bytes]:
    """Return the numbers of the styles that scale by 100. A % sign in quotes or after a backslash is only text."""
    if "xl/styles.xml" not in archive.namelist():
        return frozenset()
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    codes = {"9": "0%", "10": "0.00%"}  # built in
    for number_format in styles.iterfind("{*}numFmts/{*}numFmt"):
        codes[number_format.attrib["numFmtId"]] = number_format.attrib["formatCode"]
    return frozenset(
        str(number).encode()
        for number, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
        if "%" in re.sub(r'"[^"]*"|[\\_*].', "", codes.get(style.get("numFmtId", ""), ""))
    )


def _grid(book: Any, file: Path, name: str) -> list[list[Any]]:
    """Return a sheet's cells by row. A merged cell's value stands in each of its rows."""
    markup = _markup(file, name)
    markup.check_extent(f"{file.name}, sheet {name}")
    merges = file.suffix.lower() != ".ods"  # calamine cannot list those
    sheet = book.get_sheet_by_name(name, load_merged_cells=merges)
    grid = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for row, column in markup.unsaved_formulas():
        grid += [[] for _ in range(row + 1 - len(grid))]
        grid[row] += [""] * (column + 1 - len(grid[row]))
        grid[row][column] = _UNSAVED_TEXT
    for row, column in markup.percentages():
        if is_number(grid[row][column]):
            grid[row][column] = f"{100 * grid[row][column]:#.15g}%"  # no 12.500, which could be thousands
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if merges else ():
        for cells in grid[top + 1 : bottom + 1]:
            cells[left : left + 1] = grid[top][left : left + 1]
    if file.suffix.lower() != ".ods":
        _restore_midnights(grid, markup)
    return grid


def _restore_midnights(grid: list[list[Any]], markup: _Markup) -> None:
    """Turn each date that is formatted like the date-times of its column into midnight, in place.

    calamine gives midnight as a bare date.
    """
    for column, cells in enumerate(zip(*grid, strict=False)):
        if {dt.date, dt.datetime} <= set(map(type, cells)):
            timed = {markup.style(row, column) for row, cell in enumerate(cells) if type(cell) is dt.datetime}
            for row, cell in enumerate(cells):
                if type(cell) is dt.date and markup.style(row, column) in timed:
                    grid[row][column] = dt.datetime.combine(cell, dt.time())


def _sheet_name(sheet: Any, names: list[str], file: Path) -> str:
    """Return the name of the sheet that the user chose by its name or by its number from 1."""
    if isinstance(sheet, str) and sheet.isdecimal() and sheet not in names:
        sheet = int(sheet)
    if is_number(sheet) and sheet in range(1, len(names) + 1):
        return names[int(sheet) - 1]
    if sheet not in names:
        raise RecordsError(f"{file.name} has no sheet {sheet!r}; {suggest(sheet, names)}")
    return sheet


def _grids(stream: BinaryIO, file: Path, sheets: Sequence[Any]) -> dict[str, list[list[Any]]]:
    """Return the cells of the chosen ``sheets`` by name; or, if none is chosen, of every worksheet."""
    calamine = require("python_calamine", "excel")
    try:
        book = calamine.CalamineWorkbook.from_filelike(stream)
        names = [sheet.name for sheet in book.sheets_metadata]
        worksheets = [
            metadata.name
            for metadata in book.sheets_metadata
            if metadata.typ == calamine.SheetTypeEnum.WorkSheet
        ]
        chosen = [_sheet_name(sheet, names, file) for sheet in sheets] or worksheets
        return {name: _grid(book, file, name) for name in chosen}
    except (
        calamine.CalamineError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError,
        LookupError, ValueError, EOFError, RuntimeError,
    ) as error:  # fmt: skip
        raise RecordsError(f"{file.name} cannot be read as a workbook: {error}") from error


def _table(grid: list[list[Any]], header: Header, file: Path, sheet: str, marked: bool) -> Table:
    """Return the table that stands under this header in a sheet's cells."""
    place = f"{file.name}, sheet {sheet}"
    if not header.line:
        raise RecordsError(f"{place} has no header row of column names")
    cell_error = require("python_calamine", "excel").CellError  # which is kept as text, as in a CSV file
    rows: list[NumberedCells] = []
    for number, cells in enumerate(grid, 1):
        rows.append((number, [cell.value if isinstance(cell, cell_error) else cell for cell in cells]))
    table = grid_table(rows[header.line - 1 :], aligned=False, marked=marked)
    return table if file.suffix.lower() in _WITH_MARKUP else _without_fractions(table)


def _without_fractions(table: Table) -> Table:
    """Return the table with text in place of numbers that may be fractions under a header in %.

    Where formats cannot be seen, 0.35 may show as 35%, so it must not be read as a number.
    """
    for i, header in enumerate(table.names):
        cells = table.columns[i]
        if "%" in header and all(cell <= 1 for cell in cells if is_number(cell)):
            doubted = [
                f"{cell:g} or {100 * cell:g}% (save as .xlsx to tell)" if is_number(cell) and cell else cell
                for cell in cells
            ]
            table = table.with_column(i, objects(doubted))
    return table


def sheet_tables(
    file: Path, sheets: Sequence[Any], is_expected: IsExpected | None, marked: bool
) -> dict[str, Table | None]:
    """Return the tables of the ``sheets`` named, or else of all. A sheet that holds something else has None."""
    with file.open("rb") as stream:
        grids = _grids(stream, file, sheets)
    headers = {name: find_header(enumerate(grid, 1), is_expected, False) for name, grid in grids.items()}
    if not headers:
        raise RecordsError(f"{file.name} has no sheets")
    chosen = [name for name, header in headers.items() if sheets or header.is_convincing(is_expected)]
    chosen = chosen or [max(headers, key=headers.__getitem__)]
    return {
        name: _table(grid, headers[name], file, name, marked) if name in chosen else None
        for name, grid in grids.items()
        if grid or name in chosen
    }
