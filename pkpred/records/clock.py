"""The map between clock times and elapsed time, with time zones and clock changes."""

import datetime as dt
import re
from dataclasses import dataclass
from typing import Any, NoReturn
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from pkpred.arguments import check_length
from pkpred.errors import RecordsError, hint
from pkpred.quantities import quantity_of
from pkpred.records.hints import A_ZONE
from pkpred.tables.cells import is_number, objects, parse_cell, shown
from pkpred.tables.dates import DAY, HOUR, Fail, Stamps, read_stamps
from pkpred.units import convert, unstated_unit

_STATE_THE_ZONE = "read the records with their zone, such as " + A_ZONE
_YEARS = (-98_000, 106_000)  # days since 1970: about 1700 to 2260, within which pandas knows the zones


@dataclass(frozen=True, eq=False)
class Clock:
    """When each subject's time 0 was.

    Attributes
    ----------
    origins : int64, (subjects,): microseconds since 1970, in UTC if there is a zone.
    zone : such as "Europe/Paris" or "UTC+01:00"; None for a clock that never changes.
    unit : the unit of elapsed time.
    date_order : how a date such as 03/04/2026 is read, if the records settled that.
    shifting : whether the records gave several offsets from UTC but no zone, so that further times need one.
    """

    origins: np.ndarray
    zone: str | None = None
    unit: str = "h"
    date_order: str | None = None
    shifting: bool = False

    @property
    def tick(self) -> float:
        """Microseconds in one unit of elapsed time."""
        return convert(float(HOUR), self.unit, "h")

    def elapsed(self, cells: Any, subject: int) -> np.ndarray:
        """Return the elapsed times, (times,), of an array of clock times, for the subject at this position."""

        def fail(i: int, cause: str) -> NoReturn:
            raise RecordsError(f"the time {shown(cells[i])}: " + cause)

        stamps = read_stamps(cells, fail, order=self.date_order)
        undated = np.isnan(stamps.day)
        local = np.isnan(stamps.offset)
        if stamps.yearless or undated.any():
            fail(int(np.argmax(undated)), "it needs a full date, as in 2026-03-04 08:30")
        if self.zone is None and not local.all():
            fail(int(np.argmin(local)), "it has a time zone and the records have none; " + _STATE_THE_ZONE)
        if self.shifting and local.any():
            fail(int(np.argmax(local)), "it needs an offset from UTC; or " + _STATE_THE_ZONE)
        return (instants(stamps, self.zone, fail) - self.origins[subject]) / self.tick

    def times(self, elapsed: np.ndarray, origins: np.ndarray) -> pd.DatetimeIndex:
        """Return the clock times that lie ``elapsed`` after ``origins``."""
        steps = np.round(elapsed * self.tick)
        days = (origins + steps) / DAY
        if not np.all((days > _YEARS[0]) & (days < _YEARS[1])):
            raise RecordsError("these times are too far from the records to be given as clock times")
        index = pd.DatetimeIndex((origins + steps.astype(np.int64)).astype("datetime64[us]"))
        return index if self.zone is None else index.tz_localize("UTC").tz_convert(zone_info(self.zone))


def zone_info(zone: str) -> dt.tzinfo:
    """Return the time zone with this name, which may be an offset such as "UTC+01:00"."""
    offset = re.fullmatch(r"(?:UTC)?([+-])([01]\d):([0-5]\d)", zone)
    if offset:
        sign = -1 if offset[1] == "-" else 1
        return dt.timezone(sign * dt.timedelta(hours=int(offset[2]), minutes=int(offset[3])))
    try:
        return ZoneInfo(zone)
    except (KeyError, ValueError, OSError) as error:
        raise RecordsError(
            f'unknown time zone {zone!r}; use a name such as "Europe/Paris" or "UTC"'
        ) from error


def zone_name(zone: Any) -> str | None:
    """Return the name of a time zone object, or None if it has none."""
    if zone is dt.UTC:
        return "UTC"
    return getattr(zone, "key", None) or getattr(zone, "zone", None)


def offset_name(offset: float) -> str:
    """Return the name of the zone that is always ``offset`` microseconds ahead of UTC."""
    hours, minutes = divmod(round(abs(offset) * 60 / HOUR), 60)
    return f"UTC{'-' if offset < 0 else '+'}{hours:02}:{minutes:02}" if offset else "UTC"


