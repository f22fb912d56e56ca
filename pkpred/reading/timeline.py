"""Each row's elapsed time, from numbers, clock times or NONMEM's date columns."""

import dataclasses
import datetime as dt
import re
from typing import Any, NoReturn

import numpy as np

from pkpred.errors import PkpredError, RecordsError, hint
from pkpred.reading.columns import Columns
from pkpred.reading.quantities import read_quantity
from pkpred.records import dialects
from pkpred.records.clock import Clock, instants, offset_name, zone_name
from pkpred.records.dialects import DATE_COLUMNS
from pkpred.records.hints import A_ZONE, set_aside
from pkpred.tables.cells import NOT_A_NUMBER, ParsedNumbers, distinct, parse_cell, parse_numbers, per_cell
from pkpred.tables.dates import DAY, HOUR, ORDERS, Fail, Stamps, crosses_february, read_stamps
from pkpred.units import convert


def _reporter(columns: Columns, name: str) -> Fail:
    """Return a function that raises the error for a row of the column ``name``."""
    return lambda i, cause: columns.fail(i, name, cause)


def _date_order(columns: Columns, name: str) -> str | None:
    """Return the date order that the option, NONMEM's column name or a header such as "Date (dd/mm/yy)" gives."""
    pattern = re.match(r"([dmy])\1*\W([dmy])\2*\W([dmy])", columns.units.get(name, "").lower())
    heading = "".join(pattern.groups()) if pattern else None
    return columns.options.date_order or DATE_COLUMNS.get(name) or (heading if heading in ORDERS else None)


def holds_clock_times(parsed: ParsedNumbers, cells: Any) -> bool:
    """Say whether a column holds dates or clock times, and not only numbers and slips of the keyboard."""
    if parsed.problems is None:
        return False
    for i in np.flatnonzero(parsed.problems == NOT_A_NUMBER)[:100]:
        if isinstance(cells[i], dt.date | dt.time | dt.timedelta) or re.search(
            r"\d[:hT]\d|\d ?[ap]\.?m|\w[-/. ]+\w+[-/., ]+\d|\d[a-z]{3}\d", str(cells[i])[:80], re.IGNORECASE
        ):
            return True
    return False


def read_span(columns: Columns, name: str) -> np.ndarray:
    """Read II or DUR from numbers, lengths of time, or hh:mm. It is NaN where empty."""
    cells = columns.cells[name]
    parsed = columns.parse(name)
    if parsed.problems is None or not (cells.dtype.kind == "m" or holds_clock_times(parsed, cells)):
        return read_quantity(columns, name, parsed)
    filled = np.flatnonzero((parsed.problems != "") | (parsed.values > 0) | (parsed.values < 0))

    def fail(i: int, cause: str) -> NoReturn:
        columns.fail(int(filled[i]), name, "it must be a length of time, as a number or hh:mm")

    stamps = read_stamps(cells[filled], fail, decimal=columns.decimal)
    if not np.isnan(stamps.day).all():
        fail(int(np.argmin(np.isnan(stamps.day))), "")
    parsed.values[filled] = stamps.time / HOUR
    columns.units[name] = "h"
    columns.used.add(name)
    return parsed.values


@dataclasses.dataclass(frozen=True, eq=False)
class Timeline:
    """The times of a table's rows.

    Attributes
    ----------
    time : (rows,): elapsed time.
    clock : the map to clock times, if the rows have full dates.
    of_day : (rows,): the hour of the day, if the rows have clock times.
    """

    time: np.ndarray
    clock: Clock | None = None
    of_day: np.ndarray | None = None


def has_times(columns: Columns) -> bool:
    """Say whether a table has a column of times, days or dates."""
    return not columns.cells.keys().isdisjoint(("TIME", "DAY", *DATE_COLUMNS))


def _date_column(columns: Columns, numbers: np.ndarray | None) -> str | None:
    """Return the name of the column of dates that goes with TIME, or None.

    ``numbers`` are the times, if they are plain numbers. A date column that is not NONMEM's may be there only
    for information, so it counts only if they look like times of day.
    """
    dates = [name for name in DATE_COLUMNS if name in columns]
    if len(dates) > 1:
        raise RecordsError(f"there are two date columns, {dates[0]} and {dates[1]}; keep one")
    if dates or "DAY" not in columns:
        return dates[0] if dates else None
    if numbers is None:
        return "DAY"
    days = distinct(np.asarray(columns.cells["DAY"]))[0]
    falls = _falls(numbers, columns.subject)
    return "DAY" if numbers.max() <= 24 and (falls & _falls(-days, columns.subject)).any() else None


