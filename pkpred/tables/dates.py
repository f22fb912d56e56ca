"""Reads dates and times of day from cells. The order of day and month is proved by the cells or stated."""

import datetime as dt
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from pkpred.errors import hint
from pkpred.tables.cells import coded, distinct, is_empty, is_number, parse_cell

HOUR = 3_600_000_000  # microseconds
DAY = 24 * HOUR
ORDERS = ("dmy", "mdy", "ymd", "ydm")
Fail = Callable[[int, str], NoReturn]  # reports why the cell at an index cannot be used

_EPOCH = dt.date(1970, 1, 1).toordinal()
_LEAP_YEAR = 2000  # stands in where dates have no year
_MONTHS = "january february march april may june july august september october november december"
_MONTH = {
    name[:length]: number for number, name in enumerate(_MONTHS.split(), 1) for length in (3, 4, len(name))
}
_FILLER = re.compile(r"st|nd|rd|th|of|at|(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?")
_TIME = re.compile(
    r"(?:^|(?<=\d)t|[ ,_]+|(?<=[a-z]\d{4}):|(?<=[a-z]\d\d):)"
    r"(?P<hour>\d{1,5})(?:[:h](?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?|(?= ?[ap]\.?m))"
    r" ?(?:(?P<half>[ap])\.?m\.?|h|hrs?)? ?(?P<utc>z|utc|gmt)?(?P<offset>[+-]\d\d(?::?\d\d)?)?$"
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d)?)?|\d{8}T\d{4,6}Z?")
_OF_DAY = re.compile(r"([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d)?")
_DATED = re.compile(rf"[^:]*\d(?P<mark>[ T]){_OF_DAY.pattern}")
_UNREADABLE = "it must be a number or a clock time such as 2026-03-04 08:30"

# A date under each order that could give one, as days since 1970. The key "" means that no order is needed.
_Readings = dict[str, int]


@dataclass(frozen=True)
class _Cell:
    """The parts of one cell, each None if it has no such part."""

    readings: _Readings | None = None
    time: int | None = None  # microseconds since midnight
    offset: int | None = None  # microseconds ahead of UTC
    yearless: bool = False


@dataclass(frozen=True, eq=False)
class Stamps:
    """A column of dates, times of day or both. Arrays have one entry per cell, NaN where it has no such part.

    Attributes
    ----------
    day : days since 1970.
    time : microseconds since midnight.
    offset : microseconds ahead of UTC.
    order : the order of day, month and year, if one was stated or proved.
    yearless : whether the dates have only a day and a month.
    """

    day: np.ndarray
    time: np.ndarray
    offset: np.ndarray
    order: str | None
    yearless: bool


def _day(order: str, parts: list[str]) -> int | None:
    """Return the days since 1970 of a date's ``parts`` in this order, such as "dmy"; None if there is no such date."""
    fields = dict(zip(order if len(parts) == 3 else order.replace("y", ""), parts, strict=True))
    year = fields.get("y", str(_LEAP_YEAR))
    if len(year) not in (2, 4) or len(fields["d"]) > 2 or not (year + fields["d"]).isdecimal():
        return None
    if fields["m"] not in _MONTH and (len(fields["m"]) > 2 or not fields["m"].isdecimal()):
        return None
    century = 0
    if len(year) == 2:
        century = 2000 if int(year) < 69 else 1900  # the POSIX rule
    try:
        month = _MONTH.get(fields["m"]) or int(fields["m"])
        return dt.date(century + int(year), month, int(fields["d"])).toordinal() - _EPOCH
    except ValueError:
        return None


def _read_date(text: str, stated_order: str | None) -> tuple[_Readings, bool]:
    """Return a date under each order that could give one, and whether it lacks a year.

    Raises ValueError with the cause.
    """
    parts = [part for part in re.findall(r"\d+|[^\W\d_]+", text) if not _FILLER.fullmatch(part)]
    if len(parts) == 1 and len(parts[0]) == 8:
        parts = [parts[0][:4], parts[0][4:6], parts[0][6:]]
    if len(parts) not in (2, 3) or ":" in text:
        raise ValueError(_UNREADABLE)
    has_month_name = any(part in _MONTH for part in parts)
    if len(parts[0]) == 4 and parts[0].isdecimal():
        orders = {"": "ydm" if stated_order == "ydm" else "ymd"}
    elif has_month_name and not (stated_order or "").startswith("y"):
        orders = {"": "mdy" if parts[0] in _MONTH else "dmy"}
    else:
        orders = {order: order for order in ([stated_order] if stated_order else ORDERS[: len(parts)])}
    days = {key: _day(order, parts) for key, order in orders.items()}
    readings = {key: day for key, day in days.items() if day is not None}
    if not readings:
        if not all(part.isdecimal() or part in _MONTH for part in parts):
            raise ValueError(_UNREADABLE)
        raise ValueError("there is no such date" + (f" in the order {stated_order}" if stated_order else ""))
    return readings, len(parts) == 2


