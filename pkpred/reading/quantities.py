"""Reads a column of numbers in one unit, which its header, its cells, a column beside it or an option states."""

import re
from typing import Any

import numpy as np
import pandas as pd

from pkpred.errors import PkpredError, RecordsError, hint
from pkpred.reading.columns import Columns
from pkpred.records import dialects
from pkpred.records.hints import set_aside
from pkpred.tables.cells import ParsedNumbers, distinct, id_text, is_empty, objects, per_cell, truth, word
from pkpred.units import factor, is_like, is_unit


def read_quantity(columns: Columns, name: str, parsed: ParsedNumbers | None = None) -> np.ndarray:
    """Read a column of numbers that may have units, as floats with NaN where empty. Any other cell is refused."""
    parsed = parsed or columns.parse(name)
    columns.used.add(name)
    columns.check(name, parsed)
    if parsed.censor is not None:
        columns.refuse(parsed.censor != 0, name, "only a level can be censored")
    return in_one_unit(columns, name, parsed, True if name == "TIME" else parsed.values > 0)


def read_other(columns: Columns, name: str) -> np.ndarray:
    """Read a column that has no role: as floats if it can be, else as floats, text and None."""
    parsed = columns.parse(name)
    if _is_label(columns, name, parsed):
        return per_cell(columns.cells[name], _as_written)
    try:
        values = in_one_unit(columns, name, parsed, True)
    except RecordsError as error:
        columns.unusable[name] = error.message
        values = columns.parse(name).values
    if _would_merge(columns, name, values):
        return per_cell(columns.cells[name], _as_written)
    if parsed.problems is None and parsed.censor is None:
        return values
    mixed = values.astype(object)
    mixed[np.isnan(values)] = None
    cells = columns.cells[name]
    cells = objects(pd.Index(cells)) if cells.dtype.kind in "mM" else cells
    for marks in (parsed.problems, parsed.censor):
        if marks is not None:
            text = marks.astype(bool)
            mixed[text] = per_cell(cells[text], lambda cell: str(cell).strip())
    if dialects.are_one_covariate(name, "SEX") and not (values > 0).any():  # fillers among M and F
        mixed[values <= 0] = None
    return mixed


def _may_be_label(columns: Columns, name: str) -> bool:
    """Say whether a column may hold labels: it is no role, no known covariate, and no column of dates or times."""
    has_meaning = name in columns.options.covariates or dialects.covariate(name) or dialects.is_role(name)
    return not has_meaning and columns.cells[name].dtype.kind not in "mM"


def _may_identify(name: str) -> bool:
    """Say whether a column that was not read as the ID is named like one, and so may tell subjects apart."""
    return dialects.has_role(name, "ID") or dialects.is_suspect(name, "ID")


def _would_merge(columns: Columns, name: str, values: np.ndarray) -> bool:
    """Say whether labels would be lost as these numbers: "5 mg" and "5 mg/kg", or "1.1" and "1.10"."""
    cells = columns.cells[name]
    is_unusable = name in columns.unusable
    if cells.dtype.kind != "O" or not (is_unusable or columns.options.keeps_labels or _may_identify(name)):
        return False
    if name in columns.beside or not _may_be_label(columns, name):
        return False
    is_number = ~np.isnan(values)
    texts = distinct(np.asarray(cells)[is_number])[1]
    count = len(pd.unique(values[is_number]))
    return is_unusable or (len(texts) > count and len(set(map(word, texts))) > count)


def _is_label(columns: Columns, name: str, parsed: ParsedNumbers) -> bool:
    """Say whether a column is to keep its text: it has words other than yes and no, and no meaning."""
    cells = columns.cells[name]
    if not columns.options.keeps_labels or parsed.problems is None or not _may_be_label(columns, name):
        return False
    return any(
        truth(str(cell)) is None for cell in distinct(np.asarray(cells)[parsed.problems.astype(bool)])[1]
    )


def _as_written(cell: Any) -> str | None:
    """Return a label's text. "None" is a grade, as of an impairment, where in a column of numbers it is empty."""
    is_grade = isinstance(cell, str) and cell.strip().lower() == "none"
    return None if is_empty(cell) and not is_grade else id_text(cell).strip()


def pair_units(columns: Columns) -> dict[str, str]:
    """Return, for each column whose units stand in another column, the name of that other."""
    unit_columns = {
        dialects.letters(name): name for name in columns.cells if name.endswith(("U", "UNIT", "UNITS", "UOM"))
    }
    if not unit_columns:
        return {}
    pairs = {}
    for name in columns.cells:
        entry = dialects.entry(name)
        endings = ["unit", "units", "uom", "u"] if "like" in entry else ["unit", "units", "uom"]
        candidates = [
            dialects.letters(stem) + ending for stem in (name, columns.header(name)) for ending in endings
        ]
        candidates += [key for key in unit_columns if _is_unit_of(key, name)]
        if "units" in entry:
            candidates += [key for key in unit_columns if re.fullmatch(entry["units"], key)]
        if name in ("AMT", "DV"):
            candidates += [
                key for key in unit_columns if _is_shared(key) and not _is_ward(columns, unit_columns[key])
            ]
        if key := next((key for key in candidates if key in unit_columns), None):
            pairs[name] = unit_columns[key]
    return pairs


