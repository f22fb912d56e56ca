"""The named columns of one table while they are read, with errors that name the cell."""

import re
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from pkpred.errors import Place, RecordsError, at
from pkpred.reading.options import Options
from pkpred.records import dialects
from pkpred.records.codes import label
from pkpred.records.hints import set_aside
from pkpred.tables import Table
from pkpred.tables.cells import (
    FORMULA_ERROR,
    ParsedNumbers,
    distinct,
    empty_cells,
    is_empty,
    objects,
    parse_numbers,
    per_cell,
    shown,
    subject_ids,
    truth,
    without_zero_decimals,
)

_MAY_BE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]000")


@dataclass(eq=False)
class Columns:
    """The cells of one table by upper-case name, while they are being read. Rows are in input order.

    Attributes
    ----------
    joined : whether other tables are read with this one.
    row_word : what messages call a row.
    index : each name's column in the table.
    beside : for a name, that of the column which holds its units.
    tests : the tests of a long table, each of which has become a column.
    readings : by header, what became of the columns and tests that were merged into others.
    is_pump_log : whether the rates were read as a pump's log.
    used : the names that were read in a role, such as AMT, and not as covariates.
    unusable : why a covariate cannot be read; that matters only if a model asks for it.
    left_out : by reason, how many rows of each subject say less than they seem to.
    """

    table: Table
    options: Options
    joined: bool
    row_word: str = "row"
    cells: dict[str, Any] = field(default_factory=dict)
    index: dict[str, int] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    beside: dict[str, str] = field(default_factory=dict)
    tests: tuple[str, ...] = ()
    readings: dict[str, str] = field(default_factory=dict)
    is_pump_log: bool = False
    used: set[str] = field(default_factory=set)
    unusable: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, dict[str, int]] = field(default_factory=dict)
    ids: tuple[Any, ...] = ()
    subject: np.ndarray = field(default_factory=lambda: np.empty(0, np.intp))

    def __post_init__(self) -> None:
        self.rows = self.table.rows
        self.decimal = self.table.decimal

    def __contains__(self, name: str) -> bool:
        return name in self.cells

    def __len__(self) -> int:
        return len(self.rows)

    def add(self, name: str, i: int, unit: str) -> None:
        """Call the table's column ``i`` by this name. A unit in its header's brackets wins over ``unit``."""
        self.cells[name] = self.table.columns[i]
        self.index[name] = i
        if unit := dialects.split_name(self.table.names[i])[1] or unit:
            self.units[name] = unit

    def header(self, name: str) -> str:
        """Return the table's name for the column, in upper case and without its unit."""
        return dialects.split_name(self.table.names[self.index[name]])[0] if name in self.index else name

    def written(self, name: str) -> str:
        """Return the column's header exactly as the table has it."""
        return self.table.names[self.index[name]] if name in self.index else name

    def stated_unit(self, name: str) -> str | None:
        """Return the unit that the option ``units`` gives this column under any of its names, or None."""
        for key, unit in self.options.units.items():
            if dialects.are_one_covariate(key, name) or dialects.are_one_covariate(key, self.header(name)):
                return unit
        return None

    def empty(self, name: str) -> np.ndarray:
        """Mark the empty cells of a column. All are marked if there is no such column."""
        return empty_cells(self.cells[name]) if name in self else np.ones(len(self), bool)

    def put(self, name: str, rows: np.ndarray, value: Any) -> None:
        """Write into some cells of a column, which is made if need be."""
        cells = np.asarray(self.cells[name], object) if name in self else np.full(len(self), None)
        self.cells[name] = np.where(rows, value, cells)

    def repeat(self, counts: np.ndarray) -> None:
        """Repeat each row as many times as ``counts`` says."""
        self.cells = {name: cells.repeat(counts) for name, cells in self.cells.items()}
        self.rows = self.rows.repeat(counts)
        self.subject = self.subject.repeat(counts)

    def leave_out(self, rows: np.ndarray, reason: str) -> None:
        """Count these rows as left out."""
        if np.count_nonzero(rows):
            subjects, counts = np.unique(self.subject[rows], return_counts=True)
            self.left_out[reason] = {
                str(self.ids[subject]): count
                for subject, count in zip(subjects, counts.tolist(), strict=True)
            }

    def place(self, i: int | np.integer) -> Place:
        """Return where row ``i`` is, with its subject once the IDs have been read."""
        row = int(self.rows[i])
        return Place(self.ids[self.subject[i]] if self.ids else None, row, f"{self.row_word} {row}")

    def error(self, i: int | np.integer, name: str, cause: str) -> RecordsError:
        """Return the error for the cell of column ``name`` in row ``i``."""
        value = shown(self.cells[name][i]) if name in self else "missing"
        column = name if self.header(name) == name else f"{name} ({self.written(name)})"
        return RecordsError(at(self.place(i), f"{column} is {value}; " + cause))

    def fail(self, i: int | np.integer, name: str, cause: str) -> NoReturn:
        """Raise the error for the cell of column ``name`` in row ``i``."""
        raise self.error(i, name, cause)

    def refuse(self, wrong: np.ndarray, name: str, cause: str) -> None:
        """Raise the error for the first row where ``wrong`` is true, if there is one."""
        if np.count_nonzero(wrong):
            self.fail(int(np.argmax(wrong)), name, cause)

    def parse(self, name: str) -> ParsedNumbers:
        """Return the column as numbers. Cells that cannot be read are noted, and left for `check` to report."""
        return parse_numbers(np.asarray(self.cells[name]), self.decimal)

    def meanings(self, name: str) -> np.ndarray:
        """Return what each cell's word means in the role ``name``: "" if it is empty, None if it is not known."""
        return per_cell(self.cells[name], lambda cell: dialects.meaning(name, cell))

    def check(self, name: str, parsed: ParsedNumbers, used: np.ndarray | bool = True) -> None:
        """Report the first cell among the ``used`` rows that could not be read."""
        if parsed.problems is None:
            return
        wrong = (parsed.problems != "") & used
        if np.count_nonzero(wrong):
            i = int(np.argmax(wrong))
            self.fail(i, name, parsed.problems[i])

    def codes(self, name: str, allowed: tuple[int, ...] | None, cause: str, rows: Any = True) -> np.ndarray:
        """Return a column of whole numbers, or of words for them, as floats.

        A value is NaN where the cell is empty or not in ``rows``, or the column is absent. Any number that is
        not ``allowed`` is refused with this ``cause``; None allows every whole number.
        """
        if name not in self:
            return np.full(len(self), np.nan)
        self.used.add(name)
        if name in ("BLQ", "CENS", "RESET"):  # names that other things have too
            cause += "; if the column means something else, pass " + set_aside(name)
        parsed = self.parse(name)
        values = parsed.values
        if parsed.problems is not None:
            words = parsed.problems != ""
            values[words] = per_cell(self.cells[name][words], lambda cell: _code(name, cell), float)
            self.refuse(words & np.isnan(values) & rows, name, cause)
        for marks in (parsed.censor, parsed.units):
            if marks is not None:
                self.refuse(marks.astype(bool) & rows, name, cause)
        values = np.where(rows, values, np.nan)
        is_allowed = (
            values == np.floor(values) if allowed is None else (values[:, None] == allowed).any(axis=1)
        )
        self.refuse(~is_allowed & ~np.isnan(values), name, cause)
        return values

    def labels(self, name: str) -> np.ndarray:
        """Return the labels of CMT or DVID: "" for the default, a positive int, or a lower-case name."""
        if name not in self:
            return np.full(len(self), "", dtype=object)
        self.used.add(name)
        cells = np.asarray(self.cells[name])
        codes, uniques = distinct(np.where(np.isnan(cells), 0, cells) if cells.dtype.kind == "f" else cells)
        labels = []
        for code, cell in enumerate(uniques):
            try:
                labels.append(label(cell))
            except ValueError as error:
                self.refuse(codes == code, name, str(error))
        return objects(labels)[codes]

    def read_subjects(self) -> None:
        """Set ``ids``, and set ``subject`` to each row's index among them. With no column ID there is one subject."""
        if not len(self):
            raise RecordsError("the records have a header but no rows")
        if "ID" not in self:
            self.ids = (1,)
            self.subject = np.zeros(len(self), dtype=np.intp)
            return
        self.used.add("ID")
        cells = np.asarray(self.cells["ID"])
        codes, ids = distinct(cells)
        if cells.dtype.kind not in "iu":
            parsed_ids = subject_ids(ids)
            for code, (cell, id) in enumerate(zip(ids, parsed_ids, strict=True)):
                if isinstance(id, str) and (is_empty(cell) or FORMULA_ERROR.match(str(cell))):
                    self.refuse(codes == code, "ID", "every row needs its subject's ID")
            self._check_thousands(codes, ids, parsed_ids)
            merged, ids = distinct(objects(parsed_ids))
            codes = merged[codes]
        self.ids = tuple(ids)
        self.subject = codes
        self._check_spellings()

    def _check_thousands(self, codes: np.ndarray, cells: list[Any], ids: list[Any]) -> None:
        """Refuse to read "1,000" and "1" as one subject. ``ids`` are what the distinct ``cells`` were read as."""
        if len(set(ids)) == len(ids):
            return
        spellings: dict[Any, set[str]] = {}
        for cell, id in zip(cells, ids, strict=True):
            spellings.setdefault(id, set()).add(str(cell).strip())
        for code, (cell, id) in enumerate(zip(cells, ids, strict=True)):
            if len(spellings[id]) > 1 and _MAY_BE_THOUSANDS.fullmatch(str(cell).strip()):
                cause = f"that may be {id}000, or the same subject as {id}; write it as one of those"
                self.refuse(codes == code, "ID", cause)

    def _check_spellings(self) -> None:
        """Refuse two IDs of text that differ only in letter case or as 1 and 1.0 do: they may be one subject."""
        spellings: dict[str, str] = {}
        for index, id in enumerate(self.ids):
            if not isinstance(id, str):
                continue
            first = spellings.setdefault(without_zero_decimals(id).casefold(), id)
            if first != id:
                difference = "letter case" if first.casefold() == id.casefold() else "its decimals"
                cause = f"the ID {first} differs only in {difference}; spell them alike, or tell them apart"
                self.refuse(self.subject == index, "ID", cause)


def _code(name: str, cell: Any) -> float:
    """Return the number that a word stands for in the role ``name``, such as 1 for "yes"; NaN for an unknown word."""
    code = dialects.meaning(name, cell) or truth(cell)
    return np.nan if code is None else float(code)
