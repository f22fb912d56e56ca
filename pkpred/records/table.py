"""A file or a data frame as a table of cells, with its header found and its titles and comments dropped."""

import csv
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pkpred.errors import RecordsError, require, suggest
from pkpred.records.cells import (
    FORMULA_ERROR,
    decimal_mark,
    is_empty,
    is_number,
    is_remark,
    objects,
    parse_numbers,
    shown,
)

_SEPARATORS = ("\t", ";", ",", "|", " ")
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_HEADER_LINES = 1000  # how far down a header may stand
_MANY_LINES = 500  # from here on pandas splits lines faster than the csv module
_NUMERIC = re.compile(r"[<>+-]? ?[.,]?\d[\d.,:/ +TEe-]*")
_Row = tuple[int, Sequence[Any]]  # the line or sheet row, and its cells
_Known = Callable[[str], bool]
_Body = tuple[tuple[str, ...], np.ndarray, tuple[Any, ...]]  # names, row numbers and columns


@dataclass(frozen=True, eq=False)
class Table:
    """Cells under a header.

    Attributes
    ----------
    names : the header's cells, as written.
    columns : an array of cells for each name: text from a text file, typed values otherwise.
    rows : for each row, its line in the file, its row in the sheet, or its 1-based position.
    decimal : the decimal mark of the text cells, or None if they leave it open.
    """

    names: tuple[str, ...]
    columns: tuple[Any, ...]
    rows: np.ndarray
    decimal: str | None

    def keep(self, mask: np.ndarray) -> "Table":
        """The rows where ``mask`` is true."""
        return Table(self.names, tuple(cells[mask] for cells in self.columns), self.rows[mask], self.decimal)

    def numbers(self, name: str) -> np.ndarray:
        """The column ``name`` as floats, NaN where empty. Any other text is an error that names its row."""
        if name not in self.names:
            raise RecordsError(f"there is no column {name!r}; {suggest(name, self.names)}")
        cells = self.columns[self.names.index(name)]
        parsed = parse_numbers(np.asarray(cells), self.decimal)
        for marks in (parsed.problems, parsed.units, parsed.censor):
            if marks is not None:
                i = int(np.flatnonzero(marks)[0])
                cause = marks[i] if marks is parsed.problems else "it must be a plain number"
                raise RecordsError(f"row {self.rows[i]}: {name} is {shown(cells[i])}; {cause}")
        return parsed.values