def _read_text(text: str, stated_order: str | None) -> _Cell:
    """Return the parts of text that holds a date, a time of day or both. Raises ValueError with the cause."""
    text = " ".join(text.lower().split())
    if len(text) > 80:
        raise ValueError(_UNREADABLE)
    match = _TIME.search(text)
    if not match:
        readings, yearless = _read_date(text, stated_order)
        return _Cell(readings, yearless=yearless)
    hour = int(match["hour"])
    minute = int(match["minute"] or 0)
    second = float((match["second"] or "0").replace(",", "."))
    if minute > 59 or second >= 60 or (match["half"] and not 1 <= hour <= 12):
        raise ValueError("there is no such time of day")
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"] == "p")
    time = round(((hour * 60 + minute) * 60 + second) * 1e6)
    offset = 0 if match["utc"] else None
    if match["offset"]:
        digits = match["offset"][1:].replace(":", "")
        minutes = int(digits[:2]) * 60 + int(digits[2:] or 0)
        if minutes > 15 * 60:
            raise ValueError("there is no such offset from UTC")
        offset = minutes * HOUR // 60 * (-1 if match["offset"][0] == "-" else 1)
    if not match.start():
        return _Cell(None, time, offset)
    if time > DAY:
        raise ValueError("there is no such time of day")
    readings, yearless = _read_date(text[: match.start()], stated_order)
    return _Cell(readings, time, offset, yearless)


def _since_midnight(time: dt.time | dt.datetime) -> int:
    """Return a time of day in microseconds."""
    return ((time.hour * 60 + time.minute) * 60 + time.second) * 1_000_000 + time.microsecond


def read_cell(cell: Any, stated_order: str | None = None, decimal: str | None = ".") -> _Cell:
    """Return the parts of one cell. A bare number is hours. Raises ValueError with the cause."""
    if is_empty(cell):
        raise ValueError("every row needs a time")
    if isinstance(cell, str) and stated_order != "ydm" and _ISO.fullmatch(cell):
        try:
            cell = dt.datetime.fromisoformat(cell) if len(cell) > 10 else dt.date.fromisoformat(cell)
        except ValueError:
            return _read_text(cell, stated_order)
    elif isinstance(cell, np.datetime64):
        cell = pd.Timestamp(cell)
    elif isinstance(cell, np.timedelta64):
        cell = pd.Timedelta(cell)
    if isinstance(cell, dt.datetime):
        offset = cell.utcoffset()
        ahead = None if offset is None else offset // dt.timedelta(microseconds=1)
        return _Cell({"": cell.toordinal() - _EPOCH}, _since_midnight(cell), ahead)
    if isinstance(cell, dt.date):
        return _Cell({"": cell.toordinal() - _EPOCH})
    if isinstance(cell, dt.time):
        return _Cell(None, _since_midnight(cell))
    if isinstance(cell, dt.timedelta):
        return _Cell(None, round(cell.total_seconds() * 1e6))
    hours, censor, unit, problem = parse_cell(cell, decimal)
    if not (problem or censor or unit) and abs(hours) < 1e6:
        return _Cell(None, round(hours * HOUR))
    if is_number(cell) or not isinstance(cell, str):
        raise ValueError(_UNREADABLE)
    return _read_text(cell, stated_order)


