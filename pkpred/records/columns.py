"""The reading of each kind of column, with errors that name the cell."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from pkpred.errors import PkpredError, RecordsError
from pkpred.records.cells import (
    FORMULA_ERROR,
    NOT_A_NUMBER,
    Numbers,
    distinct,
    id_text,
    is_empty,
    objects,
    parse_cell,
    parse_numbers,
    shown,
    truth,
)
from pkpred.units import convert, factor, is_like, is_unit

DATE_COLUMNS = {"DATE": None, "DAT1": "dmy", "DAT2": "ymd", "DAT3": "ydm"}
EVENT_COLUMNS = (
    "EVID",
    "AMT",
    "RATE",
    "DUR",
    "II",
    "ADDL",
    "SS",
    "CMT",
    "DV",
    "MDV",
    "CENS",
    "DVID",
    "PTAKEN",
)
_WHOLE_ID = re.compile(r"-?(?:0|[1-9]\d{0,30})(?=(?:[.,]0*)?$)")
_TABLE_ID = re.compile(r"\d\.\d+E\+0\d")  # as NONMEM prints it


@dataclass(eq=False)
class Columns:
    """The cells of records by upper-case name, while they are being read. Rows are in input order."""

    cells: dict[str, Any]
    units: dict[str, str]
    rows: np.ndarray
    decimal: str | None
    unused: set[str]  # names that the user says have no special meaning here
    stated: Mapping[str, str] = field(default_factory=dict)  # units given by option
    ids: tuple[Any, ...] = ()
    subject: np.ndarray | None = None

    def __contains__(self, name: str) -> bool:
        return name in self.cells and name not in self.unused

    def fail(self, i: int | np.integer, name: str, cause: str) -> NoReturn:
        """Raise the error for the cell of column ``name`` in row ``i``."""
        subject = "" if self.subject is None else f"subject {self.ids[self.subject[i]]}, "
        value = shown(self.cells[name][i]) if name in self else "missing"
        raise RecordsError(f"{subject}row {self.rows[i]}: {name} is {value}; {cause}")

    def refuse(self, wrong: np.ndarray, name: str, cause: str) -> None:
        """Raise the error for the first row where ``wrong`` is true, if there is one."""
        if np.count_nonzero(wrong):
            self.fail(int(np.argmax(wrong)), name, cause)

    def parse(self, name: str) -> Numbers:
        """The column as numbers, with its problems still to be reported."""
        return parse_numbers(np.asarray(self.cells[name]), self.decimal)

    def check(self, name: str, parsed: Numbers, used: np.ndarray | bool = True) -> None:
        """Report the first cell among the ``used`` rows that could not be read."""
        if parsed.problems is not None and np.count_nonzero(wrong := (parsed.problems != "") & used):
            i = int(np.argmax(wrong))
            self.fail(i, name, parsed.problems[i])

    def quantity(self, name: str, parsed: Numbers | None = None) -> np.ndarray:
        """A column of numbers that may have units, NaN where empty."""
        parsed = parsed or self.parse(name)
        self.check(name, parsed)
        if parsed.censor is not None:
            self.refuse(parsed.censor != 0, name, "only a level can be censored")
        return self.in_one_unit(name, parsed, parsed.values > 0 if name in EVENT_COLUMNS else True)

    def codes(self, name: str, allowed: tuple[int, ...] | None, cause: str) -> np.ndarray:
        """A column of whole numbers, or of true and false, as floats with NaN where empty."""
        parsed = self.parse(name)
        values = parsed.values
        if parsed.problems is not None:
            for i in np.flatnonzero(parsed.problems):
                value = truth(self.cells[name][i])
                if value is None:
                    self.fail(i, name, cause if parsed.problems[i] == NOT_A_NUMBER else parsed.problems[i])
                values[i] = value
        for marks in (parsed.censor, parsed.units):
            if marks is not None:
                self.refuse(marks.astype(bool), name, cause)
        if allowed is None:
            self.refuse((values < 0) | (values > np.floor(values)), name, cause)
        else:
            right = np.isnan(values)
            for code in allowed:
                right |= values == code
            self.refuse(~right, name, cause)
        return values

    def in_one_unit(self, name: str, parsed: Numbers, used: np.ndarray | bool) -> np.ndarray:
        """The values in the single unit that is then noted for the column, if any is stated anywhere."""
        values, typed = parsed.values, parsed.units
        beside = self.unit_column(name)
        if beside is not None:
            codes, cells = distinct(np.asarray(self.cells[beside]))
            listed = objects(_listed_unit(cell, name, beside) for cell in cells)[codes]
            typed = listed if typed is None else np.where(typed == "", listed, typed)
        heading = self.units.get(name)
        if typed is None and name not in self.stated:
            return values
        if heading and name in self.stated:
            if is_unit(heading) and not _is_same_unit(heading, self.stated[name]):
                raise RecordsError(
                    f"the header says that {name} is in {heading}, but units says {self.stated[name]}"
                )
            heading = None
        codes, given = distinct(np.full(len(values), "", dtype=object) if typed is None else typed)
        used = used & ~np.isnan(values)
        spellings = [(given[code] or heading, (codes == code) & used) for code in np.unique(codes[used])]
        unit = self.stated.get(name) or heading or next((unit for unit, _ in spellings if unit), None)
        if unit is None:
            return values
        mixed = False
        for spelling, rows in spellings:
            try:
                mixed |= factor(spelling or unit, unit) != 1
                values[rows] = convert(values[rows], spelling or unit, unit)
            except PkpredError as error:
                self.refuse(rows, name, str(error))
        if name not in self.stated:
            for spelling, rows in spellings:
                if not spelling and mixed:
                    self.refuse(rows, name, "it has no unit, and other cells of the column have several")
                if spelling and name == "DV" and factor(spelling, unit) != 1:
                    cause = f'it is in {spelling}, not {unit}; convert it with units={{"DV": "{unit}"}}'
                    self.refuse(rows, name, cause)
        self.units[name] = unit
        return values

    def unit_column(self, name: str) -> str | None:
        """The column that holds the units of column ``name``. A bare UNIT serves doses and levels."""
        for candidate in (name + "_UNIT", name + "_UNITS", name + " UNIT", name + "UNIT"):
            if candidate in self:
                return candidate
        shared = (name + "U", "UNIT", "UNITS") if name in ("AMT", "DV") else ("TIMEU",) * (name == "TIME")
        return next((candidate for candidate in shared if candidate in self), None)

    def labels(self, name: str) -> np.ndarray:
        """CMT or DVID: "" for the default, a positive int, or a lower-case name."""
        if name not in self:
            return np.full(len(self.rows), "", dtype=object)
        cells = np.asarray(self.cells[name])
        codes, uniques = distinct(np.where(np.isnan(cells), 0, cells) if cells.dtype.kind == "f" else cells)
        labels = []
        for code, cell in enumerate(uniques):
            try:
                labels.append(label(cell))
            except ValueError as error:
                self.refuse(codes == code, name, str(error))
        return objects(labels)[codes]

    def read_subjects(self) -> np.ndarray:
        """Set ``ids``, and return each row's index among them."""
        if "ID" not in self:
            self.ids, self.subject = (1,), np.zeros(len(self.rows), dtype=np.intp)
            return self.subject
        cells = np.asarray(self.cells["ID"])
        codes, ids = distinct(cells)
        if cells.dtype.kind not in "iu":
            for code, cell in enumerate(ids):
                if is_empty(cell) or FORMULA_ERROR.match(str(cell)):
                    self.refuse(codes == code, "ID", "every row needs its subject's ID")
            merged, ids = distinct(objects(subject_ids(ids)))
            codes = merged[codes]
        self.ids, self.subject = tuple(ids), codes
        return codes

    def other(self, name: str) -> np.ndarray:
        """A column with no meaning of its own: floats if it can be, else floats, text and None."""
        parsed = self.parse(name)
        if parsed.problems is None and parsed.censor is None:
            try:
                return self.in_one_unit(name, parsed, True)
            except RecordsError:  # It may never be used; if it is, `Records.numbers` names the cell.
                parsed = self.parse(name)
        mixed = parsed.values.astype(object)
        mixed[np.isnan(parsed.values)] = None
        cells = self.cells[name]
        cells = objects(pd.Index(cells)) if cells.dtype.kind in "mM" else cells
        for marks in (parsed.problems, parsed.censor, parsed.units):
            if marks is not None:
                text = marks.astype(bool)
                mixed[text] = [str(cell).strip() for cell in cells[text].tolist()]
        return mixed