def read_table(
    path: str | os.PathLike[str],
    *,
    known: _Known | None = None,
    sheet: str | int | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> Table:
    """Read delimited text (tabs, semicolons, commas, bars or blanks) or a workbook.

    Parameters
    ----------
    known
        Says whether a cell is a column name that the caller expects, which helps to tell the header
        from a title. Without it the header is the widest line of words that has numbers under it.
    sheet
        A sheet's name, or its number counted from 1. Needed only if several sheets hold such a table.
    decimal
        "." or ",". By default it is whichever the cells prove.
    encoding
        That of a text file.
    """
    file = Path(path).expanduser()
    separator = None
    try:
        if file.suffix.lower() in _WORKBOOKS:
            body = _body(_workbook_rows(file, sheet, known), aligned=False)
        else:
            body, separator = _text_body(file.read_text(encoding=encoding), file.name, known)
    except OSError as error:
        raise RecordsError(f"cannot read {file}: {error.strerror or error}") from error
    except (ValueError, LookupError) as error:
        raise RecordsError(
            f'{file.name} is not {encoding.removesuffix("-sig")} text ({error}); save it as "CSV UTF-8", '
            'or state its encoding, such as encoding="cp1252" or encoding="utf-16"'
        ) from error
    names, numbers, columns = body
    mark = decimal or decimal_mark(columns, default=None if separator == ";" else ".")
    return Table(names, columns, numbers, mark)


def frame_table(source: pd.DataFrame | Mapping[Any, Any], *, decimal: str | None = None) -> Table:
    """The table of a DataFrame or a dict of columns. In a dict, a single value stands for a whole column."""
    if isinstance(source, pd.DataFrame) and any(
        name is not None and name not in source.columns for name in source.index.names
    ):
        source = source.reset_index(allow_duplicates=True)
    names, columns = [], []
    for name, values in source.items():
        names.append(str(name))
        columns.append(_cells(str(name), values))
    length = max((len(cells) for cells in columns if cells.ndim), default=1)
    for i, cells in enumerate(columns):
        if not cells.ndim:
            columns[i] = np.repeat(cells, length)
        elif len(cells) != length:
            raise RecordsError(f"column {names[i]} has {len(cells)} values, but another has {length}")
    return Table(tuple(names), tuple(columns), np.arange(1, length + 1), decimal or decimal_mark(columns))


def _cells(name: str, values: Any) -> Any:
    """A NumPy array of numbers, times or objects; or a DatetimeIndex, which alone can hold a time zone."""
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return pd.DatetimeIndex(values)
    if isinstance(dtype, pd.api.extensions.ExtensionDtype):
        return values.to_numpy(dtype=object)
    try:
        cells = values.values if isinstance(values, pd.Series) else np.asarray(values)
    except ValueError:
        cells = None
    if cells is None or cells.ndim > 1:
        raise RecordsError(f"column {name} must hold one value for each row")
    return cells if cells.dtype.kind in "iufbmMO" else np.array(values, dtype=object)


def _split(lines: Iterable[str], separator: str) -> Any:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _is_comment(cells: Sequence[Any]) -> bool:
    first = cells[0]
    if not isinstance(first, str):
        return False
    if is_remark(first):
        return True
    if first[:2] == "C " or first.startswith("TABLE NO."):
        return not any(cells[1:])
    return first == "TABLE" and list(cells[1:2]) == ["NO."]


def _is_blank(cells: Sequence[Any]) -> bool:
    return not any(cell.strip() if isinstance(cell, str) else True for cell in cells)


def _is_numeric(cell: Any) -> bool:
    return (
        bool(_NUMERIC.fullmatch(cell.strip()) or FORMULA_ERROR.match(cell)) if isinstance(cell, str) else True
    )


def _header_names(cells: Sequence[Any]) -> list[str]:
    names = [str(cell).replace("\ufeff", "").strip() for cell in cells]
    names[0] = names[0].lstrip("#@ ")
    return names


def _find_header(rows: Iterable[_Row], known: _Known | None, aligned: bool) -> tuple[tuple[int, ...], int]:
    """The rank and the number of the row most like a header. A rank begins with up to 2 known names."""
    best: tuple[tuple[int, ...], int] = ((-1,), 0)
    waiting: list[tuple[int, list[str], bool]] = []
    data = 0
    for number, cells in islice(rows, _HEADER_LINES):
        if _is_blank(cells):
            continue
        comment = _is_comment(cells)
        if not any(_is_numeric(cell) for cell in cells):
            waiting.append((number, _header_names(cells), comment))
        elif not comment:
            for start, names, commented in waiting:
                best = max(best, (_rank(start, names, commented, len(cells), known, aligned), start))
            waiting = []
            data += best[0][:2] == (2 if known else 0, True)
            if data > 30:
                break
    for start, names, commented in waiting:
        best = max(best, (_rank(start, names, commented, 0, known, aligned), start))
    return best


def _rank(
    number: int, names: list[str], commented: bool, width: int, known: _Known | None, aligned: bool
) -> tuple[int, ...]:
    """``width`` is that of the next row of data."""
    recognised = sum(map(known, names)) if known else 0
    if aligned:
        fits = width == len(names) or (width == len(names) - 1 and names[0] in ("", "C"))
    else:
        fits = width > 1 and len(names) > 1
    return min(recognised, 2), fits, recognised, not commented, sum(map(bool, names)) * (not aligned), -number


def _numbered(lines: Sequence[str], separator: str) -> Iterator[_Row]:
    """Each line split on its own, so that a stray quote in a title cannot swallow the header."""
    for number, line in enumerate(lines[:_HEADER_LINES], 1):
        try:
            yield number, next(_split([line], separator), [])
        except csv.Error:
            continue


def _text_body(text: str, name: str, known: _Known | None) -> tuple[_Body, str]:
    if "\0" in text:
        raise ValueError("it holds zero bytes")
    lines = text.split("\n")
    top = "".join(lines[:_HEADER_LINES])
    found = [
        (_find_header(_numbered(lines, separator), known, separator == " "), separator)
        for separator in _SEPARATORS
        if separator in top or separator in ", "
    ]
    (_, start), separator = max(found, key=lambda candidate: candidate[0][0])
    if not start:
        raise RecordsError(
            f"{name} has no header line of column names" if top.strip() else f"{name} is empty"
        )
    body = _regular_body(lines, start, separator) or _body(
        _text_rows(lines, start, separator, name), aligned=separator == " "
    )
    return body, separator


def _regular_body(lines: list[str], start: int, separator: str) -> _Body | None:
    """What `_body` gives, but quickly, for a long file whose every line is a row of data; otherwise None."""
    text = "\n".join(["", *lines[start:]]).rstrip("\n")
    if len(lines) < _MANY_LINES or re.search(r'\n(?! *"?(?:\d|\.[,;\t]))', text):
        return None
    header, *after = _split([lines[start - 1], ""], separator)
    if not after:  # a quotation mark is open
        return None
    names = _header_names(header)
    try:
        frame = pd.read_csv(
            io.StringIO(text),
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
    return tuple(names), np.arange(len(frame)) + start + 1, columns


def _text_rows(lines: list[str], start: int, separator: str, name: str) -> list[_Row]:
    """The header in line ``start``, and the rows below it."""
    body = ["" if is_remark(line) else line + "\n" for line in lines[start:]]
    reader = _split([lines[start - 1], *body, ""], separator)
    rows: list[_Row] = []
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


def _workbook_rows(file: Path, sheet: str | int | None, known: _Known | None) -> list[_Row]:
    """The header, and the rows below it."""
    calamine = require("python_calamine", "excel")
    with file.open("rb") as stream:
        try:
            book = calamine.CalamineWorkbook.from_filelike(stream)
            names = list(book.sheet_names)
            if sheet is not None:
                if isinstance(sheet, str) and sheet.isdecimal() and sheet not in names:
                    sheet = int(sheet)
                if is_number(sheet) and sheet in range(1, len(names) + 1):
                    sheet = names[int(sheet) - 1]
                if sheet not in names:
                    raise RecordsError(f"{file.name} has no sheet {sheet!r}; {suggest(sheet, names)}")
                names = [sheet]
            grids = {
                name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                    skip_empty_area=False, preserve_errors=True
                )
                for name in names
            }
        except calamine.CalamineError as error:
            raise RecordsError(f"{file.name} cannot be read as a workbook: {error}") from error
    headers = {name: _find_header(enumerate(grid, 1), known, False) for name, grid in grids.items()}
    tables = [name for name, (rank, _) in headers.items() if rank[:2] == (2 if known else 0, True)]
    if len(tables) > 1:
        raise RecordsError(
            f"{file.name} has tables on the sheets {', '.join(tables)}; choose one with sheet="
        )
    chosen = max(headers, key=lambda name: headers[name][0], default=None)
    if chosen is None or not headers[chosen][1]:
        raise RecordsError(f"{file.name} has no header row of column names")
    rows: list[_Row] = list(enumerate(grids[chosen], 1))[headers[chosen][1] - 1 :]
    for number, cells in rows:
        for column, cell in enumerate(cells):
            if isinstance(cell, calamine.CellError) and not _is_comment(cells):
                raise RecordsError(
                    f"{file.name}, sheet {chosen}, cell {_column_letters(column)}{number}: "
                    f"its formula gives {cell.value}; mend the formula or empty the cell"
                )
    return rows


def _column_letters(index: int) -> str:
    return (_column_letters(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def _body(rows: list[_Row], *, aligned: bool) -> _Body:
    """The first row is the header. ``aligned`` cells are separated by blanks, so none can be left out."""
    header = rows[0][1]
    names = _header_names(header)
    kept = [
        row
        for row in rows[1:]
        if (row[1] and str(row[1][0])[:1].isdigit())  # most rows, at little cost
        or not (_is_blank(row[1]) or _is_comment(row[1]) or row[1] == header)
    ]
    if aligned and names[0] in ("", "C"):
        data = [row for row in kept if row[1][0] != "C"]
        if data and len(data[0][1]) == len(names) - 1:  # the mark only comments the header out
            names, kept = names[1:], data
    width = len(names)
    for i, (number, cells) in enumerate(kept):
        if len(cells) == width:
            continue
        if (aligned and cells[0] != "C") or (not aligned and not all(map(is_empty, cells[width:]))):
            raise RecordsError(
                f"row {number} has {len(cells)} cells under a header of {width}; "
                + ('write "." for an empty cell' if len(cells) < width else "a cell may hold the separator")
            )
        kept[i] = number, (*cells, *[""] * width)[:width]
    grid = objects(chain.from_iterable(row[1] for row in kept)).reshape(len(kept), width)
    return tuple(names), np.array([row[0] for row in kept], dtype=np.int64), tuple(grid.T)
