"""Reads numbers from cells as people type them: "1,5", "1 000", "<2", "80 kg", "28+3", "." for empty."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from itertools import count
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pkpred.errors import hint
from pkpred.units import is_unit

NOT_A_NUMBER = "it must be a number"
FORMULA_ERROR = re.compile(r"#(?:N/A|[A-Z/0]{3,12}[!?])")  # as a spreadsheet writes #DIV/0! into a CSV file
_NUMBERS = (float, int, Real, Decimal, np.bool_)  # the plain types first, which are the quickest to test
_INFINITE = "it must be finite"
_WHOLE_ID = re.compile(r"-?(?:0|[1-9]\d{0,30})(?=(?:[.,]0*)?$)")
_ZERO_DECIMALS = re.compile(r"(-?\d+)[.,](?!000$)0*")  # three zeros may be thousands
_TABLE_ID = re.compile(r"\d\.\d+[Ee]\+0\d")  # as NONMEM prints it
_EMPTY = {"", ".", "-", "--", "\u2013", "\u2014", "na", "n/a", "<na>", "nan", "nat", "null", "none"}
_TRUTH = {"true": 1.0, "yes": 1.0, "y": 1.0, "false": 0.0, "no": 0.0, "n": 0.0}
_SIGNS = str.maketrans(
    {"\u2212": "-", "\u2264": "<", "\u2265": ">", "\u2019": "'", "\uff0e": ".", "\uff1c": "<"}
)
_QUANTITY = re.compile(r"([<>]?)=? ?([+-]?)([.,]?\d(?:[\d.,]|[ '](?=\d{3}))*)([eE][+-]?\d+)? ?(.*)")
# Quantities written in two parts, with the unit of the whole and the size of each part in it.
_TWO_PARTS = (
    (
        re.compile(r"(\d\d) ?(?:\+|w(?:ee)?k?s?[ ,+]*| (?=\d/7)) ?([0-6])(?:/7| ?d(?:ays?)?)?"),
        "weeks",
        1,
        1 / 7,
    ),
    (re.compile(r"([1-7]) ?(?:'|ft) ?(\d\d?(?:\.\d+)?) ?(?:\"|''|in)?"), "in", 12, 1),
)
_GROUPED = re.compile(r"[1-9]\d{0,2}([., '])\d{3}(?:\1\d{3})*(?:(?!\1)[.,](\d*))?")
# A number whose mark can only be a decimal mark; 1,250 and 1.250 could also be thousands.
_DECIMAL_MARKS = {
    mark: re.compile(
        rf"^[ <>+-]*(?![1-9]\d{{0,2}}[{mark}]\d{{3}} *$)"
        rf"(?:\d+(?:[{other} ]\d{{3}})*)?[{mark}]\d+(?:[eE][+-]?\d+)? *$",
        re.MULTILINE,
    )
    for mark, other in (".,", ",.")
}


@dataclass(frozen=True, eq=False)
class ParsedNumbers:
    """A column of cells read as numbers. Each array has one entry per cell, and is None if unused.

    Attributes
    ----------
    values : NaN where the cell is empty or has a problem.
    censor : 1 for "<2", -1 for ">50", otherwise 0.
    units : the unit typed after the number, or "".
    problems : why the cell could not be read, or "".
    """

    values: np.ndarray
    censor: np.ndarray | None = None
    units: np.ndarray | None = None
    problems: np.ndarray | None = None


def is_empty(cell: Any) -> bool:
    """Say whether a cell holds nothing, in any of the usual spellings."""
    if isinstance(cell, str):
        return cell.strip().lower() in _EMPTY
    return pd.isna(cell) is True


def empty_cells(cells: Any) -> np.ndarray:
    """Mark the cells of a column that hold nothing."""
    if cells.dtype != object:
        return pd.isna(cells)
    return per_cell(cells, is_empty, bool)


def where_else_empty(rows: np.ndarray, cells: Any) -> np.ndarray:
    """Return an object array with the ``cells`` in the marked rows, and None in the others."""
    return np.where(rows, cells, np.array(None))


def per_cell(cells: Any, read: Callable[[Any], Any], dtype: type = object) -> np.ndarray:
    """Return an array of ``read(cell)`` for each cell, calling ``read`` only once for each distinct cell."""
    codes, uniques = distinct(np.asarray(cells))
    return np.fromiter(map(read, uniques), dtype, len(uniques))[codes]


def word(cell: Any) -> str:
    """Return a cell as it is looked up: in lower case, with single blanks, the same for 1 and 1.0; "" if empty."""
    if is_empty(cell):
        return ""
    text = " ".join(unicodedata.normalize("NFC", id_text(cell)).casefold().split())
    return text.partition(".")[0] if re.fullmatch(r"-?\d+\.0*", text) else text


def is_remark(line: str) -> bool:
    """Say whether a line begins with a # that is not part of a formula error."""
    return line[:1] == "#" and not FORMULA_ERROR.match(line)