def _distinct_parts(cells: Any) -> tuple[np.ndarray, Any, Any]:
    """Return each cell's code, the distinct cells to read, and the microseconds to add to each cell's time.

    A column has far fewer dates and times of day than pairs of them. So where every cell ends in a plain time of day,
    each date is read once, at midnight.
    """
    first = cells[0] if len(cells) else None
    match = isinstance(first, str) and _DATED.fullmatch(first)
    if match and pd.api.types.infer_dtype(cells, skipna=False) == "string":
        mark = match["mark"]
        part_codes, parts = coded(chain.from_iterable(map(str.rpartition, cells.tolist(), repeat(mark))))
        # Each cell has given three parts: its date, the mark, and its time of day.
        codes, date_parts = distinct(part_codes[::3])
        time_codes, time_parts = distinct(part_codes[2::3])
        dates = [f"{parts[i]}{mark}00:00" for i in date_parts]
        times = [parts[i] for i in time_parts]
        if all(map(_DATED.fullmatch, dates)) and all(map(_OF_DAY.fullmatch, times)):
            since_midnight = np.array([_read_text(time, None).time for time in times], np.float64)
            return codes, dates, since_midnight[time_codes]
    return *distinct(cells), 0


def read_stamps(cells: Any, fail: Fail, *, order: str | None = None, decimal: str | None = ".") -> Stamps:
    """Read a column of dates, times of day or both, with one order of day, month and year for all of it."""
    if cells.dtype.kind == "M":
        return _typed_stamps(pd.DatetimeIndex(cells), fail, order)
    codes, uniques, time_to_add = _distinct_parts(
        cells if cells.dtype.kind != "m" else pd.Index(cells).to_numpy(dtype=object)
    )

    def refuse(code: int, cause: str) -> NoReturn:
        fail(int(np.argmax(codes == code)), cause)

    parsed: list[_Cell] = []
    possible_orders = list(ORDERS)
    for code, unique in enumerate(uniques):
        try:
            cell = read_cell(unique, order, decimal)
        except ValueError as error:
            refuse(code, error.args[0])
        if cell.readings and "" not in cell.readings:
            remaining = [candidate for candidate in possible_orders if candidate in cell.readings]
            if not remaining:
                refuse(
                    code, f"the dates above it are in the order {' or '.join(possible_orders)}, and it is not"
                )
            possible_orders = remaining
        if parsed and cell.yearless != parsed[0].yearless:
            refuse(code, "either all dates have a year or none has")
        parsed.append(cell)
    days = np.full(len(parsed), np.nan)
    for code, cell in enumerate(parsed):
        if cell.readings and "" in cell.readings:
            days[code] = cell.readings[""]
        elif cell.readings:
            readings = {candidate: cell.readings[candidate] for candidate in possible_orders}
            if len(set(readings.values())) > 1:
                refuse(code, _ambiguity(readings, cell.yearless))
            days[code] = readings[possible_orders[0]]
    return Stamps(
        days[codes],
        np.array([cell.time for cell in parsed], dtype=np.float64)[codes] + time_to_add,
        np.array([cell.offset for cell in parsed], dtype=np.float64)[codes],
        order or (possible_orders[0] if len(possible_orders) == 1 else None),
        any(cell.yearless for cell in parsed),
    )


def _ambiguity(readings: _Readings, yearless: bool) -> str:
    """Return the message for a date that differs between orders, with the option that chooses each."""
    cause = "the date is ambiguous: read the records"
    for order, day in readings.items():
        date = dt.date.fromordinal(day + _EPOCH)
        year = "" if yearless else f" {date.year}"
        cause += " with " + hint("date_order", order) + f" for {date.day} {date:%B}{year} or"
    return cause + " write it year first"


def _typed_stamps(index: pd.DatetimeIndex, fail: Fail, order: str | None) -> Stamps:
    """Return the stamps of a column that pandas already holds as date-times."""
    if index.hasnans:
        fail(int(np.argmax(index.isna())), "every row needs a time")
    index = index.as_unit("us")
    wall = index.tz_localize(None).asi8
    offset = np.full(len(index), np.nan) if index.tz is None else (wall - index.asi8).astype(np.float64)
    return Stamps((wall // DAY).astype(np.float64), (wall % DAY).astype(np.float64), offset, order, False)


def crosses_february(days: np.ndarray) -> bool:
    """Say whether dates without a year lie on both sides of a 29 February that may or may not have existed."""
    leap_day = dt.date(_LEAP_YEAR, 2, 29).toordinal() - _EPOCH
    return bool(days.min() < leap_day < days.max() and leap_day not in days)