def read_times(columns: Columns, reset: np.ndarray) -> Timeline:
    """Read each row's time. Only at a ``reset`` may times without a full date go back."""
    name = "TIME" if "TIME" in columns else _date_column(columns, None) or "TIME"
    columns.used.add(name)
    cells, parsed = _time_cells(columns, name)
    numeric = parsed is not None and not holds_clock_times(parsed, cells) and name == "TIME"
    time = read_quantity(columns, name, parsed) if numeric else None
    date = _date_column(columns, time)
    if time is not None:
        columns.refuse(np.isnan(time), name, "every row needs a time")
        if not date:
            _check_not_serial(columns, time)
            return Timeline(time)
    stamps = read_stamps(
        cells, _reporter(columns, name), order=_date_order(columns, name), decimal=columns.decimal
    )
    calendar = True
    undated = np.isnan(stamps.day)
    if not undated.all():
        columns.refuse(undated, name, "other rows have a date here, so this one needs one too")
        stamps = _with_times_of_day(columns, name, stamps)
    elif name != "TIME":
        raise RecordsError(f"the records have dates in {name} but no TIME column with the time of day")
    elif date:
        stamps, calendar = _with_dates(columns, date, stamps)
        if numeric:
            _check_hours_of_day(columns, date, stamps)
        columns.used.add(date)
    elif isinstance(cells[0], dt.timedelta | np.timedelta64):
        columns.units["TIME"] = "h"
        return Timeline(stamps.time / HOUR)
    columns.units.pop("TIME", None)
    if calendar and not stamps.yearless and not np.isnan(stamps.day).all():
        return _dated_timeline(columns, name, stamps)
    return _undated_timeline(columns, name, stamps, calendar, reset)


def _time_cells(columns: Columns, name: str) -> tuple[Any, ParsedNumbers | None]:
    """Return the cells of the column of times, and the same as numbers unless they are plainly clock times."""
    cells = columns.cells[name]
    if cells.dtype.kind in "mM":
        return cells, None
    if name == "TIME" and (form := _clock_format(columns)):
        return per_cell(cells, lambda cell: _as_clock_time(cell, form)), None
    if cells.dtype.kind == "O" and holds_clock_times(parse_numbers(cells[:1], columns.decimal), cells):
        return cells, None
    return cells, columns.parse(name)


def _dated_timeline(columns: Columns, name: str, stamps: Stamps) -> Timeline:
    """Return the hours since each subject's earliest row, and their clock, from stamps with full dates."""
    zone, shifting = _zone(columns, name, stamps)
    moments = instants(stamps, zone, _reporter(columns, name))
    origins = _earliest(moments, columns.subject)
    clock = Clock(origins, zone, "h", stamps.order, shifting)
    return Timeline((moments - origins[columns.subject]) / HOUR, clock, stamps.time / HOUR)


def _undated_timeline(
    columns: Columns, name: str, stamps: Stamps, calendar: bool, reset: np.ndarray
) -> Timeline:
    """Return the hours since each subject's earliest row, from stamps that lack a year or a date.

    ``calendar`` is false if the days are numbered, so that their order is certain.
    """
    subject = columns.subject
    if columns.options.zone:
        raise RecordsError(
            hint("timezone", columns.options.zone)
            + " needs full dates in the records, to tell when the clocks changed"
        )
    moments = np.nan_to_num(stamps.day) * DAY + np.nan_to_num(stamps.time) - np.nan_to_num(stamps.offset)
    if calendar:  # Sorting would hide a midnight or a new year that the rows cannot show.
        cause = f"that is earlier than the row above; add the {'year' if stamps.yearless else 'date'}"
        columns.refuse(_falls(moments, subject) & ~reset, name, cause)
    if stamps.yearless and crosses_february(stamps.day):
        columns.fail(
            int(np.argmax(stamps.day)), name, "the dates span the end of February, so they need a year"
        )
    columns.units["TIME"] = "h"
    return Timeline((moments - _earliest(moments, subject)[subject]) / HOUR, None, stamps.time / HOUR)