def _is_unit_of(header: str, name: str) -> bool:
    """Say whether a header, in letters alone, is any usual name of this column and then a word for a unit."""
    stem = re.sub(r"(units?|uom|u)$", "", header).upper()
    is_of_role = "like" in dialects.entry(name) and dialects.has_role(stem, name)
    return is_of_role or bool(dialects.covariate(name) and dialects.are_one_covariate(stem, name))


def _is_shared(column: str) -> bool:
    """Say whether a header, such as Unit, may hold the units of both the doses and the levels."""
    return bool(re.fullmatch(dialects.dialects()["shared_units"], dialects.letters(column)))


def _is_ward(columns: Columns, name: str) -> bool:
    """Say whether a column Unit names a hospital's wards.

    It does if no word in it could be a unit of measure, and it does not tell doses from other rows.
    """
    cells = per_cell(columns.cells[name], word)
    words = [part for cell in set(cells) for part in re.findall(r"[^\W\d]{2,}|/|^\w$", cell)]
    forms = dialects.dialects()["dose_forms"]
    if name != "UNIT":
        return False
    if any(part == "/" or is_unit(part) or "gram" in part or re.fullmatch(forms, part) for part in words):
        return False
    dose = columns.parse("AMT").values > 0 if "AMT" in columns else np.zeros(len(columns), bool)
    return bool(dose.all() or not dose.any()) or not set(cells[dose]).isdisjoint(cells[~dose])


def _listed_unit(cell: Any, name: str, column: str) -> str:
    """Return the unit that a cell of the unit column gives to ``name``, or "" if it gives none.

    A shared column is often filled all the way down with the unit of only the doses or only the levels.
    """
    unit = "" if is_empty(cell) else str(cell).strip()
    foreign = ("g/L", "mol/L", "IU/L") if name == "AMT" else ("g", "mol", "IU")
    return "" if _is_shared(column) and any(is_like(unit, other) for other in foreign) else unit


def in_one_unit(columns: Columns, name: str, parsed: ParsedNumbers, used: np.ndarray | bool) -> np.ndarray:
    """Return the values in one unit, and note that unit for the column, if any is stated anywhere.

    Only the ``used`` rows are converted, in place.
    """
    values = parsed.values
    typed = parsed.units
    option_unit = columns.stated_unit(name)
    if beside := columns.beside.get(name):
        listed = per_cell(columns.cells[beside], lambda cell: _listed_unit(cell, name, beside))
        typed = listed if typed is None else np.where(typed == "", listed, typed)
    if typed is None and not option_unit:
        return values
    header_unit = columns.units.get(name)
    if header_unit and option_unit:
        if is_unit(header_unit) and not (
            is_like(header_unit, option_unit) and factor(header_unit, option_unit) == 1
        ):
            raise RecordsError(
                f"the header says that {name} is in {header_unit}, but units says {option_unit}"
            )
        header_unit = None
    codes, typed_units = distinct(np.full(len(values), "", dtype=object) if typed is None else typed)
    used = used & ~np.isnan(values)
    spellings = [
        (typed_units[code] or header_unit, (codes == code) & used) for code in np.unique(codes[used])
    ]
    named_units = [unit for unit, _ in spellings if unit]
    unit = (
        option_unit
        or header_unit
        or next(filter(is_unit, named_units), None)
        or next(iter(named_units), None)
    )
    if unit is None:
        return values
    converted = np.zeros(len(values), bool)
    for spelling, rows in spellings:
        try:
            converted |= rows & (dialects.convert_as(name, 1.0, spelling or unit, unit) != 1)
            values[rows] = dialects.convert_as(name, values[rows], spelling or unit, unit)
        except PkpredError as error:
            remedy = _by_output(columns, name, used & ~rows)
            if beside and not remedy and not is_unit(spelling or unit):
                remedy = "; say what it is, as in " + hint("codes", {beside: {spelling: "its unit"}})
            columns.refuse(rows, name, error.message + remedy)
    if converted.any() and not option_unit:
        for spelling, rows in spellings:
            if not spelling:
                columns.refuse(rows, name, "it has no unit, and other cells of the column have several")
        if name == "DV":
            cause = f"it is not in {unit}; convert it with " + hint("units", {"DV": unit})
            columns.refuse(converted, name, cause + _by_output(columns, name, used & ~converted))
    columns.units[name] = unit
    return values


def _by_output(columns: Columns, name: str, rows: np.ndarray) -> str:
    """Return the end of a message about levels in several units, which may be those of several outputs; or ""."""
    output = next((role for role in ("DVID", "CMT") if role in columns), None)
    if name != "DV" or not output or name not in columns.beside:
        return ""
    keep_one = hint("keep", {columns.written(output): word(columns.cells[output][rows.argmax()])})
    return (
        ". If each output has its own unit, choose one, as with "
        + keep_one
        + ", or pass "
        + set_aside(columns.beside[name])
    )
