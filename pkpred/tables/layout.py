"""Among the lines of a file or the rows of a sheet: which is the header, and which are data."""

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
Known = Callable[[str], bool]  # whether a cell is a column name that the caller expects
_NUMERIC = re.compile(r"[<>+-]? ?[.,]?\d[\d.,:/ +TEe-]*")


class Header(NamedTuple):
    """A line that may be the header. Of two, the greater is the likelier."""

    known: int = -1  # expected names, counted up to 2
    fits: bool = False  # whether data of its width follow
    all_known: int = 0
    plain: bool = False  # not commented out
    width: int = 0
    height: int = 0  # minus its line, so that the first wins a tie

    @property
    def line(self) -> int:
        """0 if there is no header."""
        return -self.height

    def is_convincing(self, known: Known | None) -> bool:
        return self.fits and self.known == (2 if known else 0)


def is_comment(cells: Sequence[Any]) -> bool:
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


def header_names(cells: Sequence[Any]) -> list[str]:
    names = [str(cell).replace("\ufeff", "").strip() for cell in cells]
    names[0] = names[0].lstrip("#@ ")
    return names


def find_header(rows: Iterable[NumberedCells], known: Known | None, aligned: bool) -> Header:
    """The row most like a header. ``aligned`` cells are separated by blanks, so none can be left out."""

    def judge(number: int, cells: Sequence[Any], width: int) -> Header:
        names = header_names(cells)
        recognised = sum(map(known, names)) if known and len(names) > 1 else 0
        if aligned:
            fits = width == len(names) or (width == len(names) - 1 and names[0] in ("", "C"))
        else:
            fits = width > 1 and len(names) > 1
        filled = 0 if aligned else sum(map(bool, names))
        return Header(min(recognised, 2), fits, recognised, not is_comment(cells), filled, -number)

    best, data = Header(), 0
    waiting: list[NumberedCells] = []
    for number, cells in islice(rows, HEADER_LINES):
        if _is_blank(cells):
            continue
        if not any(_is_numeric(cell) for cell in cells):
            waiting.append((number, cells))
        elif not is_comment(cells):
            best = max([best, *(judge(*row, len(cells)) for row in waiting)])
            waiting = []
            data += best.is_convincing(known)
            if data > 30:
                break
    return max([best, *(judge(*row, 0) for row in waiting)])


def may_be_data(cells: Sequence[Any], width: int) -> bool:
    """Whether a line that begins with # is, apart from that, a full row with numbers."""
    return len(cells) == width and any(not is_empty(cell) and _is_numeric(cell) for cell in cells[1:])


def grid_table(rows: list[NumberedCells], *, aligned: bool, marked: bool) -> Table:
    """The first row is the header. With ``marked``, a full row that begins with # is kept."""
    header = rows[0][1]
    names, kept, skipped = header_names(header), [], Counter[str]()
    for row in rows[1:]:
        cells = row[1]
        if cells and str(cells[0])[:1].isdigit():  # most rows, at little cost
            kept.append(row)
        elif _is_blank(cells) or cells == header:
            continue
        elif is_comment(cells) and not (marked and is_remark(cells[0]) and may_be_data(cells, len(names))):
            skipped[COMMENTS] += 1
        else:
            kept.append(row)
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
    return Table(tuple(names), tuple(grid.T), np.array([row[0] for row in kept], np.int64), None, skipped)