def _clock_format(columns: Columns) -> str:
    """Return "hh.mm" or "hhmm" if that is the stated unit of TIME, and otherwise ""."""
    unit = (columns.stated_unit("TIME") or columns.units.get("TIME", "")).lower()
    return unit if unit in ("hh.mm", "hhmm") else ""


def _as_clock_time(cell: Any, form: str) -> Any:
    """Return a number in the form "hh.mm" or "hhmm" as text such as "8:30". Any other cell stays as it is."""
    value, _, _, problem = parse_cell(cell, None)
    if problem or np.isnan(value):
        return cell
    hour, minute = divmod(round(value * 100 if form == "hh.mm" else value), 100)
    return f"{hour}:{minute:02}"


def _with_times_of_day(columns: Columns, name: str, stamps: Stamps) -> Stamps:
    """Return the stamps with a time of day for each date that has none.

    That is the one in the option ``fill``; or else midnight, unless the time matters or other rows have one.
    """
    timeless = np.isnan(stamps.time)
    if "TIME" in columns.options.fill:

        def fail(i: int, cause: str) -> NoReturn:
            raise RecordsError("fill: TIME must be a time of day, such as 08:00; " + cause)

        filler = read_stamps(np.array([columns.options.fill["TIME"]], object), fail).time[0]
        return dataclasses.replace(stamps, time=np.where(timeless, filler, stamps.time))
    cause = "it needs a time of day; write one, or give all such rows one with "
    cause += hint("fill", {"TIME": "00:00"})
    if not timeless.all():
        for test in columns.tests:  # the time of an unusual test matters only if a model reads it
            if test not in columns or dialects.is_known(test):
                continue
            rows = timeless & ~columns.empty(test)
            if rows.any():
                columns.unusable[test] = columns.error(rows.argmax(), name, cause).message
                timeless &= ~rows
        columns.refuse(timeless, name, cause)
    elif columns.joined or name != "TIME":
        columns.refuse(~(columns.empty("AMT") & columns.empty("RATE") & columns.empty("DV")), name, cause)
    return dataclasses.replace(stamps, time=np.nan_to_num(stamps.time))


def time_to_end(columns: Columns, timeline: Timeline, rows: np.ndarray) -> np.ndarray:
    """Return how long after its own time the END of each of these rows is, in the unit of TIME."""
    index = np.flatnonzero(rows)
    columns.used.add("END")

    def fail(i: int, cause: str) -> NoReturn:
        columns.fail(
            index[i], "END", cause + "; if it is not the end of an infusion, pass " + set_aside("END")
        )

    timeless = np.zeros(len(index), bool)
    if timeline.of_day is None:
        length = _elapsed_ends(columns, index, fail) - timeline.time[index]
    else:
        clock = timeline.clock
        ends = read_stamps(columns.cells["END"][index], fail, order=clock.date_order if clock else None)
        timeless = np.isnan(ends.time)
        length = (ends.time / HOUR - timeline.of_day[index]) % 24
        if clock and not np.isnan(ends.day).any():
            since = instants(ends, clock.zone, fail) - clock.origins[columns.subject[index]]
            length = since / HOUR - timeline.time[index]
    if "FREQUENCY" in columns:
        every = per_cell(columns.cells["FREQUENCY"], dialects.hours_between_doses, float)[index]
        orders = length + 24 * timeless > every
        if orders.any():
            cause = "the next is due before END, so the row is an order; give each dose its row, or use II and ADDL"
            columns.fail(index[orders.argmax()], "FREQUENCY", cause)
    if timeless.any():
        fail(int(timeless.argmax()), "it needs a time of day")
    length = length.round(9)
    if (length < 0).any():
        fail(int(np.argmax(length < 0)), "that is before the dose began")
    return length


def _elapsed_ends(columns: Columns, index: np.ndarray, fail: Fail) -> np.ndarray:
    """Return the END of the rows in ``index`` in the unit of TIME, for a table of elapsed times."""
    parsed = columns.parse("END")
    if parsed.problems is not None:
        wrong = parsed.problems[index] != ""
        if wrong.any():
            fail(int(wrong.argmax()), parsed.problems[index][wrong][0])
    ends = read_quantity(columns, "END", parsed)[index]
    if "END" not in columns.units:
        return ends
    if "TIME" not in columns.units:
        fail(0, "it has a unit, so TIME needs one too, as in " + hint("units", {"TIME": "h"}))
    try:
        return convert(ends, columns.units["END"], columns.units["TIME"])
    except PkpredError as error:
        fail(0, error.message)