def _is_same_unit(first: str, second: str) -> bool:
    return is_like(first, second) and factor(first, second) == 1


def _listed_unit(cell: Any, name: str, column: str) -> str:
    """A bare UNIT column is often filled all the way down with the unit of only the doses or the levels."""
    unit = "" if is_empty(cell) else str(cell).strip()
    foreign = ("g/L", "mol/L", "IU/L") if name == "AMT" else ("g", "mol", "IU")
    return "" if column in ("UNIT", "UNITS") and any(is_like(unit, other) for other in foreign) else unit


def label(cell: Any) -> str | int:
    """One compartment or output. Raises ValueError with the cause."""
    value, censor, unit, problem = parse_cell(cell, ".")
    if isinstance(cell, str) and (problem or censor or unit):
        name = cell.strip().lower()
        if not name.startswith("-"):
            return "" if name in ("(default)", "(obs)") else name
        value, problem = -1, ""
    if value < 0:
        raise ValueError("switching a compartment off is not supported")
    if problem or value % 1 > 0:
        raise ValueError("it must be a name or a whole number")
    return int(value) if value > 0 else ""


def subject_ids(cells: list[Any]) -> list[Any]:
    """IDs as integers if all of them are, otherwise as text."""
    ids = [id_text(cell).strip() for cell in cells]
    whole = [_whole_id(text) for text in ids]
    return ids if None in whole else whole


def _whole_id(text: str) -> int | None:
    if match := _WHOLE_ID.match(text):
        return int(match[0])
    return int(float(text)) if _TABLE_ID.fullmatch(text) and float(text).is_integer() else None
