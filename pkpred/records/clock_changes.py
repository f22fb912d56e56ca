"""Finds the levels that may be an hour off, because the clocks changed and the records name no time zone."""

import datetime as dt
from collections.abc import Iterator
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np

from pkpred.errors import Finding, hint
from pkpred.records.rows import Rows
from pkpred.tables.dates import DAY, HOUR

_ZONES = {"Europe": "Europe/Paris", "North America": "America/New_York"}
_LINGERS = 3 * DAY  # after this long, an hour's error in the doses before the change no longer shows


@lru_cache(maxsize=64)
def _nights(year: int) -> list[tuple[dt.date, str]]:
    """Return the Sundays of a year that began with a change of the clocks, each with the region where they changed."""
    new_year = dt.datetime(year, 1, 1, 12)
    sundays = [new_year + dt.timedelta(6 - new_year.weekday() + 7 * week) for week in range(52)]
    return [
        (sunday.date(), region)
        for region, zone in _ZONES.items()
        for sunday in sundays
        if ZoneInfo(zone).utcoffset(sunday) != ZoneInfo(zone).utcoffset(sunday - dt.timedelta(1))
    ]


def clock_change_findings(records: Rows) -> Iterator[tuple[int, Finding]]:
    """Yield a subject's position and a finding wherever the clocks may have changed between a dose and a level."""
    clock = records.clock
    if clock is None or clock.zone is not None or not records.is_level.any():
        return
    subject = records.subject_index
    wall = clock.origins[subject] + records.time * clock.tick
    first, last = (np.datetime64(int(moment), "us").item().year for moment in (wall.min(), wall.max()))
    nights = [night for year in range(first, last + 1) for night in _nights(year)]
    for night, region in nights:
        change = (night - dt.date(1970, 1, 1)).days * DAY + 2 * HOUR
        if not wall.min() < change < wall.max():
            continue
        last_dose = np.maximum.accumulate(np.where(records.is_dose, np.arange(len(wall)), -1))
        dosed_before = np.isin(subject, subject[records.is_dose & (wall < change)])
        still_shows = (wall < change + _LINGERS) | (wall[last_dose] < change)
        rows = np.flatnonzero(records.is_level & (wall > change) & dosed_before & still_shows)
        _, first_of_subject = np.unique(subject[rows], return_index=True)
        for i in rows[first_of_subject]:
            message = records.at(
                i,
                f"in {region} the clocks changed in the night to {night.day} {night:%B %Y} "
                f"({night}), between a dose and this level, which may be an hour off. Say where the times were "
                "read, as with " + hint("timezone", _ZONES[region]),
            )
            yield int(subject[i]), Finding("clock_change", message)