def is_number(cell: Any) -> bool:
    """Say whether an object is a real number, as opposed to text, a time or a span of time."""
    return isinstance(cell, _NUMBERS) and not isinstance(cell, np.timedelta64)


def truth(cell: Any) -> float | None:
    """Return 1 for true or yes, 0 for false or no, and None for any other cell."""
    return _TRUTH.get(str(cell).strip().lower())


def id_text(id: Any) -> str:
    """Return an ID as text, the same for 12, 12.0 and "12"."""
    return str(int(id)) if isinstance(id, float) and id.is_integer() else str(id)


def shown(cell: Any) -> str:
    """Return a cell as a message quotes it: a number bare, and text in quotes and cut to 60 characters."""
    if is_empty(cell):
        return "empty"
    text = f"{cell:.12g}" if isinstance(cell, float) else str(cell).strip()
    text = text if len(text) <= 60 else text[:57] + "..."
    return text if re.fullmatch(r"[+-]?[\d.]+(e[+-]?\d+)?", text) else repr(text)


def objects(items: Iterable[Any]) -> np.ndarray:
    """Return the items as a one-dimensional object array, even if they are lists themselves."""
    return np.fromiter(items, dtype=object)


def distinct(cells: np.ndarray) -> tuple[np.ndarray, list[Any]]:
    """Return each cell's code, and the distinct cells in order of first appearance. A code is an index among those.

    This lets a caller parse each distinct cell only once.
    """
    try:
        if len(cells) > 200:
            codes, uniques = pd.factorize(cells)
            if codes.min() < 0:  # keeping missing values doubles the cost, and text has none
                codes, uniques = pd.factorize(cells, use_na_sentinel=False)
            return codes, uniques.tolist()
        return coded(cells.tolist())
    except TypeError:  # a cell holds a list or the like, which no parser will accept
        return np.arange(len(cells)), [str(cell) for cell in cells]


def coded(items: Iterable[Any]) -> tuple[np.ndarray, list[Any]]:
    """Return each item's code, and the distinct items in order of first appearance. No others are kept in memory."""
    seen: defaultdict[Any, int] = defaultdict(count().__next__)
    return np.fromiter(map(seen.__getitem__, items), np.intp), list(seen)


def decimal_mark(columns: Iterable[np.ndarray], *, default: str | None = ".") -> str | None:
    """Return the decimal mark that the text cells prove: "." or ",", or None if they leave it open.

    ``default`` is the answer when no cell has a comma or proves a point. The answer only matters for
    cells such as 1,250, whose mark could also separate thousands.
    """
    texts: list[str] = []
    for column in columns:
        if column.dtype == object:
            texts += [cell for cell in distinct(column)[1] if isinstance(cell, str)]
    text = "\n".join(texts)
    if "," not in text and default == ".":
        return default
    comma = "," in text and _DECIMAL_MARKS[","].search(text)
    if _DECIMAL_MARKS["."].search(text):
        return None if comma else "."
    if comma:
        return ","
    may_be_thousands = "," in text and re.search(r"^[ <>+-]*\d+,\d{3} *(?:$|[^\W\d])", text, re.M)
    return None if may_be_thousands else default


