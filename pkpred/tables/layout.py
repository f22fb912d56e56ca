"""Finds the header and the rows of data among the lines of a file or the rows of a sheet."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from pkpred.errors import RecordsError
from pkpred.tables.cells import FORMULA_ERROR, is_empty, is_remark, objects
from pkpred.tables.table import Table

HEADER_LINES = 1000  # how far down a header may stand
COMMENTS = "commented out"
NumberedCells = tuple[int, Sequence[Any]]  # the line or sheet row, and its cells
IsExpected = Callable[[str], bool]  # whether a cell is a column name that the caller expects
_NUMERIC = re.compile(r"[<>+-]? ?[.,]?\d[\d.,:/ +TEe-]*")


class Header(NamedTuple):
    """A line that may be the header. Of two, the greater is the likelier."""

    expected: int = -1  # expected names, counted up to 2
    fits: bool = False  # whether data of its width follow
    all_expected: int = 0  # the same names, all counted
    plain: bool = False  # not commented out
    width: int = 0
    height: int = 0  # minus its line, so that the first wins a tie

    @property
    def line(self) -> int:
        """The header's line, counted from 1; or 0 if there is no header."""
        return -self.height

    def is_convincing(self, is_expected: IsExpected | None) -> bool:
        """Say whether data of the header's width follow it, and it has two expected names if any are expected."""
        return self.fits and self.expected == (2 if is_expected else 0)


def _is_comment(cells: Sequence[Any]) -> bool:
    """Say whether a row is a comment: it begins with #, or it is one of NONMEM's comments or titles."""
    first = cells[0]
    if not isinstance(first, str):
        return False
    if is_remark(first):
        return True
    if first[:2] == "C " or first.startswith("TABLE NO."):
        return not any(cells[1:])
    return first == "TABLE" and list(cells[1:2]) == ["NO."]


def _is_blank(cells: Sequence[Any]) -> bool:
    """Say whether a row holds nothing but blanks."""
    return not any(cell.strip() if isinstance(cell, str) else True for cell in cells)


def _is_numeric(cell: Any) -> bool:
    """Say whether a cell looks like data: a number, a date, a time or a formula error."""
    return not isinstance(cell, str) or bool(_NUMERIC.fullmatch(cell.strip()) or FORMULA_ERROR.match(cell))


def header_names(cells: Sequence[Any]) -> list[str]:
    """Return a header's cells as names, without a # or @ that comments the line out."""
    names = [str(cell).replace("\ufeff", "").strip() for cell in cells]
    names[0] = names[0].lstrip("#@ ")
    return names


def find_header(rows: Iterable[NumberedCells], is_expected: IsExpected | None, aligned: bool) -> Header:
    """Return the row most like a header. ``aligned`` cells are separated by blanks, so none can be left out."""

    def judge(number: int, cells: Sequence[Any], width: int) -> Header:
        """Rate a row of words as the header of data that are ``width`` cells wide."""
        names = header_names(cells)
        recognised = sum(map(is_expected, names)) if is_expected and len(names) > 1 else 0
        if aligned:
            fits = width == len(names) or (width == len(names) - 1 and names[0] in ("", "C"))
        else:
            fits = width > 1 and len(names) > 1
        filled = 0 if aligned else sum(map(bool, names))
        return Header(min(recognised, 2), fits, recognised, not _is_comment(cells), filled, -number)

    best = Header()
    data_rows = 0
    rows_of_words: list[NumberedCells] = []
    for number, cells in islice(rows, HEADER_LINES):
        if _is_blank(cells):
            continue
        if not any(_is_numeric(cell) for cell in cells):
            rows_of_words.append((number, cells))
        elif not _is_comment(cells):
            best = max([best, *(judge(*row, len(cells)) for row in rows_of_words)])
            rows_of_words = []
            data_rows += best.is_convincing(is_expected)
            if data_rows > 30:
                break
    return max([best, *(judge(*row, 0) for row in rows_of_words)])


def _may_be_data(cells: Sequence[Any], width: int) -> bool:
    """Say whether a line that begins with # is, apart from that, a full row with numbers."""
    return len(cells) == width and any(not is_empty(cell) and _is_numeric(cell) for cell in cells[1:])


def grid_table(rows: list[NumberedCells], *, aligned: bool, marked: bool) -> Table:
    """Return the table of rows of which the first is the header, without blank rows and comments.

    With ``marked``, a full row that begins with # is kept. A short row is padded, unless the cells are
    ``aligned``.
    """
    header = rows[0][1]
    names = header_names(header)
    body = []
    skipped = Counter[str]()
    for row in rows[1:]:
        cells = row[1]
        if cells and str(cells[0])[:1].isdigit():  # most rows, at little cost
            body.append(row)
        elif _is_blank(cells) or cells == header:
            continue
        elif _is_comment(cells) and not (marked and is_remark(cells[0]) and _may_be_data(cells, len(names))):
            skipped[COMMENTS] += 1
        else:
            body.append(row)
    if aligned and names[0] in ("", "C"):
        uncommented = [row for row in body if row[1][0] != "C"]
        if uncommented and len(uncommented[0][1]) == len(names) - 1:  # the mark only comments the header out
            names = names[1:]
            body = uncommented
    width = len(names)
    for i, (number, cells) in enumerate(body):
        if len(cells) == width:
            continue
        if (aligned and cells[0] != "C") or (not aligned and not all(map(is_empty, cells[width:]))):
            raise RecordsError(
                f"row {number} has {len(cells)} cells under a header of {width}; "
                + ('write "." for an empty cell' if len(cells) < width else "a cell may hold the separator")
            )
        body[i] = number, (*cells, *[""] * width)[:width]
    grid = objects(chain.from_iterable(row[1] for row in body)).reshape(len(body), width)
    return Table(tuple(names), tuple(grid.T), np.array([row[0] for row in body], np.int64), None, skipped)
