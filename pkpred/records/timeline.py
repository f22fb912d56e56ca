"""Each row's elapsed time, from numbers, clock times or NONMEM's date columns; and the order of the rows."""

import dataclasses
import datetime as dt
import re
from typing import Any, NoReturn

import numpy as np

from pkpred.errors import RecordsError
from pkpred.records.cells import NOT_A_NUMBER, Numbers
from pkpred.records.clock import Clock, instants, offset_name, zone_name
from pkpred.records.columns import DATE_COLUMNS, Columns
from pkpred.records.dates import DAY, HOUR, ORDERS, Fail, Stamps, crosses_february, read_stamps


def _reporter(columns: Columns, name: str) -> Fail:
    def fail(i: int, cause: str) -> NoReturn:
        columns.fail(i, name, cause)

    return fail


def _order(columns: Columns, name: str, stated: str | None) -> str | None:
    """The date order given by option, by NONMEM's column name, or by a header such as "Date (dd/mm/yy)"."""
    pattern = re.match(r"([dmy])\1*\W([dmy])\2*\W([dmy])", columns.units.pop(name, "").lower())
    heading = "".join(pattern.groups()) if pattern else None
    return stated or DATE_COLUMNS.get(name) or (heading if heading in ORDERS else None)


def _holds_clock_times(parsed: Numbers, cells: Any) -> bool:
    """Whether a column holds more than numbers and slips of the keyboard."""
    if parsed.problems is None:
        return False
    for i in np.flatnonzero(parsed.problems == NOT_A_NUMBER)[:100]:
        if isinstance(cells[i], dt.date | dt.time | dt.timedelta) or re.search(
            r"\d[:hT]\d|\d ?[ap]\.?m|\w[-/. ]+\w+[-/., ]+\d|\d[a-z]{3}\d", str(cells[i])[:80], re.IGNORECASE
        ):
            return True
    return False


def read_span(columns: Columns, name: str) -> np.ndarray:
    """II or DUR, NaN where empty: numbers, lengths of time, or hh:mm."""
    cells = columns.cells[name]
    parsed = columns.parse(name)
    if parsed.problems is None or not (cells.dtype.kind == "m" or _holds_clock_times(parsed, cells)):
        return columns.quantity(name, parsed)
    filled = np.flatnonzero((parsed.problems != "") | (parsed.values > 0) | (parsed.values < 0))

    def fail(i: int, cause: str) -> NoReturn:
        columns.fail(int(filled[i]), name, "it must be a length of time, as a number or hh:mm")

    stamps = read_stamps(cells[filled], fail, decimal=columns.decimal)
    if not np.isnan(stamps.day).all():
        fail(int(np.argmin(np.isnan(stamps.day))), "")
    parsed.values[filled] = stamps.time / HOUR
    columns.units[name] = "h"
    return parsed.values


def read_times(
    columns: Columns, subject: np.ndarray, reset: np.ndarray, *, date_order: str | None, timezone: str | None
) -> tuple[np.ndarray, Clock | None, set[str]]:
    """Elapsed times (rows,), the clock if there are full dates, and the names of the columns used."""
    dates = [name for name in DATE_COLUMNS if name in columns]
    if len(dates) > 1:
        raise RecordsError(f"there are two date columns, {dates[0]} and {dates[1]}; keep one")
    name = "TIME" if "TIME" in columns else dates[0]
    cells = columns.cells[name]
    parsed = None if cells.dtype.kind in "mM" else columns.parse(name)
    numeric = parsed is not None and not _holds_clock_times(parsed, cells)
    if numeric and name == "TIME":
        time = columns.quantity(name, parsed)
        columns.refuse(np.isnan(time), name, "every row needs a time")
        if not dates:
            _check_not_serial(columns, time)
            return time, None, {name}
    fail = _reporter(columns, name)
    stamps = read_stamps(cells, fail, order=_order(columns, name, date_order), decimal=columns.decimal)
    used, calendar = {name}, True
    undated = np.isnan(stamps.day)
    if name != "TIME" and (undated.all() or not np.nan_to_num(stamps.time).any()):
        raise RecordsError(f"the records have dates in {name} but no TIME column with the time of day")
    if not undated.all():
        columns.refuse(undated, name, "other rows have a date here, so this one needs one too")
        if not np.isnan(stamps.time).all():
            columns.refuse(np.isnan(stamps.time), name, "it needs a time of day, as the other rows have")
    elif dates:
        stamps, calendar = _with_dates(columns, dates[0], stamps, date_order)
        if numeric:
            _check_hours_of_day(columns, dates[0], stamps, subject)
        used.add(dates[0])
    elif isinstance(cells[0], dt.timedelta | np.timedelta64):
        columns.units["TIME"] = "h"
        return stamps.time / HOUR, None, used
    if calendar and not stamps.yearless and not np.isnan(stamps.day).all():
        zone, shifting = _zone(columns, name, stamps, timezone)
        moments = instants(stamps, zone, fail)
        origins = _earliest(moments, subject)
        return (moments - origins[subject]) / HOUR, Clock(origins, zone, "h", stamps.order, shifting), used
    if timezone:
        raise RecordsError("timezone= needs full dates in the records, to tell when the clocks changed")
    moments = np.nan_to_num(stamps.day) * DAY + np.nan_to_num(stamps.time) - np.nan_to_num(stamps.offset)
    if calendar:  # Sorting would hide a midnight or a new year that the rows cannot show.
        cause = f"that is earlier than the row above; add the {'year' if stamps.yearless else 'date'}"
        columns.refuse(_falls(moments, subject) & ~reset, name, cause)
    if stamps.yearless and crosses_february(stamps.day):
        fail(int(np.argmax(stamps.day)), "the dates span the end of February, so they need a year")
    columns.units["TIME"] = "h"
    return (moments - _earliest(moments, subject)[subject]) / HOUR, None, used