def _digits(text: str, decimal: str | None) -> str:
    """Return a number's digits without separators of thousands, and with a point as the decimal mark.

    Raises ValueError with the cause if a mark could be either, and ``decimal`` does not say.
    """
    grouped = _GROUPED.fullmatch(text)
    if not grouped:
        return text.replace(",", ".")
    mark = grouped[1]
    if mark in ".," and text.count(mark) == 1 and grouped[2] is None:
        if decimal is None:
            raise ValueError(
                f"that could be {text.replace(mark, '')} or {float(text.replace(',', '.')):g}; "
                "state the decimal mark with " + hint("decimal", ".") + " or " + hint("decimal", ",")
            )
        if mark == decimal:
            return text.replace(",", ".")
    return text.replace(mark, "").replace(",", ".")


def parse_cell(cell: Any, decimal: str | None) -> tuple[float, int, str, str]:
    """Read one cell as (value, censor, unit, problem); see `ParsedNumbers`."""
    if cell is None:
        return math.nan, 0, "", ""
    if (decimal == "." and isinstance(cell, str) and "_" not in cell) or is_number(cell):
        try:
            value = float(cell)
            return (math.nan, 0, "", _INFINITE) if math.isinf(value) else (value, 0, "", "")
        except (ValueError, OverflowError):
            pass
    if is_empty(cell):
        return math.nan, 0, "", ""
    text = " ".join(cell.translate(_SIGNS).split()) if isinstance(cell, str) else ""
    match = _QUANTITY.fullmatch(text)
    if not match or (match[5] and not is_unit(match[5])):
        for pattern, unit, large, small in _TWO_PARTS:
            if parts := pattern.fullmatch(text.lower()):
                return int(parts[1]) * large + float(parts[2]) * small, 0, unit, ""
        return math.nan, 0, "", NOT_A_NUMBER
    relation, sign, number, exponent, unit = match.groups("")
    try:
        digits = _digits(number, decimal)
    except ValueError as error:
        return math.nan, 0, "", error.args[0]
    if digits.count(".") > 1 or not digits.replace(".", "").isdecimal():
        return math.nan, 0, "", NOT_A_NUMBER
    value = float(sign + digits + exponent)
    if math.isinf(value):
        return math.nan, 0, "", _INFINITE
    return value, {"": 0, "<": 1, ">": -1}[relation], unit, ""


def parse_numbers(cells: np.ndarray, decimal: str | None = ".") -> ParsedNumbers:
    """Read a column of cells. Nothing is raised: the caller knows which rows matter, and where they are."""
    if cells.dtype.kind in "iub":
        return ParsedNumbers(cells.astype(np.float64))
    if cells.dtype.kind == "f":
        values = cells.astype(np.float64)
        infinite = np.isinf(values)
        if not np.count_nonzero(infinite):
            return ParsedNumbers(values)
        return ParsedNumbers(np.where(infinite, np.nan, values), problems=np.where(infinite, _INFINITE, ""))
    if cells.dtype.kind in "mM":
        cells = objects(pd.Index(cells))
    codes, uniques = distinct(cells)
    if not uniques:
        return ParsedNumbers(np.empty(0))
    numbers, censor, units, problems = zip(*[parse_cell(cell, decimal) for cell in uniques], strict=True)
    return ParsedNumbers(
        np.array(numbers)[codes],
        np.array(censor, dtype=np.int32)[codes] if any(censor) else None,
        objects(units)[codes] if any(units) else None,
        objects(problems)[codes] if any(problems) else None,
    )


def subject_ids(cells: list[Any]) -> list[Any]:
    """Return IDs as integers if all of them are whole numbers, and otherwise as text."""
    ids = [unicodedata.normalize("NFC", id_text(cell).strip()) for cell in cells]
    whole = [_whole_id(text) for text in ids]
    return ids if None in whole else whole


def without_zero_decimals(id: str) -> str:
    """Return an ID such as "12.0" as "12", and any other as it is."""
    match = _ZERO_DECIMALS.fullmatch(id)
    return match[1] if match else id


def _whole_id(text: str) -> int | None:
    """Return the integer that an ID such as "12", "12.0" or "1.2000E+01" stands for, or None for any other."""
    if match := _WHOLE_ID.match(text):
        return int(match[0])
    return int(float(text)) if _TABLE_ID.fullmatch(text) and float(text).is_integer() else None