def _check_not_serial(columns: Columns, time: np.ndarray) -> None:
    """Refuse times that look like a spreadsheet's date-times without their format, which are days since 1900."""
    if "TIME" not in columns.units and time[0] > 40_000 and time.min() > 40_000 and time.max() < 55_000:
        cause = (
            "that looks like a spreadsheet's number for a date and time; format the column as dates, "
            "or state the unit of elapsed time, as in " + hint("units", {"TIME": "h"})
        )
        columns.refuse(time != np.floor(time), "TIME", cause)


def _with_dates(columns: Columns, name: str, times: Stamps) -> tuple[Stamps, bool]:
    """Join times of day to their date column. Also say whether that column holds dates, and not numbers of days."""
    cells = columns.cells[name]
    order = _date_order(columns, name)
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
    columns.refuse(clash, name, "its time of day differs from TIME; choose with " + set_aside(name))
    return Stamps(dates.day, times.time, times.offset, dates.order, dates.yearless), True


def _check_hours_of_day(columns: Columns, name: str, stamps: Stamps) -> None:
    """Refuse numbers beside a date that may not be hours of the day.

    They may be elapsed times, fractions of a day, or hours with minutes after the point.
    """
    subject = columns.subject
    if stamps.time.max() < HOUR:
        cause = "that may be a spreadsheet's fraction of a day; write it as hh:mm"
        columns.refuse(stamps.time > 0, "TIME", cause)
    wrong = (stamps.time < 0) | (stamps.time > DAY)
    if not wrong.any() and stamps.time.min() == 0 and not _falls(stamps.time, subject).any():
        wrong = _falls(-stamps.day, subject)
    cause = f"beside {name} a number is the hour of the day, but this may be elapsed time; if it is, pass "
    cause += set_aside(name) + ", and if not, write it as hh:mm or pass " + hint("units", {"TIME": "hhmm"})
    columns.refuse(wrong, "TIME", cause)
    hundredths = stamps.time % HOUR / HOUR * 100
    may_be_minutes = np.abs(hundredths - hundredths.round()).max() < 1e-4 and hundredths.max() < 59.5
    is_nonmem = DATE_COLUMNS.get(name) or columns.written(name).upper() == "DATE=DROP"
    if may_be_minutes and not is_nonmem and "TIME" not in columns.units:
        cause = "its decimals may be minutes; pass " + hint("units", {"TIME": "hh.mm"})
        cause += " if so, and " + hint("units", {"TIME": "h"}) + " if not"
        columns.refuse(hundredths > 0, "TIME", cause)


def _zone(columns: Columns, name: str, stamps: Stamps) -> tuple[str | None, bool]:
    """Return the zone that results are given in, and whether the offsets show it to be an unnamed, shifting one."""
    local = np.isnan(stamps.offset)
    stated = columns.options.zone
    if stated or local.all():
        return stated, False
    columns.refuse(
        local, name, "other rows have an offset from UTC; add one, or state a zone, such as " + A_ZONE
    )
    named = zone_name(getattr(columns.cells[name][0], "tzinfo", None))
    if named:
        return named, False
    return offset_name(stamps.offset[np.argmax(stamps.day * DAY + stamps.time)]), bool(np.ptp(stamps.offset))


def _earliest(moments: np.ndarray, subject: np.ndarray) -> np.ndarray:
    """Return each subject's earliest moment, (subjects,)."""
    earliest = np.full(subject.max() + 1, moments.max())
    np.minimum.at(earliest, subject, moments)
    return earliest


def _falls(values: np.ndarray, subject: np.ndarray) -> np.ndarray:
    """Mark the rows that have a smaller value than the same subject's row above."""
    order = np.argsort(subject, kind="stable")
    falls = np.zeros(len(values), dtype=bool)
    falls[order[1:]] = (np.diff(values[order]) < 0) & (np.diff(subject[order]) == 0)
    return falls
