"""Finds a covariate among the other columns of records, under any of its usual names, and converts its unit."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from pkpred.errors import PkpredError, RecordsError, hint, nearest_name
from pkpred.records import dialects
from pkpred.records.hints import either, read_as
from pkpred.records.rows import Rows
from pkpred.tables.cells import NOT_A_NUMBER, distinct, empty_cells, parse_cell, shown, truth
from pkpred.units import SHARE, is_like, is_unit, unstated_unit

_Rows = TypeVar("_Rows", bound=Rows)
SEXES = {"m": "MALE", "male": "MALE", "man": "MALE", "f": "FEMALE", "female": "FEMALE", "woman": "FEMALE"}
_STANDS_FOR = {"SEXF": "FEMALE", "SEXM": "MALE", "PAGE": "PMA"}
_DERIVED_FROM = {
    "PMA": "a column PMA, or DOB and GA",
    **dict.fromkeys(SEXES.values(), "a column SEX of M and F"),
}
# What records supply by themselves, for models whose source reads the next row while it advances.
_OF_THE_ROW = {
    "ROW_TIME": "time",
    "MAIN_TIME": "time",
    "ROW_EVID": "evid",
    "ROW_AMT": "amount",
    "ROW_SS": "steady",
}


def usual_name(name: str) -> str:
    """Return a covariate's name in upper case; for one of nlmixr2lib's own names, that of what it stands for."""
    return _STANDS_FOR.get(name.upper(), name.upper())


def source(records: Rows, name: str) -> str | None:
    """Return the name of the column that a covariate is read from, or None if there is no such column."""
    key = usual_name(name)
    for spelling in (name.upper(), f"{name.upper()}_ORIGINAL", key):
        if spelling in records.others:
            return spelling
    usual = "SEX" if key in SEXES.values() else key
    candidates = [column for column in records.others if dialects.are_one_covariate(column, usual)]
    if len(candidates) > 1 and usual not in candidates:
        headers = {reading.covariate: reading.header for reading in records.account.columns}
        choices = [headers.get(column, column) for column in candidates]
        raise RecordsError(
            f"{usual}: several could be it; to read them as one, pass "
            + read_as(usual, choices)
            + ", or else choose with "
            + either(read_as(usual, header) for header in choices)
        )
    return usual if usual in candidates else next(iter(candidates), None)


def numbers(records: Rows, name: str, unit: str | None) -> np.ndarray:
    """Return a covariate as floats, (rows,), converted to ``unit`` if both are stated. See `Records.numbers`."""
    column = source(records, name)
    if why := records.account.unusable.get(column or name.upper()):
        raise RecordsError(why)
    if column is None and name in _OF_THE_ROW:
        return getattr(records, _OF_THE_ROW[name]).astype(float)
    if column is None:
        raise _missing(records, name)
    if usual_name(name) in SEXES.values() and dialects.are_one_covariate(column, "SEX"):
        return _decode(records, column, lambda cell: _is_sex(cell, usual_name(name)))
    values = records.others[column]
    stated_unit = records.units.get(column, "")
    if values.dtype == object:
        values = _decode(records, column, lambda cell: _number(cell, column))
    if name.upper() == "PAGE" and not column.startswith("PAGE"):
        _check_age_units(name, unit, column, stated_unit)
    if not unit or not stated_unit or (unit == SHARE and not is_like(stated_unit, "%")):
        return values
    try:
        return dialects.convert_as(column, values, stated_unit, unit)
    except PkpredError as error:
        cause = f"{column} is in {stated_unit} but the model uses {unit}; {error}. "
    if not is_unit(stated_unit):
        raise RecordsError(
            cause + f"If the values are in {unit}, read the records with " + hint("units", {column: unit})
        )
    if not is_unit(unit):
        cause += f"If the model's are in {stated_unit}, load it with " + hint(
            "model_units", {name: stated_unit}
        )
        raise RecordsError(cause)
    raise RecordsError(cause + f"If the values are in {unit}, write that")


def _missing(records: Rows, name: str) -> RecordsError:
    """Return the error for a covariate with no column. A column that is known to be something else is not offered."""
    key = usual_name(name)
    is_usual = key in _DERIVED_FROM or dialects.covariate(key)
    candidates = [column for column in records.others if not (is_usual and dialects.covariate(column))]
    if nearest := nearest_name(name, candidates):
        suggestion = f"did you mean {nearest!r}?"
    else:
        suggestion = f"their other columns are {', '.join(records.others) or 'none'}."
    derived = f" Add {_DERIVED_FROM[key]}." if key in _DERIVED_FROM else ""
    return RecordsError(
        f"the records have no column {name}; {suggestion}{derived}"
        + " If it has another name, pass "
        + read_as(name)
        + "; or give everybody a value with "
        + hint("fill", {name: ...})
    )


def _check_age_units(name: str, unit: str | None, column: str, stated_unit: str) -> None:
    """Refuse to read PAGE from PMA without both units, since the one is usually in months and the other in weeks."""
    if not unit:
        raise unstated_unit(f"{name} would be read from {column}", name, "months")
    if not stated_unit:
        raise RecordsError(
            f"the model's {name} is in {unit}, and {column} states no unit; say which, as in "
            + hint("units", {column: "weeks"})
        )


def _decode(records: Rows, name: str, read: Callable[[Any], float]) -> np.ndarray:
    """Return a column as floats, calling ``read`` once for each distinct cell.

    A ValueError from ``read`` is raised again with the row's place.
    """
    codes, cells = distinct(records.others[name])
    values = np.full(len(cells), np.nan)
    for code, cell in enumerate(cells):
        try:
            if cell is not None and cell == cell:
                values[code] = read(cell)
        except ValueError as error:
            row = int(np.argmax(codes == code))
            raise RecordsError(
                records.at_cell(row, name, f"{name} is {shown(cell)}; " + error.args[0])
            ) from None
    return values[codes]


def _is_sex(cell: Any, wanted: str) -> float:
    """Return 1.0 if a cell names the ``wanted`` sex, "MALE" or "FEMALE", and 0.0 if it names the other."""
    if str(cell).lower() not in SEXES:
        raise ValueError(
            f"codes differ between studies, so write M or F, add a column {wanted} of 0 and 1, "
            "or say what they mean, as in " + hint("codes", {"SEX": {1: "M", 2: "F"}})
        )
    return float(SEXES[str(cell).lower()] == wanted)


def _number(cell: Any, column: str) -> float:
    """Return the number in a cell of a column that has some text; yes is 1 and no is 0. Other text is a ValueError."""
    value = truth(cell) if isinstance(cell, str) else cell
    if value is None:
        problem = parse_cell(cell, ".")[3] or parse_cell(cell, None)[3]
        if problem and problem != NOT_A_NUMBER:
            raise ValueError(problem)
        raise ValueError(
            f"{NOT_A_NUMBER}, with no sign such as <. Give it one, or leave it out with "
            + hint("codes", {column: {cell: None}})
        )
    return value


def with_filled_covariates(records: _Rows, fill: Mapping[str, Any]) -> _Rows:
    """Return the records with the option ``fill`` applied to the subjects that lack those covariates."""
    for name, value in fill.items():
        if dialects.is_role(name):
            continue
        column = source(records, name) if usual_name(name) not in SEXES.values() else None
        number, censor, unit, problem = parse_cell(value if truth(value) is None else truth(value), ".")
        if censor or unit:
            raise RecordsError(f"fill: {name} is {value!r}; give a plain number, in the unit of the column")
        values = records.others.get(column or name, np.full(len(records), np.nan))
        lacking = ~records.any_row(~empty_cells(values))[records.subject_index]
        filled = np.where(lacking, np.array(value, object) if problem else number, values)
        records = dataclasses.replace(records, others=records.others | {column or name: filled})
    return records