def instants(stamps: Stamps, zone: str | None, fail: Fail) -> np.ndarray:
    """Return dated stamps as microseconds since 1970 (int64). Stamps without an offset are local to ``zone``."""
    remote = (stamps.day <= _YEARS[0]) | (stamps.day >= _YEARS[1])
    if remote.any():
        fail(int(np.argmax(remote)), "the year must be between 1702 and 2259")
    wall = stamps.day.astype(np.int64) * DAY + np.nan_to_num(stamps.time).astype(np.int64)
    moments = wall - np.nan_to_num(stamps.offset).astype(np.int64)
    local = np.flatnonzero(np.isnan(stamps.offset))
    if zone is None or not len(local):
        return moments
    index = pd.DatetimeIndex(wall[local].astype("datetime64[us]"))
    tzinfo = zone_info(zone)
    placed = index.tz_localize(tzinfo, ambiguous="NaT", nonexistent="NaT")
    if placed.hasnans:
        i = int(np.argmax(placed.isna()))
        first, second = (index[i].to_pydatetime().replace(tzinfo=tzinfo, fold=fold) for fold in (0, 1))
        if first.timestamp() > second.timestamp():
            fail(int(local[i]), f"that time was skipped in {zone} when the clocks went forward")
        fail(
            int(local[i]),
            f"that time came twice in {zone} when the clocks went back; "
            f"add the offset, {first:%z} for the first or {second:%z} for the second",
        )
    moments[local] = placed.as_unit("us").asi8
    return moments


def elapsed_times(times: Any, clock: Clock | None, subject: int, unit: str | None = None) -> np.ndarray:
    """Return numbers, clock times or a mixture as elapsed times, float64 (times,). See `Records.elapsed`."""
    check_length(times, "times")
    try:
        cells = np.atleast_1d(times)
    except ValueError:
        cells = None
    if cells is None or cells.ndim != 1:
        raise RecordsError("times must be one time or a flat list of times")
    if cells.dtype.kind in "iuf":
        values = cells.astype(np.float64)
    else:
        if cells.dtype.kind in "mM":
            cells = objects(pd.Index(cells))
        elif cells.dtype != object:
            cells = np.atleast_1d(np.array(times, dtype=object))
        values = np.array(
            [_elapsed_value(cell, clock.unit if clock else unit) for cell in cells], dtype=np.float64
        )
        stamped = np.isnan(values)
        if stamped.any():
            if clock is None:
                _refuse_without_clock(cells[stamped][0], unit)
            values[stamped] = clock.elapsed(cells[stamped], subject)
    if np.count_nonzero(np.isfinite(values)) < len(values):
        raise RecordsError(f"times must be finite, but one is {values[~np.isfinite(values)][0]}")
    return values


def _refuse_without_clock(time: Any, unit: str | None) -> NoReturn:
    """Raise the error for a time that is no plain number, and that records without dates cannot place."""
    if not quantity_of(time):
        raise RecordsError(
            f"the time {shown(time)} is not a number, and the records have no dates "
            "to count it from; give it as elapsed time"
        )
    if unit == "":
        raise unstated_unit(f"the time {shown(time)} has a unit")
    raise RecordsError(
        f"the time {shown(time)} has a unit, and the records' times have none; give a plain "
        "number, or read the records with their unit, as in " + hint("units", {"TIME": "h"})
    )


def is_elapsed(time: Any) -> bool:
    """Say whether one time is a number or a length of time, and so is no clock time."""
    return _elapsed_value(objects(pd.Index(np.atleast_1d(time)))[0], "h") is not None


def _elapsed_value(cell: Any, unit: str | None) -> float | None:
    """Return a number, or a length of time in ``unit``, as a float; None for a cell that may be a clock time."""
    if quantity := quantity_of(cell):
        return convert(quantity.value, quantity.unit, unit) if unit else None
    if isinstance(cell, bool) or not (is_number(cell) or isinstance(cell, str)):
        return None
    value, censor, _, problem = parse_cell(cell, None if "," in str(cell) else ".")
    return None if problem or censor else value