def _check_not_serial(columns: Columns, time: np.ndarray) -> None:
    """A spreadsheet's date-times lose their format easily, and are then days since 1900."""
    if "TIME" not in columns.units and time[0] > 40_000 and time.min() > 40_000 and time.max() < 55_000:
        cause = (
            "that looks like a spreadsheet's number for a date and time; format the column as dates, "
            'or state the unit of elapsed time, as in units={"TIME": "h"}'
        )
        columns.refuse(time != np.floor(time), "TIME", cause)


def _with_dates(columns: Columns, name: str, times: Stamps, date_order: str | None) -> tuple[Stamps, bool]:
    """Times of day joined to their date column, and whether that holds dates rather than day numbers."""
    cells = columns.cells[name]
    order = _order(columns, name, date_order)
    if cells.dtype.kind != "M":
        parsed = columns.parse(name)
        days = parsed.values
        if parsed.problems is None:
            columns.refuse(np.isnan(days), name, "every row needs a date")
            columns.refuse(days != np.floor(days), name, "it must be a date or a whole day number")
            if np.all(np.abs(days) < 100_000):
                return dataclasses.replace(times, day=days), False
            cells = np.array([f"{day:.0f}" for day in days], dtype=object)  # 20260304
    dates = read_stamps(cells, _reporter(columns, name), order=order)
    columns.refuse(np.isnan(dates.day), name, "it must be a date, as the other rows have")
    clash = (dates.time > 0) & (dates.time != times.time)
    columns.refuse(clash, name, f'its time of day differs from TIME; choose with columns={{"{name}": None}}')
    return Stamps(dates.day, times.time, times.offset, dates.order, dates.yearless), True


def _check_hours_of_day(columns: Columns, name: str, stamps: Stamps, subject: np.ndarray) -> None:
    """Beside a date, a number is the hour of the day. Refuse numbers that look like elapsed time instead."""
    if stamps.time.max() < HOUR:
        cause = "that may be a spreadsheet's fraction of a day; write it as hh:mm"
        columns.refuse(stamps.time > 0, "TIME", cause)
    wrong = (stamps.time < 0) | (stamps.time > DAY)
    if not wrong.any() and stamps.time.min() == 0 and not _falls(stamps.time, subject).any():
        wrong = _falls(-stamps.day, subject)
    cause = (
        f"beside {name} a number is the hour of the day, but this may be elapsed time; "
        f'if it is, pass columns={{"{name}": None}}, and if not, write it as hh:mm'
    )
    columns.refuse(wrong, "TIME", cause)


def _zone(columns: Columns, name: str, stamps: Stamps, stated: str | None) -> tuple[str | None, bool]:
    """The zone that results are given in, and whether the offsets show it to be an unnamed, shifting one."""
    local = np.isnan(stamps.offset)
    if stated or local.all():
        return stated, False
    columns.refuse(local, name, "other rows have an offset from UTC; add one, or state timezone=")
    named = zone_name(getattr(columns.cells[name][0], "tzinfo", None))
    if named:
        return named, False
    return offset_name(stamps.offset[np.argmax(stamps.day * DAY + stamps.time)]), bool(np.ptp(stamps.offset))


def _earliest(moments: np.ndarray, subject: np.ndarray) -> np.ndarray:
    earliest = np.full(subject.max() + 1, moments.max())
    np.minimum.at(earliest, subject, moments)
    return earliest


def _falls(values: np.ndarray, subject: np.ndarray) -> np.ndarray:
    """Which rows have a smaller value than the same subject's row above."""
    order = np.argsort(subject, kind="stable")
    falls = np.zeros(len(values), dtype=bool)
    falls[order[1:]] = (np.diff(values[order]) < 0) & (np.diff(subject[order]) == 0)
    return falls


def arrange(
    columns: Columns, subject: np.ndarray, time: np.ndarray, reset: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray, np.ndarray]:
    """Group rows by subject and sort them by time between resets.

    Returns the input index of each arranged row (None if nothing moves), the subjects' offsets, and
    each arranged row's period.
    """
    offsets = np.zeros(len(columns.ids) + 1, dtype=np.int64)
    np.cumsum(np.bincount(subject), out=offsets[1:])
    order = None
    if np.count_nonzero(subject[1:] < subject[:-1]):
        order = np.argsort(subject, kind="stable")
        subject, time, reset = subject[order], time[order], reset[order]
    starts = reset.copy()
    starts[offsets[:-1]] = True
    period = np.zeros(len(time), dtype=np.int32)
    if np.count_nonzero(reset):
        run, first = np.cumsum(starts) - 1, np.flatnonzero(starts)
        early = (reset[first][run]) & (time < time[first][run])
        if early.any():
            i, inputs = int(np.argmax(early)), np.arange(len(time)) if order is None else order
            cause = f"that is earlier than the reset above it, in row {columns.rows[inputs[first[run[i]]]]}"
            columns.fail(inputs[i], "TIME", cause)
        period[first[1:]] = time[first[1:]] < np.maximum.reduceat(time, first)[:-1]
        period = np.cumsum(period, dtype=np.int32)
        period -= period[offsets[:-1]][subject]
    if np.count_nonzero((time[1:] < time[:-1]) & ~starts[1:]):
        by_time = np.lexsort((time, np.cumsum(starts)))
        order = by_time if order is None else order[by_time]
    return order, offsets, period
